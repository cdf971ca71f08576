"""What the experiments of the main panel found, in words. Lessons 5 and 6 show them too."""

import math
from typing import Any

import numpy as np

from precisionlab.experiments.products import DirectedRuns, ProductError
from precisionlab.experiments.quotients import INTEGERS, SAMPLE, SelfQuotients
from precisionlab.floats.formats import Format
from precisionlab.widgets import markup
from precisionlab.widgets.markup import Html, join, value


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


def of_bracket(result: DirectedRuns) -> Html:
    missed = int(result.missed.sum())
    if not missed:
        why = "The exact value lies between them every time."
    elif result.plan.dropped:
        why = f"The bracket has collapsed: the two runs agree on {result.collapsed.sum()} entries."
    elif not np.isfinite([result.down, result.up]).all():
        why = "Some entries overflowed."
    else:
        why = "The mode steers the sums, but not the rounding of the inputs."
    return markup.lines(
        join(
            "NegInf and PosInf miss the exact value in ",
            value("missed", missed),
            f" of {len(result.up)} entries; pl.bracket misses ",
            value("missed by proof", int(result.missed_by_proof.sum())),
            ".",
        ),
        why,
    )


def of_division(result: SelfQuotients) -> Html:
    return markup.lines(
        join(
            "x / x is not 1 for ",
            value("missed", result.missed),
            f" of the first {INTEGERS} integers, and trunc turns ",
            value("zeros", result.truncated_to_zero),
            " of those into 0.",
        ),
        join(
            "It misses for ", value("share", f"{result.share_missed:.1%}"), f" of {SAMPLE:,} random numbers."
        ),
    )


def number_row(name: str, number: float, fmt: Format, against: float | None = None) -> tuple[Any, ...]:
    """A table's row for one number: its name, its bits and its shortest decimal."""
    has_bits = not (math.isnan(number) and fmt.specials == "none")
    return (
        markup.tag("span", name, style="white-space:nowrap"),
        markup.bits(number, fmt, against=against) if has_bits else f"{fmt} has no bits for NaN",
        value(name, str(fmt.carrier.type(number)).removesuffix(".0")),
    )


def division_steps(result: SelfQuotients, *between: tuple[Any, ...]) -> Html:
    """x, any rows that lie `between`, x / x and its integer part."""
    fmt, quotient = result.plan.recipe.fmt, result.quotient
    last = number_row("x / x", quotient, fmt, 1.0), number_row("trunc(x / x)", np.trunc(quotient), fmt)
    return markup.table([number_row("x", result.x, fmt), *between, *last])
