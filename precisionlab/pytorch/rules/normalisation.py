"""Softmax and the normalising layers, with their gradients, as formulas in a GPU's registers."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from precisionlab.programs.device.habits import Choice
from precisionlab.pytorch.arithmetic import elementary, fused, ideal, loaded, stored
from precisionlab.pytorch.conditions import Conditions
from precisionlab.pytorch.operators import tensors_in
from precisionlab.pytorch.rules import rowwise, threads
from precisionlab.pytorch.rules.reductions import moments
from precisionlab.pytorch.tensors import HALVES, is_dense

Gradients = tuple[Tensor | None, ...]
_MOST_THREADS = 1024  # in a block
_MOST_SHARED_COLUMNS = 64  # with more entries after its axis, a softmax gets one thread for each sum
_SOFTMAX_FROM_FP16 = Choice(
    "a long softmax from fp16 to fp32",
    "it has a kernel of its own, so only the size of the error is modelled",
    "assumed",
)
_UNEVEN_RMS_NORM = Choice(
    "`rms_norm`",
    "its rows do not start on multiples of 4, so only the size of the error is modelled",
    "assumed",
)


def _softmax_total(terms: Tensor, dim: int, source: Tensor | None = None) -> Tensor:
    """`source` is the tensor that a forward kernel reads."""
    columns = math.prod(terms.shape[dim % max(terms.ndim, 1) + 1 :])
    if columns == 1:
        if source is None or not terms.ndim:
            return threads.reduce(terms, [dim])
        totals = rowwise.softmax_totals(terms.reshape(-1, terms.shape[dim]), source)
        return totals.view_as(terms.narrow(dim, 0, 1))
    length = terms.shape[dim]
    is_shared = columns <= _MOST_SHARED_COLUMNS <= length
    lanes = threads.floor_to_power_of_two(min(_MOST_THREADS // columns, length)) if is_shared else 1
    return threads.in_lanes(terms.movedim(dim, -1), lanes).unsqueeze(dim)


def _was_fp16(x: Tensor) -> bool:
    """A GPU widens fp16 inside its softmax. The CPU does so first, and leaves only the values to go by."""
    return (
        x.dtype == torch.float32
        and torch.equal(x.half().float(), x)
        and not torch.equal(x.bfloat16().float(), x)
    )


def _softmax_parts(conditions: Conditions, x: Tensor, dim: int) -> tuple[Tensor, Tensor, Tensor]:
    """The entries less the largest, their exponentials, and the totals of those."""
    if x.ndim and x.shape[dim] > _MOST_THREADS and _was_fp16(x):
        conditions.note([_SOFTMAX_FROM_FP16])
    values = loaded(conditions, x)
    shifted = values - values.amax(dim, keepdim=True)
    powers = elementary(conditions, "exp", shifted)
    return shifted, powers, _softmax_total(powers, dim, x)


def softmax(conditions: Conditions, x: Tensor, dim: int, *_: object) -> Tensor:
    _shifted, powers, totals = _softmax_parts(conditions, x, dim)
    return powers / totals


def log_softmax(conditions: Conditions, x: Tensor, dim: int, *_: object) -> Tensor:
    shifted, _powers, totals = _softmax_parts(conditions, x, dim)
    return shifted - elementary(conditions, "log", totals)


def softmax_gradient(conditions: Conditions, outer: Tensor, result: Tensor, dim: int, *_: object) -> Tensor:
    """The products are made by a kernel of their own, and so are stored."""
    shares = loaded(conditions, result)
    terms = loaded(conditions, stored(conditions, loaded(conditions, outer) * shares, outer.dtype))
    return fused(-shares, _softmax_total(terms, dim), terms)


def log_softmax_gradient(
    conditions: Conditions, outer: Tensor, result: Tensor, dim: int, *_: object
) -> Tensor:
    terms = loaded(conditions, outer)
    return fused(
        -elementary(conditions, "exp", loaded(conditions, result)), _softmax_total(terms, dim), terms
    )


def _along(conditions: Conditions, x: Tensor | None, shape: Sequence[int], default: float) -> Tensor:
    """A weight, a bias or a statistic, shaped to broadcast."""
    return torch.tensor(default, dtype=torch.float32) if x is None else loaded(conditions, x).reshape(shape)


def _inverse_deviation(conditions: Conditions, variance: Tensor, epsilon: float) -> Tensor:
    return elementary(conditions, "rsqrt", variance + epsilon)


def layer_norm(
    conditions: Conditions,
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
) -> list[Tensor]:
    if not x.numel():
        return NotImplemented
    rows = loaded(conditions, x).reshape(-1, math.prod(shape))
    if conditions.has_mode:
        variance, mean = moments(rows, [1])
    else:
        variance, mean = rowwise.layer_norm_moments(rows, tensors_in([x, weight, bias]))
    scale = _inverse_deviation(conditions, variance, epsilon)
    # A missing bias is -0, which leaves the sign of every zero alone.
    offset = _along(conditions, bias, [-1], -0.0)
    return [fused((rows - mean) * scale, _along(conditions, weight, [-1], 1), offset), mean, scale]


def rms_norm(
    conditions: Conditions,
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None = None,
    epsilon: float | None = None,
) -> Tensor:
    """A GPU has a kernel for what the CPU writes as a formula, so this stands above autograd."""
    has_fitting_weight = weight is None or (weight.dtype, list(weight.shape)) == (x.dtype, list(shape))
    is_valid = x.numel() and shape and list(x.shape[-len(shape) :]) == list(shape) and is_dense(x)
    is_left_open = conditions.follows_gpu and not (conditions.has_demands or conditions.is_of_any_kernel)
    if not (is_valid and has_fitting_weight and is_left_open and x.dtype in (*HALVES, torch.float32)):
        return NotImplemented
    length = math.prod(shape)
    if not rowwise.loads_neighbours(length, tensors_in([x, weight])):
        conditions.note([_UNEVEN_RMS_NORM])
        return NotImplemented
    values = x.float()
    # By a Python number, the division would be a multiplication.
    mean_squares = rowwise.sums_of_squares(values.reshape(-1, length)) / torch.full((), length).to(values)
    scale = (mean_squares + (torch.finfo(torch.float32).eps if epsilon is None else epsilon)).rsqrt()
    result = values * scale.view(*x.shape[: -len(shape)], *[1] * len(shape))
    return (result if weight is None else result * weight).to(x.dtype)


def _by_channel(x: Tensor) -> tuple[list[int], list[int]]:
    """The shape of one number for each channel, and the axes over which it is taken."""
    return [-1, *[1] * (x.ndim - 2)], [0, *range(2, x.ndim)]


def batch_norm(
    conditions: Conditions,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    is_training: bool,
    momentum: float,
    epsilon: float,
) -> list[Tensor | None]:
    if not x.numel():
        return NotImplemented
    x = loaded(conditions, x)
    shape, axes = _by_channel(x)
    updated = []
    if is_training:
        variance, mean = moments(x, axes)
        count = x.numel() // mean.numel()
        unbiased = variance * count / (count - 1)
        for old, new in ((running_mean, mean), (running_variance, unbiased)):
            if old is not None:
                updated.append(new.flatten() * momentum + loaded(conditions, old) * (1 - momentum))
    else:
        mean, variance = (_along(conditions, each, shape, 0) for each in (running_mean, running_variance))
    scale = _inverse_deviation(conditions, variance, epsilon)
    result = fused(
        (x - mean) * _along(conditions, weight, shape, 1), scale, _along(conditions, bias, shape, 0)
    )
    return [*updated, result, mean, scale]


def group_norm(
    conditions: Conditions, x: Tensor, weight: Tensor | None, bias: Tensor | None, *options: Any
) -> list[Tensor]:
    """Unlike the other two, it stores its statistics in the tensor's dtype, and then uses them."""
    count, _, pixels, groups, epsilon = options
    if not x.numel():
        return NotImplemented
    values = loaded(conditions, x).reshape(count, groups, -1, pixels)
    variance, mean = moments(values, [2, 3])
    statistics = mean, _inverse_deviation(conditions, variance, epsilon)
    mean, scale = (loaded(conditions, stored(conditions, each, x.dtype)) for each in statistics)
    slope = scale * _along(conditions, weight, (groups, -1, 1), 1)
    return [
        fused(values, slope, fused(-slope, mean, _along(conditions, bias, (groups, -1, 1), 0))),
        mean,
        scale,
    ]


def weight_norm(conditions: Conditions, direction: Tensor, length: Tensor, dim: int = 0) -> list[Tensor]:
    direction = loaded(conditions, direction)
    norms = ideal(torch.sqrt, _all_but(dim, direction * direction))
    return [loaded(conditions, length) * direction * (1 / norms), norms]


def weight_norm_gradients(conditions: Conditions, *args: Any) -> list[Tensor]:
    outer, direction, length, norms = (loaded(conditions, x) for x in args[:4])
    along = _all_but(args[4], outer * direction)
    inverse = 1 / norms
    drift = inverse * inverse * inverse * direction * along
    return [length * (inverse * outer - drift), along * inverse]


def _all_but(dim: int, terms: Tensor) -> Tensor:
    """The totals over every other axis."""
    return threads.reduce(terms, [axis for axis in range(terms.ndim) if axis != dim % terms.ndim])


def _gradients(
    outer: Tensor, normal: Tensor, scale: Tensor, weight: Tensor, within: Sequence[int], across: Sequence[int]
) -> list[Tensor]:
    """Of input, weight and bias. A statistic is taken `within` some axes, and a weight shared `across`."""
    weighted = outer * weight
    if within:
        drift, stretch = (threads.reduce(each, within) for each in (weighted, weighted * normal))
        weighted = weighted - fused(normal, stretch, drift) / (outer.numel() // drift.numel())
    return [weighted * scale, threads.reduce(outer * normal, across), threads.reduce(outer, across)]


def _finished(
    conditions: Conditions,
    gradients: list[Tensor],
    x: Tensor,
    weight: Tensor | None,
    shape: Sequence[int],
    wanted: Sequence[bool],
) -> Gradients:
    dtype = x.dtype if weight is None else weight.dtype
    targets = torch.empty_like(x), torch.empty(shape, dtype=dtype), torch.empty(shape, dtype=dtype)
    return tuple(
        target.copy_(stored(conditions, gradient, target.dtype).reshape(target.shape)) if is_wanted else None
        for gradient, target, is_wanted in zip(gradients, targets, wanted, strict=True)
    )


def _is_ours(conditions: Conditions, x: Tensor) -> bool:
    return conditions.follows_gpu and x.dtype != torch.float64 and x.numel() > 0


def layer_norm_gradients(
    conditions: Conditions, outer: Tensor, x: Tensor, shape: Sequence[int], *options: Any
) -> Gradients:
    mean, scale, weight, bias, wanted = options
    if not _is_ours(conditions, x):
        return NotImplemented
    outer, values = (loaded(conditions, each).reshape(-1, math.prod(shape)) for each in (outer, x))
    mean, scale = (_along(conditions, each, (-1, 1), 0) for each in (mean, scale))
    found = _gradients(outer, (values - mean) * scale, scale, _along(conditions, weight, (-1,), 1), [1], [0])
    return _finished(conditions, found, x.contiguous(), bias if weight is None else weight, shape, wanted)


def _passes_narrow_totals(x: Tensor, weight: Tensor | None) -> bool:
    """Whether PyTorch's kernel for channels-first images runs. cuDNN takes fp16 images with fp32 weights."""
    is_for_cudnn = x.dtype == torch.float16 and weight is not None and weight.dtype == torch.float32
    return x.dtype in HALVES and x.stride(1) != 1 and not is_for_cudnn


def _channel_totals(terms: Tensor, dtype: torch.dtype) -> Tensor:
    """That kernel adds in fp32, but each term, and each total that a thread passes on, is first narrowed."""

    def add(total: Tensor, passed: Tensor) -> Tensor:
        return total + passed.to(dtype)

    return threads.over_images(terms.to(dtype).to(terms.dtype).reshape(*terms.shape[:2], -1), add)


def batch_norm_gradients(
    conditions: Conditions, outer: Tensor, x: Tensor, weight: Tensor | None, *options: Any
) -> Gradients:
    *statistics, is_training, epsilon, wanted = options
    if not _is_ours(conditions, x):
        return NotImplemented
    shape, axes = _by_channel(x)
    mean, spread = (
        _along(conditions, each, shape, 0) for each in (statistics[2:] if is_training else statistics[:2])
    )
    scale = spread if is_training else _inverse_deviation(conditions, spread, epsilon)
    centred = loaded(conditions, x) - mean
    outer = loaded(conditions, outer)
    weights = _along(conditions, weight, shape, 1)
    if _passes_narrow_totals(x, weight) and not conditions.has_mode:
        drift, stretch = (_channel_totals(terms, x.dtype).view(shape) for terms in (outer, outer * centred))
        if is_training:
            share = x.shape[1] / x.numel()
            outer = outer - centred * (stretch * share * scale * scale) - drift * share
        found = [outer * (scale * weights), stretch * scale, drift]
    else:
        found = _gradients(outer, centred * scale, scale, weights, axes if is_training else [], axes)
    return _finished(conditions, found, x, weight, [x.shape[1]], wanted)


def group_norm_gradients(conditions: Conditions, outer: Tensor, x: Tensor, *options: Any) -> Gradients:
    mean, scale, weight, count, channels, pixels, groups, wanted = options
    if not _is_ours(conditions, x):
        return NotImplemented
    outer, values = (loaded(conditions, each).reshape(count, groups, -1, pixels) for each in (outer, x))
    mean, scale = (_along(conditions, each, (count, groups, 1, 1), 0) for each in (mean, scale))
    weights = _along(conditions, weight, (groups, -1, 1), 1)
    found = _gradients(outer, (values - mean) * scale, scale, weights, [2, 3], [0, 3])
    return _finished(conditions, found, x, weight, [channels], wanted)
