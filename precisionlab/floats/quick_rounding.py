"""Two ways to round in half the instructions, for `round_float` to choose from.

Both need a deterministic mode, and at least two bits to drop. They leave overflow and NaN to the caller.
"""

import math

import jax
import jax.numpy as jnp

from precisionlab.floats.bits import flush_subnormals, from_bits, pattern, sign_bit, to_bits
from precisionlab.floats.formats import DTYPE_FORMATS
from precisionlab.floats.modes import Rounding, Target


def by_adding(x: jax.Array, target: Target) -> jax.Array:
    """Add just so much to the bits that go that they spill into the rest when x should move outward.

    It is for a format with the range of x, which loses the same bits of every number.
    """
    bits, dropped = to_bits(x), DTYPE_FORMATS[x.dtype].fraction_bits - target.fmt.fraction_bits
    gap, zero = bits.dtype.type(1 << dropped), bits.dtype.type(0)
    match target.rounding:
        case Rounding.NearestEven:
            bits += gap // 2 - 1 + (bits >> dropped & 1)
        case Rounding.NearestAway:
            bits += gap // 2
        case Rounding.PosInf:
            bits += jnp.where(jnp.signbit(x), zero, gap - 1)
        case Rounding.NegInf:
            bits += jnp.where(jnp.signbit(x), gap - 1, zero)
    return from_bits(bits >> dropped << dropped)


def by_scaling(x: jax.Array, target: Target) -> jax.Array:
    """Count x in gaps between the format's numbers, and round that count to a whole one.

    It is for a format with less range than x, whose gaps are then all normal numbers.
    """
    fmt, fraction_bits = target.fmt, DTYPE_FORMATS[x.dtype].fraction_bits
    # Hardware that flushes rounds as if the exponent had no floor. One more binade shows all of that.
    lowest = fmt.smallest_normal / (2 if target.flush_to_zero else 1)
    binade = jnp.maximum(to_bits(x) & pattern(math.inf, x.dtype), pattern(lowest, x.dtype))
    gap = binade - (fmt.fraction_bits << fraction_bits)
    # With a sign on the gap, rounding toward zero is a floor, and rounding down a ceiling.
    if target.rounding in (Rounding.Zero, Rounding.NegInf):
        gap += sign_bit(x) if target.rounding == Rounding.Zero else pattern(-0.0, x.dtype)
    # Dividing by subtracting exponents keeps the subnormals that the CPU would flush. The price is
    # that zero comes out as `of_zero`, a tiny number, which only a ceiling would notice.
    count = from_bits(to_bits(x) + pattern(1, x.dtype) - gap)
    of_zero = DTYPE_FORMATS[x.dtype].smallest_normal / 2 / (lowest * fmt.epsilon)
    match target.rounding:
        case Rounding.NearestEven:
            count = jnp.rint(count)
        case Rounding.NearestAway:
            count = jnp.rint(from_bits(to_bits(count) | 1))  # the last bit tips a tie outward
        case Rounding.Zero:
            count = jnp.floor(count)
        case Rounding.PosInf | Rounding.NegInf:
            count = jnp.ceil(jnp.where(count == of_zero, 0.0, count))
    rounded = count * from_bits(gap)
    return flush_subnormals(rounded, fmt) if target.flush_to_zero else rounded
