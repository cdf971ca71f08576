"""The order in which PyTorch's reduction kernel adds on a GPU.

Each thread adds its share of the terms in a few chains, and the threads' totals then meet in a tree. How many
threads share a sum depends on the shape, and on which axis lies along memory.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

Combine = Callable[[Tensor, Tensor], Tensor]

WARP = 32
_CHAINS = 4  # in each thread
_BLOCK = 512  # threads
_RESIDENT = 132 * 2048  # the threads that an H100 runs at once
_FEWEST_TERMS = 16  # for each thread, where a sum is shared among more of them
_MOST_TERMS = 256
_FEWEST_TO_LOAD_TOGETHER = 128  # terms of one sum


class _Sharing(NamedTuple):
    """Among how many one sum is shared."""

    blocks: int
    rows: int  # of threads in a block
    columns: int


def floor_to_power_of_two(count: int) -> int:
    return 1 << max(count.bit_length() - 1, 0)


def _share(sums: int, terms: int, is_along_memory: bool, neighbours: int) -> _Sharing:
    # Where the sums lie side by side in memory, a thread takes several of them.
    at_once = 1 if is_along_memory else math.gcd(sums, 4)
    if is_along_memory:
        across, down = terms // neighbours, sums
    else:
        across, down = sums // at_once, terms
    most = _BLOCK // at_once
    height = min(floor_to_power_of_two(down), most // min(floor_to_power_of_two(across), WARP))
    width = min(floor_to_power_of_two(across), most // height)
    columns = width if is_along_memory else 1
    if math.ceil(terms / columns) < min(height * _FEWEST_TERMS, _MOST_TERMS):
        return _Sharing(1, 1, columns)
    each = math.ceil(terms / (columns * height))
    busy = sums if is_along_memory else math.ceil(across / width)
    room = _RESIDENT // (width * height)
    blocks = 1
    if each >= _MOST_TERMS and busy <= room:
        blocks = max(
            min(math.ceil(room / busy), math.ceil(each / _FEWEST_TERMS)), math.ceil(each / _MOST_TERMS)
        )
    return _Sharing(blocks, height, columns)


def in_groups(terms: Tensor, size: int, neutral: float) -> Tensor:
    count = math.ceil(terms.shape[-1] / size)
    return functional.pad(terms, (0, count * size - terms.shape[-1]), value=neutral).unflatten(
        -1, (count, size)
    )


def chained(terms: Tensor, axis: int, combine: Combine) -> Tensor:
    return functools.reduce(combine, terms.unbind(axis))


def _halved(terms: Tensor, combine: Combine) -> Tensor:
    """Along the last axis, whose length is a power of two."""
    while terms.shape[-1] > 1:
        terms = combine(*terms.chunk(2, -1))
    return terms[..., 0]


def in_lanes(terms: Tensor, lanes: int, combine: Combine = torch.add, neutral: float = 0) -> Tensor:
    """Along the last axis: each lane is a chain of every so many terms, and then the lanes are halved."""
    return _halved(chained(in_groups(terms, lanes, neutral), -2, combine), combine)


def in_warps(totals: Tensor, combine: Combine = torch.add) -> Tensor:
    """The total of a block's threads: first in each warp, and then the warps'."""
    return _halved(_halved(totals.unflatten(-1, (-1, WARP)), combine), combine)


def by_alignment(terms: Tensor, starts: Tensor, width: int, total: Callable[[Tensor, int], Tensor]) -> Tensor:
    """The `total` of each row, given by how many places the row `starts` past a multiple of `width`.

    A thread can load several neighbours at once only from such a multiple, so the order depends on that.
    """
    shifts = starts % width
    if not shifts.any():
        return total(terms, 0)
    totals = [total(terms[shifts == shift], shift) for shift in shifts.unique().tolist()]
    return torch.cat(totals)[shifts.argsort(stable=True).argsort()]


def _of_neighbours(
    threads: int, width: int, combine: Combine, neutral: float, terms: Tensor, shift: int
) -> Tensor:
    """Each thread loads `width` terms at once, one for each of its chains. Those at the ends go singly."""

    def singly(ends: Tensor, first_thread: int) -> Tensor:
        return functional.pad(ends[..., None], (0, width - 1, first_thread, 0), value=neutral).flatten(1)

    head, rest = terms.tensor_split([-shift % width], 1)
    body, tail = rest.tensor_split([rest.shape[1] // width * width], 1)
    loads = [in_groups(x, threads * width, neutral) for x in (singly(head, shift), body, singly(tail, 0))]
    return chained(chained(torch.cat(loads, 1), 1, combine).unflatten(1, (threads, width)), 2, combine)


def _starts(stored: Tensor, axes: Sequence[int]) -> Tensor:
    """Where in memory each position along these axes lies."""
    starts = torch.tensor([stored.storage_offset()])
    for axis in axes:
        starts = (starts[:, None] + torch.arange(stored.shape[axis]) * stored.stride(axis)).flatten()
    return starts


def reduce(
    x: Tensor,
    axes: Sequence[int],
    combine: Combine = torch.add,
    neutral: float = 0,
    *,
    stored: Tensor | None = None,
    width: int = _CHAINS,
) -> Tensor:
    """The totals over some axes of a tensor that is not empty. Those axes stay, with length 1.

    `stored` is the tensor that x was loaded from, and `width` how many terms a thread can load at once.
    """
    stored = x if stored is None else stored
    axes = sorted({axis % x.ndim for axis in axes} if x.ndim else (), key=stored.stride, reverse=True)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    terms = x.permute(kept + axes).reshape(math.prod(shape), -1)
    sums, count = terms.shape
    fastest = min((axis for axis in range(x.ndim) if x.shape[axis] > 1), key=stored.stride, default=None)
    is_one_run = stored.permute(kept + axes)[(0,) * len(kept)].is_contiguous()
    neighbours = width if fastest in axes and is_one_run and count >= _FEWEST_TO_LOAD_TOGETHER else 1
    blocks, rows, columns = _share(sums, count, fastest in axes, neighbours)
    threads = blocks * rows * columns
    if neighbours > 1:
        add_up = functools.partial(_of_neighbours, threads, width, combine, neutral)
        totals = by_alignment(terms, _starts(stored, kept), width, add_up)
    else:
        chains = min(_CHAINS, math.ceil(count / threads))
        totals = chained(in_groups(terms, threads * chains, neutral), 1, combine)
        totals = chained(totals.unflatten(1, (chains, threads)), 1, combine)
    totals = _halved(_halved(totals.unflatten(1, (blocks, rows, columns)), combine), combine)
    if blocks > 1:
        totals = in_lanes(totals, rows * columns, combine, neutral)
    # Each chain starts from the neutral value, which decides the sign of a zero.
    return combine(totals, torch.tensor(neutral, dtype=x.dtype)).view(shape)


def over_images(x: Tensor, combine: Combine) -> Tensor:
    """The totals of batch norm's own kernel, for each channel of (images, channels, pixels).

    One block takes a channel, and `combine` joins its threads' totals.
    """
    columns = min(max(1 << (x.shape[2] - 1).bit_length(), WARP), _BLOCK)
    terms = in_groups(in_groups(x, columns, 0).movedim(0, -1), _BLOCK // columns, 0)
    # Now the axes are the channel, a thread's pixels, its column, its images and its row.
    totals = chained(terms.permute(0, 3, 1, 4, 2).flatten(1, 2), 1, torch.add)
    return in_warps(totals.flatten(1), combine)
