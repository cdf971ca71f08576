"""Feed known values to the kernels in tiles of one shape.

Compiling a kernel takes far longer than running it on a small model, and JAX compiles once for
each shape. Random bits depend on an entry's position, so stochastic work is never cut up.
"""

import concurrent.futures
import contextvars
import dataclasses
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from precisionlab.compute.elementwise import apply
from precisionlab.compute.execution import is_traced, kernel, kernel_context, outside_traces, small_kernel
from precisionlab.compute.products import matmul_kernel
from precisionlab.controls.plan import Recipe
from precisionlab.floats.bits import to_carrier, widen
from precisionlab.floats.formats import FP32, FP64, Format
from precisionlab.floats.modes import Target
from precisionlab.floats.rounding import convert
from precisionlab.hardware.unit import MatrixUnit
from precisionlab.programs.device.arrays import Array, carry

Place = tuple[int, int, int]  # of a tile: its matrix, and its first row and column
TileShape = tuple[int, int, int]  # its terms, rows and columns

_ENTRIES = 4096  # in one call of a kernel that treats each entry alone
_MANY_ENTRIES = 2**16  # these cost a second compilation, and a call's own time no longer counts
_TILE = 32
_LARGE_TILE = 256
_WIDE_TILE = 1024
_SHORTEST_DEPTH = 64
_LONG_STRETCH = 256
_MANY_MATRICES = 8  # in a batch, as a model's heads are
_MOST_THREADS = 8  # more would only wait for Python
# Past this many multiply-adds, a product repays the compilation of a tile that suits it.
_MOST_TILED_WORK = 2**24
_convert = small_kernel(convert)
_IN_NUMPY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "sqrt": np.sqrt}


def entry_by_entry(
    kernel: Callable[..., Any], *inputs: Array, is_hurried: bool = False, **options: object
) -> Any:
    """Call a jitted kernel that treats each entry alone. If it `is_hurried`, large arrays get large tiles."""
    if is_traced(inputs) or options.get("key") is not None:
        return carry(kernel(*inputs, **options))
    shape = np.broadcast_shapes(*(x.shape for x in inputs))
    size = math.prod(shape)
    length = _MANY_ENTRIES if is_hurried and size > _MANY_ENTRIES // 2 else _ENTRIES
    tiles = [np.zeros((max(-(-size // length), 1), length), x.dtype) for x in inputs]
    for tile, x in zip(tiles, inputs, strict=True):
        tile.reshape(-1)[:size].reshape(shape)[...] = x
    with outside_traces():
        results = [kernel(*row, **options) for row in zip(*tiles, strict=True)]
    return np.concatenate([np.asarray(result) for result in results])[:size].reshape(shape)


def arithmetic(op: str, recipe: Recipe, key: jax.Array | None, *inputs: Array) -> Any:
    """One correctly rounded operation. NumPy has those of plain IEEE 754, with nothing to compile."""
    is_plain = (
        recipe.fmt in (FP32, FP64) and recipe.result == Target(recipe.fmt) and recipe.division == "ieee"
    )
    if not is_plain or op not in _IN_NUMPY or is_traced(inputs):
        return entry_by_entry(apply, *inputs, key=key, op=op, recipe=recipe)
    with np.errstate(all="ignore"):
        result = np.asarray(_IN_NUMPY[op](*inputs, dtype=recipe.fmt.carrier))
    result[np.isnan(result)] = np.nan  # the kernels' NaN, whatever sign this processor gives its own
    return result


def rounded(x: Array, target: Target, key: jax.Array | None = None) -> Any:
    return entry_by_entry(_convert, x, target=target, key=key)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _padded(x: np.ndarray, shape: tuple[int, ...], filler: float) -> np.ndarray:
    if x.shape == shape:
        return x
    padded = np.full(shape, filler, x.dtype)
    padded[tuple(map(slice, x.shape))] = x
    return padded


@kernel
def _one_stretch(
    a: jax.Array,
    b: jax.Array,
    total: jax.Array,
    *,
    roundings: tuple[Target, ...],
    unit: MatrixUnit,
    operand_fmt: Format,
    result: Target,
) -> jax.Array:
    for target in roundings:
        a, b = convert(a, target), convert(b, target)
    return to_carrier(unit.multiply_accumulate(a, b, widen(total), operand_fmt, result, None), result.fmt)


def in_stretches(a: np.ndarray, b: np.ndarray, length: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Operands that have k first, `length` terms at a time."""
    return ((a[first : first + length], b[first : first + length]) for first in range(0, len(a), length))


def add_stretches(
    stretches: Iterable[tuple[np.ndarray, np.ndarray]],
    shape: tuple[int, ...],
    recipe: Recipe,
    are_rounded: bool = False,
    start: np.ndarray | None = None,
) -> np.ndarray:
    """One sum from zero or from `start`, by a kernel for `shape`. Each call takes up the last one's total.

    `shape` is (terms, ..., rows, columns), and its terms must be whole blocks of the unit. A stretch is a's
    (terms, ..., rows) and b's (terms, ..., columns), or less, and the result has the padding of both.
    Operands that `are_rounded` to the recipe's operand format share a kernel, however they got there.
    """
    *leading, rows, columns = shape
    kernel = functools.partial(
        _one_stretch,
        roundings=() if are_rounded else (Target(recipe.fmt), recipe.operand),
        unit=recipe.unit,
        operand_fmt=recipe.operand.fmt,
        result=recipe.result,
    )
    total = np.zeros(shape[1:], recipe.result.fmt.carrier) if start is None else _padded(start, shape[1:], 0)
    for a, b in stretches:
        # A padded product must be the zero that leaves the sign of a zero total alone.
        left = _padded(a, (*leading, rows), recipe.result.rounding.neutral_zero)
        total = kernel(left, _padded(b, (*leading, columns), 0), total)
    return np.asarray(total)


def _tile(
    a: np.ndarray, b: np.ndarray, start: np.ndarray | None, shape: TileShape, recipe: Recipe
) -> np.ndarray:
    """a @ b, by a kernel for so many terms, rows and columns."""
    length, height, width = shape
    if may_stretch(recipe):
        return add_stretches(in_stretches(a.T, b, length), shape, recipe, start=start)
    left = _padded(a, (height, length), recipe.result.rounding.neutral_zero)
    return np.asarray(matmul_kernel(left, _padded(b, (length, width), 0), None, recipe=recipe))


def _may_lengthen(recipe: Recipe) -> bool:
    # Extra terms would be extra chunks, or extra words, whose +0 could change the sign of a zero.
    return recipe.chunk is None and recipe.order is None and recipe.passes == 1


def may_stretch(recipe: Recipe) -> bool:
    """Whether a sum can be taken up from a total so far."""
    return _may_lengthen(recipe) and recipe.unit.block > 1  # a chain's shortcut must start from zero


def _on_all_cores(work: Callable[[Place], None], places: list[Place]) -> None:
    """XLA keeps a small kernel on one core, and copies its operands there. So the tiles share the cores."""
    work(places[0])  # it compiles
    context = contextvars.copy_context()
    device = jax.default_device.value

    def run(place: Place) -> None:
        with kernel_context(), jax.default_device(device):  # JAX keeps its options by thread
            context.copy().run(work, place)

    with concurrent.futures.ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        list(pool.map(run, places[1:]))


def _tile_for(batch: int, rows: int, depth: int, columns: int, recipe: Recipe) -> tuple[TileShape, bool]:
    """A tile for the whole of each sum, and whether the product is large enough to get one of its own."""
    length = max(_SHORTEST_DEPTH, _power_of_two(depth)) if _may_lengthen(recipe) else depth
    if batch * (rows + -rows % _TILE) * length * (columns + -columns % _TILE) <= _MOST_TILED_WORK:
        # A matrix unit is quick enough for one tile to serve small products and a model's wide ones.
        return (length, _TILE // 2, _LARGE_TILE) if may_stretch(recipe) else (length, _TILE, _TILE), False
    height, width = (min(_power_of_two(size), _LARGE_TILE) for size in (rows, columns))
    if height <= _TILE and columns > _LARGE_TILE and not may_stretch(recipe):
        # On so few rows a chain costs less than its call. So it gets wide tiles, of about equal width.
        width = math.ceil(columns / math.ceil(columns / _WIDE_TILE) / _LARGE_TILE) * _LARGE_TILE
    return (depth, height, width), True


def tile_by_tile(
    a: Array, b: Array, key: jax.Array | None, recipe: Recipe, start: np.ndarray | None = None
) -> Any:
    """a @ b, for shapes (batch, rows, depth) and (batch, depth, columns).

    On known values, a recipe that `may_stretch` can `start` each sum from a given one.
    """
    batch, rows, depth = a.shape
    columns = b.shape[2]
    (length, height, width), is_large = _tile_for(batch, rows, depth, columns, recipe)
    # Many tiny products are quicker in one call than in one each.
    is_tiny = start is None and (height * width < _TILE**2 or length < _TILE < batch)
    # A scale may depend on any part of its operand.
    if is_traced((a, b)) or recipe.is_stochastic or recipe.scaling or is_tiny:
        return carry(matmul_kernel(a, b, key if recipe.is_stochastic else None, recipe=recipe))

    if may_stretch(recipe):
        length = max(math.gcd(depth, _LONG_STRETCH), _SHORTEST_DEPTH) if is_large else _SHORTEST_DEPTH
    if is_large or batch >= _MANY_MATRICES:  # however small one tile is, they repay a quicker kernel together
        recipe = dataclasses.replace(recipe, unit=recipe.unit.repeated(_MOST_TILED_WORK))
    result = np.empty((batch, rows, columns), recipe.result.fmt.carrier)
    a, b = np.asarray(a), np.asarray(b)

    def fill(place: Place) -> None:
        n, i, j = place
        where = np.s_[n, i : i + height, j : j + width]
        so_far = None if start is None else start[where]
        with outside_traces():
            tile = _tile(
                a[n, i : i + height], b[n, :, j : j + width], so_far, (length, height, width), recipe
            )
        result[where] = tile[: rows - i, : columns - j]

    places = list(itertools.product(range(batch), range(0, rows, height), range(0, columns, width)))
    if is_large:
        _on_all_cores(fill, places)
    else:
        for place in places:
            fill(place)
    return result
