"""Add a product in its kernel's very order, where that was recorded or supplied, and say so where not."""

from typing import Literal

import numpy as np
from torch import Tensor

from precisionlab.controls.planner import plan_for
from precisionlab.controls.registry import CUBLAS_SUM_FLAGS
from precisionlab.floats.formats import FP32, TF32
from precisionlab.hardware.devices import DEVICES
from precisionlab.programs.device import cublas, supplied_orders
from precisionlab.programs.device.habits import Choice
from precisionlab.programs.device.library_products import Product
from precisionlab.programs.device.tiles import tile_by_tile
from precisionlab.pytorch.conditions import Conditions
from precisionlab.pytorch.tensors import to_numpy

# A plain `mm` or `bmm`, an `addmm` that only adds a row, or any other product, such as a convolution.
Form = Literal["plain", "bias", "other"]
_PRODUCT_DEMANDS = "fma", "product_fmt", "operand_rounding", "kernel"


def _unknown(name: str) -> Choice:
    return Choice(
        name, "its kernel's order is not known, so only the size of the error is modelled", "assumed"
    )


def _is_transposed(x: Tensor) -> bool:
    """PyTorch hands cuBLAS a matrix as it lies, if either axis runs along memory, and otherwise a copy."""
    return x.stride(1) == 1 and x.stride(2) >= x.shape[1] > 1


def _is_sliced(x: Tensor) -> bool:
    """Whether it lies less evenly in memory than a new tensor of its shape would."""
    matrix = x[0].mT if _is_transposed(x) else x[0]
    gap = matrix.stride(0) - matrix.shape[1] if len(matrix) > 1 else 0
    return matrix.stride(1) == 1 and any(each * x.itemsize % 16 for each in (x.storage_offset(), gap))


def _has_a_kernels_order(conditions: Conditions, product: Product) -> bool:
    """Whether it is a call of the GPU's library, to which the settings leave its own arithmetic."""
    work = product.work
    recipe = product.plan.recipe
    fmt = recipe.operand.fmt
    is_as_stored = work.fmt.bits >= 16 and (fmt == work.fmt or (work.fmt, fmt) == (FP32, TF32))
    has_demands = conditions.has_demands or any(name in conditions.asked.changed for name in _PRODUCT_DEMANDS)
    is_changed = has_demands or recipe.passes > 1 or recipe.scaling
    is_a_call = conditions.follows_gpu and not conditions.origin.is_fused
    return is_a_call and is_as_stored and work.depth > 1 and not is_changed


def _is_set_as_recorded(product: Product) -> bool:
    """A flag for cuBLAS's sums changes which kernels it may pick."""
    settings = product.settings
    flags = ((knob, start) for knob, (fmt, start) in CUBLAS_SUM_FLAGS.items() if fmt == product.work.fmt)
    is_untouched = all(settings.registry.get(knob) == start for knob, start in flags)
    return is_untouched and DEVICES[settings.device].architecture == "Hopper"


def multiply(conditions: Conditions, product: Product, a: Tensor, b: Tensor, form: Form) -> np.ndarray | None:
    """a @ b before its bias and its last rounding, for a batch. None leaves it to the library's habits."""
    if not _has_a_kernels_order(conditions, product):
        return None
    work = product.work
    if form == "other":
        conditions.note([_unknown("a convolution" if work.op == "conv" else "a product")])
        return None
    if _is_sliced(a) or _is_sliced(b):
        conditions.note([_unknown("a product of an unevenly sliced tensor")])
        return None
    sizes = work.rows, work.depth, work.columns
    shape = cublas.Shape(
        str(product.plan.operand_fmt),
        *sizes,
        _is_transposed(a),
        _is_transposed(b),
        form == "bias",
        work.batch,
    )
    recipe = product.plan.recipe
    product.plan.enforce()
    if settings := conditions.origin.request.orders.get(shape):
        conditions.note([Choice(f"`{shape}`", cublas.SUPPLIED, "recorded")])
        recipe = plan_for("matmul", supplied_orders.before_the_bias(settings)).recipe
        return tile_by_tile(to_numpy(a), to_numpy(b), None, recipe)
    if _is_set_as_recorded(product) and (cut := cublas.recorded_cut(shape)):
        conditions.note([Choice(f"`{shape}`", cublas.RECORDED, "recorded")])
        return cublas.multiply(to_numpy(a), to_numpy(b), recipe, cut, shape.columns)
    conditions.note([Choice(f"`{shape}`", cublas.UNRECORDED, "assumed")])
    return None
