"""Rules that combine many entries: sums and products along axes, pooling, and scatters."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from precisionlab.compute.elementwise import apply
from precisionlab.compute.kernels import kernel
from precisionlab.controls.plan import Recipe
from precisionlab.floats.arithmetic import Arithmetic
from precisionlab.floats.bits import to_carrier, widen
from precisionlab.floats.conversion import convert
from precisionlab.floats.formats import common_format
from precisionlab.floats.rounding import fold
from precisionlab.programs.blocks import tile_by_tile
from precisionlab.programs.carriers import carry, namespace
from precisionlab.programs.rules.entrywise import round_result
from precisionlab.programs.rules.ordering import extreme_of, ranks
from precisionlab.programs.rules.products import group_axes, other_axes
from precisionlab.programs.rules.windows import windows
from precisionlab.programs.steps import Step


def _sum(step: Step, x: Any, axes: Any) -> Any:
    # As in `pl.sum`, a sum is a product with a row of ones.
    recipe, terms = step.recipe("sum", step.fmt), group_axes(x, (), sorted(axes), other_axes(x, *axes))
    total = tile_by_tile(np.ones((1, 1, terms.shape[1]), x.dtype), terms, step.part(0).key, recipe)
    return round_result(step.part(1), total, recipe.result.fmt).reshape(step.output_types[0].shape)


def reduce_sum(step: Step, x: Any) -> Any:
    return _sum(step, x, step.params["axes"])


@kernel
def _running(
    terms: jax.Array, key: Any, *, op: str, recipe: Recipe, reverse: bool
) -> tuple[jax.Array, jax.Array]:
    """The final total along the first axis, and the total after each term."""
    combine = getattr(Arithmetic(common_format(recipe.fmt, recipe.result.fmt), recipe.result), op)

    def take(total: jax.Array, item: Any) -> tuple[jax.Array, jax.Array]:
        total = combine(total, item[0], fold(key, item[1]))
        return total, total

    start = lax.optimization_barrier(jnp.full(terms.shape[1:], float(op == "mul")))
    items = widen(convert(terms, recipe.operand)), jnp.arange(len(terms))
    final, totals = lax.scan(take, start, items, reverse=reverse)
    return to_carrier(final, recipe.result.fmt), to_carrier(totals, recipe.result.fmt)


def cumulative(op: str, step: Step, x: Any) -> Any:
    recipe, axis = step.recipe("sum", step.fmt), step.params["axis"]
    totals = _running(
        x.swapaxes(0, axis), step.part(0).key, op=op, recipe=recipe, reverse=step.params["reverse"]
    )[1]
    return round_result(step.part(1), carry(totals).swapaxes(0, axis), recipe.result.fmt)


def reduce_prod(step: Step, x: Any) -> Any:
    recipe, axes = step.recipe("sum", step.fmt), sorted(step.params["axes"])
    total = _running(
        group_axes(x, axes, other_axes(x, *axes)), step.part(0).key, op="mul", recipe=recipe, reverse=False
    )[0]
    return round_result(step.part(1), carry(total), recipe.result.fmt).reshape(step.output_types[0].shape)


def _pooling_windows(step: Step, x: Any, filler: float, places: tuple[int, ...]) -> Any:
    params, ones = step.params, (1,) * x.ndim
    dilations = params.get("base_dilation", ones), params.get("window_dilation", ones)
    return windows(
        x,
        filler,
        places,
        params["window_dimensions"],
        params["window_strides"],
        params["padding"],
        *dilations,
    )


def reduce_window_sum(step: Step, x: Any) -> Any:
    return _sum(step, _pooling_windows(step, x, 0, step.output_types[0].shape), [x.ndim])


def _winners(step: Step, x: Any, places: tuple[int, ...]) -> Any:
    """The flat index of the entry that wins each window of a max or min pooling."""
    sign = 1 if step.params["select_prim"].name == "ge" else -1
    scores, xp = sign * ranks(step, x), namespace(x)
    best = _pooling_windows(step, scores, np.iinfo(scores.dtype).min, places).argmax(-1)
    indices = _pooling_windows(step, np.arange(x.size).reshape(x.shape), x.size, places)
    return xp.take_along_axis(indices, best[..., None], -1)[..., 0]


def select_and_gather_add(step: Step, tangents: Any, x: Any) -> Any:
    """The forward derivative of a max or min pooling."""
    xp = namespace(tangents, x)
    return xp.pad(tangents.ravel(), (0, 1))[_winners(step, x, step.output_types[0].shape)]


@kernel
def _update_in_order(
    x: jax.Array, targets: jax.Array, updates: jax.Array, key: Any, *, op: str, recipe: Recipe
) -> jax.Array:
    """Each update is rounded into the array, as by an atomic instruction. One past the end is dropped."""

    def update(x: jax.Array, item: Any) -> tuple[jax.Array, None]:
        target, value, index = item
        if op in ("max", "min"):
            return x.at[target].set(extreme_of(x[target], value, name=op)), None
        return x.at[target].set(apply(x[target], value, key=fold(key, index), op=op, recipe=recipe)), None

    items = targets.ravel(), updates.ravel(), jnp.arange(updates.size)
    updated, _ = lax.scan(update, jnp.pad(x.ravel(), (0, 1)), items)
    return updated[:-1].reshape(x.shape)


def select_and_scatter_add(step: Step, cotangents: Any, x: Any) -> Any:
    """The backward derivative of a max or min pooling."""
    targets, start = _winners(step, x, cotangents.shape), np.zeros(x.shape, x.dtype)
    return _update_in_order(
        start, targets, cotangents, step.key, op="add", recipe=step.recipe("add", step.fmt)
    )


@kernel
def _targets(indices: jax.Array, *, shape: tuple, updates_shape: tuple, numbers: Any, mode: Any) -> jax.Array:
    """Where each update lands. The transpose of a scatter fetches from there, so let it fetch addresses."""
    size = math.prod(shape)
    fetch = jax.vjp(
        lambda x: lax.scatter_add(jnp.zeros(shape), indices, x, numbers, mode=mode), jnp.zeros(updates_shape)
    )[1]
    return (fetch(jnp.arange(-size, 0.0).reshape(shape))[0] + size).astype(jnp.int64)


def scatter(op: str, step: Step, x: Any, indices: Any, updates: Any) -> Any:
    numbers, mode = step.params["dimension_numbers"], step.params["mode"]
    targets = _targets(indices, shape=x.shape, updates_shape=updates.shape, numbers=numbers, mode=mode)
    return _update_in_order(x, targets, updates, step.key, op=op, recipe=step.recipe("add", step.fmt))
