"""Rules for `dot_general` and convolution: both are rearranged into a batch of matrix products."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from precisionlab.compute.operands import Operand
from precisionlab.compute.shapes import product_shape
from precisionlab.floats.formats import DTYPE_FORMATS, FP32, common_format
from precisionlab.programs.blocks import tile_by_tile
from precisionlab.programs.rules.entrywise import round_result
from precisionlab.programs.rules.precision import settings_for
from precisionlab.programs.rules.windows import windows
from precisionlab.programs.steps import Step, is_float


def group_axes(x: Any, *groups: Any) -> Any:
    """x with one axis for each group of its axes."""
    sizes = [math.prod(x.shape[axis] for axis in group) for group in groups]
    return x.transpose([axis for group in groups for axis in group]).reshape(sizes)


def other_axes(x: Any, *taken: int) -> list[int]:
    return [axis for axis in range(x.ndim) if axis not in taken]


def check_size(step: Step) -> None:
    """Refuse a product or a convolution that is past the size limit, from its types alone."""
    (a, b), entries = (x.shape for x in step.input_types), math.prod(step.output_types[0].shape)
    if step.name == "dot_general":
        (a_summed, b_summed), (a_batch, b_batch) = step.params["dimension_numbers"]
        batch, depth = (math.prod(a[axis] for axis in axes) for axes in (a_batch, a_summed))
        columns = math.prod(size for axis, size in enumerate(b) if axis not in (*b_batch, *b_summed))
    else:
        batch = step.params["batch_group_count"] * step.params["feature_group_count"]
        filters, *window = (b[axis] for axis in step.params["dimension_numbers"].rhs_spec)
        depth, columns = math.prod(window), filters // batch
    shapes = {"lhs": (batch, entries // max(batch * columns, 1), depth), "rhs": (batch, depth, columns)}
    lhs, rhs = (
        Operand(name, jax.ShapeDtypeStruct(shape, np.float32), None) for name, shape in shapes.items()
    )
    product_shape(lhs, rhs, step.settings.size_limit)


def _multiply(op: str, step: Step, a: Any, b: Any) -> Any:
    formats = [DTYPE_FORMATS[x.dtype] for x in filter(is_float, step.input_types)] or [step.target.fmt]
    settings = settings_for(step.params["precision"], common_format(*formats), step.settings)
    recipe = dataclasses.replace(step, settings=settings).recipe(op, settings.fmt or FP32)
    return round_result(step.part(1), tile_by_tile(a, b, step.part(0).key, recipe), recipe.result.fmt)


def dot_general(step: Step, a: Any, b: Any) -> Any:
    (a_summed, b_summed), (a_batch, b_batch) = step.params["dimension_numbers"]
    a_groups = a_batch, other_axes(a, *a_batch, *a_summed), a_summed
    b_groups = b_batch, b_summed, other_axes(b, *b_batch, *b_summed)
    product = _multiply("matmul", step, group_axes(a, *a_groups), group_axes(b, *b_groups))
    return product.reshape(step.output_types[0].shape)


def convolution(step: Step, image: Any, kernel: Any) -> Any:
    """Each window becomes a row, with its channels varying fastest."""
    params = step.params
    image_axes, kernel_axes, result_axes = params["dimension_numbers"]
    image, kernel = image.transpose(image_axes), kernel.transpose(kernel_axes)
    count, filters, *places = (step.output_types[0].shape[axis] for axis in result_axes)
    batch_groups, feature_groups = params["batch_group_count"], params["feature_group_count"]
    groups, (channels, *window) = batch_groups * feature_groups, kernel.shape[1:]
    taps = math.prod(window)

    geometry = params["window_strides"], params["padding"], params["lhs_dilation"], params["rhs_dilation"]
    patches = windows(image, 0, places, window, *geometry)
    patches = patches.reshape(batch_groups, count, feature_groups, channels, math.prod(places), taps)
    kernel = kernel.reshape(groups, filters // groups, channels, taps)
    product = _multiply(
        "conv", step, group_axes(patches, (0, 2), (1, 4), (5, 3)), group_axes(kernel, (0,), (3, 2), (1,))
    )
    product = product.reshape(groups, count, math.prod(places), filters // groups).transpose(1, 0, 3, 2)
    return product.reshape(count, filters, *places).transpose(np.argsort(result_axes).tolist())
