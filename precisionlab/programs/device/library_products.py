"""A batch of matrix products as a framework's library runs it: the plan, changed by the library's habits."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from precisionlab.compute.execution import is_traced
from precisionlab.compute.operands import Operand, product_shape
from precisionlab.controls.plan import Plan, Recipe
from precisionlab.controls.planner import plan_for
from precisionlab.controls.settings import Settings
from precisionlab.floats.formats import FP32, FP64
from precisionlab.floats.modes import Target
from precisionlab.floats.rounding import fold
from precisionlab.programs.device.arrays import Array, namespace
from precisionlab.programs.device.habits import Choice, Habit, Sums, Work, choices_of, habits_for
from precisionlab.programs.device.sums import tree
from precisionlab.programs.device.tiles import arithmetic, rounded, tile_by_tile


class Product(NamedTuple):
    work: Work
    habits: tuple[Habit, ...]
    settings: Settings  # with the habits' own fields worked in
    plan: Plan

    @property
    def methods(self) -> set[str | None]:
        return {habit.method for habit in self.habits}

    @property
    def narrows_operands(self) -> bool:
        recipe = self.plan.recipe
        return "tree" not in self.methods and recipe.operand != Target(recipe.fmt)

    def has_native_sums(self, sums: Sums) -> bool:
        """Whether this machine's own order of additions stands in for the device's."""
        recipe = self.plan.recipe
        is_special = recipe.passes > 1 or recipe.scaling or recipe.chunk or recipe.order
        if sums != "native" or self.plan.kernel != "tile" or is_special:
            return False
        if recipe.fmt == FP64:
            return recipe.operand.fmt == recipe.result.fmt == FP64
        return recipe.result.fmt == FP32 and recipe.fmt.bits > 8

    def choices(self, sums: Sums) -> list[Choice]:
        if not self.has_native_sums(sums):
            return choices_of(self.habits, self.settings)
        kept = choices_of((habit for habit in self.habits if habit.method != "parts"), self.settings)
        return [
            *kept,
            Choice("native sums", "this machine adds up the products, in its own order", "assumed"),
        ]


@functools.lru_cache(maxsize=1024)
def plan_product(work: Work, settings: Settings) -> Product:
    settings = settings.replace(fmt=work.fmt)
    habits = tuple[Habit, ...]()
    is_left_to_the_library = plan_for(work.op, settings).kernel == "tile" and not settings.block_format
    if is_left_to_the_library:
        habits = habits_for(
            work._replace(is_demanded=work.is_demanded or settings.kernel == "tile"), settings
        )
    for habit in habits:
        settings = settings.replace(**habit.fields)
    return Product(work, habits, settings, plan_for(work.op, settings))


def check_size(batch: int, rows: int, depth: int, columns: int, settings: Settings) -> None:
    shapes = {"lhs": (batch, rows, depth), "rhs": (batch, depth, columns)}
    lhs, rhs = (
        Operand(name, jax.ShapeDtypeStruct(shape, np.float32), None) for name, shape in shapes.items()
    )
    product_shape(lhs, rhs, settings.size_limit)


def _in_parts(x: Array, count: int) -> Any:
    """From (batch, depth, width) to a batch `count` times as large, of parts that hold whole blocks of 32."""
    batch, depth, width = x.shape
    length = -(-depth // (32 * count)) * 32
    if count * length > depth:
        x = namespace(x).pad(x, [(0, 0), (0, count * length - depth), (0, 0)])
    return x.reshape(batch * count, length, width)


def multiply(product: Product, a: Array, b: Array, key: jax.Array | None) -> Any:
    """a @ b in the plan's accumulator, for shapes (batch, rows, depth) and (batch, depth, columns)."""
    product.plan.enforce()
    work = product.work
    recipe = product.plan.recipe
    methods = product.methods
    if "tree" in methods:
        fmt = work.result_fmt if "own format" in methods else recipe.result.fmt
        multiplication = plan_for("mul", product.settings.replace(fmt=fmt)).recipe
        terms = arithmetic(
            "mul", multiplication, None, a.transpose(2, 0, 1)[..., None], b.swapaxes(0, 1)[:, :, None]
        )
    elif "parts" in methods:
        parts = tile_by_tile(_in_parts(a.mT, work.parts).mT, _in_parts(b, work.parts), key, recipe)
        terms = parts.reshape(work.batch, work.parts, work.rows, work.columns).swapaxes(0, 1)
    else:
        return tile_by_tile(a, b, key, recipe)
    # The library's kernel takes no rounding mode. If one was asked for, the plan has told of its loss.
    return tree("add", terms, None, Recipe(recipe.result.fmt, recipe.result, recipe.result))


def multiply_natively(product: Product, a: Array, b: Array, key: jax.Array | None) -> Array:
    """`multiply`, with the device's operands and this machine's own sums."""
    product.plan.enforce()
    recipe = product.plan.recipe

    def as_read(x: Array, side: int) -> Array:
        if x.dtype != recipe.fmt.carrier:
            x = rounded(x, Target(recipe.fmt))
        if product.narrows_operands:
            x = rounded(x, recipe.operand, fold(key, side) if recipe.is_stochastic else None)
        return x

    a, b = as_read(a, 0), as_read(b, 1)
    if is_traced((a, b)):
        return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)
    with np.errstate(all="ignore"):
        return a @ b
