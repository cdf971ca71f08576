"""Sum products in order of k, rounding at each step.

Arrays here are float64 with k as their first axis: a is (K, ..., M), b is (K, ..., N), and a total
is (..., M, N). One step touches one k, so memory never grows with M * N * K.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from precisionlab.controls.plan import Recipe
from precisionlab.floats import narrow
from precisionlab.floats.arithmetic import Arithmetic
from precisionlab.floats.formats import Format, common_format
from precisionlab.floats.modes import Rounding
from precisionlab.floats.rounding import fold
from precisionlab.hardware import tensor_core
from precisionlab.hardware.loops import fold_over, in_groups

_TERMS_PER_STEP = 4


def zeros_for(a: jax.Array, b: jax.Array) -> jax.Array:
    shape = jnp.broadcast_shapes((*a.shape[1:], 1), (*b.shape[1:-1], 1, b.shape[-1]))
    return lax.optimization_barrier(jnp.zeros(shape))  # or XLA would simplify 0 + -0 to -0


def chain(
    a: Any, b: Any, start: jax.Array, multiply_add: Callable[..., jax.Array], key: Any = None
) -> jax.Array:
    """Fold `multiply_add(a[k], b[k], total, key)` over k. `a` and `b` may be trees of arrays."""

    def step(total: jax.Array, slices: Any, index: jax.Array) -> jax.Array:
        column = jax.tree.map(lambda x: x[..., None], slices[0])
        row = jax.tree.map(lambda x: x[..., None, :], slices[1])
        return multiply_add(column, row, total, fold(key, index))

    return fold_over(step, start, (a, b))


def accumulate(a: jax.Array, b: jax.Array, start: jax.Array, recipe: Recipe, key: Any = None) -> jax.Array:
    """`start` plus a @ b, on the recipe's tensor core or by IEEE arithmetic."""
    if recipe.tensor_core:
        return tensor_core.multiply_accumulate(a, b, start, recipe.tensor_core)
    operand_fmt, result = recipe.operand.fmt, recipe.result
    arithmetic = Arithmetic(common_format(operand_fmt, result.fmt), result)

    def unfused(a: jax.Array, b: jax.Array, total: jax.Array, key: Any) -> jax.Array:
        a, b = jnp.broadcast_arrays(a, b)
        return arithmetic.add(arithmetic.mul(a, b, fold(key, 0)), total, fold(key, 1))

    def general() -> jax.Array:
        return chain(a, b, start, arithmetic.fma if recipe.fused else unfused, key)

    is_directed = result.rounding in (Rounding.PosInf, Rounding.NegInf)
    if not (is_directed and recipe.fused and arithmetic.operand_fmt.is_narrow) or result.flush_to_zero:
        return general()

    def quick_step(a: jax.Array, b: jax.Array, total: jax.Array, _: None) -> jax.Array:
        for k in range(len(a)):
            total = narrow.fma_upward(a[k], b[k], total, result.fmt)
        return total

    def quick() -> jax.Array:
        # Rounding down is rounding up, seen in a mirror.
        mirror = (lambda x: x) if result.rounding == Rounding.PosInf else jnp.negative
        # Several terms in one step are enough work for XLA to share among its threads.
        groups = in_groups(mirror(a), _TERMS_PER_STEP, -0.0), in_groups(b, _TERMS_PER_STEP)
        upward = chain(*groups, mirror(start), quick_step)
        return mirror(upward)

    return lax.cond(_stays_in_range(a, b, operand_fmt, result.fmt) & jnp.all(start == 0), quick, general)


def _stays_in_range(a: jax.Array, b: jax.Array, operand_fmt: Format, fmt: Format) -> jax.Array:
    """Whether no partial sum can overflow, or need a bit below the smallest subnormal of `fmt`."""
    smallest = [jnp.min(jnp.abs(x), where=x != 0, initial=1.0) for x in (a, b)]
    largest = [jnp.max(jnp.abs(x), initial=0.0) for x in (a, b)]
    lowest_bit = smallest[0] * smallest[1] * (operand_fmt.epsilon / 2) ** 2
    room = fmt.largest * math.exp(-len(a) * fmt.epsilon) / (len(a) + 1)
    return (lowest_bit >= fmt.smallest_subnormal) & (largest[0] * largest[1] < room)
