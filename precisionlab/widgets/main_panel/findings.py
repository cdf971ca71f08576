"""What each view of the main panel found, in words."""

import math

import numpy as np

from precisionlab.experiments.products import DirectedRuns, ProductError
from precisionlab.experiments.quotients import INTEGERS, SAMPLE, SelfQuotients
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


def bit_by_bit(result: SelfQuotients) -> Html:
    fmt, quotient = result.plan.recipe.fmt, result.quotient
    rows = []
    for name, number, against in (
        ("x", result.x, None),
        ("x / x", quotient, 1.0),
        ("trunc(x / x)", float(np.trunc(quotient)), None),
    ):
        has_bits = not (math.isnan(number) and fmt.specials == "none")
        bits = markup.bits(number, fmt, against=against) if has_bits else f"{fmt} has no bits for NaN"
        shown = value(name, str(fmt.carrier.type(number)).removesuffix(".0"))
        rows.append((markup.tag("span", name, style="white-space:nowrap"), bits, shown))
    # Sixty-four bits fit beside their number only in smaller type.
    return markup.tag("div", markup.table(rows), style="font-size:10px" if fmt.bits > 32 else "")
