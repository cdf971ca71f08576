"""cuDNN's attention on Hopper, step by step, with its bits.

The kernel takes the keys in blocks, and keeps for each query the largest score so far, the total of the
weights, and the output. When a block raises the largest score, the other two are scaled down to match.

The steps are plain operations, which the emulation then runs, so autograd and `blame` can follow them.
"""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from precisionlab.controls.scope import using
from precisionlab.pytorch.arithmetic import is_one_chain

_LOG2_E = math.log2(math.e)
# What PyTorch adds to a score that a boolean mask hides: fp16's lowest number, in the query's dtype.
_LEFT_OUT = {torch.float16: -65504.0, torch.bfloat16: -65536.0}


def block_for(query: Tensor, key: Tensor, value: Tensor) -> int | None:
    """How many keys the kernel takes at a time. None stands for a kernel that is not modelled."""
    batch, heads, queries, width = query.shape
    if queries > 1:
        return 128
    # One query, as in generation, has kernels of its own. Given more keys, they share a row among warps.
    is_short = key.shape[2] <= (256 if batch * heads <= 128 else 128)
    return 64 if is_short and max(width, value.shape[3]) <= 128 else None


def as_bias(mask: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    """So a query with every key hidden attends to them all, where other backends give it zeros."""
    if mask is None or mask.dtype != torch.bool:
        return mask
    return torch.zeros(mask.shape, dtype=torch.float32).masked_fill(~mask, _LEFT_OUT[dtype])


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


def _total(terms: Tensor) -> Tensor:
    with _in_chains():
        return terms.sum(-1)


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
    weights = functional.pad(weights, (0, -weights.shape[-1] % 8))
    return _total(weights.unflatten(-1, (-1, 4, 2)).transpose(-2, -3).flatten(-2))


def attend(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    bias: Tensor | None,
    is_causal: bool,
    scale: float,
    block: int,
) -> Tensor:
    """In fp32, for (batch, heads, length, width). The caller's `precision` narrows the products' operands."""
    exponents = _exponents(_product(queries, keys.mT), bias, is_causal, scale)
    rows = queries.shape[:3]
    largest = exponents.new_full((*rows, 1), -math.inf)
    totals = exponents.new_zeros(*rows, 4)
    output = exponents.new_zeros(*rows, values.shape[3])
    for its_exponents, its_values in zip(exponents.split(block, 3), values.split(block, 2), strict=True):
        before = largest
        largest = before.maximum(its_exponents.detach().amax(3, keepdim=True))
        shift = largest.where(largest > -math.inf, 0)  # a row with no key so far gets no weights
        shrink = (before - shift).exp2()
        weights = (its_exponents - shift).exp2()
        totals = torch.addcmul(_by_thread(weights), totals, shrink)
        output = _product(weights, its_values, start=output * shrink)
    total = _total(_total(totals.unflatten(3, (2, 2))))[..., None]
    with using(division="approx"):
        return output * total.where(total != 0, 1).reciprocal()
