"""The records that `blame` keeps: each value twice over, and each operation that made one."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from precisionlab.programs.locations import Location
from precisionlab.programs.shadow import widened
from precisionlab.programs.steps import Step


@dataclasses.dataclass(eq=False)
class Pair:
    emulated: Any
    exact: Any  # what float64 gives
    weight: Any = None  # how much of the output's error a unit of error here accounts for

    @functools.cached_property
    def error(self) -> np.ndarray:
        return self.error_of(self.emulated)

    @functools.cached_property
    def is_wrong(self) -> bool:
        return bool(self.error.any())

    def error_of(self, value: Any) -> np.ndarray:
        """`value` minus the exact one.

        A wrong infinity or NaN counts as an error as large as the array's largest entry. That keeps
        the sums finite, so that the error can be followed back to where it began.
        """
        if not isinstance(self.exact, np.ndarray) or self.exact.dtype.kind not in "fiubc":
            return np.zeros(())
        if self.exact.dtype.kind == "c":
            return np.nan_to_num(np.abs(value - self.exact)).astype(np.float64)
        value, exact = np.asarray(value, np.float64), np.asarray(self.exact, np.float64)
        error = np.asarray(value - exact)
        if np.isfinite(error).all():
            return error
        agree = (value == exact) | (np.isnan(value) & np.isnan(exact))
        size = np.abs(exact).max(initial=0, where=np.isfinite(exact)) or 1
        return np.where(np.isfinite(error), error, np.where(agree, 0, size))

    @property
    def as_computed(self) -> Any:
        return widened(self.emulated)

    @property
    def halfway(self) -> Any:
        """A product's derivative here gives its change exactly, however large the errors are."""
        return self.exact + self.error / 2 if getattr(self.exact, "dtype", None) == np.float64 else self.exact


@dataclasses.dataclass(frozen=True, eq=False)
class Entry:
    location: Location
    primitive: str
    inputs: list[Pair]
    outputs: list[Pair]
    # The exact results for the inputs as computed: the outputs differ from these by their own rounding.
    unrounded: list[Any]
    # From weights on the outputs to weights on the inputs.
    pull_back: Callable[["Entry", list[np.ndarray]], list[np.ndarray]] | None = None
    step: Step | None = None
    is_detour: bool = False  # only the shadow came this way

    @property
    def has_rounded(self) -> bool:
        return any(
            (x.error != x.error_of(y)).any() for x, y in zip(self.outputs, self.unrounded, strict=True)
        )
