"""The block adder of NVIDIA's tensor cores, bit for bit.

A block multiplies exactly, finds the largest exponent among its products and the accumulator, cuts
every term toward zero a fixed number of bits below that exponent, adds exactly, and rounds once.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from precisionlab.floats.bits import (
    exponent_of,
    from_bits,
    is_zero,
    pattern,
    power_of_two,
    significand_and_field,
    to_carrier,
    widen,
)
from precisionlab.floats.formats import FP32, FP64, Format
from precisionlab.floats.modes import Rounding, Target
from precisionlab.floats.rounding import round_float
from precisionlab.hardware.devices import BlockAdder, MatrixUnit
from precisionlab.hardware.loops import fold_over, in_groups

# A zero takes no part in the choice of a block's exponent.
_EXPONENT_OF_ZERO = -10_000


class _Fields(NamedTuple):
    """Operands as the unit reads them: ±digits * 2**(exponent - fraction bits)."""

    sign: jax.Array  # all ones for a negative number, else 0
    digits: jax.Array
    exponent: jax.Array
    stand_in: jax.Array  # -1, 0 or 1; infinity and NaN stand for themselves


def stored_exponent(x: jax.Array, fmt: Format) -> jax.Array:
    """A subnormal keeps its format's lowest exponent, and a significand below 1."""
    return jnp.where(
        is_zero(x), _EXPONENT_OF_ZERO, jnp.clip(exponent_of(x), fmt.min_exponent, fmt.max_exponent)
    )


def _read(x: jax.Array, fmt: Format, fraction_bits: int) -> _Fields:
    exponent, is_finite = stored_exponent(x, fmt), jnp.isfinite(x)
    digits = jnp.abs(x) * power_of_two(fraction_bits - jnp.maximum(exponent, fmt.min_exponent), FP64)
    return _Fields(
        -(x < 0).astype(jnp.int32),
        jnp.where(is_finite, digits, 0).astype(jnp.int32),
        exponent,
        jnp.where(is_finite, jnp.sign(x), x).astype(jnp.float32),
    )


def _add_block(c: jax.Array, a: _Fields, b: _Fields, adder: BlockAdder, accumulator: Format) -> jax.Array:
    # Written out term by term, so that the block compiles to one loop with no M x N x K array.
    def pairs(combine: Callable, x: jax.Array, y: jax.Array) -> list[jax.Array]:
        return [combine(x[k][..., None], y[k][..., None, :]) for k in range(adder.products)]

    # Products are not normalised: 1.5 * 1.5 is 2.25, with exponent 0.
    signs = pairs(operator.xor, a.sign, b.sign)
    products = pairs(operator.mul, a.digits, b.digits)
    exponents = pairs(operator.add, a.exponent, b.exponent)

    largest = jnp.maximum(stored_exponent(c, accumulator), adder.lowest_exponent)
    for exponent in exponents:
        largest = jnp.maximum(largest, exponent)
    last_place = largest - adder.alignment_bits

    integer = jnp.int32 if adder.products * 4 << adder.alignment_bits <= 2**31 else jnp.int64
    units = sum(
        ((lax.shift_right_logical(product, largest - exponent) ^ sign) - sign).astype(integer)
        for sign, product, exponent in zip(signs, products, exponents, strict=True)
    )
    total = units + _cut(c, last_place)
    # With c, the total may need one bit more than its word has. Then the products decide the sign.
    negative = jnp.where(jnp.abs(units) > 2**30, units, total) < 0
    magnitude = jnp.where(negative, -total, total).astype(jnp.uint32)
    result = _normalise(negative, magnitude, last_place, adder.result)

    special = sum(pairs(operator.mul, a.stand_in, b.stand_in), c)
    return jnp.where(jnp.isfinite(special), result, special)


def _cut(c: jax.Array, last_place: jax.Array) -> jax.Array:
    """c as a whole number of 2**last_place, cut toward zero."""
    significand, field = significand_and_field(c)
    shift = (last_place + FP32.bias + 30).astype(jnp.uint32) - field
    units = (significand << 30 - FP32.fraction_bits >> shift).astype(jnp.int32)
    return jnp.where(jnp.signbit(c), -units, units)


def _normalise(negative: jax.Array, magnitude: jax.Array, last_place: jax.Array, target: Target) -> jax.Array:
    """±magnitude * 2**last_place, rounded to `target` and carried in float32."""
    leading = lax.clz(magnitude)
    binade = last_place + 31 - leading.astype(jnp.int32) - FP32.min_exponent
    digits, dropped = magnitude << leading, 8 + jnp.maximum(-binade, 0).astype(jnp.uint32)
    bits = (jnp.maximum(binade, 0).astype(jnp.uint32) << FP32.fraction_bits) + (digits >> dropped)
    if target.rounding != Rounding.Zero:
        bits |= digits >> dropped << dropped != digits  # so that the next rounding sees no false tie
    # Unlike IEEE truncation, the unit overflows to infinity; and its zeros are all positive.
    bits = jnp.where(binade > FP32.max_exponent - FP32.min_exponent, pattern(jnp.inf, FP32.carrier), bits)
    result = round_float(from_bits(bits | negative.astype(jnp.uint32) << 31), target)
    return jnp.where((magnitude == 0) | is_zero(result), 0, result)


def multiply_accumulate(a: jax.Array, b: jax.Array, c: jax.Array, unit: MatrixUnit) -> jax.Array:
    """c plus the sum over k of a[k, ..., :, None] * b[k, ..., None, :], all carried in float64."""
    adder, fmt = unit.adder, unit.operand_fmt
    assert adder is not None

    def in_blocks(x: jax.Array, fraction_bits: int) -> _Fields:
        return _read(in_groups(x, adder.products), fmt, fraction_bits)

    def step(c: jax.Array, block: tuple[_Fields, _Fields], _: jax.Array) -> jax.Array:
        return _add_block(c, *block, adder, unit.accumulator)

    # `a` takes extra zero bits, so that each product has just the fraction bits that the adder keeps.
    blocks = in_blocks(a, adder.alignment_bits - fmt.fraction_bits), in_blocks(b, fmt.fraction_bits)
    # The loop keeps to 32-bit words, of which a vector instruction takes twice as many.
    return widen(fold_over(step, to_carrier(c, FP32), blocks))
