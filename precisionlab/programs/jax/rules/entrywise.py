"""Rules for arithmetic, elementary functions and casts."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive

from precisionlab.compute.execution import small_kernel
from precisionlab.floats.bits import flush_subnormals, is_zero, sign_or_special, widen
from precisionlab.floats.formats import DTYPE_FORMATS, FP32, FP64, Format, common_format
from precisionlab.floats.modes import Target
from precisionlab.floats.rounding import convert, fold
from precisionlab.programs.device import cuda_math
from precisionlab.programs.device.arrays import Array, carry, is_complex, is_float, namespace, widened
from precisionlab.programs.device.elementary import COMPLEX_PART, DIRECTED, round_ideal
from precisionlab.programs.device.habits import Choice
from precisionlab.programs.device.routines import ideal_function, own_function
from precisionlab.programs.device.tiles import arithmetic, entry_by_entry, rounded
from precisionlab.programs.jax.steps import Step

# Where XLA's result is that of CUDA's fp32 function on every operand. Elsewhere it has formulas of its own.
AS_IN_CUDA = {
    "float32": ("exp", "log", "rsqrt", "sin", "cos"),
    "bfloat16": ("log", "rsqrt", "tanh", "erf", "sin", "cos"),
    "float16": ("rsqrt", "tanh", "erf", "sin", "cos"),
}


def round_result(step: Step, x: Array, fmt: Format | None = None) -> Any:
    """x, which holds integers or values of `fmt`, rounded to the dtype of the step's result."""
    target = step.target
    if fmt and x.dtype == target.fmt.carrier and target.fmt.holds(fmt) and not target.flush_to_zero:
        return x
    return rounded(x, target, step.rounding_key)


def operate(op: str, step: Step, *inputs: Array) -> Any:
    """One correctly rounded operation."""
    # A multiplication may name a result type that is not its operands'.
    fmt = common_format(
        step.target.fmt, *(DTYPE_FORMATS[x.dtype] for x in filter(is_float, step.input_types))
    )
    result = arithmetic(op, step.recipe(op, fmt), step.rounding_key, *inputs)
    return result if fmt == step.target.fmt else round_result(step.part(0), result, fmt)


def integer_pow(step: Step, x: Array) -> Any:
    """By repeated squaring, as JAX compiles it."""
    exponent = step.params["y"]
    one = np.ones(x.shape, x.dtype)
    result = None
    for place, bit in enumerate(reversed(f"{abs(exponent):b}")):
        if place:
            x = operate("mul", step.part(2 * place + 1), x, x)
        if bit == "1":
            result = x if result is None else operate("mul", step.part(2 * place + 2), result, x)
    result = one if result is None else result
    return operate("div", step.part(0), one, result) if exponent < 0 else result


def contracted(step: Step, a: Array, b: Array, c: Array) -> Any:
    negate_product, negate_addend = step.params["negates"]
    return operate("fma", step, -a if negate_product else a, b, -c if negate_addend else c)


def contracted_in_float64(step: Step, *inputs: np.ndarray) -> np.ndarray:
    a, b, c = map(widened, inputs)
    negate_product, negate_addend = step.params["negates"]
    return (-a if negate_product else a) * b + (-c if negate_addend else c)


def one_minus_square(step: Step, x: Array) -> Any:
    one = np.ones((), x.dtype)
    return operate(
        "mul", step.part(0), operate("add", step.part(1), one, x), operate("sub", step.part(2), one, x)
    )


def polynomial(step: Step, x: Array, *coefficients: Array) -> Any:
    result = namespace(*coefficients).broadcast_to(coefficients[-1], step.output_types[0].shape)
    for power, coefficient in enumerate(reversed(coefficients[:-1])):
        result = operate("fma", step.part(power), result, x, coefficient)
    return result


def arctangent(x: jax.Array, **_: object) -> jax.Array:
    """JAX 0.10's own `atan` of a long float64 array is garbage on some CPUs."""
    # XLA would turn a plain 1 back into `atan`, even from behind a barrier.
    return lax.atan(x) if is_complex(x) else lax.atan2(x, jnp.where(jnp.isnan(x), x, 1))


@small_kernel
def _read(x: jax.Array, *, target: Target) -> jax.Array:
    """An operand in float64, or in complex128."""
    if is_complex(x):
        return lax.complex(_read(x.real, target=target), _read(x.imag, target=target))
    return widen(flush_subnormals(x, target.fmt) if target.flush_to_zero else x) if is_float(x) else x


@small_kernel
def _in_float64(*inputs: jax.Array, primitive: Primitive, params: tuple, target: Target) -> jax.Array:
    operands = [_read(x, target=target) for x in inputs]
    if primitive.name in ("sign", "floor", "ceil") and not is_complex(x := operands[0]):
        # The CPU would take a float64 subnormal for zero. Any other tiny number has its answer.
        operands = [jnp.where((jnp.abs(x) < FP64.smallest_normal) & ~is_zero(x), sign_or_special(x) / 4, x)]
    return (arctangent if primitive.name == "atan" else primitive.bind)(*operands, **dict(params))


@small_kernel
def _rounded_once(*inputs: jax.Array, key: jax.Array | None, target: Target, **options: Any) -> jax.Array:
    result = _in_float64(*inputs, target=target, **options)
    if is_complex(result):
        parts = enumerate((result.real, result.imag))
        return lax.complex(*(convert(part, target, fold(key, index)) for index, part in parts))
    return convert(result, target, key)


def _direct_complex(name: str, operands: list[Array], result: Array, target: Target) -> Array:
    """Part by part. Along the real axis the real function serves."""
    if not is_complex(result):  # only `abs`
        return round_ideal("hypot", [operands[0].real, operands[0].imag], result, target)
    real, imaginary = (round_ideal(COMPLEX_PART, [], part, target) for part in (result.real, result.imag))
    heights = (jnp.asarray(x.imag, float) for x in [result, *operands])
    is_real = functools.reduce(jnp.logical_and, map(is_zero, heights))
    on_axis = round_ideal(name, [x.real.astype(float) for x in operands], result.real, target)
    return lax.complex(
        jnp.where(is_real & ~jnp.isnan(on_axis), on_axis, real),
        jnp.where(is_real, convert(jnp.asarray(result.imag), target), imaginary),
    )


def _options(step: Step) -> dict[str, Any]:
    return {"primitive": step.equation.primitive, "params": tuple(step.params.items()), "target": step.target}


def exact_in_float64(step: Step, *inputs: Array) -> Any:
    """For `floor` and the like, whose float64 result is the true one."""
    return entry_by_entry(_rounded_once, *inputs, key=step.rounding_key, **_options(step))


def _is_cudas(step: Step) -> bool:
    is_same = step.name in AS_IN_CUDA.get(step.input_types[0].dtype.name, ())
    return is_same and step.params.get("accuracy") is None and cuda_math.applies(step.settings)


def function_choices(step: Step) -> list[Choice]:
    return [own_function(step.name) if _is_cudas(step) else ideal_function(step.name)]


def elementary(step: Step, *inputs: Array) -> Any:
    """The GPU's own function where we have it. Any other is computed in float64 and rounded once."""
    if _is_cudas(step):
        return round_result(step, cuda_math.evaluate(step.name, *inputs), FP32)
    if step.target.rounding not in DIRECTED:
        return exact_in_float64(step, *inputs)
    operands = [entry_by_entry(_read, x, target=step.target) for x in inputs]
    result = entry_by_entry(_in_float64, *inputs, **_options(step))
    if any(map(is_complex, inputs)):
        return _direct_complex(step.name, operands, result, step.target)
    return round_ideal(step.name, [x.astype(float) for x in operands], result, step.target)


def elementary_along_axis(step: Step, x: Array) -> Any:
    result = carry(_in_float64(x, **_options(step)))
    return round_ideal(
        step.name, [carry(_read(x, target=step.target))], result, step.target, step.rounding_key
    )


@small_kernel
def _is_nonzero(x: jax.Array) -> jax.Array:
    return ~is_zero(x)


def cast(step: Step, x: Array) -> Any:
    if is_float(step.output_types[0]):
        return round_result(step, x, step.fmt if is_float(x) else None)
    return entry_by_entry(_is_nonzero, x) if step.params["new_dtype"] == np.bool_ else step.bind(x)


def iota(step: Step) -> Any:
    return round_result(
        step, carry(lax.broadcasted_iota(np.int64, step.params["shape"], step.params["dimension"]))
    )
