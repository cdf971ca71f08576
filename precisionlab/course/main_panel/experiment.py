"""A small product's error, beside its bound and that of IEEE fp32."""

import dataclasses

import numpy as np

from precisionlab.analysis.bounds import error_bound
from precisionlab.compute.products import matmul
from precisionlab.controls.plan import Plan
from precisionlab.controls.settings import Settings
from precisionlab.course.kit.products import (
    error_estimate,
    key_for,
    plan_of,
    relative_errors,
)


@dataclasses.dataclass(frozen=True)
class ProductError:
    """For each entry, errors as a share of the exact value's magnitude."""

    plan: Plan
    error: np.ndarray  # computed minus exact
    bound: np.ndarray
    estimate: np.ndarray
    plain_error: np.ndarray  # that of IEEE fp32, for comparison
    zeros: int = 0  # how many entries are exactly zero; their errors are given as 0

    @property
    def worst(self) -> float:
        return float(np.max(np.abs(self.error)))

    @property
    def worst_plain(self) -> float:
        return float(np.max(np.abs(self.plain_error)))


def product_error(a: np.ndarray, b: np.ndarray, terms: int, settings: Settings) -> ProductError:
    plan, computed = plan_of(a, b, settings), matmul(a, b, settings=settings, key=key_for(settings))
    scale, (error, plain_error) = relative_errors(a, b, computed, matmul(a, b, settings=Settings(fmt="fp32")))
    bound, estimate = error_bound(a, b, settings=settings), error_estimate(a, b, terms, plan)
    with np.errstate(invalid="ignore"):
        bound, estimate = (
            np.nan_to_num(x / scale, nan=np.inf, posinf=np.inf).ravel() for x in (bound, estimate)
        )
    return ProductError(plan, error, bound, estimate, plain_error, int(np.isinf(scale).sum()))
