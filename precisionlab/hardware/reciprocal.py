"""Hopper's approximate fp32 divisions, from a recording of its reciprocal unit."""

import functools
import importlib.resources

import jax
import jax.numpy as jnp
import numpy as np

from precisionlab.floats.arithmetic import Arithmetic
from precisionlab.floats.bits import from_bits, to_bits
from precisionlab.floats.formats import FP32, Format
from precisionlab.floats.modes import Target
from precisionlab.floats.rounding import round_float


@functools.cache
def _table() -> np.ndarray:
    """For each of the 2**23 significands, `rcp.approx` minus the nearest reciprocal, plus 1 ulp.

    An entry takes two bits; four fill a byte, lowest first.
    """
    with importlib.resources.files(__package__).joinpath("data/hopper_reciprocal.npz").open("rb") as file:
        return np.load(file)["packed"]


def reciprocal(b: jax.Array) -> jax.Array:
    """`rcp.approx` of fp32 values carried in float64, where even the subnormal ones are normalised."""
    index = (to_bits(b) >> 29 & 2**23 - 1).astype(jnp.int32)
    entry = (jnp.asarray(_table())[index >> 2] >> 2 * (index & 3) & 3).astype(jnp.uint64)
    nearest = round_float(1 / b, Target(Format(11, 23)))
    corrected = jnp.where(jnp.isnan(b), b, from_bits(to_bits(nearest) + (entry - 1 << 29)))
    return round_float(corrected, Target(FP32, flush_to_zero=True))


def divide(a: jax.Array, b: jax.Array, method: str, arithmetic: Arithmetic) -> jax.Array:
    """PTX's `div.approx.f32` or `div.full.f32`."""
    # The unit cannot read or write a subnormal, so both sides are first scaled out of harm's way.
    # "approx" skips that for a huge b, and so gives zero there.
    scale = jnp.where(jnp.abs(b) < FP32.smallest_normal, 2.0**24, 1.0)
    if method == "full":
        scale = jnp.where(jnp.abs(b) > 2.0**126, 0.25, scale)
    return arithmetic.mul(arithmetic.mul(a, scale), reciprocal(b * scale))
