"""Check the shapes of operands, and give products the batching of `numpy.matmul`."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from precisionlab.compute.meshes import sharded_by_rows
from precisionlab.compute.operands import Operand

# An entry that must be held in memory counts against the size limit as this many multiply-adds.
_COST_OF_AN_ENTRY = 2**10


def broadcast_shape(*operands: Operand) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*(operand.shape for operand in operands))
    except ValueError:
        shapes = ", ".join(f"`{operand.name}` is {operand.shape}" for operand in operands)
        raise ValueError(f"The shapes do not broadcast: {shapes}. Make each axis match, or be 1.") from None


def product_shape(a: Operand, b: Operand, size_limit: float) -> tuple[int, ...]:
    """The shape of a @ b. It looks at shapes alone, so it refuses a huge product before any copy."""
    for operand in (a, b):
        if not operand.shape:
            raise ValueError(
                f"`{operand.name}` is a scalar, and a product needs an axis. Use pl.mul to scale."
            )
    shapes = f"`{a.name}` has shape {a.shape} and `{b.name}` has shape {b.shape}"
    depth, b_depth = a.shape[-1], b.shape[-min(2, len(b.shape))]
    if depth != b_depth:
        raise ValueError(f"{shapes}: {depth} columns must meet as many rows, not {b_depth}. Transpose one?")
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ValueError(f"{shapes}: their batch axes do not broadcast. Make each match, or be 1.") from None
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if len(b.shape) > 1 else ()))
    size = max(math.prod(shape) * depth, _COST_OF_AN_ENTRY * max(map(math.prod, (shape, a.shape, b.shape))))
    if size > size_limit:
        raise ValueError(
            f"{shapes}, a product of size {size:.3g}, past the size limit (size_limit={size_limit}). "
            "Take a few rows at a time, or raise the limit with pl.using(size_limit=...)."
        )
    return shape


def check_result_shape(operand: Operand, shape: tuple[int, ...]) -> None:
    if operand.shape != shape:
        raise ValueError(
            f"`{operand.name}` has shape {operand.shape}, but it must match a @ b, which has {shape}."
        )


def check_broadcasts(operand: Operand, shape: tuple[int, ...]) -> None:
    sizes = zip(operand.shape[::-1], shape[::-1], strict=False)
    if len(operand.shape) > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(
            f"`{operand.name}` has shape {operand.shape}, which must broadcast to that of a @ b, {shape}."
        )


def as_matrices(product: Callable[..., Any], a: Any, b: Any, *others: Any) -> Any:
    """Apply `product(a, b, *others)` with vectors taken as a row and a column, and batch ranks made equal.

    `a`, `b` and the result may each be a tree of arrays with one shape.
    """
    a_rank, b_rank = (jax.tree.leaves(x)[0].ndim for x in (a, b))
    rank = max(a_rank, b_rank, 2)
    a = jax.tree.map(lambda x: x[(None,) * (rank - a_rank)], a)
    b = jax.tree.map(lambda x: (x[:, None] if b_rank == 1 else x)[(None,) * (rank - max(b_rank, 2))], b)
    added = tuple(axis for axis, was in ((-2, a_rank), (-1, b_rank)) if was == 1)
    return jax.tree.map(lambda x: x.squeeze(added), sharded_by_rows(product, a, b, *others))
