"""Lesson 5: dividing by way of a reciprocal."""

import math
import numbers
from typing import Any

import numpy as np

from precisionlab.compute.elementwise import div
from precisionlab.controls.settings import Settings
from precisionlab.experiments.quotients import SelfQuotients, self_quotients
from precisionlab.experiments.reciprocals import Landings, landings
from precisionlab.plots.quotients import QuotientPlot
from precisionlab.plots.reciprocals import LandingPlot
from precisionlab.widgets import markup
from precisionlab.widgets.controls import NumberBox, row
from precisionlab.widgets.findings import division_steps, number_row, of_division
from precisionlab.widgets.panel import Panel
from precisionlab.widgets.puzzle import Puzzle
from precisionlab.widgets.views import Picture, Readout


def division(settings: Settings | None = None, **fields: Any) -> "Division":
    """The numbers for which x / x is not 1, and each step of one such division."""
    return Division(settings, fields)


class Division(Panel):
    def __init__(self, settings: Settings | None, fields: dict[str, Any]) -> None:
        super().__init__(settings, fields, defaults={"division": "reciprocal", "fmt": "fp32"})
        self.x = NumberBox("x", "41")
        self.integers = Picture(QuotientPlot(540, 250), "The integers for which x / x is not 1.")
        self.landings = Picture(LandingPlot(330, 250), "Where x times its reciprocal lands, around 1.")
        self.steps, self.plan = Readout(lines=5.8), Readout(lines=2.4)
        self.arrange(
            row(
                self.x,
                self.setting("fmt", ("fp64", "fp32", "fp16", "bf16")),
                self.setting("division", ("ieee", "reciprocal", "full", "approx")),
            ),
            self.status,
            row(self.integers, self.landings),
            self.steps,
            self.plan,
        )

    def draw(self) -> markup.Html:
        quotients = self_quotients(self.x.number, self.settings)
        landed = landings(quotients, self.settings)
        self.integers.show(quotients)
        self.landings.show(landed)
        self.steps.show(_steps(quotients, landed))
        self.plan.show(quotients.plan)
        return of_division(quotients)


def _steps(quotients: SelfQuotients, landed: Landings) -> markup.Html:
    if landed.reciprocal is None:
        return division_steps(
            quotients, ("1 / x", markup.muted("never formed: this division rounds once"), "")
        )
    offset = landed.offsets[0]
    place = f"{abs(offset):.3g} steps {'below' if offset < 0 else 'above'} 1" if offset else "exactly 1"
    return division_steps(
        quotients,
        number_row("1 / x, rounded", landed.reciprocal, quotients.plan.recipe.fmt),
        ("x times that ★", place if math.isfinite(offset) else "not a finite number", ""),
    )


def _judge(answer: Any) -> tuple[bool, str]:
    if not (isinstance(answer, numbers.Real) and 1000 < float(answer) <= 2**24 and float(answer) % 1 == 0):
        return False, "Give one whole number from 1001 to 2**24."
    x = np.float32(float(answer))
    ideal, real = (div(x, x, settings=Settings(division=method)) for method in ("reciprocal", "full"))
    return ideal == 1 and real < 1, f"x / x is {ideal!s} with 'reciprocal', and {real!s} on the H100."


division_puzzle = Puzzle(
    _judge,
    hint="Divide np.arange(1001, 2001, dtype=np.float32) by itself both ways, and compare the two results.",
    solution="""
        x = np.arange(1001, 2001, dtype=np.float32)
        passes = pl.div(x, x, division="reciprocal") == 1
        fails = pl.div(x, x, division="full") < 1
        answer = x[passes & fails][0]
    """,
    why="For this x the H100's reciprocal falls short of the nearest one, so the tidy model hides the bug.",
)
