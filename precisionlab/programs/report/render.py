"""A report as text and as HTML."""

import collections
import dataclasses
import html
import inspect
import linecache
import textwrap
import tokenize
from collections.abc import Sequence
from typing import TYPE_CHECKING

from precisionlab.locations import Location
from precisionlab.messages import text_table
from precisionlab.programs.device import cublas
from precisionlab.programs.device.routines import FUNCTION_TEXTS
from precisionlab.programs.report.flags import Finding

if TYPE_CHECKING:
    from precisionlab.programs.report.report import Report, Row

_MOST_ROWS = 12
_MOST_SCOPES = 5
_MOST_NAMES = 8  # of the operations to which one rule applied
_MOST_PLACES = 3
# A framework's function can run to hundreds of lines, nearly all of them beside the point.
_MOST_LINES_UNFOLDED = 25
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Where the error comes from</title>
<body style="max-width:60em;margin:2em auto;padding:0 1em;font-family:sans-serif">
<h1>Where the error comes from</h1><p>Emulated by precisionlab under <code>{settings}</code>.</p>
{report}</body></html>
"""
_LINE = "display:grid;grid-template-columns:4em 7em 2.5em 1fr;gap:.7em;font-family:monospace"
_BAR = "display:inline-block;height:.8em;background:#d55e00"
_NOTE = "margin-left:3em;font-family:var(--jp-ui-font-family,sans-serif);color:var(--jp-brand-color1,#0072b2)"


@dataclasses.dataclass(frozen=True)
class Listing:
    """The text of one function, kept because a file or a cell may be edited afterwards."""

    start: Location
    lines: tuple[str, ...]


def list_functions(locations: list[Location]) -> tuple[Listing, ...]:
    """The functions that hold these lines. One that lies inside another is shown just once."""
    listings: list[Listing] = []
    for location in sorted(set(locations), key=lambda at: (at.file, at.first_line, -at.line)):
        if (
            listings
            and listings[-1].start.file == location.file
            and location.line < listings[-1].start.line + len(listings[-1].lines)
        ):
            continue
        following = linecache.getlines(location.file)[max(location.first_line - 1, 0) :]
        try:
            length = len(inspect.getblock(following)) if following else 0
        except (tokenize.TokenError, SyntaxError):  # a lambda in the middle of an expression
            length = 0
        count = max(length, location.line - location.first_line + 1)
        text = textwrap.dedent("".join(following[:count])).splitlines()
        listings.append(
            Listing(location._replace(line=location.first_line), (*text, *[""] * (count - len(text))))
        )
    return tuple(listings)


def _place(item: "Row | Finding") -> str:
    return str(Location(item.file, item.line, 0))


def _scope(row: "Row") -> str:
    return f"{row.scope or 'the top level'} and {row.other_scopes} more" if row.other_scopes else row.scope


def table(rows: Sequence["Row"], most: int = _MOST_ROWS) -> list[str]:
    # A flag is worth a line even far down, but one line may raise it in every layer.
    flagged = {(row.file, row.line, row.flags): row for row in reversed(rows) if row.flags}
    shown = [row for rank, row in enumerate(rows) if rank < most or row in flagged.values()]
    cells = [("share", "scope", "line", "operation", "flags", "source")] + [
        (
            f"{row.share:.1%}".rjust(6),
            _scope(row),
            _place(row),
            row.primitive,
            ", ".join(row.flags),
            row.source,
        )
        for row in shown
    ]
    columns = [column for column in zip(*cells, strict=True) if column[0] != "scope" or any(column[1:])]
    lines = text_table(list(zip(*columns, strict=True))) if shown else []
    if hidden := len(rows) - len(shown):
        lines.append(f"... and {hidden} more")
    return lines


def _first_of(items: Sequence[str], most: int) -> str:
    first = ", ".join(items[:most])
    return f"{first} and {len(items) - most} more" if len(items) > most else first


def _rules(report: "Report") -> list[str]:
    # A model has many functions, and many shapes of product, for which one sentence holds.
    alike = collections.defaultdict(list)
    for rule in report.rules:
        alike[rule.text if rule.text in (*FUNCTION_TEXTS, *cublas.TEXTS) else rule].append(rule)
    lines = []
    for rules in alike.values():
        _, text, evidence, _ = rules[0]
        names = _first_of([rule.name for rule in rules], _MOST_NAMES)
        places = dict.fromkeys(place for rule in rules for place in rule.places)
        lines.append(f"{names} at {_first_of(list(places), _MOST_PLACES)}: {text} [{evidence}]")
    return lines


def as_text(report: "Report") -> str:
    lines = [report.headline, *table(report.rows)]
    scopes = report.by_scope()
    if len(scopes) > 1 and scopes != report.rows:
        worst = ", ".join(f"{row.scope or 'the top level'} {row.share:.1%}" for row in scopes[:_MOST_SCOPES])
        lines.append(f"the worst of {len(scopes)} in .by_scope(): {worst}")
    lines += (f"{x.kind} at {_place(x)} ({x.primitive}): {x.text}" for x in report.findings)
    lines += _rules(report)
    lines += (f"not measured: {x}" for x in report.unmeasured[1:6])
    return "\n".join(lines)


def _heading(text: str) -> str:
    return f'<div style="margin-top:.5em;opacity:.7">{html.escape(text)}</div>'


def _bar(row: "Row | None", number: int | str, text: str, notes: str = "") -> str:
    share, hint = (f"{row.share:.1%}", html.escape(row.primitive)) if row else ("", "")
    return (
        f'<div style="{_LINE}" data-line="{number}" title="{hint}">'
        f'<span style="text-align:right">{share}</span>'
        f'<span><span style="{_BAR};width:{row.share if row else 0:.1%}"></span></span>'
        f'<span style="text-align:right;opacity:.6">{number}</span>'
        f'<div><div style="white-space:pre-wrap">{html.escape(text)}</div>{notes}</div></div>'
    )


def _annotate(listing: Listing, lines: Sequence["Row"], findings: Sequence[Finding]) -> str:
    rows = {row.line: row for row in lines if row.file == listing.start.file}
    label = "a notebook cell" if listing.start.label == "cell" else listing.start.label
    parts = [_heading(f"Share of the error, by line of {label}")]
    findings = [found for found in findings if found.file == listing.start.file]
    telling = {listing.start.line, *rows, *(found.line for found in findings)}
    is_short = len(listing.lines) <= _MOST_LINES_UNFOLDED
    gap = _bar(None, "⋮", "")
    for number, text in enumerate(listing.lines, listing.start.line):
        if is_short or telling & {number - 1, number, number + 1}:
            notes = "".join(
                f'<div style="{_NOTE}">▲ <b>{found.kind}</b>: {html.escape(found.text)}</div>'
                for found in findings
                if found.line == number
            )
            parts.append(_bar(rows.get(number), number, text, notes))
        elif parts[-1] != gap:
            parts.append(gap)
    return "".join(parts)


def annotated_source(report: "Report", lines: Sequence["Row"]) -> str:
    parts = []
    scopes = report.by_scope()
    if len(scopes) > 1:
        count = f", the worst {_MOST_SCOPES} of {len(scopes)}" if len(scopes) > _MOST_SCOPES else ""
        parts.append(_heading(f"Share of the error, by scope{count}"))
        for row in scopes[:_MOST_SCOPES]:
            parts.append(_bar(row, "", "  ▲ ".join([row.scope or "the top level", *row.flags])))
    parts += (_annotate(listing, lines, report.findings) for listing in report.listings)
    parts += (f'<div style="opacity:.7">{html.escape(text)}</div>' for text in _rules(report))
    parts += (f"<div>Not measured: {html.escape(text)}.</div>" for text in report.unmeasured[1:])
    return "".join(parts)


def as_html(report: "Report") -> str:
    body = f"<b>{html.escape(report.headline)}</b>{report.annotated_source}"
    return f'<div class="precisionlab-blame" style="line-height:1.5">{body}</div>'


def as_page(report: "Report") -> str:
    return _PAGE.format(settings=html.escape(repr(report.settings)), report=as_html(report))
