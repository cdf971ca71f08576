"""How the error of a product grows with K, the number of terms in each sum."""

import dataclasses
import functools

import numpy as np

from precisionlab.analysis.bounds import error_bound
from precisionlab.analysis.exact import exact_matmul
from precisionlab.compute.products import matmul
from precisionlab.controls.plan import Plan
from precisionlab.controls.planner import explain
from precisionlab.controls.settings import Settings
from precisionlab.course.kit.products import error_estimate, key_for

TERMS = tuple(2**power for power in range(2, 14))
SIDE = 4


@functools.cache
def problems(is_signed: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A stack of a, of b, of the exact a @ b and of |a| @ |b|, with one of each for every K in `TERMS`.

    Zeros pad each K to the longest. They change neither product nor bound, so one call serves all.
    """
    rows, columns = np.random.default_rng(0).uniform(-is_signed, 1, (2, SIDE, TERMS[-1])).astype(np.float32)
    is_used = np.arange(TERMS[-1]) < np.array(TERMS)[:, None, None]
    a, b = np.where(is_used, rows, 0), np.where(is_used, columns, 0).mT
    exact = np.stack([exact_matmul(rows[:, :terms], columns[:, :terms].T) for terms in TERMS])
    return a, b, exact, np.abs(a, dtype=float) @ np.abs(b, dtype=float)


@dataclasses.dataclass(frozen=True)
class Growth:
    """For each K in `TERMS`, the largest among the entries, as a share of the scale that was chosen."""

    plan: Plan
    error: np.ndarray
    bound: np.ndarray
    estimate: np.ndarray

    def failures(self, tolerance: float) -> list[int]:
        return [terms for terms, error in zip(TERMS, self.error, strict=True) if not error <= tolerance]


@functools.lru_cache(maxsize=64)
def error_growth(settings: Settings, is_signed: bool = False, against_terms: bool = False) -> Growth:
    """Errors on data from 0 to 1, or -1 to 1, relative to the result, or else to |a| @ |b|."""
    a, b, exact, mass = problems(is_signed)
    plan, scale = explain(settings=settings), mass if against_terms else np.abs(exact)
    error = np.abs(matmul(a, b, settings=settings, key=key_for(settings)) - exact)
    estimate = np.stack([error_estimate(*problem, plan) for problem in zip(a, b, TERMS, strict=True)])
    curves = error, error_bound(a, b, settings=settings), estimate
    return Growth(plan, *(np.max(curve / scale, axis=(1, 2)) for curve in curves))
