"""`scaled_dot_product_attention`, as the fused kernels of a GPU compute it.

The scores stay in fp32. The weights are rounded for the second product while they are still unnormalised,
and a reciprocal normalises last. That gives the size of any such kernel's error. For the bits of PyTorch's
default on Hopper, `cudnn_attention` also takes the keys in its blocks.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from precisionlab.controls.planner import plan_for
from precisionlab.controls.scope import using
from precisionlab.hardware.devices import DEVICES
from precisionlab.programs.device.habits import Choice, Work
from precisionlab.programs.device.tiles import may_stretch
from precisionlab.pytorch import torch_internals
from precisionlab.pytorch.conditions import Conditions
from precisionlab.pytorch.rules import cudnn_attention
from precisionlab.pytorch.tensors import HALVES, format_of, wide

_CUDNN = Choice("attention", "as cuDNN runs it, with an online softmax over blocks of keys", "recorded")
_WIDEST_HEAD = 256


def _only_the_size(why: str) -> Choice:
    return Choice("attention", f"only the size of its error is modelled, since {why}", "assumed")


def _is_fused(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_grouped: bool) -> bool:
    cuda = torch.backends.cuda
    tensors = (query, key, value)
    if not all(x.ndim == 4 and x.numel() and not x.is_nested and x.dtype == query.dtype for x in tensors):
        return False
    if key.shape[2:] != (value.shape[2], query.shape[3]):  # the plain formula has the words for that
        return False
    if mask is not None and mask.dtype not in (torch.bool, torch.float32, query.dtype):
        return False
    has_own_heads = query.shape[:2] == key.shape[:2] == value.shape[:2]
    if query.dtype == torch.float32:  # only the memory-efficient kernel takes it
        return cuda.mem_efficient_sdp_enabled() and has_own_heads and query.shape[3] % 4 == 0
    is_allowed = cuda.flash_sdp_enabled() or cuda.mem_efficient_sdp_enabled() or cuda.cudnn_sdp_enabled()
    shares_heads = is_grouped and not any(query.shape[1] % x.shape[1] for x in (key, value))
    return query.dtype in HALVES and is_allowed and (has_own_heads or shares_heads)


def _suits_cudnn(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> bool:
    if mask is not None:
        is_plain = mask.dtype in (torch.bool, query.dtype) and not mask.requires_grad
        if not (is_plain and mask.ndim in (2, 4) and mask.stride(-1) == 1):
            return False
    fits = all(
        x.shape[3] % 8 == 0 and x.shape[3] <= _WIDEST_HEAD and x.stride(3) == 1 for x in (query, key, value)
    )
    return fits and query.dtype in HALVES and key.shape[2] > 1 and torch_internals.prefers_cudnn_attention()


def _block_for(
    conditions: Conditions, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None
) -> int | str:
    """How many keys cuDNN's kernel takes at a time, or why the bits are not known."""
    settings = conditions.settings
    if DEVICES[settings.device].architecture != "Hopper":
        return "this device's kernels were not recorded"
    if not _suits_cudnn(query, key, value, mask):
        return "it does not go to cuDNN's backend, in a form that was recorded"
    recipe = plan_for("matmul", settings.replace(fmt=format_of(query))).recipe
    is_changed = conditions.has_demands or settings.precision not in (None, "ieee") or not may_stretch(recipe)
    if is_changed or conditions.origin.request.sums == "native":
        return "the settings change the kernel's arithmetic"
    return (
        cudnn_attention.block_for(query, key, value) or "cuDNN has another kernel for one query at this size"
    )


def _weights(scores: Tensor, mask: Tensor | None, is_causal: bool) -> Tensor:
    if is_causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if mask is not None:
        scores = scores.where(mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    # The kernels work in base 2. Half the exponent rounds alike, and no finite score overflows on the way.
    halves = scores * (math.log2(math.e) / 2)
    largest = halves.detach().amax(-1, keepdim=True).nan_to_num(neginf=0)  # a row with no key gets no weights
    return (2 * (halves - largest)).exp2()


def _at_once(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float,
    dropout: float,
) -> Tensor:
    weights = _weights(queries @ keys.mT * scale, mask, is_causal)
    # The exact sum lies nearest to that of every order.
    sums = weights.sum(-1, keepdim=True, dtype=torch.float64).float()
    return functional.dropout(weights, dropout) @ values * (sums + (sums == 0)).reciprocal()


def attention(
    conditions: Conditions,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    if (is_causal and attn_mask is not None) or not _is_fused(query, key, value, attn_mask, enable_gqa):
        # On a GPU too, this is the plain formula, in fp32 and under the registry.
        conditions.note([_only_the_size("it runs as the plain formula")])
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            return torch.ops.aten.scaled_dot_product_attention.default.decompose(
                query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
            )
    fmt = format_of(query)
    precision: Any = conditions.asked.precision
    habits = conditions.habits(Work("attention", fmt, fmt, query.shape[3], is_demanded=precision is not None))
    if query.dtype in HALVES and precision in (None, "ieee"):
        precision = str(fmt)
    for habit in habits:
        precision = habit.fields.get("precision", precision)
    queries = wide(query)
    keys, values = (wide(x).repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    scale = query.shape[3] ** -0.5 if scale is None else scale
    block = "its dropout is drawn here" if dropout_p else _block_for(conditions, query, key, value, attn_mask)
    conditions.note([_only_the_size(block) if isinstance(block, str) else _CUDNN])
    with using(precision=precision):
        if conditions.is_of_any_kernel or isinstance(block, str):
            mixed = _at_once(queries, keys, values, attn_mask, is_causal, scale, dropout_p)
        else:
            bias = cudnn_attention.as_bias(attn_mask, query.dtype)
            mixed = cudnn_attention.attend(queries, keys, values, bias, is_causal, scale, block)
    # The result is laid out as the query is, and models go on to `.view` it.
    if query.stride(1) < query.stride(2):
        return mixed.transpose(1, 2).contiguous().to(query.dtype).transpose(1, 2)
    return mixed.to(query.dtype)
