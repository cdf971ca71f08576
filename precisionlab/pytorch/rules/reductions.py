"""Sums, and the statistics and losses that are made of them. All add in the order of `threads.py`."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from precisionlab.compute import products
from precisionlab.programs.device.habits import Work
from precisionlab.pytorch.arithmetic import ideal, is_one_chain, loaded, operate, register_dtype, stored
from precisionlab.pytorch.conditions import Conditions
from precisionlab.pytorch.rules import atomics, threads
from precisionlab.pytorch.tensors import HALVES, format_of, from_numpy, is_inexact, to_numpy

Axes = Sequence[int] | int | None
NONE, MEAN, SUM = range(3)  # a loss's `reduction`


def _axes(x: Tensor, dim: Axes) -> list[int]:
    """None of them means all of them."""
    return [dim] if isinstance(dim, int) else list(dim or range(x.ndim))


def total(
    conditions: Conditions,
    x: Tensor,
    dim: Axes = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    if is_one_chain.get():
        return threads.chained(x, _axes(x, dim)[0], torch.add)
    # The kernel itself widens 16 bits to fp32. For any other dtype it is given a copy.
    source = x if x.dtype in HALVES and dtype == torch.float32 else x.to(dtype=dtype)
    x = source.to(dtype=dtype)
    settings = conditions.asked
    if not (x.numel() and is_inexact(x)) or x.dtype == torch.complex32:
        return NotImplemented
    if (settings.order or settings.chunk or settings.accumulator) and x.ndim and not x.is_complex():
        key = conditions.draw_key()
        found = products.sum(to_numpy(x), tuple(_axes(x, dim)), key=key, settings=settings, fmt=format_of(x))
        return from_numpy(found)
    conditions.habits(Work("sum", format_of(x.real), format_of(x.real), x.numel()))
    terms = loaded(conditions, x, register_dtype(x.dtype))
    add = functools.partial(operate, conditions, "add")
    return threads.reduce(terms, _axes(x, dim), add, stored=source, width=8 if source.dtype in HALVES else 4)


def total_of_numbers(conditions: Conditions, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`nansum`."""
    return total(conditions, x.masked_fill(x.isnan(), 0), *args, **kwargs)


def mean(conditions: Conditions, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    found = total(conditions, x, *args, **kwargs)
    if found is NotImplemented or found.is_complex():
        return NotImplemented
    count = torch.tensor(x.numel() // found.numel(), dtype=found.dtype)
    if conditions.has_mode or not conditions.follows_gpu:
        return operate(conditions, "div", found, count)
    return found * (1 / count)


def trace(conditions: Conditions, x: Tensor) -> Tensor:
    return total(conditions, x.diagonal())


def product(
    conditions: Conditions,
    x: Tensor,
    dim: Axes = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    x = x.to(dtype=dtype)
    if not (x.numel() and x.is_floating_point()):
        return NotImplemented
    factors = loaded(conditions, x, register_dtype(x.dtype))
    return threads.reduce(factors, _axes(x, dim), functools.partial(operate, conditions, "mul"), 1)


def moments(x: Tensor, axes: Sequence[int], correction: float = 0) -> tuple[Tensor, Tensor]:
    """The variance and the mean, of values that are already loaded."""
    totals = threads.reduce(x, axes)
    count = x.numel() // totals.numel()
    centre = totals / count
    return threads.reduce((x - centre).square(), axes) / max(count - correction, 0), centre


def spread(
    takes_root: bool,
    gives_mean: bool,
    conditions: Conditions,
    x: Tensor,
    dim: Axes = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> list[Tensor]:
    """`var`, `std`, `var_mean` and `std_mean`."""
    if not x.numel() or x.is_complex():
        return NotImplemented
    variance, centre = moments(loaded(conditions, x), _axes(x, dim), 1 if correction is None else correction)
    result = ideal(torch.sqrt, variance) if takes_root else variance
    return [result, centre] if gives_mean else [result]


def _length(x: Tensor, order: float, axes: Sequence[int]) -> Tensor:
    powers = threads.reduce(ideal(lambda x: x.abs() ** order, x), axes)
    return ideal(lambda x: x ** (1 / order), powers)


def norm(
    conditions: Conditions,
    x: Tensor,
    order: float | None = 2,
    dim: Axes = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    order = 2 if order is None else order
    if not x.numel() or x.is_complex() or order in (0, math.inf, -math.inf):
        return NotImplemented
    if all(x.size(axis) == 1 for axis in _axes(x, dim) if x.ndim):  # PyTorch takes no power of one entry
        return x.abs()
    return _length(loaded(conditions, x.to(dtype=dtype)), order, _axes(x, dim))


def distances(conditions: Conditions, x: Tensor, y: Tensor, order: float, _: object) -> Tensor:
    """`cdist`, where it makes no product. A row at a time, since all the differences would not fit."""
    if order in (0, math.inf) or not x.shape[-1] or (order == 2 and max(x.shape[-2], y.shape[-2]) > 25):
        return NotImplemented
    others = loaded(conditions, y)
    rows = [_length(row - others, order, [-1]) for row in loaded(conditions, x).split(1, -2)]
    return torch.cat(rows, -1).mT


def distances_within(conditions: Conditions, x: Tensor, order: float = 2) -> Tensor:
    """`pdist`."""
    if order in (0, math.inf) or not x.shape[1]:
        return NotImplemented
    x = loaded(conditions, x)
    return torch.cat([_length(row - x[place:], order, [1]) for place, row in enumerate(x[:-1], 1)])


def loss(terms_of: Callable[..., Tensor], place: int, conditions: Conditions, *args: Any) -> Tensor:
    """A loss whose terms are stored, and then added up. Its `reduction` is the argument at `place`."""
    x = args[0]
    reduction = args[place] if len(args) > place else MEAN
    if reduction == NONE or not x.numel():
        return NotImplemented
    wide = [loaded(conditions, each, torch.float64) if isinstance(each, Tensor) else each for each in args]
    wide += [None] * (place - len(wide))
    terms = terms_of(*wide[:place], NONE, *wide[place + 1 :])
    terms = stored(conditions, terms, torch.result_type(x, args[1]))
    return (mean if reduction == MEAN else total)(conditions, terms)


def picked_loss(
    conditions: Conditions, x: Tensor, labels: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> list[Tensor | None]:
    """`nll_loss`, and the total of its weights. The totals of several images meet by atomics."""
    if reduction == NONE or not labels.numel() or x.ndim == 1:
        return NotImplemented
    counts = labels != ignored
    labels = labels.long() * counts
    scores = loaded(conditions, x.gather(1, labels.unsqueeze(1)).squeeze(1))
    weights = (torch.ones_like(scores) if weight is None else loaded(conditions, weight)[labels]) * counts
    both = torch.stack([torch.where(counts, -scores * weights, 0), weights])
    totals = threads.reduce(both, range(1 if x.ndim == 2 else 2, both.ndim)).flatten(1)
    if x.ndim > 2:
        places = torch.arange(2)[:, None].expand(totals.shape)
        totals = loaded(conditions, atomics.accumulate(conditions, "add", x.new_zeros(2), places, totals))
    return [totals[0] / totals[1] if reduction == MEAN else totals[0], totals[1]]
