"""Feed known values to the kernels in blocks of one shape.

Compiling a kernel takes far longer than running it on a small model, and JAX compiles once for
each shape. Random bits depend on an entry's position, so stochastic work is never cut up.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from precisionlab.compute.execution import is_traced
from precisionlab.compute.products import matmul_kernel
from precisionlab.controls.plan import Recipe
from precisionlab.jax_internals import outside_traces
from precisionlab.programs.carriers import carry

_BLOCK, _TILE, _SHORTEST_DEPTH = 4096, 32, 64
# Past this many multiply-adds, a product repays a compilation of its own.
_MOST_TILED_WORK = 2**26


def entry_by_entry(kernel: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    """Call a jitted kernel that treats each entry alone."""
    if is_traced(inputs) or options.get("key") is not None:
        return carry(kernel(*inputs, **options))
    shape = np.broadcast_shapes(*(x.shape for x in inputs))
    size = math.prod(shape)
    blocks = [np.zeros((max(-(-size // _BLOCK), 1), _BLOCK), x.dtype) for x in inputs]
    for block, x in zip(blocks, inputs, strict=True):
        block.reshape(-1)[:size].reshape(shape)[...] = x
    with outside_traces():
        results = [kernel(*row, **options) for row in zip(*blocks, strict=True)]
    return np.concatenate([np.asarray(result) for result in results])[:size].reshape(shape)


def tile_by_tile(a: Any, b: Any, key: Any, recipe: Recipe) -> Any:
    """a @ b, for shapes (batch, rows, depth) and (batch, depth, columns)."""
    (batch, rows, depth), columns = a.shape, b.shape[2]
    # Extra terms would be extra chunks, or extra words, whose +0 could change the sign of a zero.
    may_lengthen = recipe.chunk is None and recipe.passes == 1
    length = max(_SHORTEST_DEPTH, 1 << (depth - 1).bit_length()) if may_lengthen else depth
    height, width = rows + -rows % _TILE, columns + -columns % _TILE
    if is_traced((a, b)) or recipe.is_stochastic or batch * height * length * width > _MOST_TILED_WORK:
        return carry(matmul_kernel(a, b, key if recipe.is_stochastic else None, recipe=recipe))

    left = np.full((batch, height, length), recipe.result.rounding.neutral_zero, a.dtype)
    right = np.zeros((batch, length, width), b.dtype)
    left[:, :rows, :depth], right[:, :depth, :columns] = a, b
    result = np.empty((batch, height, width), recipe.result.fmt.carrier)
    with outside_traces():
        for n, i, j in itertools.product(range(batch), range(0, height, _TILE), range(0, width, _TILE)):
            tile = matmul_kernel(left[n, i : i + _TILE], right[n, :, j : j + _TILE], None, recipe=recipe)
            result[n, i : i + _TILE, j : j + _TILE] = tile
    return result[:, :rows, :columns]
