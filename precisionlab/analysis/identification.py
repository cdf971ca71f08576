"""Name the arithmetic behind a product, or say whether rounding can explain it at all."""

import dataclasses
import html
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from precisionlab.analysis import search
from precisionlab.analysis.tolerance import compare, describe_worst, read_product
from precisionlab.compute.elementwise import round_to
from precisionlab.compute.operands import Operand, storage_format
from precisionlab.controls.planner import plan_for
from precisionlab.controls.scope import current
from precisionlab.controls.settings import Settings
from precisionlab.floats.formats import FP64
from precisionlab.floats.names import suggests_keywords
from precisionlab.hardware.devices import DEVICES


@dataclasses.dataclass(frozen=True)
class Candidate:
    """`pl.matmul(a, b, settings=settings)` has the observed bits in a share `match` of its entries."""

    settings: Settings
    match: float
    description: str = dataclasses.field(repr=False)

    def __str__(self) -> str:
        return self.description


@dataclasses.dataclass(frozen=True, repr=False)
class Identification(Sequence[Candidate]):
    """Candidates, best first. Print it for the verdict in words."""

    candidates: tuple[Candidate, ...]
    family: Settings  # the operand format and rounding that come closest
    within_bound: bool  # whether rounding in that family can explain every entry
    verdict: str

    @property
    def is_exact(self) -> bool:
        return self[0].match == 1

    @property
    def ties(self) -> tuple[Candidate, ...]:
        """The best candidate, and all that match as many entries."""
        return tuple(candidate for candidate in self if candidate.match == self[0].match)

    def __getitem__(self, index: Any) -> Any:
        return self.candidates[index]

    def __len__(self) -> int:
        return len(self.candidates)

    def __repr__(self) -> str:
        return self.verdict

    def _repr_html_(self) -> str:
        return f'<div style="white-space:pre-wrap">{html.escape(self.verdict)}</div>'


@suggests_keywords
def identify(a: Any, b: Any, observed: Any, *, progress: bool = True) -> Identification:
    """Search devices, formats, operand roundings and cuts of K for the bits of `observed`."""
    from tqdm.auto import tqdm  # in a notebook this loads ipywidgets, so it must wait until now

    operands = read_product(observed, a, b, current())
    data = _as_stacks(*operands)
    families, sample = search.families(storage_format(*operands[1:]), data), data.sample(32, 32)

    with tqdm(total=len(families), leave=False, disable=not progress) as bar:

        def counted(items: Sequence[Any], stage: str) -> Iterator[Any]:
            bar.set_description(stage)
            bar.reset(len(items))
            for item in items:
                yield item
                bar.update()

        distances = {each: search.distance(each, sample) for each in counted(families, "Operand formats")}
        scored, unchecked = search.best_matches(distances, data, counted)

    total = data.observed.size
    candidates = tuple(
        Candidate(settings, score / total, f"{_describe(group)}: {score} of {total} entries")
        for score, group in scored
        for settings in group
    )
    if candidates[0].match == 1:
        family = candidates[0].settings.replace(chunk=None, combine="sequential")
        return Identification(candidates, family, True, _exact_verdict(candidates, unchecked))
    return _without_exact_match(candidates, search.closest_first(distances)[0], operands)


def _as_stacks(observed: Operand, a: Operand, b: Operand) -> search.Data:
    if 0 in (*observed.shape, a.shape[-1]):
        raise ValueError(
            "The product is empty, so there is nothing to identify. Pass `a` and `b` with entries."
        )
    left, right, result = (np.asarray(x.array) for x in (a, b, observed))
    left, right, result = (
        round_to(x, FP64) if x.dtype == object else x.astype(float) for x in (left, right, result)
    )
    left, right = np.atleast_2d(left), right[:, None] if right.ndim == 1 else right
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left, right = (np.broadcast_to(x, batch + x.shape[-2:]).reshape(-1, *x.shape[-2:]) for x in (left, right))
    return search.Data(left, right, result.reshape(math.prod(batch), left.shape[1], -1), observed.fmt or FP64)


def _describe_operands(settings: Settings) -> str:
    name = (settings.precision or str(settings.fmt)).upper()
    return (
        f"{name}, operands rounded {settings.operand_rounding.phrase}" if settings.operand_rounding else name
    )


def _describe(group: list[Settings]) -> str:
    settings, plan = group[0], plan_for("matmul", group[0])
    unit = " or ".join(DEVICES[each.device].architecture for each in group) + " unit"
    unit = unit if plan.uses_matrix_unit else plan.recipe.unit.description
    accumulator = f", {settings.accumulator} accumulator" if settings.accumulator else ""
    cut = f"K in chunks of {settings.chunk}" if settings.chunk else "K in one chain"
    order = {"pairwise": ", added pairwise", "strided": ", added in strided pairs"}.get(settings.combine, "")
    return f"{_describe_operands(settings)}, {unit}{accumulator}, {cut}{order}"


def _exact_verdict(candidates: tuple[Candidate, ...], unchecked: int) -> str:
    ties = [text for text, _ in itertools.groupby(str(each) for each in candidates if each.match == 1)]
    lines = (
        ties if len(ties) == 1 else ["A tie. These data cannot tell apart:", *(f"  {tie}" for tie in ties)]
    )
    if unchecked > 0:
        lines.append(f"At least {unchecked} more tie on a sample. Random operands would separate them.")
    return "\n".join(lines)


def _without_exact_match(
    candidates: tuple[Candidate, ...], family: Settings, operands: tuple[Operand, Operand, Operand]
) -> Identification:
    # Older units keep fewer bits, so the oldest one's bound covers the others.
    plans = (plan_for("matmul", family.replace(device=device)) for device in DEVICES)
    plan = next((plan for plan in plans if plan.uses_matrix_unit), plan_for("matmul", family))
    comparison = compare(*operands, plan.recipe)
    within = bool(comparison.explained.all())
    conclusion = (
        "Every entry lies within that family's proved bound, so rounding can explain the result."
        if within
        else f"{describe_worst(comparison)} This is not rounding: look for a bug."
    )
    lines = f"No exact match. The closest family is {_describe_operands(family)}.", conclusion
    return Identification(candidates, family, within, "\n".join([*lines, f"Best attempt: {candidates[0]}"]))
