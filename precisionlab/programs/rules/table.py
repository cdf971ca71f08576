"""Which rule runs each primitive. The keys are names, since JAX's versions differ in what they have."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from precisionlab.compute.kernels import PREFIX
from precisionlab.floats.formats import DTYPE_FORMATS
from precisionlab.programs.carriers import carry
from precisionlab.programs.rules import entrywise, ordering, products, reductions
from precisionlab.programs.rules.movement import move, natively
from precisionlab.programs.steps import Step, is_float

Rule = Callable[..., Any]
_PRODUCTS = ("dot_general", "conv_general_dilated")
PLACEMENTS = ("device_put", "sharding_constraint", "reshard", "pvary")
_IF_REFUSED = "?"  # after a name in `Step.native`: only where it cannot be emulated


def _each(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


ROUNDS_ENTRYWISE: dict[str, Rule] = {
    **{op: partial(entrywise.operate, op) for op in ("add", "sub", "mul", "div", "sqrt", "fma")},
    "add_any": partial(entrywise.operate, "add"),
    "fmuladd": partial(entrywise.operate, "fma"),
    "square": lambda step, x: entrywise.operate("mul", step, x, x),
    "integer_pow": entrywise.integer_pow,
    "one_minus_square": entrywise.one_minus_square,
    "polynomial": entrywise.polynomial,
    "convert_element_type": entrywise.cast,
    "reduce_precision": move,
    **_each(
        """exp exp2 expm1 exp2m1 log log2 log1p log2p1 logistic pow rsqrt cbrt
        sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh
        sinpi cospi tanpi asinpi acospi atanpi atan2pi erf erfc erf_inv bessel_i0e bessel_i1e
        lgamma digamma polygamma zeta igamma igammac igamma_grad_a regularized_incomplete_beta""",
        entrywise.elementary,
    ),
}
EXACT_ENTRYWISE: dict[str, Rule] = {
    **_each("floor ceil round sign rem", entrywise.elementary),
    **_each("eq ne lt le gt ge eq_to lt_to le_to", ordering.compare),
    **_each("max min", ordering.extreme),
    "clamp": ordering.clamp,
    **_each("neg abs is_finite select_n and or not xor", move),
}
ROUNDS: dict[str, Rule] = {
    **ROUNDS_ENTRYWISE,
    "iota": entrywise.iota,
    "dot_general": products.dot_general,
    "conv_general_dilated": products.convolution,
    **_each("reduce_sum psum", reductions.reduce_sum),  # `vmap` has turned named axes into positions
    "reduce_prod": reductions.reduce_prod,
    "reduce_window_sum": reductions.reduce_window_sum,
    "cumsum": partial(reductions.cumulative, "add"),
    "cumprod": partial(reductions.cumulative, "mul"),
    "cumlogsumexp": entrywise.elementary_along_axis,
    "select_and_scatter_add": reductions.select_and_scatter_add,
    **{f"scatter-{op}": partial(reductions.scatter, op) for op in ("add", "sub", "mul")},
}
RULES: dict[str, Rule] = {
    **ROUNDS,
    **EXACT_ENTRYWISE,
    **_each(
        "reduce_max reduce_min pmax pmin cummax cummin reduce_window_max reduce_window_min", ordering.extremes
    ),
    **_each("argmax argmin", ordering.position_of_extreme),
    "sort": ordering.sort,
    "select_and_gather_add": reductions.select_and_gather_add,
    **{f"scatter-{op}": partial(reductions.scatter, op) for op in ("max", "min")},
    **_each(
        """broadcast_in_dim reshape squeeze transpose rev slice dynamic_slice dynamic_update_slice
        concatenate stack unstack split tile pad gather scatter top_k copy name stop_gradient stage
        optimization_barrier empty empty2""",
        move,
    ),
    # These read bits, or leave the device. `custom_lin` raises JAX's own error.
    **_each(
        "bitcast_convert_type nextafter custom_lin debug_callback debug_print pure_callback io_callback",
        natively,
    ),
    **dict.fromkeys(PLACEMENTS, natively),
}


def is_library_kernel(step: Step) -> bool:
    """Whether this is a call of `pl.round_to`, `pl.matmul` or the like, which has its own settings."""
    return step.name == "jit" and step.params["name"].startswith(PREFIX)


def _inexact_dtypes(equation: JaxprEqn) -> set[Any]:
    """Those that go in and out, and those of any jaxpr inside."""
    types = [x.aval for x in (*equation.invars, *equation.outvars) if hasattr(x.aval, "dtype")]
    inner = (_inexact_dtypes(each) for jaxpr in jaxprs_in_params(equation.params) for each in jaxpr.eqns)
    return {x.dtype for x in types if jnp.issubdtype(x.dtype, jnp.inexact)}.union(*inner)


def _obstacle(step: Step) -> str | None:
    """What keeps an operation from being emulated, as the end of a sentence; None if nothing does."""
    inexact, rule = _inexact_dtypes(step.equation), RULES.get(step.name)
    if not inexact:
        return None
    if step.name == "scatter" and step.params["update_jaxpr"] is not None:
        return " with a function to apply"
    if rule not in (move, natively) and (strangers := inexact - set(DTYPE_FORMATS)):
        return f" on {strangers.pop()}"
    if step.name in _PRODUCTS and not is_float(step.output_types[0]):
        return " from floats to integers"
    return None if rule else ""


def rule_for(step: Step) -> Rule:
    if step.name in step.native or is_library_kernel(step):
        return natively
    if (obstacle := _obstacle(step)) is None:
        return RULES[step.name] if _inexact_dtypes(step.equation) else move
    if step.name + _IF_REFUSED in step.native:
        return natively
    names = sorted({*(name.removesuffix(_IF_REFUSED) for name in step.native), step.name})
    raise NotImplementedError(
        f"`{step.name}` at {step.location} cannot be emulated{obstacle}. "
        f"Pass native={names} to let it run in this machine's own arithmetic."
    )


@contextlib.contextmanager
def _at_the_users_line(step: Step) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        error.args = (f"`{step.name}` at {step.location}: {error}",)
        raise


def run_rule(step: Step, inputs: list[Any]) -> list[Any]:
    with _at_the_users_line(step):
        result = rule_for(step)(step, *inputs)
    return [carry(x) for x in (result if step.equation.primitive.multiple_results else [result])]


def every_step(jaxpr: Jaxpr, caller: Step) -> Iterator[Step]:
    """The operations that run under the caller's settings, at any depth."""
    caller = dataclasses.replace(caller, key=None)
    for equation in jaxpr.eqns:
        step = caller.enter(equation, 0)
        if step.name != "emulate" and not is_library_kernel(step):  # these have settings of their own
            yield step
            for inner in jaxprs_in_params(step.params):
                yield from every_step(inner, step)


def check_sizes(jaxpr: Jaxpr, caller: Step) -> None:
    """Refuse a program with a product past the size limit, before anything is copied or run."""
    for step in every_step(jaxpr, caller):
        if step.name in _PRODUCTS and step.name not in step.native and is_float(step.output_types[0]):
            with _at_the_users_line(step):
                products.check_size(step)


def narrow_native(native: frozenset[str], steps: list[Step]) -> frozenset[str]:
    """A name that lets a refused operation through, such as a complex `mul`, must not free the real ones."""
    refused = {step.name for step in steps if step.name in native and _obstacle(step) is not None}
    return native - refused | {name + _IF_REFUSED for name in refused}
