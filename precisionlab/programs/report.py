"""What `blame` returns, as a table and as annotated source."""

import collections
import dataclasses
import html
import inspect
import linecache
import math
import os
import textwrap
import tokenize
from pathlib import Path
from typing import Any

from precisionlab.controls.settings import Settings
from precisionlab.programs.findings import Finding
from precisionlab.programs.locations import Location

_MOST_PRINTED_ROWS = 12
Parts = dict[tuple[Location, str], float]  # each primitive's signed part of the error, at each place


@dataclasses.dataclass(frozen=True)
class Row:
    """One source line. `primitive` is the operation on it that causes the most error."""

    file: str
    line: int
    primitive: str
    share: float
    flags: tuple[str, ...]  # the kinds of its findings
    source: str


def rank_lines(parts: Parts, found: list[tuple[Location, Finding]]) -> tuple[Row, ...]:
    lines: dict[tuple[str, int], dict[str, float]] = collections.defaultdict(dict)
    for (at, primitive), part in [*(((at, finding.primitive), 0.0) for at, finding in found), *parts.items()]:
        on_line = lines[at.file, at.line]
        on_line[primitive] = on_line.get(primitive, 0.0) + part
    # Two lines can push the output opposite ways. Each still answers for the size of its push.
    pushes = {place: abs(sum(on_line.values())) for place, on_line in lines.items()}
    total, rows = sum(pushes.values()) or 1, []
    for place in sorted(lines, key=lambda place: (-pushes[place], place)):
        linecache.checkcache(place[0])
        worst = max(lines[place].items(), key=lambda item: abs(item[1]))[0]
        flags = tuple(finding.kind for at, finding in found if at[:2] == place)
        rows.append(Row(*place, worst, pushes[place] / total, flags, linecache.getline(*place).strip()))
    return tuple(rows)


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


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Report:
    """Where a function's error comes from. Print it for a table."""

    rows: tuple[Row, ...]  # worst first; the shares add up to 1, or are all 0 if there is no error
    findings: tuple[Finding, ...]
    error: float  # the length of value - reference, over the length of the reference; NaN with none
    value: Any  # the function's result, as `emulate` gives it
    reference: Any  # its result in float64
    listings: tuple[Listing, ...]
    unmeasured: tuple[str, ...] = ()  # what the error and the shares leave out
    settings: Settings | None = None  # those of the emulation

    @property
    def headline(self) -> str:
        measured = f"Relative error against float64: {self.error:.2g}"
        if math.isnan(self.error):
            measured = "No error could be measured."
        elif self.error == 0:
            measured = "The result equals the one in float64."
            measured = "What could be measured shows no error." if self.unmeasured else measured
        elif self.error == math.inf:
            measured = "The result and the one in float64 disagree about a NaN, an infinity or an exact zero."
        if not self.unmeasured:
            return measured
        first, *others = self.unmeasured
        more = f", and {len(others)} more in .unmeasured" if others else ""
        return f"{measured.rstrip('.')}. Not measured: {first}{more}."

    def __repr__(self) -> str:
        shown = [row for rank, row in enumerate(self.rows) if rank < _MOST_PRINTED_ROWS or row.flags]
        table = [("share", "line", "operation", "flags", "source")] + [
            (f"{row.share:.1%}".rjust(6), _place(row), row.primitive, ", ".join(row.flags), row.source)
            for row in shown
        ]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
        lines = lines if shown else []
        if len(shown) < len(self.rows):
            lines.append(f"... and {len(self.rows) - len(shown)} more in .rows")
        notes = [
            f"{found.kind} at {_place(found)} ({found.primitive}): {found.text}" for found in self.findings
        ]
        return "\n".join(
            [self.headline, *lines, *notes, *(f"not measured: {x}" for x in self.unmeasured[1:6])]
        )

    @property
    def annotated_source(self) -> str:
        """The functions' text as HTML, with a bar on each line, and then what was not measured."""
        notes = (f"<div>Not measured: {html.escape(text)}.</div>" for text in self.unmeasured[1:])
        return "".join([*map(self._annotate, self.listings), *notes])

    def _repr_html_(self) -> str:
        body = f"<b>{html.escape(self.headline)}</b>{self.annotated_source}"
        return f'<div class="precisionlab-blame" style="line-height:1.5">{body}</div>'

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page that needs nothing else. **It holds the source of the functions.**"""
        page = _PAGE.format(settings=html.escape(repr(self.settings)), report=self._repr_html_())
        Path(path).expanduser().write_text(page, "utf-8")

    def _annotate(self, listing: Listing) -> str:
        rows = {row.line: row for row in self.rows if row.file == listing.start.file}
        label = "a notebook cell" if listing.start.label == "cell" else html.escape(listing.start.label)
        parts = [f'<div style="margin-top:.5em;opacity:.7">Share of the error, by line of {label}</div>']
        for number, text in enumerate(listing.lines, listing.start.line):
            row = rows.get(number)
            share, hint = (f"{row.share:.1%}", html.escape(row.primitive)) if row else ("", "")
            notes = "".join(
                f'<div style="{_NOTE}">▲ <b>{found.kind}</b>: {html.escape(found.text)}</div>'
                for found in self.findings
                if (found.file, found.line) == (listing.start.file, number)
            )
            parts.append(
                f'<div style="{_LINE}" data-line="{number}" title="{hint}">'
                f'<span style="text-align:right">{share}</span>'
                f'<span><span style="{_BAR};width:{row.share if row else 0:.1%}"></span></span>'
                f'<span style="text-align:right;opacity:.6">{number}</span>'
                f'<div><div style="white-space:pre-wrap">{html.escape(text)}</div>{notes}</div></div>'
            )
        return "".join(parts)


_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Where the error comes from</title>
<body style="max-width:60em;margin:2em auto;padding:0 1em;font-family:sans-serif">
<h1>Where the error comes from</h1><p>Emulated by precisionlab under <code>{settings}</code>.</p>
{report}</body></html>
"""
_LINE = "display:grid;grid-template-columns:4em 7em 2.5em 1fr;gap:.7em;font-family:monospace"
_BAR = "display:inline-block;height:.8em;background:#d55e00"
_NOTE = "margin-left:3em;font-family:var(--jp-ui-font-family,sans-serif);color:var(--jp-brand-color1,#0072b2)"


def _place(item: Row | Finding) -> str:
    return str(Location(item.file, item.line, 0))
