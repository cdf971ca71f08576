"""cuDNN's attention on Hopper, step by step, with its bits.

The kernel takes the keys in blocks, and keeps for each query the largest score so far, the total of the
weights, and the output. When a block raises the largest score, the other two are scaled down to match.

The steps are plain operations, which the emulation then runs, so autograd and `blame` can follow them.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from precisionlab.controls.scope import using
from precisionlab.pytorch.arithmetic import is_one_chain

_LOG2_E = math.log2(math.e)
_LEFT_OUT = -65504.0  # what PyTorch adds to a score that a boolean mask hides, in the query's dtype


class Kernel(NamedTuple):
    block: int  # keys
    warps: int  # that share out the keys of a block, each with an output of its own


def kernel_for(heads: int, queries: int, keys: int) -> Kernel | None:
    """`heads` counts those of the whole batch. None stands for a choice that was not recorded."""
    if queries > 1:
        return Kernel(128, 1)
    # One query, as in generation, has kernels of its own. Past 512 keys, several blocks of threads share it.
    if keys <= 128 or (keys <= 256 and heads <= 128):
        return Kernel(64, 1)
    return Kernel(128, 4) if keys <= 512 and (keys > 256 or heads >= 256) else None


def as_bias(mask: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """So a query with every key hidden attends to them all, where other backends give it zeros."""
    if mask is None or mask.dtype != torch.bool:
        return mask
    return torch.zeros(mask.shape, dtype=dtype).masked_fill(~mask, _LEFT_OUT)


@contextlib.contextmanager
def _in_chains() -> Iterator[None]:
    token = is_one_chain.set(True)
    try:
        yield
    finally:
        is_one_chain.reset(token)


def _product(a: Tensor, b: Tensor, start: Tensor | None = None) -> Tensor:
    """One chain of the tensor core, from zero or from `start`."""
    start = a.new_zeros(*a.shape[:-1], b.shape[-1]) if start is None else start
    with _in_chains():
        return torch.baddbmm(*(x.flatten(0, -3) for x in (start, a, b))).view_as(start)


def _total(terms: Tensor, axis: int) -> Tensor:
    with _in_chains():
        return terms.sum(axis)


def _exponents(products: Tensor, bias: Tensor | None, is_causal: bool, scale: float) -> Tensor:
    """The scores, in base 2. The kernel for several queries joins the two factors if it can."""
    if bias is not None:
        exponents = torch.add(bias.float(), products, alpha=scale) * _LOG2_E
    elif products.shape[-2] > 1:
        exponents = products * float(np.float32(scale) * np.float32(_LOG2_E))
    else:
        exponents = products * scale * _LOG2_E
    if is_causal:
        return exponents.where(torch.ones(products.shape[-2:], dtype=torch.bool).tril(), -math.inf)
    return exponents


def _by_thread(weights: Tensor) -> Tensor:
    """Four threads share a row, as the tensor core leaves it: each has two neighbours of every eight."""
    return _total(weights.unflatten(-1, (-1, 4, 2)).transpose(-2, -3).flatten(-2), -1)


def _in_pairs(x: Tensor, axis: int, of_neighbours: bool = True) -> Tensor:
    """The total along an axis of one or four, which stays. The first pairs are neighbours, or two apart."""
    if x.shape[axis] == 1:
        return x
    pairs = _total(x.unflatten(axis, (2, 2)), axis + 1 if of_neighbours else axis)
    return _total(pairs, axis).unsqueeze(axis)


def attend(
    kernel: Kernel,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    bias: Tensor | None,
    is_causal: bool,
    scale: float,
) -> Tensor:
    """In fp32, for (batch, heads, length, width). The caller's `precision` narrows the products' operands."""
    size, warps = kernel
    missing = -keys.shape[2] % (size if warps > 1 else 8)
    exponents = _exponents(_product(queries, keys.mT), bias, is_causal, scale)
    exponents = functional.pad(exponents, (0, missing), value=-math.inf).flatten(0, 1)
    values = functional.pad(values, (0, 0, 0, missing)).flatten(0, 1)

    # From here on the axes are the head, the warp, the query, and the key, thread or output's entry.
    heads, length, _ = exponents.shape
    largest = exponents.new_full((heads, 1, length, 1), -math.inf)
    totals = exponents.new_zeros(heads, 1, length, 4)
    output = exponents.new_zeros(heads, warps, length, values.shape[2])
    for block, its_values in zip(exponents.split(size, 2), values.split(size, 1), strict=True):
        before = largest
        largest = before.maximum(block.detach().amax(2, keepdim=True)[:, None])
        shift = largest.where(largest > -math.inf, 0)  # a row with no key so far gets no weights
        shrink = (before - shift).exp2()
        weights = (block.unflatten(2, (warps, -1)).transpose(1, 2) - shift).exp2()
        totals = torch.addcmul(_in_pairs(_by_thread(weights), 1), totals, shrink)
        output = _product(weights, its_values.unflatten(1, (warps, -1)), start=output * shrink)
    total = _in_pairs(totals, 3)
    with using(division="approx"):
        inverse = total.where(total != 0, 1).reciprocal()
    return (_in_pairs(output, 1, of_neighbours=False) * inverse).view(*queries.shape[:3], -1)
