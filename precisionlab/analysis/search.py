"""The search behind `identify`: which settings could have made a product?

Compiling costs far more than computing here. So the operand format is narrowed down first, with no
model at all, and then each matrix unit is compiled once and tried on every cut of K.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from precisionlab.compute.elementwise import round_to
from precisionlab.compute.products import matmul
from precisionlab.compute.splitting import combine_chunks
from precisionlab.controls.planner import plan_for
from precisionlab.controls.settings import Settings
from precisionlab.floats.formats import E4M3, E5M2, FORMATS, FP16, FP32, FP64, Format
from precisionlab.hardware.devices import DEVICES

_SPLITS = ("tf32x3", "bf16x3", "bf16x6", "bf16x9")
_BLOCK = 2**16
_CHUNKS_PER_CALL = 64
# Each finalist is compiled and run on the whole product, and on small integers hundreds would tie.
_TIES_PER_FORMAT = 3

# A number of matching entries, and the settings of the devices that share that arithmetic.
Trial = tuple[int, list[Settings]]


@dataclasses.dataclass(frozen=True)
class Data:
    """Stacks of matrices: `observed` claims to be a @ b, and has been rounded to `observed_fmt`."""

    a: np.ndarray
    b: np.ndarray
    observed: np.ndarray
    observed_fmt: Format

    def sample(self, rows: int, columns: int) -> "Data":
        """The rows and columns that have most to tell: finite, with many significant bits."""
        telling = np.isfinite(self.observed) & (self.observed != np.round(self.observed))
        item = np.argmax(telling.sum((1, 2)))
        i = np.argsort(-telling[item].sum(1), kind="stable")[:rows]
        j = np.argsort(-telling[item, i].sum(0), kind="stable")[:columns]
        a, b, observed = self.a[item][i], self.b[item][:, j], self.observed[item][i][:, j]
        return Data(a[None], b[None], observed[None], self.observed_fmt)

    def matches(self, result: np.ndarray) -> int:
        """How many entries have the bits that were observed. Any NaN equals any NaN."""
        with np.errstate(all="ignore"):
            result = result.astype(self.observed_fmt.dtype).astype(np.float64)
        same = result.view(np.uint64) == self.observed.view(np.uint64)
        return int(np.sum(same | (np.isnan(result) & np.isnan(self.observed))))

    def operands(self, family: Settings) -> tuple[np.ndarray, np.ndarray]:
        """a and b as the family's unit reads them."""
        recipe = plan_for("matmul", family).recipe
        # Joined and cut into blocks of one length, all operands and samples share one compilation.
        size = self.a.size + self.b.size
        joined = np.concatenate([self.a.ravel(), self.b.ravel(), np.zeros(-size % _BLOCK)])
        blocks = [round_to(block, recipe.fmt) for block in joined.reshape(-1, _BLOCK)]
        if recipe.passes == 1:
            blocks = [round_to(block, recipe.operand.fmt, recipe.operand.rounding) for block in blocks]
        a, b = np.split(np.concatenate(blocks)[:size], [self.a.size])
        return a.reshape(self.a.shape), b.reshape(self.b.shape)

    def reads_alike(self, first: Settings, second: Settings) -> bool:
        pairs = zip(self.operands(first), self.operands(second), strict=True)
        return all(np.array_equal(x, y, equal_nan=True) for x, y in pairs)


def families(fmt: Format, data: Data) -> list[Settings]:
    """The ways to read the operands, most precise first."""
    if fmt == FP64 and not _fits(data.observed, np.float32):
        return [Settings(fmt=fmt)]
    found = [Settings(fmt=fmt)] if fmt == FP64 else []
    fmt = FP32 if fmt == FP64 else fmt
    found.append(Settings(fmt=fmt))
    for precision in ("tf32", "fp16", "bf16"):
        if not FORMATS[precision].holds(fmt):
            modes = ("NearestEven", "NearestAway", "Zero")
            found += [Settings(fmt=fmt, precision=precision, operand_rounding=mode) for mode in modes]
    return found + [Settings(fmt=fp8) for fp8 in (E4M3, E5M2) if not fp8.holds(fmt)]


def _fits(values: np.ndarray, dtype: Any) -> bool:
    with np.errstate(all="ignore"):
        return np.array_equal(values.astype(dtype), values, equal_nan=True)


def distance(family: Settings, data: Data) -> float:
    """The typical gap between what was observed and the family's operands, multiplied in float64."""
    with np.errstate(all="ignore"):
        gaps = np.abs(data.observed - np.matmul(*data.operands(family)))[np.isfinite(data.observed)]
    return float(np.quantile(np.nan_to_num(gaps, nan=1e300, posinf=1e300), 0.75)) if gaps.size else 0.0


def units(family: Settings, data: Data) -> Iterator[list[Settings]]:
    """Each distinct way to multiply a family's operands, as the settings of the devices that share it."""
    variants = [family]
    if FP16.holds(plan_for("matmul", family).operand_fmt) and _fits(data.observed, np.float16):
        variants.append(family.replace(accumulator=FP16))
    for variant in variants:
        groups: dict[Any, list[Settings]] = {}
        for device in sorted(DEVICES, key=lambda name: name not in ("h100", "b200")):
            plan = plan_for("matmul", variant.replace(device=device))
            if plan.uses_matrix_unit:
                key = plan.recipe.unit, plan.recipe.operand.flush_to_zero
                groups.setdefault(key, []).append(variant.replace(device=device))
        yield from groups.values()
    if not (plan := plan_for("matmul", family)).uses_matrix_unit:
        yield from ([family.replace(**fields)] for fields in plan.recipe.unit.variants)


def _chunk_sizes(depth: int) -> list[int]:
    """Powers of two, multiples of 16, and even shares of K rounded up to a kernel's step."""
    shares = {-(-depth // (parts * step)) * step for parts in range(2, 17) for step in (8, 32)}
    shares |= {-(-depth // parts) for parts in range(2, 5)}
    sizes = shares | set(range(16, 257, 16)) | {2**power for power in range(3, depth.bit_length())}
    return sorted((size for size in sizes if depth / 64 <= size < depth), reverse=True)


def try_cuts(settings: Settings, data: Data) -> Iterator[tuple[int, dict[str, Any]]]:
    """For each way to cut K: how many entries of `data` it matches, and its fields."""
    a, b = (x[0] for x in data.operands(settings))
    depth, recipe = a.shape[-1], plan_for("matmul", settings).recipe
    sizes = _chunk_sizes(depth) if recipe.passes == 1 else []
    spans = [(0, depth)] + [(start, size) for size in sizes for start in range(0, depth, size)]

    # Every chunk is padded with zeros to the whole of K, so that all share one shape.
    count, sums = min(len(spans), _CHUNKS_PER_CALL), list[np.ndarray]()
    for first in range(0, len(spans), count):
        a_chunks, b_chunks = np.zeros((count, *a.shape), a.dtype), np.zeros((count, *b.shape), b.dtype)
        for index, (start, size) in enumerate(spans[first : first + count]):
            length = min(size, depth - start)
            a_chunks[index, :, :length] = a[:, start : start + length]
            b_chunks[index, :length] = b[start : start + length]
        result = matmul(a_chunks, b_chunks, settings=settings, operand_rounding=None)
        sums += list(result.astype(recipe.result.fmt.dtype))

    yield data.matches(sums[0]), {}
    first = 1
    for size in sizes:
        chunks = sums[first : first + -(-depth // size)]
        first += len(chunks)
        # The orders part only from four chunks on, and the last two from five.
        for combine in ("sequential", "pairwise", "strided")[: max(len(chunks) - 2, 1)]:
            with np.errstate(all="ignore"):
                total = combine_chunks(chunks, combine, np.add)
            yield data.matches(total), {"chunk": size, "combine": combine}


def closest_first(distances: dict[Settings, float]) -> list[Settings]:
    """The families that come near enough to be tried.

    A bug moves a result away from all of them alike, so among near equals the most precise leads.
    """
    least = min(distances.values())
    plausible = (family for family, gap in distances.items() if gap <= 3 * least)
    return sorted(plausible, key=lambda family: distances[family] > 1.1 * least)


def best_matches(
    distances: dict[Settings, float], data: Data, counted: Callable[[Any, str], Iterator[Any]]
) -> tuple[list[Trial], int]:
    """Trials on the whole of `data`, best first, and how many more matched a sample but were not run."""
    stages: dict[str, list[Settings]] = {}
    for family in closest_first(distances):
        stages.setdefault(family.precision or str(family.fmt), []).append(family)
    if "fp32" in stages:
        stages |= {name: [Settings(fmt=FP32, precision=name)] for name in _SPLITS}

    def on_whole(group: list[Settings]) -> Trial:
        return data.matches(matmul(data.a, data.b, settings=group[0])), group

    sample, unchecked = data.sample(4, 8), 0
    trials, finalists = list[Trial](), list[Trial]()
    for name, stage in stages.items():
        # After an exact match, only a format that reads the operands alike can tie with it.
        exact = [group[0] for count, group in finalists if count == data.observed.size]
        if exact and (name in _SPLITS or not data.reads_alike(exact[0], stage[0])):
            continue
        groups = [group for family in stage for group in units(family, data)]
        new = [
            (count, [settings.replace(**cut) for settings in group])
            for group in counted(groups, f"Matrix units for {name}")
            for count, cut in try_cuts(group[0], sample)
        ]
        trials += new
        perfect = [group for count, group in new if count == sample.observed.size]
        perfect.sort(key=lambda group: group[0].chunk is not None)
        unchecked += len(perfect)
        ties = 0
        for group in counted(perfect[: 2 * _TIES_PER_FORMAT], "Finalists"):
            finalists.append(on_whole(group))
            unchecked, ties = unchecked - 1, ties + (finalists[-1][0] == data.observed.size)
            if ties == _TIES_PER_FORMAT:
                break
        if len(exact) + ties >= 2 * _TIES_PER_FORMAT:
            break
    finalists = finalists or [on_whole(max(trials, key=lambda trial: trial[0])[1])]
    return sorted(finalists, key=lambda trial: -trial[0]), unchecked
