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
        heaviest = np.argmax(np.where(cancels, passing, 0)) if cancels.any() else None
        if heaviest is not None:
            tally.worst = max(
                tally.worst, (passing.flat[heaviest], (terms / np.abs(output.exact)).flat[heaviest])
            )

    def findings(self, unfinished: list[Location]) -> list[tuple[Location, Finding]]:
        texts = {"overflow": "the first infinity appears here", "NaN": "the first NaN appears here"}
        found = [(kind, entry.location, entry.primitive, texts[kind]) for kind, entry in self.firsts.items()]
        found += [
            ("flip", at, "while", "in float64 this loop goes on, so the reference was cut short")
            for at in unfinished
        ]
        for (kind, location, primitive, _), tally in self.tallies.items():
            counts = f"{tally.hits:,.0f} of {tally.total:,.0f}"
            if kind == "flip" and tally.hits:
                found.append((kind, location, primitive, f"{counts} answers differ from those in float64"))
            elif kind == "absorbed" and tally.hits > _ABSORBED_FRACTION * tally.total:
                found.append(
                    (kind, location, primitive, f"in {counts} sums the smaller term changed nothing")
                )
            elif kind == "cancellation" and tally.hits > max(_CANCELLING_SHARE, tally.total / 2):
                ratio = tally.worst[1]
                size = f"{ratio:,.0f} times their result" if ratio < 1e12 else "that cancel to zero"
                found.append((kind, location, primitive, f"terms {size} magnify the errors already in them"))
        # One finding of a kind is enough for a line.
        unique = {
            (kind, at): (at, Finding(kind, at.file, at.line, name, text))
            for kind, at, name, text in found[::-1]
        }
        return list(unique.values())[::-1]
