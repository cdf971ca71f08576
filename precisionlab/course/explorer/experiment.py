"""A function's results beside brackets that are proved to hold the exact ones.

Every array has a row for each point, and a column for each floating-point entry of the result.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

import precisionlab as pl
from precisionlab.course.explorer import custom_formats
from precisionlab.course.explorer.formula import Formula, Function, Line, joined, stacked, widened
from precisionlab.course.kit.products import key_for
from precisionlab.programs.device.arrays import is_inexact
from precisionlab.programs.device.habits import Sums
from precisionlab.programs.report.report import Report

_TRUST = (
    0.1  # float64 stands for the truth if it is proved to err by less than this share of what it measures
)
_SLACK = 1 + 2**-20  # covers the roundings in a bound's own norms, up to 2**30 entries


class Bracket(NamedTuple):
    """Where nothing is proved, it is the whole line."""

    fmt: pl.Format
    lo: np.ndarray
    hi: np.ndarray
    refusal: str = ""  # why `pl.enclose` gave no answer, at some points or at all

    @property
    def has_an_end(self) -> np.ndarray:
        return np.isfinite(self.lo) | np.isfinite(self.hi)

    @property
    def is_refused(self) -> bool:
        return bool(self.refusal) and not self.has_an_end.any()

    def reach(self, values: np.ndarray) -> np.ndarray:
        """How far each value can be from the exact one."""
        return np.maximum(values - self.lo, self.hi - values)

    def row(self, index: int) -> "Bracket":
        return self._replace(lo=self.lo[index, None], hi=self.hi[index, None])


def _lengths(rows: np.ndarray) -> np.ndarray:
    return np.hypot.reduce(np.abs(rows), axis=1, initial=0)


@dataclasses.dataclass(frozen=True, eq=False)
class Errors:
    """As in `pl.blame`, the relative error of an array is that of its length. These are for each point."""

    value: np.ndarray
    reference: np.ndarray  # in float64
    bracket: Bracket  # in the format on display
    finest: Bracket  # in fp64

    @functools.cached_property
    def is_lost(self) -> np.ndarray:
        return ~(np.isfinite(self.value) & np.isfinite(self.reference)).all(axis=1)

    @functools.cached_property
    @np.errstate(all="ignore")
    def error(self) -> np.ndarray:
        distance = _lengths(self.value - self.reference)
        return np.where(distance == 0, 0, distance / _lengths(self.reference))

    @functools.cached_property
    @np.errstate(all="ignore")
    def bound(self) -> np.ndarray:
        """On the true relative error. It assumes nothing about how the value was computed."""
        distance = _lengths(self.bracket.reach(self.value))
        least = _lengths(np.clip(0, self.finest.lo, self.finest.hi))
        bound = np.nextafter(distance / least * _SLACK, np.inf)
        return np.where(distance == 0, 0, np.where(np.isfinite(bound + least), bound, np.inf))

    @functools.cached_property
    @np.errstate(all="ignore")
    def is_in_doubt(self) -> np.ndarray:
        """Whether float64 may be too far from the exact result to measure the error, or to show it small."""
        size = _lengths(self.reference)
        # A huge error is known no better than the size by which it is divided.
        measured = _lengths(self.value - self.reference).clip(self.bracket.fmt.epsilon / 2 * size, size)
        return ~self.is_lost & (_lengths(self.finest.reach(self.reference)) > _TRUST * measured)

    def row(self, index: int, report: Report) -> Self:
        """One point, with the results of its own report: random rounding draws afresh for that."""
        value, reference = (widened(x, self.value.shape[1]) for x in _results_in(report))
        return type(self)(value, reference, self.bracket.row(index), self.finest.row(index))


@dataclasses.dataclass(frozen=True, eq=False)
class Runs:
    """The function rounded down and rounded up. These are for each entry."""

    errors: Errors
    down: np.ndarray
    up: np.ndarray

    @functools.cached_property
    def hold(self) -> np.ndarray:
        """Whether the exact value is proved to lie between the runs, in either order."""
        finest = self.errors.finest
        is_between = (np.minimum(self.down, self.up) <= finest.lo) & (
            finest.hi <= np.maximum(self.down, self.up)
        )
        return is_between & finest.has_an_end

    @functools.cached_property
    def miss(self) -> np.ndarray:
        """Whether it is proved not to. A NaN has nothing between it and another number."""
        finest = self.errors.finest
        low = np.minimum(self.down, self.up)
        high = np.maximum(self.down, self.up)
        has_a_value = finest.has_an_end & ~np.isnan(self.errors.reference)
        return (high < finest.lo) | (low > finest.hi) | (np.isnan(low) & has_a_value)

    @functools.cached_property
    @np.errstate(all="ignore")
    def badness(self) -> np.ndarray:
        """A miss is worse than an open question, and that is worse than any width."""
        reference = self.errors.reference
        reach = np.nan_to_num(self.errors.bracket.reach(reference) / np.abs(reference))
        return 4 * self.miss + 2 * ~self.hold + np.arctan(reach)


def _results_in(report: Report) -> list[np.ndarray]:
    pairs = [pair for pair in report.arrays if is_inexact(pair[1])]
    return [joined([pair[side] for pair in pairs]) for side in (0, 1)]


class Experiment:
    """Each result is kept, so that a slider's step runs only `blame` at its own point."""

    def __init__(self, formula: Formula, sums: Sums, native: Iterable[str], has_products: bool) -> None:
        self._formula = formula
        self._options: dict[str, Any] = {"sums": sums, "native": native, "progress": False}
        # In a batch, a product of vectors would become one of matrices, which a GPU rounds otherwise.
        self._is_in_turn = has_products
        self.report = functools.lru_cache(maxsize=128 if formula.ranges else 8)(self._report)
        self.errors = functools.lru_cache(maxsize=16)(self._errors)
        self.runs = functools.lru_cache(maxsize=16)(self._runs)
        self._bracket = functools.lru_cache(maxsize=16)(self._enclose)

    def _under(self, tool: Callable[..., Function], function: Function, settings: pl.Settings) -> Function:
        function, settings = custom_formats.runnable(function, settings)
        return tool(function, key=key_for(settings), settings=settings, **self._options)

    def _report(self, settings: pl.Settings, point: tuple[tuple[str, float], ...]) -> Report:
        args, kwargs = self._formula.arguments(dict(point))
        report = self._under(pl.blame, self._formula.function, settings)(*args, **kwargs)
        return custom_formats.as_asked(report, settings)

    def _errors(self, settings: pl.Settings, fmt: pl.Format, line: Line) -> Errors:
        def blame(function: Function, *args: object) -> tuple[Any, Any]:
            report = self._under(pl.blame, function, settings)(*args)
            return report.value, report.reference

        if line.along is None:
            value, reference = _results_in(self.report(settings, ()))
        else:
            value, reference = self._formula.over(blame, line, self._is_in_turn)
        bracket, finest = (self._bracket(each, line, value.shape) for each in (fmt, pl.Format(11, 52)))
        return Errors(value, reference, bracket, finest)

    def _runs(self, settings: pl.Settings, fmt: pl.Format, line: Line) -> Runs:
        def emulate(function: Function, *args: object) -> list[Any]:
            directed = settings.replace(rounding="NegInf"), settings.replace(rounding="PosInf")
            return [self._under(pl.emulate, function, each)(*args) for each in directed]

        return Runs(self.errors(settings, fmt, line), *self._formula.over(emulate, line, self._is_in_turn))

    def _enclose(self, fmt: pl.Format, line: Line, shape: tuple[int, ...]) -> Bracket:
        refusals = []

        def enclose(function: Function, *args: object) -> tuple[list[Any], list[Any]]:
            intervals = pl.enclose(function, fmt=fmt)(*args)
            return [x.lo for x in intervals], [x.hi for x in intervals]

        def at(point: Mapping[str, float]) -> list[np.ndarray]:
            try:
                return self._formula.at(enclose, point)
            except pl.NotVerified as error:
                refusals.append(str(error))
                return [np.full((1, shape[1]), end) for end in (-np.inf, np.inf)]

        def refused(why: str) -> Bracket:
            return Bracket(fmt, np.full(shape, -np.inf), np.full(shape, np.inf), why)

        try:
            try:
                lo, hi = self._formula.over(enclose, line)
            except pl.NotVerified:
                # One point that leaves a loop's end open must not cost the others their proofs.
                lo, hi = stacked([at(point) for point in self._formula.points(line)])
        except (NotImplementedError, TypeError, ValueError) as error:
            # `blame` took the function, so all but the proof can still be shown.
            return refused(str(error))
        if lo.shape != shape:
            return refused("Its result is not made of plain real numbers.")
        return Bracket(fmt, lo, hi, refusals[0] if refusals else "")
