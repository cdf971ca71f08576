"""Arithmetic and casts. A GPU's kernel works in fp32 at least, keeps a Python number so, and rounds last."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from precisionlab.floats.formats import as_format
from precisionlab.programs.device.habits import Choice, Work
from precisionlab.programs.device.routines import ideal_function
from precisionlab.pytorch.arithmetic import elementary, fused, loaded, operate, register_dtype
from precisionlab.pytorch.conditions import Conditions
from precisionlab.pytorch.rules import contraction
from precisionlab.pytorch.tensors import HALVES

Number: TypeAlias = Tensor | float
_CONTRACTION = Choice("contraction", "a·b + c is rounded once", "published")


def _dtype_of(*operands: Number) -> torch.dtype:
    """The tensors have their common dtype by now, but for masks."""
    dtypes = (x.dtype for x in operands if isinstance(x, Tensor) and x.dtype != torch.bool)
    return next(dtypes, torch.get_default_dtype())


def _in_registers(conditions: Conditions, *operands: Number) -> list[Tensor]:
    dtype = register_dtype(_dtype_of(*operands))
    tensors = (x if isinstance(x, Tensor) else torch.tensor(x, dtype=dtype) for x in operands)
    return [loaded(conditions, x, dtype) for x in tensors]


def _is_complex(*operands: object) -> bool:
    return any(x.is_complex() if isinstance(x, Tensor) else isinstance(x, complex) for x in operands)


def _fma(conditions: Conditions, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    is_plain = not conditions.has_mode and a.dtype == torch.float32
    return fused(a, b, c) if is_plain else operate(conditions, "fma", a, b, c)


def remember_factors(conditions: Conditions, result: Tensor, a: Number, b: Number) -> None:
    contraction.remember(result, *_in_registers(conditions, a, b))


def is_plain_ieee(
    conditions: Conditions, name: str, operands: Sequence[Number], options: Mapping[str, Any]
) -> bool:
    """Whether the CPU's kernel is sure to give the same bits, and sooner: it too rounds once, to nearest."""
    if name not in ("add", "sub", "mul", "div") or options or len(operands) != 2 or conditions.has_demands:
        return False
    a, b = operands
    if not (isinstance(a, Tensor) and a.is_floating_point()):
        return False
    return a.dtype == b.dtype if isinstance(b, Tensor) else a.itemsize >= 4 and name != "div"


def add(conditions: Conditions, a: Number, b: Number, alpha: float = 1) -> Tensor:
    if _is_complex(a, b, alpha):
        return NotImplemented
    left, right, factor = _in_registers(conditions, a, b, alpha)
    if abs(alpha) != 1:
        return _fma(conditions, factor, right, left)
    right = right if alpha == 1 else -right
    for term, sign, other in ((a, 1, right), (b, alpha, left)):
        if conditions.asked.contract and (product := contraction.factors_of(term)):
            conditions.note([_CONTRACTION])
            return operate(conditions, "fma", sign * product.a, product.b, other)
    return operate(conditions, "add", left, right)


def subtract(conditions: Conditions, a: Number, b: Number, alpha: float = 1) -> Tensor:
    return add(conditions, a, b, -alpha)


def subtract_from(conditions: Conditions, a: Number, b: Number, alpha: float = 1) -> Tensor:
    return add(conditions, b, a, -alpha)


def multiply(conditions: Conditions, a: Number, b: Number) -> Tensor:
    return (
        NotImplemented if _is_complex(a, b) else operate(conditions, "mul", *_in_registers(conditions, a, b))
    )


def divide(conditions: Conditions, a: Number, b: Number, *, rounding_mode: str | None = None) -> Tensor:
    if _is_complex(a, b) or rounding_mode == "floor":  # that goes by the exact remainder
        return NotImplemented
    fmt = as_format(_dtype_of(a, b))
    left, right = _in_registers(conditions, a, b)
    # The reciprocal is rounded to nearest, which would spoil any other mode.
    is_left_open = not (conditions.asked.division or conditions.has_mode or isinstance(b, Tensor))
    if is_left_open and conditions.habits(Work("div", fmt, fmt, 1)):
        with np.errstate(all="ignore"):
            quotient = left * (1 / np.float64(b)).item()
    else:
        quotient = operate(conditions, "div", left, right)
    return quotient.trunc() if rounding_mode else quotient


def reciprocal(conditions: Conditions, x: Tensor) -> Tensor:
    """PyTorch writes `number / tensor` with this."""
    return divide(conditions, 1, x)


def square_root(conditions: Conditions, x: Tensor) -> Tensor:
    return NotImplemented if x.is_complex() else operate(conditions, "sqrt", *_in_registers(conditions, x))


def add_product(conditions: Conditions, x: Tensor, a: Tensor, b: Tensor, *, value: float = 1) -> Tensor:
    if _is_complex(x, value):
        return NotImplemented
    x, a, b, factor = _in_registers(conditions, x, a, b, value)
    if value == 1:
        return _fma(conditions, a, b, x)
    # The sign goes inside, so that a directed rounding of the product leans the same way as the sum's.
    return _fma(conditions, factor.abs(), operate(conditions, "mul", a * factor.sign(), b), x)


def add_quotient(conditions: Conditions, x: Tensor, a: Tensor, b: Tensor, *, value: float = 1) -> Tensor:
    if _is_complex(x, value):
        return NotImplemented
    x, a, b, factor = _in_registers(conditions, x, a, b, value)
    return _fma(conditions, factor.abs(), operate(conditions, "div", a * factor.sign(), b), x)


def interpolate(conditions: Conditions, start: Tensor, end: Tensor, weight: Number) -> Tensor:
    """`lerp`. It starts from the nearer end, so that both ends are exact."""
    if _is_complex(start, weight):
        return NotImplemented
    start, end, weight = _in_registers(conditions, start, end, weight)
    is_near_start = weight.abs() < 0.5
    near = torch.where(is_near_start, start, end)
    far = torch.where(is_near_start, end, start)
    share = torch.where(is_near_start, weight, 1 - weight)
    return _fma(conditions, share, operate(conditions, "add", far, -near), near)


def power(conditions: Conditions, base: Number, exponent: Number) -> Tensor:
    """A GPU multiplies out the smallest powers, in the tensor's dtype, and rounds other exponents to that."""
    if _is_complex(base, exponent) or isinstance(exponent, Tensor) or not isinstance(base, Tensor):
        return NotImplemented
    if exponent == 2:
        return multiply(conditions, base, base)
    if conditions.has_mode or not conditions.follows_gpu or base.dtype == torch.float64:
        return NotImplemented
    if exponent == 3:
        return base * base * base
    if exponent == -0.5:
        return elementary(conditions, "rsqrt", base.float())
    if base.dtype not in HALVES:
        return NotImplemented
    conditions.note([ideal_function("pow")])
    return base.double() ** torch.tensor(exponent, dtype=base.dtype).item()


def cast(conditions: Conditions, x: Tensor, **_: object) -> list[Tensor | None]:
    return [loaded(conditions, x, x.dtype) if conditions.has_mode else None]


def copy(conditions: Conditions, target: Tensor, source: Number, *_: object) -> list[Tensor | None]:
    return cast(conditions, source.expand(target.shape)) if isinstance(source, Tensor) else [None]


def divide_each(conditions: Conditions, tensors: list[Tensor], numbers: list[float]) -> list[Tensor]:
    if not all(x.is_floating_point() for x in tensors) or _is_complex(*numbers):
        return NotImplemented
    pairs = zip(tensors, numbers, strict=True)
    return [operate(conditions, "div", *_in_registers(conditions, x, number)) for x, number in pairs]
