"""The main panel: every control, three views of the arithmetic, and the plan that explains them."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Unpack

import ipywidgets
import numpy as np

from precisionlab.controls.keywords import Keywords
from precisionlab.controls.plan import Plan, Reason
from precisionlab.controls.planner import explain
from precisionlab.controls.settings import Settings, takes_fields
from precisionlab.course.brackets.experiment import directed_runs
from precisionlab.course.brackets.panel import of_bracket
from precisionlab.course.brackets.plot import DirectedPlot
from precisionlab.course.division.experiment import self_quotients
from precisionlab.course.division.panel import division_steps, of_division
from precisionlab.course.division.plot import QuotientPlot
from precisionlab.course.kit import markup
from precisionlab.course.kit.controls import NumberBox, column, reveal, row, slider, toggles
from precisionlab.course.kit.markup import Html, join, value
from precisionlab.course.kit.panel import Panel
from precisionlab.course.kit.products import LENGTHS, dtype_for, operands
from precisionlab.course.kit.views import Picture, Readout
from precisionlab.course.main_panel import knobs, presets, script
from precisionlab.course.main_panel.experiment import ProductError, product_error
from precisionlab.course.main_panel.plot import ErrorPlot
from precisionlab.course.main_panel.presets import BRACKET, DIVISION, ERROR, Preset

_WIDTH, _HEIGHT = 620, 262


@takes_fields
def lab(settings: Settings | None = None, **fields: Unpack[Keywords]) -> "Lab":
    """The main panel. It opens on these settings, or, if none were made, on an H100 that may use TF32.

    Args:
        settings: What it opens on. Any field of `pl.Settings`, as a keyword, goes on top.

    Returns:
        A `Panel`. Leave it as a cell's last line to show it.

    >>> panel = pl.widgets.lab()
    >>> panel.controls["Precision"].value = "ieee"
    >>> panel.settings.precision
    'ieee'
    """
    return Lab(settings, fields)


class Lab(Panel):
    def __init__(self, settings: Settings | None, fields: Mapping[str, Any]) -> None:
        super().__init__(settings, fields)
        opening = presets.OPENING
        if settings is not None or fields or self.settings.changed:
            view = DIVISION if self.settings.division else ERROR
            opening = Preset(self.settings, view, presets.DEVICE, "Change one control, and watch the plan.")

        self.group = toggles("Controls", presets.GROUPS).add_class("pl-tabs")
        self.view = toggles("View", presets.VIEWS).add_class("pl-tabs")
        self.as_python = ipywidgets.ToggleButton(
            description="As Python", tooltip="This state, as code to copy"
        )
        self.rounding = self.setting("rounding")
        self.groups = {
            presets.DEVICE: column(*map(self.setting, ("device", "fmt", "precision", "framework"))),
            presets.REGISTRY: column(*knobs.knob_controls(self)),
            presets.BUILD: column(*map(self.setting, ("isa", "isa_policy", "max_isa"))),
            presets.ROUNDING: column(
                self.rounding, *map(self.setting, ("operand_rounding", "kernel", "on_ignored"))
            ),
        }
        self.sliders = {
            "terms": slider("Terms, K", LENGTHS, 64, "How many products each entry adds up"),
            "spread": slider("Spread, bits", range(13), 3, "Inputs vary by 2 to this power, either way"),
            "cancellation": slider("Cancelled digits", range(5), 0, "How many leading digits each sum loses"),
        }
        self.x = NumberBox("x", "41")
        self.opening_data = {control: control.value for control in (*self.sliders.values(), self.x)}
        self.product_data = column(*self.sliders.values())
        self.division_data = column(self.setting("division"), self.x)

        self.pictures = {
            ERROR: Picture(ErrorPlot(_WIDTH, _HEIGHT), "Each entry's error, under its proved bound."),
            BRACKET: Picture(DirectedPlot(_WIDTH, _HEIGHT), "Each entry rounded down and up."),
            DIVISION: Picture(QuotientPlot(_WIDTH, _HEIGHT - 76), "The integers for which x / x is not 1."),
        }
        self.bits, self.python = Readout(lines=3.5), Readout(lines=13.6)
        self.advice = Readout(lines=3.4).add_class("pl-current").add_class("pl-advice")
        self.plan = Readout(lines=7.4).add_class("pl-current").add_class("pl-plan")

        self._load(opening)
        self.arrange(*self._layout(opening))

    def _layout(self, opening: Preset) -> list[ipywidgets.Widget]:
        buttons = [
            self.button(name, functools.partial(self._load, preset, name), preset.advice)
            for name, preset in presets.PRESETS.items()
        ]
        reset = self.button("Reset", functools.partial(self._load, opening), "Back to the opening state")
        left = column(
            self.group,
            column(*self.groups.values()).add_class("pl-groups"),
            column(self.product_data, self.division_data).add_class("pl-data"),
            self.advice,
            width=304,
        )
        stage = column(*self.pictures.values(), self.bits, self.python)
        stage.layout.height = f"{_HEIGHT + 4}px"
        right = column(row(self.view, self.as_python).add_class("pl-bar"), self.status, stage)
        top = row(ipywidgets.Label("Five real troubles:"), *buttons, reset).add_class("pl-bar")
        return [top, row(left, right), self.plan]

    def _load(self, preset: Preset, title: str = "To begin") -> None:
        self._settings, self.view.value, self.group.value = preset.settings, preset.view, preset.group
        self.advice.show(markup.tag("b", f"{title}. "), preset.advice)
        for control, opening in self.opening_data.items():
            control.value = opening

    def draw(self) -> markup.Html:
        view, settings = self.view.value, self.settings
        self._reveal(view)
        self._show_plan(view)
        if view == DIVISION:
            quotients = self_quotients(self.x.number, settings)
            self.python.show(markup.code_block(script.for_division(settings, quotients.x)))
            self.pictures[view].show(quotients)
            # Sixty-four bits fit beside their number only in smaller type.
            size = "font-size:10px" if quotients.plan.recipe.fmt.bits > 32 else ""
            self.bits.show(markup.tag("div", division_steps(quotients), style=size))
            return of_division(quotients)

        data = {name: control.value for name, control in self.sliders.items()}
        if (dtype := dtype_for(settings)) != "float32":
            data["dtype"] = dtype
        a, b = operands(**data)
        write = script.for_bracket if view == BRACKET else script.for_error
        self.python.show(markup.code_block(write(settings, data)))
        if view == BRACKET:
            runs = directed_runs(a, b, settings)
            self.pictures[view].show(runs)
            return of_bracket(runs)
        errors = product_error(a, b, data["terms"], settings)
        self.pictures[view].show(errors)
        return of_error(errors)

    def _reveal(self, view: str) -> None:
        for name, group in self.groups.items():
            reveal(group, name == self.group.value)
        for name, picture in self.pictures.items():
            reveal(picture, name == view and not self.as_python.value)
        reveal(self.bits, view == DIVISION and not self.as_python.value)
        reveal(self.python, self.as_python.value)
        reveal(self.product_data, view != DIVISION)
        reveal(self.division_data, view == DIVISION)
        self.rounding.disabled = view == BRACKET

    def _show_plan(self, view: str) -> None:
        settings = self.settings.replace(rounding="PosInf") if view == BRACKET else self.settings
        try:
            plan = explain("div" if view == DIVISION else "matmul", settings=settings)
        except ValueError as error:
            self.plan.show(markup.marked("bad", "No plan can honour these settings. "), error)
            raise
        chain = "" if view == DIVISION else knobs.registry_chain(settings, plan)
        self.plan.show(_with_notes(plan, view, settings), markup.tag("div", chain, class_="pl-chain"))


def _with_notes(plan: Plan, view: str, settings: Settings) -> Plan:
    """Speak for the controls that the library's plan has no reason to mention."""
    notes, spoken = [], {reason.field for reason in plan.reasons}
    if view == BRACKET:
        notes.append(
            Reason("rounding", "note", "this view sets the mode itself: PosInf as here, then NegInf")
        )
    if why := knobs.intel_only_note(settings):
        notes.append(Reason("XPU flag", "ignored", why))
    if "on_ignored" in settings.changed and "on_ignored" not in spoken:
        notes.append(Reason("on_ignored", "note", "it has nothing to do, since no mode is being dropped"))
    if settings.fmt:
        notes.append(Reason("fmt", "applied", f"the inputs are stored in {settings.fmt}"))
    if settings.framework:
        notes.append(Reason("framework", "note", f"{settings.framework!r} decides only what is left unset"))
    if settings.kernel == "elementwise" and view == DIVISION:
        notes.append(Reason("kernel", "note", "a division is always elementwise"))
    if view == DIVISION:
        notes.append(Reason("device", "note", "it chooses only the framework's default division"))
    return dataclasses.replace(plan, reasons=(*plan.reasons, *notes))


def of_error(result: ProductError) -> Html:
    entries, bound = len(result.error), np.max(result.bound)
    if overflowed := int(np.sum(~np.isfinite(result.error))):
        return join(value("overflowed", overflowed), f" of {entries} entries overflowed, so no bound holds.")
    ratio = result.worst / result.worst_plain
    comparison = f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2g}×"
    return markup.lines(
        join(
            "Worst relative error ",
            value("error", f"{result.worst:.2e}"),
            ", which is ",
            *(["the same as"] if ratio == 1 else [value("ratio", comparison), " that of"]),
            " IEEE fp32.",
        ),
        join(
            "Proved bound ",
            value("bound", f"{bound:.2e}" if np.isfinite(bound) else "∞"),
            f". Of {entries} entries, ",
            value("low", int(np.sum(result.error < 0))),
            " are too low and ",
            value("high", int(np.sum(result.error > 0))),
            " too high.",
        ),
    )
