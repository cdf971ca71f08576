"""Lesson 2: how operands become TF32, and the bias that this can leave."""

from typing import Any

import numpy as np

from precisionlab.compute.elementwise import round_to
from precisionlab.controls.settings import Settings
from precisionlab.experiments.operand_rounding import (
    GAPS,
    MODES,
    POINTS_PER_GAP,
    errors_by_mode,
    times_identity,
)
from precisionlab.experiments.products import LENGTHS
from precisionlab.floats.formats import FP32, TF32
from precisionlab.plots.operand_rounding import BiasPlot, StaircasePlot
from precisionlab.widgets import controls, markup
from precisionlab.widgets.panel import Panel
from precisionlab.widgets.puzzle import Puzzle
from precisionlab.widgets.views import Picture, Readout


class IdentityProduct(Panel):
    def __init__(self, settings: Settings | None, fields: dict[str, Any]) -> None:
        super().__init__(settings, fields, defaults={"precision": "tf32"})
        stops = {f"{index / POINTS_PER_GAP:.3f}": index for index in range(GAPS * POINTS_PER_GAP + 1)}
        self.position = controls.slider("x, in gaps above 1", stops, 3, "One gap of TF32 is 2^-10 here")
        self.position.layout = {"width": "616px", "max_width": "98%"}
        self.picture = Picture(StaircasePlot(), "x times the identity, against x: a staircase, not a line.")
        self.bits, self.plan = Readout(lines=2.4), Readout(lines=5)
        self.arrange(
            self.position,
            controls.row(
                self.setting("operand_rounding", (None, *MODES)),
                self.setting("device", ("h100", "xehpc")),
            ),
            self.status,
            self.picture,
            self.bits,
            self.plan,
        )

    def draw(self) -> markup.Html:
        result, index = times_identity(self.settings), self.position.value
        x, y = result.inputs[index], result.outputs[index]
        self.picture.show(result, index)
        self.bits.show(
            markup.table(
                (name, markup.bits(number, FP32, against=x), markup.code(markup.exact_decimal(number)))
                for name, number in (("went in", x), ("came back", y))
            )
        )
        self.plan.show(result.plan)
        change = f"{abs(y - x) / TF32.epsilon:g} of a gap too {'high' if y > x else 'low'}"
        changed = np.sum(result.outputs != result.inputs)
        return markup.lines(
            markup.join("Your x came back ", markup.value("change", "unchanged" if x == y else change), "."),
            markup.join(
                f"Of these {len(result.inputs)} numbers, ", markup.value("changed", changed), " changed."
            ),
        )


class RoundingBias(Panel):
    def __init__(self, settings: Settings | None, fields: dict[str, Any]) -> None:
        super().__init__(settings, fields, defaults={"precision": "tf32"})
        self.terms = controls.slider("Terms in a sum", LENGTHS, 64)
        self.ties = controls.checkbox("Half of the data are ties")
        self.picture = Picture(BiasPlot(), "Errors by rounding mode. Only those of Zero all lie below zero.")
        self.arrange(controls.row(self.terms, self.ties), self.status, self.picture)

    def draw(self) -> markup.Html:
        errors = errors_by_mode(self.terms.value, self.ties.value, self.settings)
        self.picture.show(errors)
        means = (markup.join(f"{mode} ", markup.value(mode, f"{errors[mode].mean():+.1e}")) for mode in MODES)
        return markup.lines("The mean relative error, or bias:", markup.join(*means, separator=" · "))


def identity_product(settings: Settings | None = None, **fields: Any) -> IdentityProduct:
    """Multiply numbers near 1 by the identity, and see how each way of rounding changes them."""
    return IdentityProduct(settings, fields)


def rounding_bias(settings: Settings | None = None, **fields: Any) -> RoundingBias:
    """See which ways of rounding to TF32 average out in a long sum."""
    return RoundingBias(settings, fields)


def _judge(answer: Any) -> tuple[bool, Any]:
    probe = np.ravel(answer).astype(np.float32)
    if len(probe) != 3 or not np.isfinite(probe).all():
        return False, "Give three finite numbers."
    suspects: dict[tuple[float, ...], list[str]] = {}
    modes = ("NearestEven", "NearestAway", "Zero", "PosInf", "NegInf")
    for mode in modes:
        suspects.setdefault(tuple(round_to(probe, TF32, mode).tolist()), []).append(mode)
    rows = ((" or ".join(names), markup.code(list(outputs))) for outputs, names in suspects.items())
    count = f"The five modes give {len(suspects)} different row{'s' * (len(suspects) > 1)}."
    return len(suspects) == len(modes), markup.join(count, markup.table(rows))


operand_rounding_puzzle = Puzzle(
    _judge,
    hint="From 2048 to 4096, TF32 holds only even numbers, so each odd one is a tie. Try a negative one too.",
    solution="answer = [2049, 2051, -2049]",
    why="Nearest even sends 2049 down and 2051 up, which no other mode does. The other four send both the "
    "same way, and the negative number shows whether that way depends on the sign.",
)
