"""Running totals. A GPU keeps them in the tensor's own dtype, and its order depends on the axis."""

import functools
import itertools
import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from precisionlab.compute.execution import kernel_context
from precisionlab.programs.device import sums
from precisionlab.programs.device.habits import Work, habits_for
from precisionlab.pytorch import torch_internals
from precisionlab.pytorch.arithmetic import loaded, operate, recipe_for, register_dtype, stored
from precisionlab.pytorch.conditions import Conditions
from precisionlab.pytorch.rules.threads import Combine
from precisionlab.pytorch.tensors import as_stored, format_of, from_numpy, to_numpy

Op = Literal["add", "mul", "logaddexp"]
_NEUTRAL = {"add": 0.0, "mul": 1.0, "logaddexp": -math.inf}
_BYTES_OF_A_THREAD = 60


def _combine(conditions: Conditions, op: Op, a: Tensor, b: Tensor) -> Tensor:
    if op != "logaddexp":
        return operate(conditions, op, a, b)
    return stored(
        conditions, torch.logaddexp(*(loaded(conditions, x, torch.float64) for x in (a, b))), a.dtype
    )


def _chain(conditions: Conditions, op: Op, terms: Tensor) -> Tensor:
    """Along the first axis, one term after another."""
    if op == "logaddexp":
        return torch.stack(list(itertools.accumulate(terms, functools.partial(_combine, conditions, op))))
    if conditions.has_mode:
        recipe = recipe_for(op, terms.dtype, conditions.asked)
        with kernel_context():
            return from_numpy(
                sums.in_index_order(to_numpy(terms), conditions.draw_key(), op=op, recipe=recipe)[1]
            )
    array = as_stored(terms)
    with np.errstate(all="ignore"):
        totals = (np.add if op == "add" else np.multiply).accumulate(array, dtype=array.dtype)
    return from_numpy(totals.astype(format_of(terms).carrier))


def _doubling(rows: Tensor, combine: Combine) -> Tensor:
    """Sklansky's scan of the last axis: the upper half of each group takes in the lower half's total."""
    half = 1
    while half < rows.shape[-1]:
        lower, upper = rows.unflatten(-1, (-1, 2, half)).unbind(-2)
        rows = torch.stack([lower, combine(upper, lower[..., -1:])], -2).flatten(-3)
        half *= 2
    return rows


def _along_memory(rows: Tensor, combine: Combine, neutral: float) -> Tensor:
    """A block of threads takes one stretch of a row after another. Few long rows get long stretches."""
    count, length = rows.shape
    balance = (9 + (length - 1).bit_length() - (count - 1).bit_length()) // 2
    stretch = 2 << (min(max(balance, 4), 9) if balance >= 0 else 9)
    stretch = min(stretch, 1 << (length - 1).bit_length())
    done: list[Tensor] = []
    for part in functional.pad(rows, (0, -length % stretch), value=neutral).split(stretch, 1):
        if done:
            part = torch.cat([combine(part[:, :1], done[-1][:, -1:]), part[:, 1:]], 1)
        done.append(_doubling(part, combine))
    return torch.cat(done, 1)[:, :length]


def _lone_row(conditions: Conditions, op: Op, terms: Tensor) -> Tensor:
    """Each thread totals a few neighbours. Those totals are scanned, and give each thread its start."""
    each = _BYTES_OF_A_THREAD // terms.itemsize
    shares = functional.pad(terms, (0, -len(terms) % each), value=_NEUTRAL[op]).view(-1, each).T
    totals = _chain(conditions, op, shares)[-1].to(terms.dtype)
    before = _along_memory(totals[None], functools.partial(_combine, conditions, op), _NEUTRAL[op])[0]
    starts = functional.pad(before[:-1], (1, 0), value=_NEUTRAL[op])
    return _chain(conditions, op, torch.cat([starts[None], shares]))[1:].T.flatten()[: len(terms)]


def _stands_for_a_division() -> bool:
    """The gradient of `prod` divides by each factor. Only under a dispatch mode does it take two scans."""
    node = torch_internals.running_node()
    return node is not None and node.name().startswith("ProdBackward")


def running(
    op: Op, conditions: Conditions, x: Tensor, dim: int, *, dtype: torch.dtype | None = None
) -> Tensor:
    x = x.to(dtype=dtype)
    if not (x.is_floating_point() and x.ndim):
        return NotImplemented
    if _stands_for_a_division():
        x = x.to(register_dtype(x.dtype))
    settings = conditions.asked
    fmt = format_of(x)
    terms = x.movedim(dim, 0)
    is_left_open = habits_for(Work("scan", fmt, fmt, len(terms)), settings) and not settings.accumulator
    if op != "logaddexp" and not (is_left_open and conditions.follows_gpu):
        if is_left_open and not conditions.has_mode:
            return NotImplemented
        with kernel_context():
            totals, _ = sums.scan(op, to_numpy(terms), conditions.draw_key(), fmt, settings)
        return from_numpy(totals).movedim(0, dim)
    if len(terms) == x.numel():
        return _lone_row(conditions, op, x.flatten())
    if dim % x.ndim == x.ndim - 1:
        return _along_memory(x.flatten(0, -2), functools.partial(_combine, conditions, op), _NEUTRAL[op])
    return _chain(conditions, op, terms).movedim(0, dim)
