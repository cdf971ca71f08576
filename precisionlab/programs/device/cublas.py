"""The order in which cuBLAS adds a 16-bit product for PyTorch on an H100, as far as it was recorded.

A short sum is one chain. A long one may be cut along K, by no rule that we know, and so a table says into how
many parts. `scripts/record_cuts.py` makes the table and tries the limits below; docs/bits.md has the counts.
"""

import dataclasses
import functools
import importlib.resources
import math
import re
from typing import Literal, NamedTuple, Self

import numpy as np

from precisionlab.controls.plan import Recipe
from precisionlab.hardware.tensor_core import TensorCore
from precisionlab.programs.device.tiles import tile_by_tile

ALIGNMENT = 8  # terms. The newest kernels need every row to start on 16 bytes
LONGEST_UNCUT = 2304
MOST_ROWS = 8192
MOST_COLUMNS = 2**16
_NAME = re.compile(
    r"(bf16|fp16|tf32|fp32|fp64) (?:(\d+) x )?\((\d+), (\d+)\)(\.T)? @ \((\d+), (\d+)\)(\.T)?( \+ bias)?"
)
# What a report says of a product.
RECORDED = "added in cuBLAS's order, as recorded on an H100 SXM. An H200 cuts some long sums otherwise"
SUPPLIED = "added in the order that was supplied"
UNRECORDED = (
    "the order at these shapes was not recorded, so only the size of the error is modelled. For the bits, "
    "call pl.probe_products(report.unrecorded, 'orders.json') on the GPU, and pass orders='orders.json' here"
)
TEXTS = RECORDED, SUPPLIED, UNRECORDED


class Cut(NamedTuple):
    """Into how many parts K is cut, and which of their sums are stored in the operands' format."""

    parts: int
    stores: Literal["none", "each part", "the running total"] = "none"


# A table holds places in this list, so a new entry goes at its end.
CUTS = [
    None,
    *(Cut(parts, stores) for parts in range(1, 13) for stores in ("none", "each part", "the running total")),
]


class Shape(NamedTuple):
    """All of a product by which cuBLAS picks its kernel. As text, it shows how the operands are stored."""

    fmt: str
    rows: int
    depth: int
    columns: int
    transposes_a: bool = False
    transposes_b: bool = False
    has_bias: bool = False
    batch: int = 1

    def __str__(self) -> str:
        a = f"{self.depth, self.rows}.T" if self.transposes_a else f"{self.rows, self.depth}"
        b = f"{self.columns, self.depth}.T" if self.transposes_b else f"{self.depth, self.columns}"
        batch = f"{self.batch} x " if self.batch > 1 else ""
        return f"{self.fmt} {batch}{a} @ {b}{' + bias' if self.has_bias else ''}"

    @classmethod
    def read(cls, name: object) -> Self:
        if match := _NAME.fullmatch(" ".join(str(name).split()).strip("`")):
            fmt, batch, *_ = match.groups()
            rows, depth = map(int, match.group(4, 3) if match[5] else match.group(3, 4))
            again, columns = map(int, match.group(7, 6) if match[8] else match.group(6, 7))
            if depth == again and min(rows, depth, columns, int(batch or 1)):
                return cls(
                    fmt, rows, depth, columns, bool(match[5]), bool(match[8]), bool(match[9]), int(batch or 1)
                )
        raise ValueError(
            f"{name!r:.100} names no product. Take the names from a report's `.unrecorded`, where they are "
            "like 'bf16 (48, 3072) @ (768, 3072).T + bias'."
        )

    @property
    def kind(self) -> str:
        """What a table of cuts is for: the name without its sizes."""
        return str(self._replace(rows=0, depth=0, columns=0)).replace("(0, 0)", "x")

    @property
    def is_uncut(self) -> bool:
        """Whether it lies in the range where every shape that was tried is one chain."""
        is_aligned = self.depth % ALIGNMENT == self.columns % ALIGNMENT == 0
        fits = self.depth <= LONGEST_UNCUT and self.rows <= MOST_ROWS and self.columns <= MOST_COLUMNS
        return is_aligned and fits


@functools.cache
def _tables() -> dict[str, np.ndarray]:
    """Under each kind: for each pair of "sizes" and each count of rows, a place in `CUTS`."""
    with importlib.resources.files(__package__).joinpath("data/h100_cuts.npz").open("rb") as file:
        return dict(np.load(file))


@functools.lru_cache(maxsize=1024)
def recorded_cut(shape: Shape) -> Cut | None:
    tables = _tables()
    if shape.kind not in tables:
        return None
    if shape.is_uncut:
        return Cut(1)
    is_listed = (tables["sizes"] == (shape.depth, shape.columns)).all(1)
    places = tables[shape.kind][is_listed, shape.rows - 1 : shape.rows]
    return CUTS[places.item()] if places.size else None


def multiply(a: np.ndarray, b: np.ndarray, recipe: Recipe, cut: Cut, columns: int) -> np.ndarray:
    """a @ b for a batch, before its bias and last rounding, as the kernel for so many `columns` adds it."""
    assert isinstance(recipe.unit, TensorCore)
    step = 64  # each part but the last holds a multiple of so many terms
    if columns % 2:  # as in GPT-2's last layer. Only an older kernel takes that, with a shorter instruction
        recipe = dataclasses.replace(recipe, unit=dataclasses.replace(recipe.unit, products=8))
        step = 32
    depth = a.shape[2]
    length = math.ceil(depth / cut.parts / step) * step
    spans = (slice(first, first + length) for first in range(0, depth, length))
    parts = (tile_by_tile(a[..., span], b[:, span], None, recipe) for span in spans)

    def stored(sums: np.ndarray) -> np.ndarray:
        return sums.astype(recipe.fmt.dtype).astype(sums.dtype)

    with np.errstate(all="ignore"):
        if cut.stores == "the running total":
            return functools.reduce(lambda total, part: stored(total) + part, parts)
        return functools.reduce(np.add, map(stored, parts) if cut.stores == "each part" else parts)
