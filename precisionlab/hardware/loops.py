"""The loop that every product runs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax


def in_groups(x: jax.Array, size: int, filler: float = 0.0) -> jax.Array:
    """Cut the first axis into groups of `size`, filling up the last."""
    count = -(-len(x) // size)
    padding = [(0, count * size - len(x))] + [(0, 0)] * (x.ndim - 1)
    return jnp.pad(x, padding, constant_values=filler).reshape(count, size, *x.shape[1:])


def fold_over(
    step: Callable[[jax.Array, Any, jax.Array], jax.Array], start: jax.Array, inputs: Any
) -> jax.Array:
    """Apply `step(total, slices, index)` along the first axis of a tree of arrays.

    Unlike `lax.scan`, it fetches each slice one step early and carries it. XLA would otherwise fuse
    the slicing into the step, and LLVM then often fails to vectorise, at five times the cost.
    """
    length = len(jax.tree.leaves(inputs)[0])
    if length == 0:
        return start

    def fetch(index: Any) -> Any:
        return jax.tree.map(lambda x: lax.dynamic_index_in_dim(x, index, keepdims=False), inputs)

    def body(index: jax.Array, state: tuple[jax.Array, Any]) -> tuple[jax.Array, Any]:
        return step(*state, index), fetch(index + 1)  # the fetch past the end is clamped, and unused

    return lax.fori_loop(0, length, body, (start, fetch(0)))[0]
