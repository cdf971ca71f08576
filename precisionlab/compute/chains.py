"""Sum products in order of k, rounding at each step. The operands have k as their first axis."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from precisionlab.compute import shortcut
from precisionlab.controls.plan import Recipe
from precisionlab.floats.arithmetic import Arithmetic
from precisionlab.floats.bits import to_carrier, widen
from precisionlab.floats.formats import FP32, common_format
from precisionlab.floats.rounding import fold
from precisionlab.hardware import tensor_core
from precisionlab.hardware.loops import chain


def accumulate(a: jax.Array, b: jax.Array, start: jax.Array, recipe: Recipe, key: Any = None) -> jax.Array:
    """`start` plus a @ b, on the recipe's tensor core or by IEEE arithmetic.

    The operands may be in any dtype that carries their format; `start` and the result are float64.
    """

    def in_float32(kernel: Callable[..., jax.Array], model: Any) -> jax.Array:
        return widen(kernel(to_carrier(a, FP32), to_carrier(b, FP32), to_carrier(start, FP32), model))

    if recipe.tensor_core:
        return in_float32(tensor_core.multiply_accumulate, recipe.tensor_core)
    arithmetic = Arithmetic(common_format(recipe.operand.fmt, recipe.result.fmt), recipe.result)
    if recipe.fused and shortcut.is_worthwhile(arithmetic, len(a), start.size):
        return in_float32(shortcut.fused_chain, arithmetic)

    def unfused(a: jax.Array, b: jax.Array, total: jax.Array, key: Any) -> jax.Array:
        a, b = jnp.broadcast_arrays(a, b)
        return arithmetic.add(arithmetic.mul(a, b, fold(key, 0)), total, fold(key, 1))

    return chain(widen(a), widen(b), start, arithmetic.fma if recipe.fused else unfused, key)
