"""A vendor's factorisations and FFTs. Their order of operations is secret, so this machine's own stand in.

In the same dtype most err about as much as a GPU's. docs/programs.md has the measurements.
Ideal functions stand in for the elementary ones that `cuda_math` lacks.
"""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import lax

from precisionlab.programs.device.habits import Choice

_LABEL = "this machine's own runs in the same dtype, and errs within a few times as much as a GPU's"
_IDEAL = "taken as ideal: computed in float64 and rounded once, where a GPU's may be an ulp or more away"
_OWN = "the GPU's own approximation, bit for bit"
FUNCTION_TEXTS = _IDEAL, _OWN


def stand_in_for(name: str, caveat: str = "") -> Choice:
    return Choice(f"`{name}`", _LABEL + caveat, "assumed")


def ideal_function(name: str) -> Choice:
    """For `pow` and the like. Each device has approximations of its own."""
    return Choice(f"`{name}`", _IDEAL, "assumed")


def own_function(name: str) -> Choice:
    return Choice(f"`{name}`", _OWN, "recorded")


def is_ideal_function(text: str) -> bool:
    """From the text of a choice."""
    return text == _IDEAL


def aligned(name: Literal["eig", "eigh", "svd"], outputs: list[Any], computed: list[Any]) -> list[Any]:
    """`outputs`, with the signs of `computed`. Either sign of an eigenvector is right, and so no error."""
    if len(outputs) == 1:
        return outputs

    def turn_of(place: int) -> jax.Array:
        overlap = lax.stop_gradient(jnp.sum(outputs[place].conj() * computed[place], axis=-2, keepdims=True))
        return jnp.where(jnp.abs(overlap) > 0, jnp.sign(overlap), 1)

    if name != "svd":
        values = 1 if name == "eigh" else 0
        return [x if place == values else x * turn_of(place) for place, x in enumerate(outputs)]
    turn = turn_of(1)
    singular, left, right = outputs
    count = outputs[0].shape[-1]
    return [
        singular,
        left * turn,
        jnp.asarray(right).at[..., :count, :].multiply(turn[..., :count].conj().mT),
    ]
