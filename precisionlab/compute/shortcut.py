"""A quicker way to the same bits, for long chains of fused multiply-adds in a narrow format.

Rounding a float64 sum a second time can go wrong only if the sum lands just where the mode changes
its mind: on a midpoint, or for a directed mode on a number of the format. That is rare. So a few
terms at a time are rounded in haste, and done again with care only if a sum landed there.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from precisionlab.floats.arithmetic import Arithmetic
from precisionlab.floats.bits import from_bits, is_zero, to_bits, to_carrier, widen
from precisionlab.floats.formats import FP32, FP64, Format
from precisionlab.floats.modes import Rounding, Target
from precisionlab.hardware.loops import chain, in_groups

# A smaller product could not win back the time that it takes to compile the shortcut.
FEWEST_MULTIPLY_ADDS = 2**20
_TERMS_PER_STEP = 16
# Data with many zeros or few bits lands in doubt at every step. After this many in a row, haste stops.
_PATIENCE = 3


def is_worthwhile(arithmetic: Arithmetic, multiply_adds: int) -> bool:
    is_deterministic = arithmetic.target.rounding != Rounding.Stochastic
    return arithmetic.operand_fmt.is_narrow and is_deterministic and multiply_adds >= FEWEST_MULTIPLY_ADDS


def _stays_in_range(a: jax.Array, b: jax.Array, operand_fmt: Format, fmt: Format) -> jax.Array:
    """Whether every partial sum is sure to be zero or a normal number of `fmt`."""
    smallest = [jnp.min(jnp.abs(x), where=~is_zero(x), initial=1.0).astype(float) for x in (a, b)]
    largest = [jnp.max(jnp.abs(x)).astype(float) for x in (a, b)]
    lowest_bit = smallest[0] * smallest[1] * (operand_fmt.epsilon / 2) ** 2
    room = fmt.largest * math.exp(-len(a) * fmt.epsilon) / (len(a) + 1)
    return (lowest_bit >= fmt.smallest_normal) & (largest[0] * largest[1] < room)


def _gap(fmt: Format) -> int:
    """The distance between neighbouring numbers of `fmt`, counted in float64 bit patterns."""
    return 2 ** (FP64.fraction_bits - fmt.fraction_bits)


def _guess(columns: jax.Array, rows: jax.Array, total: jax.Array, target: Target) -> jax.Array:
    """The total after these terms, and NaN where a sum landed in doubt.

    Going in and out as float32 makes LLVM work on eight entries at once, instead of four.
    """
    gap, total, sure = _gap(target.fmt), total.astype(float), jnp.int64(-1)
    for column, row in zip(columns, rows, strict=True):
        total = column.astype(float) * row.astype(float) + total
        bits = to_bits(total).astype(jnp.int64) + (gap // 2 if target.rounding.is_nearest else 0)
        cut = bits & -gap
        sure &= cut - bits  # it stays negative for as long as every cut loses something
        if target.rounding in (Rounding.PosInf, Rounding.NegInf):
            cut += jnp.where(total > 0 if target.rounding == Rounding.PosInf else total < 0, gap, 0)
        total = from_bits(cut)
    return jnp.where(sure < 0, total, jnp.nan).astype(jnp.float32)


def _directed_fma(a: jax.Array, b: jax.Array, c: jax.Array, _: None, target: Target) -> jax.Array:
    """a * b + c rounded up or down, with no doubt, but knowing nothing of overflow, underflow or NaN."""
    if target.rounding == Rounding.NegInf:
        return -_directed_fma(-a, b, -c, None, Target(target.fmt, Rounding.PosInf))
    product, gap = a * b, _gap(target.fmt)
    bits = to_bits(product + c).astype(jnp.int64)
    cut = bits & -gap
    # Taking away the larger term is exact, and taking away the smaller cannot raise a false alarm.
    fell_short = (from_bits(cut) - c < product) | (from_bits(cut) - product < c)
    return from_bits(jnp.where(fell_short, cut + jnp.where(bits < 0, -gap, gap), cut))


def fused_chain(a: jax.Array, b: jax.Array, start: jax.Array, arithmetic: Arithmetic) -> jax.Array:
    """What `chain` gives with `arithmetic.fma`, but carried in float32."""
    target = arithmetic.target
    in_range = _stays_in_range(a, b, arithmetic.operand_fmt, target.fmt) & is_zero(start).all()
    # The last of these holds for any data. One before it needs the data to stay in range.
    careful: list[Callable[..., jax.Array]] = [arithmetic.fma]
    if target.rounding in (Rounding.PosInf, Rounding.NegInf):
        careful.insert(0, functools.partial(_directed_fma, target=target))

    def step(columns: jax.Array, rows: jax.Array, state: tuple, _: None) -> tuple[jax.Array, jax.Array]:
        total, doubts = state

        def redo(multiply_add: Callable[..., jax.Array]) -> jax.Array:
            operands = widen(columns[..., 0]), widen(rows[..., 0, :]), widen(total)
            return to_carrier(chain(*operands, multiply_add), FP32)

        guess = lax.cond(
            in_range & (doubts < _PATIENCE),
            lambda: _guess(columns, rows, total, target),
            lambda: jnp.full_like(total, jnp.nan),
        )
        in_doubt = jnp.isnan(guess.sum())
        ways = [lambda: guess, *(functools.partial(redo, multiply_add) for multiply_add in careful)]
        return lax.switch(jnp.where(in_range, in_doubt, len(careful)), ways), (doubts + 1) * in_doubt

    groups = in_groups(a, _TERMS_PER_STEP, target.rounding.neutral_zero), in_groups(b, _TERMS_PER_STEP)
    return chain(*groups, (start, jnp.int32(0)), step)[0]
