"""Unsigned 128-bit integers, as pairs of 64-bit arrays.

XLA defines a shift by the integer's width or more as zero, and a negative unsigned count wraps round
to a huge one. The shifts below lean on both.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax


class Long(NamedTuple):
    high: jax.Array
    low: jax.Array


def select(condition: jax.Array, a: Long, b: Long) -> Long:
    return Long(jnp.where(condition, a.high, b.high), jnp.where(condition, a.low, b.low))


def add(a: Long, b: Long) -> Long:
    low = a.low + b.low
    return Long(a.high + b.high + (low < a.low), low)


def negate(a: Long) -> Long:
    return Long(-a.high - (a.low != 0), -a.low)


def multiply(a: jax.Array, b: jax.Array) -> Long:
    """The product of two integers below 2**63."""
    a_high, a_low, b_high, b_low = a >> 32, a & 0xFFFFFFFF, b >> 32, b & 0xFFFFFFFF
    middle = a_high * b_low + a_low * b_high
    return add(Long(a_high * b_high, a_low * b_low), Long(middle >> 32, middle << 32))


def leading_zeros(a: Long) -> jax.Array:
    return jnp.where(a.high == 0, 64 + lax.clz(a.low), lax.clz(a.high)).astype(jnp.int64)


def shift_left(a: Long, count: jax.Array | int) -> Long:
    by = jnp.asarray(count).astype(jnp.uint64)
    return Long(a.high << by | a.low >> (64 - by) | a.low << (by - 64), a.low << by)


def shift_right(a: Long, count: jax.Array) -> tuple[Long, jax.Array]:
    """The shifted number, and whether a set bit fell off its end."""
    by = jnp.minimum(count, 128).astype(jnp.uint64)
    lost = a.low << (64 - jnp.minimum(by, 64)) | a.high << (128 - by)
    return Long(a.high >> by, a.low >> by | a.high << (64 - by) | a.high >> (by - 64)), lost != 0


def shift_right_sticky(a: Long, count: jax.Array) -> Long:
    """Shift right, and remember in the lowest bit whether anything was lost."""
    shifted, lost = shift_right(a, count)
    return Long(shifted.high, shifted.low | lost)
