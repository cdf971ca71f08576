"""Lesson 9: a fixed tolerance against an error that grows with K."""

from collections.abc import Callable
from typing import Any

import numpy as np

from precisionlab.analysis.exact import exact_matmul
from precisionlab.controls.settings import Settings
from precisionlab.experiments.growth import TERMS, error_growth
from precisionlab.plots.growth import GrowthPlot
from precisionlab.widgets import controls, markup
from precisionlab.widgets.panel import Panel
from precisionlab.widgets.puzzle import Puzzle
from precisionlab.widgets.views import Picture, Readout

PRECISIONS = ("ieee", "tf32", "bf16", "tf32x3", "bf16x3", "bf16x6")
TOLERANCES = {text: float(text) for power in range(-7, -1) for text in (f"1e{power}", f"3e{power}")}


class Tolerance(Panel):
    def __init__(self, settings: Settings | None, fields: dict[str, Any]) -> None:
        super().__init__(settings, fields, defaults={"precision": "ieee"})
        self.tolerance = controls.slider(
            "Tolerance", TOLERANCES, 1e-6, "The relative error that the test allows"
        )
        self.is_signed = controls.dropdown("Data", {"from 0 to 1": False, "from −1 to 1": True})
        self.against_terms = controls.dropdown("Relative to", {"the result": False, "|a| @ |b|": True})
        self.picture = Picture(GrowthPlot(), "Error against K, with the proved bound and an estimate.")
        self.plan = Readout(lines=5).add_class("pl-plan")
        self.arrange(
            controls.row(self.tolerance, self.setting("precision", PRECISIONS)),
            controls.row(self.is_signed, self.setting("accumulator", [None, "fp16", "bf16"])),
            controls.row(self.against_terms, self.setting("chunk", [None, 64])),
            self.status,
            self.picture,
            self.plan,
        )

    def draw(self) -> markup.Html:
        growth = error_growth(self.settings, self.is_signed.value, self.against_terms.value)
        self.picture.show(growth, self.tolerance.value)
        self.plan.show(growth.plan)
        verdict = markup.marked("good", "The test passes at every K.")
        if failures := growth.failures(self.tolerance.value):
            count = f"{len(failures)} of {len(TERMS)} sizes"
            verdict = markup.marked(
                "bad", f"A correct product fails the test at {count}, first at K = {failures[0]}."
            )
        return markup.lines(
            verdict,
            markup.join(
                f"At K = {TERMS[-1]} the error is ",
                markup.value("error", f"{growth.error[-1]:.1e}"),
                f", the estimate {growth.estimate[-1]:.1e} and the proved bound ",
                markup.value("bound", f"{growth.bound[-1]:.1e}"),
                ".",
            ),
        )


def tolerance(settings: Settings | None = None, **fields: Any) -> Tolerance:
    """Set a test's tolerance, and see at which K a correct product fails it."""
    return Tolerance(settings, fields)


def _in_order(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.cumsum(a[:, :, None] * b, axis=1, dtype=np.float32)[:, -1]


def _judge(answer: Callable[[np.ndarray, np.ndarray], Any]) -> tuple[bool, str]:
    random = np.random.default_rng(0)
    for terms, low, high in ((16, 0, 1), (2048, 0, 1), (64, -1000, 1000), (64, -0.01, 0.01)):
        a, b = (random.uniform(low, high, shape).astype(np.float32) for shape in ((32, terms), (terms, 32)))
        data = f"at K = {terms}, on data from {low} to {high}"
        exact, allowed = exact_matmul(a, b), np.asarray(answer(a.copy(), b.copy()))
        if not np.all(np.abs(_in_order(a, b) - exact) <= allowed):
            return False, f"Too tight: a correct fp32 product fails {data}."
        faults = {"drops its last term": _in_order(a[:, :-1], b[:-1])}
        if terms <= 64:  # in a long sum, the error of fp16 operands hides beneath the proved bound
            narrowed = (x.astype(np.float16).astype(np.float32) for x in (a, b))
            faults["rounds its operands to fp16"] = _in_order(*narrowed)
        for fault, result in faults.items():
            if np.all(np.abs(result - exact) <= allowed):
                return False, f"Too loose: a kernel that {fault} passes {data}."
    return True, "Every correct product passes, and every faulty one is caught."


tolerance_puzzle = Puzzle(
    _judge,
    hint="Multiply three things: the number of roundings, the unit roundoff, and the size of the terms.",
    solution="""
        def answer(a, b):
            return a.shape[1] * 2.0**-24 * (np.abs(a) @ np.abs(b))
    """,
    why="This is K · u · (|a| @ |b|). It follows the length of the sum and the scale of the data, "
    "and it does not shrink when the terms cancel.",
)
