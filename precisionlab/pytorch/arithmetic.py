"""Load, operate and store under the settings' rounding mode. The rules are written with these."""

import contextvars
import functools
from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from precisionlab.compute.execution import kernel_context
from precisionlab.controls.plan import Recipe
from precisionlab.controls.planner import plan_for
from precisionlab.controls.settings import Settings
from precisionlab.floats.formats import as_format
from precisionlab.floats.modes import Target
from precisionlab.programs.device import arrays, cuda_math, tiles
from precisionlab.programs.device.arrays import Array
from precisionlab.programs.device.elementary import round_ideal
from precisionlab.programs.device.routines import ideal_function, own_function
from precisionlab.pytorch.conditions import Conditions
from precisionlab.pytorch.tensors import from_numpy, to_numpy

Op = Literal["add", "mul", "div", "sqrt", "fma"]
_IN_PYTORCH = {"add": torch.add, "mul": torch.mul, "div": torch.div}  # its `sqrt` may be an ulp off
# Set while a fused kernel's steps run, where a sum goes in index order, and a product starts from its bias.
is_one_chain = contextvars.ContextVar("is_one_chain", default=False)


def register_dtype(dtype: torch.dtype) -> torch.dtype:
    """What a GPU's kernel computes in, for tensors of this dtype."""
    return torch.float32 if dtype.itemsize < 4 else dtype


def loaded(conditions: Conditions, x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """x, for a formula of several steps.

    By default that is in a GPU's registers. A rounding mode applies to the formula's result, so then its
    steps are taken in float64, where they do not matter.
    """
    if conditions.asked.flush_to_zero and x.is_floating_point():
        x = torch.where(x.double().abs() < torch.finfo(x.dtype).tiny, x.double() * 0, x.double())
    return x.to(dtype or (torch.float64 if conditions.has_mode else register_dtype(x.dtype)))


def _flat(conditions: Conditions, tensors: list[Tensor]) -> list[np.ndarray]:
    """Stochastic rounding compiles once for each length, so there the lengths are made powers of two."""
    arrays = [to_numpy(x).ravel() for x in torch.broadcast_tensors(*tensors)]
    if not conditions.asked.is_stochastic:
        return arrays
    length = 1 << max(arrays[0].size - 1, 1023).bit_length()
    return [np.pad(x, (0, length - x.size)) for x in arrays]


def _shaped(flat: Array, shape: torch.Size, dtype: torch.dtype) -> Tensor:
    return from_numpy(np.asarray(flat)[: shape.numel()]).view(shape).to(dtype)


def _target(conditions: Conditions, dtype: torch.dtype) -> Target:
    return Target(as_format(dtype), conditions.asked.rounding, conditions.asked.flush_to_zero)


def stored(conditions: Conditions, x: Tensor, dtype: torch.dtype) -> Tensor:
    """x, rounded to `dtype`. By default, float64 reaches 16 bits by way of fp32, as a GPU's result does."""
    if not conditions.has_mode or (x.dtype == dtype and not conditions.asked.flush_to_zero):
        return x.to(dtype)
    if dtype.is_complex:
        parts = torch.view_as_real(x.to(torch.complex128).resolve_conj())
        return torch.view_as_complex(stored(conditions, parts, dtype.to_real()).contiguous())
    with kernel_context():
        flat = tiles.rounded(
            _flat(conditions, [x.real])[0], _target(conditions, dtype), conditions.draw_key()
        )
    return _shaped(flat, x.shape, dtype)


def stored_ideal(
    conditions: Conditions, name: str, operands: list[Tensor], result: Tensor, dtype: torch.dtype
) -> Tensor:
    """`stored`, for an elementary function, whose float64 result may hide on which side the truth lies."""
    flat, *others = _flat(conditions, [result, *operands])
    rounded = round_ideal(name, list(others), flat, _target(conditions, dtype), conditions.draw_key())
    return _shaped(rounded, result.shape, dtype)


@functools.lru_cache(maxsize=256)
def recipe_for(op: Op, dtype: torch.dtype, settings: Settings) -> Recipe:
    return plan_for(op, settings.replace(fmt=as_format(dtype))).recipe


def operate(conditions: Conditions, op: Op, *operands: Tensor) -> Tensor:
    """One operation, correctly rounded in its operands' dtype."""
    dtype = operands[0].dtype
    is_special = conditions.has_mode or (op == "div" and conditions.asked.division)
    if not is_special and op in _IN_PYTORCH:
        return _IN_PYTORCH[op](*operands)
    if dtype.is_complex:  # only sums come here
        return torch.complex(
            *(operate(conditions, op, *map(part, operands)) for part in (torch.real, torch.imag))
        )
    recipe = recipe_for(op, dtype, conditions.asked)
    with kernel_context():
        flat = tiles.arithmetic(op, recipe, conditions.draw_key(), *_flat(conditions, list(operands)))
    return _shaped(flat, torch.broadcast_tensors(*operands)[0].shape, dtype)


def ideal(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Through float64, so that the last bit does not hang on this CPU's own fp32 routine."""
    return function(x.double()).to(x.dtype)


def elementary(conditions: Conditions, name: str, x: Tensor) -> Tensor:
    """A function inside a formula: the GPU's own where we have that, and otherwise the ideal one."""
    if x.dtype == torch.float32 and cuda_math.applies(conditions.asked):
        conditions.note([own_function(name)])
        return torch.from_numpy(cuda_math.evaluate(name, to_numpy(x)))
    conditions.note([ideal_function(name)])
    return ideal(getattr(torch, name), x)


def fused(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """a · b + c inside a formula, which a GPU's compiler makes one instruction."""
    if a.dtype != torch.float32:
        return torch.addcmul(c.double(), a.double(), b.double()).to(a.dtype)
    return torch.from_numpy(arrays.fused(to_numpy(a), to_numpy(b), to_numpy(c)))
