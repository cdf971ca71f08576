"""What `blame` returns: the error's parts in a run's record, gathered by line and by scope."""

import collections
import dataclasses
import functools
import inspect
import linecache
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from precisionlab.controls.settings import Settings
from precisionlab.hardware.devices import Evidence
from precisionlab.locations import UNKNOWN, Location
from precisionlab.messages import advance
from precisionlab.programs.device import cublas
from precisionlab.programs.device.arrays import is_inexact
from precisionlab.programs.report import outcome, render
from precisionlab.programs.report.attribution import apportion
from precisionlab.programs.report.flags import Finding, Inspector
from precisionlab.programs.report.headroom import Gauge, Headroom
from precisionlab.programs.report.record import Pair, Record, Site
from precisionlab.programs.report.render import Listing, list_functions
from precisionlab.programs.report.scopes import ModelScope

_LEAST_SHARE = 0.0005  # a smaller one would print as 0.0%


@dataclasses.dataclass(frozen=True)
class Row:
    """A line or a scope. What is not the same throughout it is that of the part that causes most error."""

    file: str
    line: int
    primitive: str
    share: float
    flags: tuple[str, ...]  # the kinds of its findings
    source: str
    scope: str = ""  # its `named_scope`s and modules; with none, the functions that were called to reach it
    other_scopes: int = 0  # how many more the line ran in


class Rows(tuple[Row, ...]):
    """Worst first. They print as a table."""

    def __repr__(self) -> str:
        return "\n".join(render.table(self))


class Piece(NamedTuple):
    """One primitive, on one line, in one scope."""

    row: Row  # its share has a sign: that of its push along the output's error
    is_named: bool


class Rule(NamedTuple):
    """A `Choice`, with the places where it was made."""

    name: str
    text: str
    evidence: Evidence
    places: tuple[str, ...]


def _grouped(pieces: Iterable[Piece], key: Callable[[Piece], Any]) -> list[list[Piece]]:
    groups = collections.defaultdict(list)
    for piece in pieces:
        groups[key(piece)].append(piece)
    return list(groups.values())


def _line_of(piece: Piece) -> tuple[str, int, str | None]:
    """A line has a row in each named scope, but not for each call: a loop may make thousands."""
    return piece.row.file, piece.row.line, piece.row.scope if piece.is_named else None


def without_signs(pieces: Iterable[Piece]) -> list[Piece]:
    """The pieces, with shares that add up to 1. Every table sums these, so that all agree with each other.

    Two lines can push the output opposite ways, and each still answers for the size of its push. A line's
    pieces divide its share by the sizes of theirs.
    """
    lines = _grouped(pieces, _line_of)
    pushes = [abs(sum(piece.row.share for piece in line)) for line in lines]
    least = min(_LEAST_SHARE * sum(pushes), max(pushes, default=0) / 100)  # thousands may share alike
    kept = [
        (line, push)
        for line, push in zip(lines, pushes, strict=True)
        if push > least or any(piece.row.flags for piece in line)
    ]
    total = sum(push for _, push in kept) or 1
    shared = []
    for line, push in kept:
        size = sum(abs(piece.row.share) for piece in line) or 1
        for row, is_named in line:
            share = abs(row.share) / size * push / total
            shared.append(Piece(dataclasses.replace(row, share=share), is_named))
    return shared


def gather(pieces: Iterable[Piece], key: Callable[[Piece], Any]) -> Rows:
    rows = []
    for group in _grouped(pieces, key):
        parts = [piece.row for piece in group]
        rows.append(
            dataclasses.replace(
                max(parts, key=lambda row: (row.share, bool(row.flags))),
                share=math.fsum(row.share for row in parts),
                flags=tuple(sorted({x for row in parts for x in row.flags})),
                other_scopes=len({row.scope for row in parts}) - 1,
            )
        )
    total = math.fsum(row.share for row in rows) or 1  # it is 1 already, but for its last place
    rows.sort(key=lambda row: (-row.share, row.file, row.line))
    return Rows(dataclasses.replace(row, share=row.share / total) for row in rows)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Report:
    """Where a function's error comes from. Print it for a table."""

    rows: tuple[Row, ...]  # worst first; the shares add up to 1, or are all 0 if there is no error
    findings: tuple[Finding, ...]
    # The length of value - reference, over the length of the reference; NaN with none. It counts the floats,
    # and if none of those errs, it is the fraction of the integers that differ.
    error: float
    value: Any  # the function's result, as `emulate` gives it
    reference: Any  # its result in float64
    listings: tuple[Listing, ...]
    unmeasured: tuple[str, ...] = ()  # what the error and the shares leave out
    settings: Settings | None = None  # those of the emulation
    rules: tuple[Rule, ...] = ()
    pieces: tuple[Piece, ...] = ()
    arrays: tuple[tuple[Any, Any], ...] = ()  # each array of the result beside its reference, in NumPy
    separator: str = "/"  # between the levels of a scope
    measured: str = ""  # the headline's first part
    # For each line and scope, its largest value over its format's largest; nearest to overflow first.
    headroom: Headroom = dataclasses.field(default_factory=Headroom)

    def by_scope(self, depth: int | None = None) -> Rows:
        """One row for each scope, or for each of the scopes' first `depth` levels."""
        if depth is not None and (not isinstance(depth, int) or depth < 1):
            raise ValueError(f"`depth` counts levels, so it must be 1 or more, or None, not {depth!r}.")
        mark = self.separator
        cut = (
            Piece(dataclasses.replace(row, scope=mark.join(row.scope.split(mark)[:depth])), is_named)
            for row, is_named in without_signs(self.pieces)
        )
        return gather(cut, lambda piece: piece.row.scope)

    def _products(self, *texts: str) -> tuple[str, ...]:
        return tuple(rule.name.strip("`") for rule in self.rules if rule.text in texts)

    @property
    def products(self) -> tuple[str, ...]:
        """The shapes of a PyTorch program's calls of cuBLAS, by the names that `pl.probe_products` takes."""
        return self._products(*cublas.TEXTS)

    @property
    def unrecorded(self) -> tuple[str, ...]:
        """Those of `products` whose order of additions is not known, so that their bits may differ."""
        return self._products(cublas.UNRECORDED)

    @property
    def headline(self) -> str:
        told = self.measured
        if warning := self.headroom.warning:
            told = f"{told.rstrip('.')}. {warning}"
        if not self.unmeasured:
            return told
        first, *others = self.unmeasured
        more = f", and {len(others)} more in .unmeasured" if others else ""
        return f"{told.rstrip('.')}. Not measured: {first}{more}."

    def __repr__(self) -> str:
        return render.as_text(self)

    @property
    def annotated_source(self) -> str:
        """As HTML: the worst scopes, the functions' text with a bar on each line, and the notes."""
        lines = gather(without_signs(self.pieces), lambda x: (x.row.file, x.row.line))
        return render.annotated_source(self, lines)

    def _repr_html_(self) -> str:
        return render.as_html(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML page that needs nothing else. **It holds the source of the functions.**"""
        Path(path).expanduser().write_text(render.as_page(self), "utf-8")


_Parts = dict[tuple[Site, str], float]  # each primitive's signed part of the error, at each site


def definition(function: Callable[..., object]) -> Location:
    """The first line of a function, which answers for the casting of its arguments."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return definition(function.func)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return Location(code.co_filename, code.co_firstlineno, code.co_firstlineno) if code else UNKNOWN


def conclude(
    record: Record,
    outputs: list[Pair],
    labels: Mapping[ModelScope, str],
    settings: Settings,
    *,
    value: object,
    reference: object,
    unmeasured: Iterable[str] = (),
    separator: str = "/",
) -> Report:
    """`value` and `reference` are the two sides of `outputs`, in the shape of the function's result."""
    arrays = [x for x in outputs if x.is_numbers]
    left_out = tuple(dict.fromkeys([*_unmeasured(record, outputs), *unmeasured]))
    error, measured = outcome.measure(arrays, record.choices, is_complete=not left_out)
    gauge = Gauge()
    parts, found = _examine(record, outputs, gauge)
    pieces = _pieces(labels, parts, found)
    rows = gather(without_signs(pieces), _line_of)
    listed = {(row.file, row.line) for row in rows}
    return Report(
        rows,
        tuple(dict.fromkeys(finding for _, finding in found)),
        error,
        value,
        reference,
        list_functions([site.location for site, _ in parts if site.location[:2] in listed]),
        left_out,
        settings,
        tuple(Rule(*choice, tuple(places)) for choice, places in record.choices.items()),
        pieces,
        tuple((x.emulated, x.reference) for x in arrays),
        separator,
        measured,
        gauge.headroom(labels),
    )


def _unmeasured(record: Record, outputs: list[Pair]) -> Iterator[str]:
    if not any(x.is_numbers and x.reference.size for x in outputs):
        yield "the function returns no array of numbers"
    floats = [x for x in outputs if is_inexact(x.reference)]
    if count := sum(np.sum(~np.isfinite(x.exact)) for x in floats):
        total = sum(x.exact.size for x in floats)
        yield f"{count:,} of {total:,} results have no reference, being NaN or infinite in float64"
    yield from (f"at {location}, {why}" for location, why in record.unmeasured.values())


def _examine(record: Record, outputs: list[Pair], gauge: Gauge) -> tuple[_Parts, list[tuple[Site, Finding]]]:
    inspector = Inspector(outputs, record.unfinished)
    parts: _Parts = collections.defaultdict(float)
    for entry, part in apportion(record.entries, outputs):
        inspector.inspect(entry)
        gauge.read(entry)
        parts[entry.site, entry.primitive] += part
        advance()
    arithmetic = sum(abs(part) for (_, primitive), part in parts.items() if primitive != "arguments")
    return parts, inspector.findings(arithmetic)


def _pieces(
    labels: Mapping[ModelScope, str], parts: _Parts, found: list[tuple[Site, Finding]]
) -> tuple[Piece, ...]:
    for file in {site.location.file for site, _ in parts}:
        linecache.checkcache(file)

    def piece(site: Site, primitive: str, part: float, *flags: str) -> Piece:
        (file, line, _), scope = site
        source = linecache.getline(file, line).strip()
        return Piece(Row(file, line, primitive, part, flags, source, labels[scope]), scope.is_named)

    flagged = (piece(site, finding.primitive, 0.0, finding.kind) for site, finding in found)
    return *flagged, *(piece(*place, part) for place, part in parts.items() if part)
