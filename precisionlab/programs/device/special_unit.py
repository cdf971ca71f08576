"""Hopper's approximate 2**x and 1 / sqrt(x), as its special-function unit computes them.

The leading bits of an operand pick a row of a table, which holds a parabola. The other 17 bits say where on
it the answer lies. The tables were fitted to the unit's answer for every significand, and give them all.

The functions take and give fp32 values in float64. The reciprocal is in `hardware/`.
"""

import functools
import importlib.resources
import json
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from precisionlab.floats.bits import power_of_two, to_bits
from precisionlab.floats.formats import FP32, FP64
from precisionlab.programs.device.arrays import Array

OFFSET_BITS = 17
GUARD_BITS = 16  # of a parabola's value, which are cut off
_DROPPED_COLUMNS = 19  # of the square
_ONE = 2**FP32.fraction_bits  # in fixed point


@functools.cache
def _tables() -> dict[str, list[list[int]]]:
    return json.loads(
        importlib.resources.files(__package__).joinpath("data/hopper_functions.json").read_text()
    )


def short_square(x: Array) -> Any:
    """About x² / 2**19. The circuit multiplies bit by bit, and has no wires for the low columns."""
    total: Any = 0
    for place in range(_DROPPED_COLUMNS // 2, OFFSET_BITS):
        # A bit meets itself once, and each lower bit twice.
        with_lower_bits = (x & 2**place - 1) >> _DROPPED_COLUMNS - place - 1
        total += (x >> place & 1) * (with_lower_bits + (4**place >> _DROPPED_COLUMNS))
    return total


def _looked_up(name: str, index: jax.Array) -> jax.Array:
    """The answer's significand, as a whole number."""
    index = index.astype(jnp.int32)
    offset = index & 2**OFFSET_BITS - 1
    constant, slope, curve = (jnp.asarray(x)[index >> OFFSET_BITS] for x in np.int64(_tables()[name]).T)
    return (constant + slope * offset + curve * short_square(offset) >> GUARD_BITS).astype(float)


def exp2(x: jax.Array) -> jax.Array:
    """`ex2.approx.ftz.f32`. It reads x in fixed point, with 23 bits after the point."""
    fixed = (jnp.minimum(jnp.abs(x), 255) * _ONE).astype(jnp.int32)
    # To negate a fraction it only inverts the bits, which leaves it one unit low.
    fixed = jnp.where(x < 0, jnp.where(fixed & _ONE - 1, ~fixed, -fixed), fixed)
    whole = fixed >> FP32.fraction_bits
    result = _looked_up("exp2", fixed & _ONE - 1) / _ONE * power_of_two(whole, FP64)
    result = jnp.where(whole < FP32.min_exponent, 0, jnp.where(whole > FP32.max_exponent, jnp.inf, result))
    return jnp.where(jnp.isnan(x), x, result)


def rsqrt(x: jax.Array) -> jax.Array:
    """`rsqrt.approx.f32`. It reads x as a power of four, times a number from 1 to 4."""
    bits = to_bits(x).astype(jnp.int64) - (FP64.bias << FP64.fraction_bits)
    index = (bits >> FP64.fraction_bits - FP32.fraction_bits) & 2 * _ONE - 1
    root = jnp.where(index == 0, 1, _looked_up("rsqrt", index) / (2 * _ONE))
    result = root * power_of_two(-(bits >> FP64.fraction_bits + 1), FP64)
    return jnp.where((x > 0) & (x < jnp.inf), result, 1 / jnp.sqrt(x))
