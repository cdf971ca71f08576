"""Divide the output's error among the operations whose roundings caused it.

Let e be the output's error. A rounding error d somewhere in the program moves the output by J d,
where J is the output's sensitivity to that value, and these moves add up to e. So the operation's
part of e · e is e · J d. One backward pass, begun with the weights e, finds e · J for every value.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from precisionlab.programs.pairs import Entry, Pair
from precisionlab.programs.steps import is_float

# Less than this fraction of an operation's inherited error is taken for the shadow's own rounding.
_NOISE = 1e-6


def _add_weight(x: Pair, weight: Any) -> None:
    weight = np.broadcast_to(np.nan_to_num(weight, nan=0, posinf=0, neginf=0), x.error.shape)
    x.weight = weight if x.weight is None else x.weight + weight


def _pass_on(entry: Entry, weights: list[np.ndarray], inherited: list[np.ndarray]) -> float:
    """Give the inputs their weights. Returns what none of them can answer for."""
    total, size = sum(x.sum() for x in inherited), sum(np.abs(x).sum() for x in inherited)
    wrong = [x for x in entry.inputs if x.is_wrong]
    if not wrong:
        return total
    pulled = entry.pull_back(entry, weights) if entry.pull_back else []
    for x, weight in zip(entry.inputs, pulled, strict=False):
        if x.is_wrong:
            _add_weight(x, weight)
            total -= (np.nan_to_num(weight, nan=0, posinf=0, neginf=0) * x.error).sum()
    if abs(total) > _NOISE * size:
        # No derivative explains a jump, as when an index differs. Spread it over the errors behind it.
        causes = [x for x in wrong if not is_float(x.exact)] or wrong
        spread = total / sum((x.error**2).sum() for x in causes)
        for x in causes:
            _add_weight(x, spread * x.error)
    return 0.0


def apportion(entries: list[Entry], outputs: list[Pair]) -> Iterator[tuple[Entry, float]]:
    """Each entry, last first, with its signed part of the error. The parts add up to 1."""
    largest = max((np.abs(x.error).max(initial=0) for x in outputs), default=0) or 1
    norm = sum(((x.error / largest) ** 2).sum() for x in outputs)
    for x in outputs:
        if x.is_wrong:
            _add_weight(x, x.error / largest / norm / largest)

    for entry in reversed(entries):
        if all(x.weight is None for x in entry.outputs):
            yield entry, 0.0
            continue
        weights = [np.zeros_like(x.error) if x.weight is None else x.weight for x in entry.outputs]
        inherited = [x.error_of(value) for x, value in zip(entry.outputs, entry.unrounded, strict=True)]
        own = sum(
            (w * (x.error - e)).sum() for w, x, e in zip(weights, entry.outputs, inherited, strict=True)
        )
        yield (
            entry,
            float(own + _pass_on(entry, weights, [w * e for w, e in zip(weights, inherited, strict=True)])),
        )
