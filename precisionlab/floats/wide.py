"""Arithmetic on float64 numbers, done in integers, since no wider float exists.

It mirrors `narrow`: each function returns what rounds just as the exact result would.
"""

import jax
import jax.numpy as jnp
from jax import lax

from precisionlab.floats import long_integers
from precisionlab.floats.bits import from_bits, is_zero, pattern, sign_or_special, significand_and_field
from precisionlab.floats.formats import FP64
from precisionlab.floats.long_integers import Long
from precisionlab.floats.modes import Rounding
from precisionlab.floats.rounding import Extended

# Zero has no exponent. This one loses to every real exponent, even in a product.
_EXPONENT_OF_ZERO = -10_000


def unpack(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A significand of exactly 53 bits and an exponent, with |x| = significand * 2**exponent."""
    significand, field = significand_and_field(x)
    missing = lax.clz(significand) - 11
    exponent = field.astype(jnp.int64) - missing.astype(jnp.int64) - 1075
    return significand << missing, jnp.where(is_zero(x), _EXPONENT_OF_ZERO, exponent)


def _pack(negative: jax.Array, digits: Long, exponent: jax.Array | int) -> Extended:
    """The number ±digits * 2**exponent."""
    leading = long_integers.leading_zeros(digits)
    binade = jnp.where(leading == 128, _EXPONENT_OF_ZERO, exponent + 127 - leading) - FP64.min_exponent
    significand, tail = long_integers.shift_right_sticky(
        long_integers.shift_left(digits, leading), 11 + jnp.maximum(-binade, 0)
    )
    # The significand's leading bit spills into the exponent field, as it should.
    magnitude = (jnp.maximum(binade, 0).astype(jnp.uint64) << 52) + significand
    overflows = binade > FP64.max_exponent - FP64.min_exponent
    magnitude = jnp.where(overflows, pattern(FP64.largest, FP64.carrier), magnitude)
    head = from_bits(magnitude | negative.astype(jnp.uint64) << 63)
    return Extended(head, jnp.where(overflows, ~jnp.uint64(0), tail))


def _override(is_special: jax.Array, special: jax.Array, ordinary: Extended) -> Extended:
    return Extended(jnp.where(is_special, special, ordinary.head), jnp.where(is_special, 0, ordinary.tail))


def from_integers(x: jax.Array) -> Extended:
    magnitude = jnp.abs(x).astype(jnp.uint64)
    return _pack(x < 0, Long(jnp.zeros_like(magnitude), magnitude), 0)


def scale(x: jax.Array, exponent: jax.Array) -> Extended:
    """x * 2**exponent for finite x, however far outside float64's range that power lies."""
    digits, own_exponent = unpack(x)
    return _pack(jnp.signbit(x), Long(jnp.zeros_like(digits), digits), own_exponent + exponent)


def fma(a: jax.Array, b: jax.Array, c: jax.Array, rounding: Rounding) -> Extended:
    (a_digits, a_exponent), (b_digits, b_exponent), (c_digits, c_exponent) = map(unpack, (a, b, c))
    # Both terms start just under bit 126, which leaves room for the sum's extra bit and its sign.
    product, product_exponent = (
        long_integers.multiply(a_digits << 10, b_digits << 10),
        a_exponent + b_exponent - 20,
    )
    addend, addend_exponent = Long(c_digits << 9, jnp.zeros_like(c_digits)), c_exponent - 73
    exponent = jnp.maximum(product_exponent, addend_exponent)
    product = long_integers.shift_right_sticky(product, exponent - product_exponent)
    addend = long_integers.shift_right_sticky(addend, exponent - addend_exponent)

    product_negative, c_negative = jnp.signbit(a) ^ jnp.signbit(b), jnp.signbit(c)
    total = long_integers.add(
        product, long_integers.select(product_negative == c_negative, addend, long_integers.negate(addend))
    )
    c_won = total.high >> 63 == 1
    total = long_integers.select(c_won, long_integers.negate(total), total)
    zero_negative = (jnp.logical_or if rounding == Rounding.NegInf else jnp.logical_and)(
        product_negative, c_negative
    )
    negative = jnp.where(total.high | total.low == 0, zero_negative, product_negative ^ c_won)

    special = sign_or_special(a) * sign_or_special(b) + sign_or_special(c)
    return _override(~jnp.isfinite(special), special, _pack(negative, total, exponent))


def add(a: jax.Array, b: jax.Array, rounding: Rounding) -> Extended:
    return fma(a, jnp.ones_like(a), b, rounding)


def mul(a: jax.Array, b: jax.Array) -> Extended:
    # To nearest, adding -0 changes nothing, not even the sign of a zero.
    return fma(a, b, jnp.full_like(a, -0.0), Rounding.NearestEven)


def div(a: jax.Array, b: jax.Array, to_integer: str | None = None) -> Extended:
    """a / b, or with `to_integer` the exact quotient's "trunc" or "floor"."""
    a, b = jnp.broadcast_arrays(a, b)
    (dividend, a_exponent), (divisor, b_exponent) = unpack(a), unpack(b)
    negative, exponent = jnp.signbit(a) ^ jnp.signbit(b), a_exponent - b_exponent - 11 * 11

    # Long division in base 2**11, the most that a 53-bit remainder leaves room for.
    def next_digit(_: int, state: tuple[Long, jax.Array]) -> tuple[Long, jax.Array]:
        digits, remainder = long_integers.shift_left(state[0], 11), state[1] << 11
        return Long(digits.high, digits.low | remainder // divisor), remainder % divisor

    start = Long(jnp.zeros_like(dividend), dividend // divisor), dividend % divisor
    digits, remainder = lax.fori_loop(0, 11, next_digit, start)
    digits = Long(digits.high, digits.low | (remainder != 0))
    if to_integer:
        digits, had_fraction = long_integers.shift_right(digits, jnp.maximum(-exponent, 0))
        exponent = jnp.maximum(exponent, 0)
        if to_integer == "floor":
            step = (negative & had_fraction).astype(jnp.uint64)
            digits = long_integers.add(digits, Long(jnp.zeros_like(step), step))

    special = sign_or_special(a) / sign_or_special(b)
    return _override(jnp.abs(special) != 1, special, _pack(negative, digits, exponent))


def sqrt(a: jax.Array) -> Extended:
    digits, exponent = unpack(a)
    square = digits.astype(jnp.int64) << (exponent & 1)

    def excess(root: jax.Array) -> jax.Array:
        # Both terms overflow, but their difference is small, and so survives the wrap-around.
        return (square << 58) - root * root

    # The native root is right to 53 of these 56 bits. One Newton step overshoots by one at most.
    root = (jnp.sqrt(square.astype(jnp.float64)) * 2.0**29).astype(jnp.int64)
    root += excess(root) // (2 * root)
    root -= excess(root) < 0
    # Only stochastic rounding looks at how large the remainder is, and 32 bits of it are plenty.
    remainder = jnp.minimum(excess(root) / (2.0 * root) * 2.0**32, 2.0**32 - 1).astype(jnp.uint64)
    long_root = Long(root.astype(jnp.uint64), remainder << 32 | (excess(root) != 0))
    ordinary = _pack(jnp.signbit(a), long_root, (exponent >> 1) - 29 - 64)

    special = jnp.sqrt(sign_or_special(a))
    return _override(special != 1, special, ordinary)
