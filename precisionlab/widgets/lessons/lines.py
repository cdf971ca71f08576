"""Lesson 10: which line of a function loses its accuracy."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from precisionlab.controls.settings import Settings
from precisionlab.experiments.shifts import SHIFTS, shifted
from precisionlab.plots.shifts import ShiftPlot
from precisionlab.programs.emulation import emulate
from precisionlab.widgets import markup
from precisionlab.widgets.controls import row, slider
from precisionlab.widgets.panel import Panel
from precisionlab.widgets.puzzle import Puzzle
from precisionlab.widgets.views import Picture, Readout


def which_line(
    function: Callable[[Any], Any], data: Any, settings: Settings | None = None, **fields: Any
) -> "WhichLine":
    """`pl.blame(function)(data + shift)`, with a slider for the shift."""
    return WhichLine(function, data, settings, fields)


class WhichLine(Panel):
    def __init__(
        self, function: Callable[[Any], Any], data: Any, settings: Settings | None, fields: dict[str, Any]
    ) -> None:
        super().__init__(settings, fields, defaults={"fmt": "fp32"})
        self.run = functools.lru_cache(maxsize=16)(functools.partial(shifted, function, data))
        self.shift = slider("Shift", SHIFTS, 100, "The number added to every entry of the data")
        self.picture = Picture(ShiftPlot(), "Computed results against float64, and the error at each shift.")
        self.source = Readout(lines=11)
        self.arrange(
            row(
                self.shift,
                self.setting("precision", (None, "ieee")),
                self.setting("fmt", ("fp32", "bf16", "fp16")),
            ),
            self.status,
            self.picture,
            self.source,
        )

    def draw(self) -> markup.Html:
        result = self.run(self.settings)
        report = result.reports[self.shift.value]
        self.picture.show(result, self.shift.value)
        self.source.show(report)
        if not report.rows or not report.rows[0].share:
            return markup.escape("No line causes any error.")
        top = report.rows[0]
        cause = "the cast of the data" if top.primitive == "arguments" else markup.code(top.primitive)
        share = markup.value("share", f"{top.share:.0%}")
        return markup.join(
            "Line ",
            markup.value("line", top.line),
            " causes ",
            share,
            " of the error, most of it in ",
            cause,
            ".",
        )


def _judge(answer: Any) -> tuple[bool, str]:
    if not callable(answer):
        return False, "Give the function itself, without calling it."
    errors = []
    for size in (1, 200, 10_000):
        x = (size * np.random.default_rng(size).normal(size=64)).astype(np.float16)
        exact = x / np.sqrt(np.mean(x.astype(np.float64) ** 2))
        result = emulate(answer, settings=Settings(fmt="fp16"))(x)
        if np.shape(result) != x.shape:
            return False, f"The result should have the shape of x, {x.shape}, not {np.shape(result)}."
        errors.append(np.linalg.norm(result - exact) / np.linalg.norm(exact))
        if not errors[-1] < 0.002:
            return False, f"For entries of about {size:,}, the relative error is {errors[-1]:.2g}."
    return True, f"For small and large entries alike, the relative error is at most {max(errors):.2g}."


which_line_puzzle = Puzzle(
    _judge,
    hint="Run pl.blame(normalise, fmt='fp16')(loud) and read the flag. The largest fp16 number is 65,504.",
    solution="""
        def answer(x):
            squares = x.astype(jnp.float32) ** 2
            size = jnp.sqrt(squares.mean())
            return (x / size).astype(x.dtype)
    """,
    why="The squares overflow, and x divided by infinity is a harmless-looking 0. In fp32 they have room.",
)
