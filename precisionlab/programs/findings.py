"""Notice what a share cannot tell: cancellation, absorbed updates, overflow, NaN and flips."""

import collections
import dataclasses
from typing import Any

import numpy as np

from precisionlab.programs import shadow
from precisionlab.programs.locations import Location
from precisionlab.programs.pairs import Entry, Pair
from precisionlab.programs.steps import is_float

_ADDITIONS = ("add", "add_any", "sub")
_LONG_SUMS = ("reduce_sum", "cumsum", "reduce_window_sum", "dot_general", "conv_general_dilated")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "argmax", "argmin", "sort", "top_k")
_TRUNCATIONS = ("floor", "ceil", "round")

# Any large array has a few entries that cancel or are absorbed. These say when it is worth a flag.
_CANCELLING_RATIO, _CANCELLING_SHARE, _ABSORBED_FRACTION = 16, 0.05, 0.1


@dataclasses.dataclass(frozen=True)
class Finding:
    kind: str  # "cancellation", "absorbed", "overflow", "NaN" or "flip"
    file: str
    line: int
    primitive: str
    text: str


@dataclasses.dataclass
class _Tally:
    hits: float = 0
    total: float = 0
    worst: tuple[float, float] = (0, 0)  # of a cancellation: its weight, and the ratio of terms to result


class Inspector:
    """Looks at each operation in the order of the run, and again once its weights are known."""

    def __init__(self) -> None:
        self.firsts: dict[str, Entry] = {}
        # Keyed by kind and equation, so that a loop's iterations count together.
        self.tallies: dict[tuple[str, Location, str, Any], _Tally] = collections.defaultdict(_Tally)

    def _count(self, kind: str, entry: Entry, hits: float, total: float) -> _Tally:
        tally = self.tallies[kind, entry.location, entry.primitive, entry.step and entry.step.equation]
        tally.hits, tally.total = tally.hits + hits, tally.total + total
        return tally

    def inspect(self, entry: Entry) -> None:
        if entry.is_detour or not (entry.step or entry.primitive == "arguments"):
            return
        self._look_for_specials(entry)
        output, inputs = entry.outputs[-1], entry.inputs
        decides = entry.primitive in _COMPARISONS or entry.primitive == "convert_element_type"
        is_discrete = entry.primitive in (*_TRUNCATIONS, "sign") or (decides and not is_float(output.exact))
        if is_discrete and is_float(inputs[0].exact):
            self._count("flip", entry, int(np.count_nonzero(output.error)), output.error.size)

    def _look_for_specials(self, entry: Entry) -> None:
        for output in entry.outputs:
            if not is_float(output.emulated) or np.isfinite(output.emulated).all():
                continue
            inputs = [x.emulated for x in entry.inputs if is_float(x.emulated)]
            for kind, arrives in (("overflow", np.isinf), ("NaN", np.isnan)):
                is_new = arrives(output.emulated)
                for x in inputs:
                    came_in = np.isnan(x) | arrives(x)
                    is_aligned = entry.step and shadow.is_entrywise(entry.step, inputs)
                    is_new = is_new & ~(came_in if is_aligned else came_in.any())
                if entry.primitive == "arguments":
                    is_new = is_new & (output.error != 0)
                if is_new.any():
                    self.firsts.setdefault(kind, entry)

    def weigh(self, entry: Entry) -> None:
        if entry.is_detour or entry.primitive not in _ADDITIONS + _LONG_SUMS:
            return
        if entry.outputs[0].weight is not None and is_float(entry.outputs[0].exact):
            self._look_for_cancellation(entry, entry.outputs[0])
            if entry.primitive in _ADDITIONS:
                self._look_for_absorption(entry, entry.outputs[0])

    def _look_for_absorption(self, entry: Entry, output: Pair) -> None:
        a, b, result = (np.abs(x.as_computed) for x in (*entry.inputs, output))
        # A term that is mere rounding noise is no loss, nor is one that the output ignores, as under a mask.
        a_is_real, b_is_real = (np.abs(x.error) < np.abs(x.exact) / 2 for x in entry.inputs)
        counts = (np.minimum(a, b) > 0) & np.isfinite(result)
        absorbed = counts & (result == np.maximum(a, b)) & np.where(a < b, a_is_real, b_is_real)
        self._count("absorbed", entry, (absorbed & (output.weight != 0)).sum(), counts.sum())

    def _look_for_cancellation(self, entry: Entry, output: Pair) -> None:
        """Note how much of the output's error passes through entries far smaller than their terms."""
        assert entry.step
        squares = [np.asarray(x.exact, np.float64) ** 2 for x in entry.inputs]
        terms = np.sqrt(
            sum(squares) if entry.primitive in _ADDITIONS else shadow.in_float64(entry.step, squares)[0]
        )
        passing = np.abs(output.weight * output.error)
        cancels = terms > _CANCELLING_RATIO * np.abs(output.exact)
        tally = self._count("cancellation", entry, passing[cancels].sum(), passing.sum())
        if cancels.any():
            ratio = np.median((terms / np.abs(output.exact))[cancels])
            tally.worst = max(tally.worst, (passing[cancels].sum(), ratio))

    def findings(self, unfinished: list[Location]) -> list[tuple[Location, Finding]]:
        texts = {"overflow": "the first infinity appears here", "NaN": "the first NaN appears here"}
        found = [(kind, entry.location, entry.primitive, texts[kind]) for kind, entry in self.firsts.items()]
        found += [
            ("flip", at, "while", "in float64 this loop goes on, so the reference was cut short")
            for at in unfinished
        ]
        # One finding of a kind is enough for a line, however often a Python loop repeats it.
        by_line: dict[tuple[str, Location], list[tuple[str, _Tally]]] = collections.defaultdict(list)
        for (kind, location, primitive, _), tally in self.tallies.items():
            if _is_notable(kind, tally):
                by_line[kind, location].append((primitive, tally))
        for (kind, at), named in by_line.items():
            found.append((kind, at, named[0][0], _describe(kind, [tally for _, tally in named])))
        unique = {(kind, at): Finding(kind, *at[:2], name, text) for kind, at, name, text in reversed(found)}
        return [(at, finding) for (_, at), finding in reversed(unique.items())]


def _is_notable(kind: str, tally: _Tally) -> bool:
    if kind == "cancellation":
        return tally.hits > max(_CANCELLING_SHARE, tally.total / 2)
    return tally.hits > (_ABSORBED_FRACTION * tally.total if kind == "absorbed" else 0)


def _describe(kind: str, tallies: list[_Tally]) -> str:
    counts = f"{sum(tally.hits for tally in tallies):,.0f} of {sum(tally.total for tally in tallies):,.0f}"
    if kind == "flip":
        return f"the answer differs from the one in float64 in {counts} cases"
    if kind == "absorbed":
        return f"in {counts} sums the smaller term changed nothing"
    ratio = max(tally.worst for tally in tallies)[1]
    size = f"about {float(f'{ratio:.2g}'):,.0f} times their result" if ratio < 1e12 else "that cancel to zero"
    return f"terms {size} magnify the errors already in them"
