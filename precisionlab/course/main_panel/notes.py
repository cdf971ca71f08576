"""The main panel's words: what an experiment found, and the plan behind it."""

import dataclasses

import numpy as np

from precisionlab.controls.plan import Plan, Reason
from precisionlab.controls.settings import Settings
from precisionlab.course.kit import markup
from precisionlab.course.kit.markup import Html, join, value
from precisionlab.course.main_panel import knobs
from precisionlab.course.main_panel.experiment import ProductError
from precisionlab.course.main_panel.presets import BRACKET, DIVISION


def _beside_fp32(result: ProductError) -> Html:
    if result.worst == result.worst_plain:
        return join(", the same as IEEE fp32's")
    if not 0 < result.worst_plain < np.inf:
        return join(", where IEEE fp32 ", "has none" if result.worst_plain == 0 else "overflows")
    ratio = result.worst / result.worst_plain
    return join(
        ", which is ",
        value("ratio", f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.2g}×"),
        " that of IEEE fp32",
    )


def of_error(result: ProductError, pinned: ProductError | None = None) -> Html:
    entries, bound = len(result.error), np.max(result.bound)
    if overflowed := int(np.sum(~np.isfinite(result.error))):
        return join(value("overflowed", overflowed), f" of {entries} entries overflowed, so no bound holds.")
    comparison = (
        join("; ◇ pinned, ", value("pinned", f"{pinned.worst:.2e}")) if pinned else _beside_fp32(result)
    )
    return markup.lines(
        join("Worst relative error ", value("error", f"{result.worst:.2e}"), comparison, "."),
        join(
            "Proved bound ",
            value("bound", f"{bound:.2e}" if np.isfinite(bound) else "∞"),
            f". Of {entries} entries, ",
            value("low", int(np.sum(result.error < 0))),
            " are too low and ",
            value("high", int(np.sum(result.error > 0))),
            " too high.",
        ),
        *[f"{result.zeros} are exactly zero, and have no relative error."] * bool(result.zeros),
    )


def with_notes(plan: Plan, view: str, settings: Settings) -> Plan:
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
