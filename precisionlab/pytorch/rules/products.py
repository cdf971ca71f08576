"""Matrix products. A bias or a scale joins in the accumulator's format, and the result is rounded once."""

import itertools
from typing import Any, Literal

import jax
import torch
from torch import Tensor
from torch.nn import functional

from precisionlab.compute.execution import kernel_context, small_kernel
from precisionlab.floats.formats import common_format
from precisionlab.floats.modes import Target
from precisionlab.floats.rounding import convert
from precisionlab.programs.device import library_products
from precisionlab.programs.device.habits import Work
from precisionlab.programs.device.tiles import rounded, tile_by_tile
from precisionlab.pytorch.arithmetic import is_one_chain, operate, stored
from precisionlab.pytorch.conditions import Conditions
from precisionlab.pytorch.rules import entrywise, known_orders
from precisionlab.pytorch.rules.known_orders import Form
from precisionlab.pytorch.tensors import format_of, from_numpy, to_numpy, wide

Op = Literal["matmul", "conv"]

_WORTH_A_KERNEL = 2**17  # entries, from which an operand repays a compilation for its own size
_convert = small_kernel(convert)


def _rounded(x: Tensor, target: Target, key: jax.Array | None) -> Tensor:
    if x.mT.is_contiguous() and not x.is_contiguous():  # as a layer's weights come
        return _rounded(x.mT, target, key).mT
    if x.numel() < _WORTH_A_KERNEL:
        return torch.from_numpy(rounded(to_numpy(x), target, key))
    return torch.from_dlpack(_convert(to_numpy(x).ravel(), target=target, key=key)).view(x.shape)


def _natively(conditions: Conditions, product: library_products.Product, a: Tensor, b: Tensor) -> Tensor:
    """`library_products.multiply_natively`, by PyTorch's own product, which copies no weights."""
    product.plan.enforce()
    recipe = product.plan.recipe
    a, b = wide(a), wide(b)
    if product.narrows_operands:
        a, b = (_rounded(x, recipe.operand, conditions.draw_key()) for x in (a, b))
    if torch.backends.mkldnn.matmul.fp32_precision in ("tf32", "bf16"):  # this machine might take that up
        return (a.double() @ b.double()).to(a.dtype)
    return a @ b


def _planned(conditions: Conditions, a: Tensor, b: Tensor, op: Op, **traits: Any) -> library_products.Product:
    batch, rows, depth = a.shape
    columns = b.shape[2]
    settings = conditions.settings
    library_products.check_size(batch, rows, depth, columns, settings)
    fmt = common_format(format_of(a), format_of(b))
    is_demanded = settings.precision not in (None, "ieee")
    work = Work(op, fmt, fmt, depth, rows, columns, batch, is_demanded=is_demanded)._replace(**traits)
    return library_products.plan_product(work, settings)


def multiply(
    conditions: Conditions, a: Tensor, b: Tensor, op: Op = "matmul", form: Form = "other", **traits: Any
) -> Tensor:
    """a @ b, for shapes (batch, rows, depth) and (batch, depth, columns), before its last rounding."""
    if a.is_complex():  # one real product, twice as deep, for each part
        a, b = a.resolve_conj(), b.resolve_conj()  # inside a mode, nothing else would heed a lazy one
        right = torch.cat([b.real, b.imag], 1)
        parts = torch.cat([a.real, -a.imag], 2), torch.cat([a.imag, a.real], 2)
        return torch.complex(*(multiply(conditions, left, right) for left in parts))
    if not (a.numel() and b.numel()):
        return wide(a.new_zeros(*a.shape[:2], b.shape[2]))
    product = _planned(conditions, a, b, op, **traits)
    sums = conditions.origin.request.sums
    with kernel_context():
        if product.has_native_sums(sums):
            conditions.note(product.choices(sums))
            return _natively(conditions, product, a, b)
        total = known_orders.multiply(conditions, product, a, b, form)
        if total is None:
            conditions.note(product.choices(sums))
            total = library_products.multiply(product, to_numpy(a), to_numpy(b), conditions.draw_key())
    return from_numpy(total)


def _onto(conditions: Conditions, start: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """start + a @ b, where the matrix unit takes `start` as its sum so far."""
    recipe = _planned(conditions, a, b, "matmul").plan.recipe
    with kernel_context():
        return from_numpy(tile_by_tile(to_numpy(a), to_numpy(b), None, recipe, to_numpy(start)))


def _is_valid(a: Tensor, b: Tensor) -> bool:
    """Other calls are mistakes, for which PyTorch has the words."""
    if (a.ndim, b.ndim) not in ((1, 1), (2, 1), (2, 2), (3, 3)) or a.shape[:-2] != b.shape[:-2]:
        return False
    return a.shape[-1] == b.shape[max(b.ndim - 2, 0)]


def _of_any_rank(conditions: Conditions, a: Tensor, b: Tensor, **traits: Any) -> Tensor:
    if b.ndim == 1:
        return multiply(conditions, torch.atleast_2d(a)[None], b[None, :, None])[0, :, 0].view(a.shape[:-1])
    return (
        multiply(conditions, a, b, **traits)
        if a.ndim == 3
        else multiply(conditions, a[None], b[None], **traits)[0]
    )


def _finished(conditions: Conditions, total: Tensor, dtype: torch.dtype) -> Tensor:
    """In a tensor of its own, since autograd would take a view for one of the user's."""
    return torch.empty(total.shape, dtype=dtype).copy_(stored(conditions, total, dtype))


def _scaled(conditions: Conditions, x: Tensor, factor: Tensor | float) -> Tensor:
    if not isinstance(factor, Tensor) and factor == 1:
        return x
    return (
        x * factor
        if x.is_complex()
        else operate(conditions, "mul", x, torch.as_tensor(factor, dtype=x.dtype))
    )


def _with_bias(conditions: Conditions, total: Tensor, bias: Tensor, beta: float = 1) -> Tensor:
    bias = bias.resolve_conj().resolve_neg().to(total.dtype).expand(total.shape)
    return total + beta * bias if total.is_complex() else entrywise.add(conditions, total, bias, beta)


def product(conditions: Conditions, a: Tensor, b: Tensor, out_dtype: torch.dtype | None = None) -> Tensor:
    if a.dtype != b.dtype or not _is_valid(a, b):
        return NotImplemented
    # With a dtype for its result, as in `grouped_product` too, it has a kernel of its own.
    total = _of_any_rank(conditions, a, b, form="other" if out_dtype else "plain")
    return _finished(conditions, total, out_dtype or a.dtype)


def conjugate_dot(conditions: Conditions, a: Tensor, b: Tensor) -> Tensor:
    return product(conditions, a.conj(), b)


def added_product(
    conditions: Conditions,
    bias: Tensor,
    a: Tensor,
    b: Tensor,
    out_dtype: torch.dtype | None = None,
    *,
    beta: float = 1,
    alpha: float = 1,
) -> Tensor:
    if a.dtype != b.dtype or bias.dtype not in (a.dtype, out_dtype) or not _is_valid(a, b):
        return NotImplemented
    shape = a.shape[:-1] + b.shape[max(b.ndim - 1, 1) :]
    if bias.ndim > len(shape) or any(
        x not in (1, y) for x, y in zip(bias.shape[::-1], shape[::-1], strict=False)
    ):
        return NotImplemented
    if is_one_chain.get() and alpha == beta == 1:
        return _finished(conditions, _onto(conditions, bias, a, b), a.dtype)
    if alpha:
        adds_a_row = a.ndim == 2 and bias.shape == shape[1:] and bias.is_contiguous() and alpha == beta == 1
        form = "bias" if adds_a_row and not out_dtype else "other"
        total = _scaled(conditions, _of_any_rank(conditions, a, b, form=form), alpha)
    else:  # what is scaled by zero is not read, so its NaNs do not count
        total = wide(a.new_zeros(shape))
    return _finished(
        conditions, _with_bias(conditions, total, bias, beta) if beta else total, out_dtype or a.dtype
    )


def summed_products(
    conditions: Conditions, bias: Tensor, a: Tensor, b: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """PyTorch adds one product after another to the result."""
    if a.ndim != 3 or not len(a) or not _is_valid(a, b) or not bias.dtype == a.dtype == b.dtype:
        return NotImplemented
    for left, right in zip(a, b, strict=True):
        bias = added_product(conditions, bias, left, right, beta=beta, alpha=alpha)
        beta = 1
    return bias


def scaled_product(
    conditions: Conditions,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    bias: Tensor | None = None,
    result_scale: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    """fp8 operands, with an fp32 scale for each of them, or for each row and column of the result."""
    if a.ndim != 2 or not _is_valid(a, b):
        return NotImplemented
    scales = (a_scale, (len(a), 1)), (b_scale, (1, b.shape[1]))
    if result_scale is not None or not all(
        x.dtype == torch.float32 and (x.numel() == 1 or x.shape == shape) for x, shape in scales
    ):
        raise NotImplementedError(
            "A scaled product is emulated only with fp32 scales for operands, or for rows and columns, "
            "and no `scale_result`. For blocks, use a plain product and the like of precision='mxfp8'."
        )
    total = _of_any_rank(conditions, a, b, is_fast=use_fast_accum)
    for scale in [a_scale * b_scale] if a_scale.numel() == b_scale.numel() == 1 else [b_scale, a_scale]:
        total = _scaled(conditions, total, scale)
    return _finished(
        conditions, total if bias is None else _with_bias(conditions, total, bias), out_dtype or a.dtype
    )


def scaled_product_by_recipes(
    conditions: Conditions,
    a: Tensor,
    b: Tensor,
    a_scales: list[Tensor],
    _a_recipe: object,
    _a_swizzle: object,
    b_scales: list[Tensor],
    _b_recipe: object,
    _b_swizzle: object,
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
    _axes: object = (),
    use_fast_accum: bool = False,
) -> Tensor:
    """`functional.scaled_mm`. The scales' shapes and dtypes tell as much as its recipes do."""
    return scaled_product(conditions, a, b, a_scales[0], b_scales[0], bias, None, out_dtype, use_fast_accum)


def grouped_product(
    conditions: Conditions,
    a: Tensor,
    b: Tensor,
    ends: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """One product for each expert. An operand with no axis for the experts is cut at `ends`."""
    # With empty groups PyTorch checks the call, and gives the result's shape and strides.
    zeros = None if ends is None else torch.zeros_like(ends)
    result = functional.grouped_mm(a, b, offs=zeros, bias=bias, out_dtype=out_dtype).zero_()
    if ends is None:
        return result.copy_(product(conditions, a, b, result.dtype))
    for group, span in enumerate(itertools.starmap(slice, itertools.pairwise([0, *ends.tolist()]))):
        if b.ndim == 3:
            left, right, target = a[span], b[group], result[span]
        elif a.ndim == 3:
            left, right, target = a[group], b[:, span], result[:, span]
        else:
            left, right, target = a[:, span], b[span], result[group]
        target.copy_(product(conditions, left, right, result.dtype))
    return result
