"""One operation in float64: the stand-in for exact arithmetic that `blame` measures against."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive

from precisionlab.compute.kernels import small_kernel
from precisionlab.programs.blocks import entry_by_entry
from precisionlab.programs.carriers import carry
from precisionlab.programs.rules.movement import move, natively
from precisionlab.programs.rules.table import EXACT_ENTRYWISE, PLACEMENTS, ROUNDS_ENTRYWISE, rule_for
from precisionlab.programs.steps import Step, is_float

_DTYPE_PARAMS = ("dtype", "new_dtype", "out_dtype", "preferred_element_type")
# NumPy has nothing to compile, and keeps float64's subnormals.
_IN_NUMPY: dict[str, Any] = {
    "add": np.add,
    "add_any": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "lt": np.less,
    "gt": np.greater,
    **{name: getattr(np, name) for name in ("sqrt", "square", "exp", "log", "tanh")},
}


def widened(x: Any) -> Any:
    with np.errstate(invalid="ignore"):
        return np.asarray(x, np.float64) if is_float(x) else carry(x)


def is_entrywise(step: Step, inputs: list[Any]) -> bool:
    is_listed = step.name in ROUNDS_ENTRYWISE or step.name in EXACT_ENTRYWISE
    return is_listed and rule_for(step) is not natively and all(isinstance(x, np.ndarray) for x in inputs)


def _options(step: Step) -> dict[str, Any]:
    params = dict(step.params)
    if step.output_types and is_float(step.output_types[0]):
        params |= {name: np.dtype(np.float64) for name in _DTYPE_PARAMS if name in params}
    if "precision" in params:
        params["precision"] = (lax.Precision.HIGHEST,) * 2
    return {"primitive": step.equation.primitive, "params": tuple(params.items())}


@small_kernel
def _compute(*inputs: Any, primitive: Primitive, params: tuple) -> Any:
    name, options = primitive.name, dict(params)
    if name == "reduce_precision":
        return inputs[0]
    if name.startswith("scatter-"):  # its parameters hold a jaxpr for the narrow type
        return getattr(lax, name.replace("-", "_"))(
            *inputs, options["dimension_numbers"], mode=options["mode"]
        )
    return primitive.bind(*inputs, **options)


def in_float64(step: Step, inputs: list[Any]) -> list[Any]:
    """An operation that runs natively has no wider form, and is given the inputs in their own dtypes."""
    rule = rule_for(step)
    if step.name in PLACEMENTS:
        return inputs
    if step.name in _IN_NUMPY and rule not in (move, natively):
        result = _IN_NUMPY[step.name](*inputs)
    elif is_entrywise(step, inputs):
        result = entry_by_entry(_compute, *inputs, **_options(step))
    elif rule in (move, natively):
        result = rule(step, *inputs)
    else:
        result = _compute(*inputs, **_options(step))
    return [widened(x) for x in (result if step.equation.primitive.multiple_results else [result])]


@small_kernel
def _transposed(inputs: list[Any], weights: list[Any], **options: Any) -> list[Any]:
    def function(floats: dict[int, jax.Array]) -> list[jax.Array]:
        outputs = _compute(*(floats.get(index, x) for index, x in enumerate(inputs)), **options)
        return [x for x in jax.tree.leaves(outputs) if is_float(x)]

    pulled = jax.vjp(function, {index: x for index, x in enumerate(inputs) if is_float(x)})[1](weights)[0]
    return [pulled.get(index, jnp.zeros(())) for index in range(len(inputs))]


def pull_back(step: Step, inputs: list[Any], weights: list[Any]) -> list[Any]:
    """Weights on the inputs, from those on the floating-point outputs and the derivative at `inputs`."""
    if step.name in PLACEMENTS:
        return weights
    if rule_for(step) is natively or not weights:
        return [np.zeros(())] * len(inputs)
    return [np.asarray(x) for x in _transposed(inputs, weights, **_options(step))]
