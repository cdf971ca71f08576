"""Arithmetic on numbers that fit in float32, done in float64.

Float64 has room for any product of two such numbers, and none of these results comes near its
subnormals. Each function returns a float64 that rounds, in every narrow format and every mode, just
as the exact result would.
"""

import jax
import jax.numpy as jnp

from precisionlab.floats.bits import from_bits, sign_bit, to_bits
from precisionlab.floats.formats import Format
from precisionlab.floats.modes import Rounding, Target
from precisionlab.floats.rounding import round_float


def add(a: jax.Array, b: jax.Array, rounding: Rounding) -> jax.Array:
    total = a + b
    # Knuth's two-sum: `lost` is exactly what the line above rounded away.
    b_as_added = total - a
    lost = (a - (total - b_as_added)) + (b - b_as_added)
    # Of the two float64 neighbours, take the odd one. No narrow number or midpoint is odd in
    # float64, so the second rounding still sees which side of them the exact sum lies on.
    overshot = (sign_bit(lost) ^ sign_bit(total)) >> 63
    bits = jnp.where(jnp.abs(lost) > 0, (to_bits(total) - overshot) | 1, to_bits(total))
    zero = sign_bit(a) | sign_bit(b) if rounding == Rounding.NegInf else sign_bit(a) & sign_bit(b)
    return from_bits(jnp.where(total == 0, zero, bits))


def mul(a: jax.Array, b: jax.Array) -> jax.Array:
    return a * b


def fma(a: jax.Array, b: jax.Array, c: jax.Array, rounding: Rounding) -> jax.Array:
    # The product is exact, so it makes no difference whether the compiler fuses it.
    return add(a * b, c, rounding)


def div(a: jax.Array, b: jax.Array) -> jax.Array:
    # A quotient that is not itself a 25-bit number stays 2**-49 away from them all, which float64
    # resolves. One that is must be found exactly, even if the compiler divides by a reciprocal.
    quotient = a / b
    short = round_float(quotient, Target(Format(11, 24)))
    return jnp.where(short * b == a, short, quotient)


def sqrt(a: jax.Array) -> jax.Array:
    # As with quotients, an inexact root stays further from every 25-bit number than float64 errs.
    return jnp.sqrt(a)
