"""The orders of the kernels that give each row of a tensor to one block of threads.

Those are softmax's, layer norm's and RMS norm's. PyTorch picks among several by a row's length and place.
"""

import functools
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from precisionlab.programs.device import welford
from precisionlab.pytorch.rules.threads import WARP, by_alignment, chained, in_groups, in_lanes, in_warps
from precisionlab.pytorch.tensors import to_numpy

_SOFTMAX_THREADS = 1024
_MOST_FOR_A_WARP = 2048  # terms
_MOST_IN_REGISTERS = 9 * _SOFTMAX_THREADS
_SHARED_BYTES = 48 * 1024 - 128  # of a block's shared memory, what is left for a row
_LOAD_BYTES = 16
_NORM_THREADS = 512
_QUICK_NORM_THREADS = 128  # in the kernel that loads neighbours together
_NORM_NEIGHBOURS = 4


def _first_place(x: Tensor) -> int:
    """These kernels are given a new copy of a tensor that is not contiguous."""
    return x.storage_offset() if x.is_contiguous() else 0


def _in_turns(terms: Tensor, threads: int, width: int) -> Tensor:
    """As (..., turn, thread), where each thread takes `width` neighbours, one after another."""
    return in_groups(terms, threads * width, 0).unflatten(-1, (threads, width)).mT.flatten(-3, -2)


def _of_a_long_row(width: int, terms: Tensor, shift: int) -> Tensor:
    """Neighbours are loaded together only while every thread gets some."""
    head, rest = terms.tensor_split([_SOFTMAX_THREADS - shift if shift else 0], 1)
    body, tail = rest.tensor_split([rest.shape[1] - rest.shape[1] % (_SOFTMAX_THREADS * width)], 1)
    parts = (functional.pad(head, (shift, 0)), 1), (body, width), (tail, 1)
    turns = torch.cat([_in_turns(part, _SOFTMAX_THREADS, together) for part, together in parts], 1)
    return in_warps(chained(turns, 1, torch.add))


def softmax_totals(terms: Tensor, stored: Tensor) -> Tensor:
    """Of each row of a matrix. `stored` is the tensor that the softmax was asked of."""
    rows, length = terms.shape
    width = _LOAD_BYTES // stored.itemsize
    first = _first_place(stored)
    if length <= _MOST_FOR_A_WARP:
        return in_lanes(terms, WARP)
    if length <= _MOST_IN_REGISTERS:
        return in_warps(chained(_in_turns(terms, _SOFTMAX_THREADS, 1), 1, torch.add))
    if length * stored.itemsize < _SHARED_BYTES and length % width == first % width == 0:
        return in_warps(chained(_in_turns(terms, _SOFTMAX_THREADS, width), 1, torch.add))
    starts = first + length * torch.arange(rows)
    return by_alignment(terms, starts, width, functools.partial(_of_a_long_row, width))


def loads_neighbours(length: int, stored: Iterable[Tensor]) -> bool:
    """Whether a norm's quicker kernel can take rows of this length. `stored` are the call's own tensors."""
    return not any(place % _NORM_NEIGHBOURS for place in (length, *map(_first_place, stored)))


def sums_of_squares(x: Tensor) -> Tensor:
    """Of each row of a matrix, as that kernel adds them for RMS norm. These steps run under the emulation."""
    totals = x.new_zeros(len(x), _QUICK_NORM_THREADS)
    for term in _in_turns(x, _QUICK_NORM_THREADS, _NORM_NEIGHBOURS).unbind(1):
        totals = torch.addcmul(totals, term, term)
    return in_warps(totals)


def layer_norm_moments(x: Tensor, stored: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """The variance and mean of each row of an fp32 matrix."""
    is_quick = loads_neighbours(x.shape[1], stored)
    dealing = (_QUICK_NORM_THREADS, _NORM_NEIGHBOURS) if is_quick else (_NORM_THREADS, 1)
    turns, are_terms = (
        to_numpy(_in_turns(each, *dealing)) for each in (x, torch.ones_like(x[0], dtype=torch.bool))
    )
    variance, mean = torch.from_numpy(welford.variance_and_mean(turns, are_terms, is_quick)[..., None])
    return variance, mean
