"""Hopper's approximate 2**x and 1 / sqrt(x), from recordings of its special-function unit.

The unit reads 23 or 24 bits of its operand, so a table can hold its answer to every one. Beside the nearest
fp32 number an answer is a few ulps at most, and the table holds only that. The reciprocal is in `hardware/`.

All arrays hold fp32 values in float64.
"""

import functools
import importlib.resources
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from precisionlab.floats.bits import from_bits, power_of_two, to_bits
from precisionlab.floats.formats import FP32, FP64
from precisionlab.programs.device.arrays import Array

_ULPS_BELOW = 2  # the most by which an answer falls short
_FRACTION = 2**FP32.fraction_bits - 1
_SPARE_BITS = FP64.fraction_bits - FP32.fraction_bits
# Just off one half of an ulp. No true value lies within 40 of float64's ulps of that, so every machine's
# float64 routine leads to the same fp32 number.
_NEARLY_HALF = 2 ** (_SPARE_BITS - 1) - 272


@functools.cache
def _table(name: str) -> np.ndarray:
    """An entry takes two bits; four fill a byte, lowest first."""
    with importlib.resources.files(__package__).joinpath("data/hopper_functions.npz").open("rb") as file:
        return np.load(file)[name]


def baseline(ideal: Array) -> Any:
    """The fp32 number from which a correction counts, as the leading bits of a float64."""
    return (ideal.view(np.uint64) + _NEARLY_HALF >> _SPARE_BITS) - _ULPS_BELOW


def _corrected(name: str, index: jax.Array, ideal: jax.Array) -> jax.Array:
    index = index.astype(jnp.int32)
    correction = jnp.asarray(_table(name))[index >> 2] >> 2 * (index & 3) & 3
    return from_bits(baseline(ideal) + correction.astype(jnp.uint64) << _SPARE_BITS)


def exp2(x: jax.Array) -> jax.Array:
    """`ex2.approx.ftz.f32`. It reads x in fixed point, with 23 bits after the point."""
    fixed = (jnp.minimum(jnp.abs(x), 2.0**FP32.exponent_bits) * (_FRACTION + 1)).astype(jnp.int64)
    # To negate a fraction it only inverts the bits, which leaves it one unit low.
    fixed = jnp.where(x < 0, jnp.where(fixed & _FRACTION, ~fixed, -fixed), fixed)
    whole = fixed >> FP32.fraction_bits
    fraction = fixed & _FRACTION
    result = _corrected("exp2", fraction, jnp.exp2(fraction / (_FRACTION + 1))) * power_of_two(whole, FP64)
    result = jnp.where(whole < FP32.min_exponent, 0, jnp.where(whole > FP32.max_exponent, jnp.inf, result))
    return jnp.where(jnp.isnan(x), x, result)


def rsqrt(x: jax.Array) -> jax.Array:
    """`rsqrt.approx.f32`. It reads the significand, and whether the exponent is odd."""
    index = (to_bits(x) - to_bits(jnp.float64(1)) >> _SPARE_BITS) & 2 * _FRACTION + 1
    ideal = 1 / jnp.sqrt(x)
    return jnp.where((x > 0) & (x < jnp.inf), _corrected("rsqrt", index, ideal), ideal)
