"""Lesson 6: rounding down and up, and a kernel that does neither."""

from fractions import Fraction
from typing import Any

import numpy as np

from precisionlab.analysis.interval import Interval
from precisionlab.controls.settings import Settings
from precisionlab.experiments.products import LENGTHS, directed_runs, dtype_for, operands
from precisionlab.plots.directed import DirectedPlot
from precisionlab.widgets import markup
from precisionlab.widgets.controls import row, slider
from precisionlab.widgets.findings import of_bracket
from precisionlab.widgets.panel import Panel
from precisionlab.widgets.puzzle import Puzzle
from precisionlab.widgets.views import Picture, Readout


def brackets(settings: Settings | None = None, **fields: Any) -> "Brackets":
    """A product rounded down and rounded up, around its exact value."""
    return Brackets(settings, fields)


class Brackets(Panel):
    def __init__(self, settings: Settings | None, fields: dict[str, Any]) -> None:
        defaults = {"device": "ada", "fmt": "fp32", "kernel": "tile", "on_ignored": "ignore"}
        super().__init__(settings, fields, defaults)
        self.terms = slider("Terms, K", LENGTHS, 512, "How many products each entry adds up")
        self.picture = Picture(DirectedPlot(900, 280), "Each entry rounded down and up, and the exact value.")
        self.plan = Readout(lines=6)
        self.arrange(
            row(self.setting("kernel"), self.setting("on_ignored")),
            row(self.setting("fmt", ("fp32", "fp64")), self.setting("precision", (None, "tf32"))),
            self.terms,
            self.status,
            self.picture,
            self.plan,
        )

    def draw(self) -> markup.Html:
        a, b = operands(self.terms.value, dtype=dtype_for(self.settings))
        runs = directed_runs(a, b, self.settings)
        self.picture.show(runs)
        self.plan.show(runs.plan)
        return of_bracket(runs)


def _judge(answer: Any) -> tuple[bool, str]:
    cases = np.random.default_rng(0).standard_normal((3, 200), np.float32)
    ends = answer(*cases.copy())
    ends = (ends.lo, ends.hi) if isinstance(ends, Interval) else ends
    if np.shape(ends) != (2, cases.shape[1]):
        return False, "Return two arrays, lo and hi, each shaped like a."
    missed = loose = 0
    for a, b, c, lo, hi in zip(*cases.tolist(), *np.asarray(ends).tolist(), strict=True):
        missed += not lo <= Fraction(a) - Fraction(b) * Fraction(c) <= hi
        # Two outward roundings at each end need no more room than this.
        loose += hi - lo > 2**-21 * (abs(a) + abs(b * c))
    if missed:
        return False, f"The exact value lies outside your bracket in {missed} of {cases.shape[1]} cases."
    if loose:
        return False, f"Your bracket is sound, but needlessly wide in {loose} of {cases.shape[1]} cases."
    return True, f"Your bracket is tight, and holds the exact value in all {cases.shape[1]} cases."


brackets_puzzle = Puzzle(
    _judge,
    hint="To make a - b*c as small as it can be, which way must b*c be rounded?",
    solution="""
        def answer(a, b, c):
            lo = pl.sub(a, pl.mul(b, c, rounding="PosInf"), rounding="NegInf")
            hi = pl.sub(a, pl.mul(b, c, rounding="NegInf"), rounding="PosInf")
            return lo, hi
    """,
    why="What is subtracted must be rounded the opposite way. pl.Interval keeps track of that for you.",
)
