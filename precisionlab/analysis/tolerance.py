"""Decide whether rounding can explain an observed product."""

import dataclasses
import warnings
from typing import Any, Unpack

import jax.numpy as jnp
import numpy as np

from precisionlab.analysis.bounds import bound_kernel, summing_terms
from precisionlab.analysis.exact import exact_matmul, matmul_error
from precisionlab.compute.execution import is_traced, make_plan, run
from precisionlab.compute.operands import Operand, read
from precisionlab.compute.shapes import check_result_shape, product_shape
from precisionlab.controls.keywords import Keywords
from precisionlab.controls.plan import Plan, Recipe
from precisionlab.controls.scope import resolve
from precisionlab.controls.settings import Settings, takes_fields
from precisionlab.floats.formats import BF16, E4M3, FP32, TF32


@dataclasses.dataclass(frozen=True)
class Comparison:
    """For each entry: observed minus exact, the most that rounding explains, and whether it does."""

    error: np.ndarray
    allowed: np.ndarray
    explained: np.ndarray


def read_product(observed: Any, a: Any, b: Any, settings: Settings) -> tuple[Operand, Operand, Operand]:
    operands = read("observed", observed), read("a", a), read("b", b)
    if is_traced([operand.array for operand in operands]):
        raise TypeError("This function must see the values themselves. Call it outside jit, vmap and grad.")
    check_result_shape(operands[0], product_shape(operands[1], operands[2], settings.size_limit))
    return operands


def compare(observed: Operand, a: Operand, b: Operand, recipe: Recipe) -> Comparison:
    values = np.asarray(observed.array).astype(np.float64)
    error = np.asarray(matmul_error(observed.array, a.array, b.array))
    exact = np.asarray(exact_matmul(a.array, b.array))
    allowed = np.asarray(run(bound_kernel, [a, b], recipe=recipe, any_order=True))
    explained = np.isinf(allowed)
    if (fmt := observed.fmt) and not fmt.holds(recipe.result.fmt):
        overflowed = (
            ~np.isfinite(values)
            & (np.isnan(values) == (fmt.specials == "nan"))
            & ~(values * np.sign(exact) < 0)
        )
        explained = explained | (overflowed & (np.abs(exact) + allowed > fmt.largest))
        last_rounding = np.fmax(np.abs(values), fmt.smallest_normal) * fmt.epsilon / 2
        allowed = np.nextafter(allowed + np.where(np.isfinite(values), last_rounding, 0), np.inf)
    # An infinity or NaN among the operands must show in the result, though not always as the same one.
    explained = np.where(np.isfinite(exact), explained | (np.abs(error) <= allowed), ~np.isfinite(values))
    return Comparison(error, allowed, explained)


def describe_worst(comparison: Comparison) -> str:
    """One sentence on the entries that rounding does not explain."""
    with np.errstate(all="ignore"):
        excess = np.nan_to_num(np.abs(comparison.error) / comparison.allowed, nan=np.inf)
    worst = np.unravel_index(np.argmax(np.where(comparison.explained, -1, excess)), excess.shape)
    return (
        f"{np.sum(~comparison.explained)} of {excess.size} entries lie outside the proved bound. "
        f"The worst is {tuple(map(int, worst))}, off by {comparison.error[worst]:.3g} where rounding "
        f"explains at most {comparison.allowed[worst]:.3g}."
    )


@takes_fields
def assert_matmul_close(
    observed: Any, a: Any, b: Any, *, settings: Settings | None = None, **fields: Unpack[Keywords]
) -> None:
    """Raise `AssertionError` unless the device's rounding can explain `observed` as a @ b.

    The tolerance is a proved bound for each entry. It holds for any order or split of the sum, and
    allows for the rounding of `observed` to its own dtype.
    """
    settings = resolve(settings, fields)
    operands = read_product(observed, a, b, settings)
    plan = make_plan("matmul", settings, *operands[1:])
    comparison = compare(*operands, plan.recipe)
    if not comparison.explained.all():
        raise AssertionError(f"{describe_worst(comparison)} The claim was:\n{plan}")
    if weakness := _weakness(plan, operands[1].shape[-1], comparison):
        warnings.warn(weakness, stacklevel=3)


def _weakness(plan: Plan, depth: int, comparison: Comparison) -> str:
    """Why a pass says little, if it does."""
    if unproved := np.sum(np.isinf(comparison.allowed) & np.isfinite(comparison.error)):
        return (
            f"{unproved} entries were not checked, because their sums may overflow. Scale the operands down."
        )
    claimed = plan.operand_fmt if plan.recipe.passes == 1 else FP32
    coarser = next((fmt for fmt in (FP32, TF32, BF16, E4M3) if fmt.epsilon > claimed.epsilon), None)
    relative = run(lambda: summing_terms(jnp.float64(depth), depth, plan.recipe, any_order=True).relative, [])
    # The bound grows with K, while a coarser format's random errors shrink like 1 / sqrt(K) beside it.
    if coarser and relative * depth**0.5 > 2 * coarser.epsilon:
        return (
            f"At K = {depth} the proved bound is too wide to tell {claimed} from {coarser}. "
            "To check the format, test a shorter product too, or use pl.probe."
        )
    return ""
