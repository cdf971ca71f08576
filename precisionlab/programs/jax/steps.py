"""One operation of a program, with all that a rule needs to know about it."""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from precisionlab.compute.execution import is_traced
from precisionlab.controls.plan import Plan, Recipe
from precisionlab.controls.planner import plan_for
from precisionlab.controls.scope import apply_marks
from precisionlab.controls.settings import Settings
from precisionlab.floats.bits import to_bits
from precisionlab.floats.formats import DTYPE_FORMATS, Format
from precisionlab.floats.modes import Rounding, Target
from precisionlab.floats.rounding import fold
from precisionlab.locations import Location, most_telling
from precisionlab.programs.device.arrays import Array, carry, is_float
from precisionlab.programs.device.habits import Sums
from precisionlab.programs.jax import jax_internals


def carry_as(x: Any, value_type: jax.core.AbstractValue) -> Any:
    """`carry`, for a number or an array that JAX would first have narrowed to `value_type`."""
    dtype = getattr(value_type, "dtype", None)
    if is_traced(x) or not isinstance(dtype, np.dtype):
        return carry(x)
    with np.errstate(over="ignore"):
        return carry(np.asarray(x).astype(dtype, copy=False))


def to_dtype(x: Array, value_type: jax.core.AbstractValue) -> Any:
    """Undo `carry`. The types in the jaxpr remember the formats."""
    if not (is_float(x) and isinstance(value_type, jax.core.ShapedArray)) or x.dtype == value_type.dtype:
        return x
    if isinstance(x, jax.core.Tracer) and value_type.dtype == jnp.bfloat16:
        # A conversion instruction may flush subnormals, and so may the test for NaN that XLA adds to it.
        return lax.bitcast_convert_type((to_bits(x) >> 16).astype(jnp.uint16), jnp.bfloat16)
    with np.errstate(all="ignore"):
        return x.astype(value_type.dtype)


@functools.lru_cache(maxsize=1024)
def _plan(op: str, settings: Settings, fmt: Format) -> Plan:
    return plan_for(op, settings.replace(fmt=fmt))


@functools.lru_cache(maxsize=1024)
def _in_scopes(names: tuple[str, ...], outside: Settings) -> Settings:
    """The settings inside the program's own `pl.using` blocks."""
    inside = apply_marks("/".join(names), outside)
    return inside.replace(framework=inside.framework or outside.framework)


@dataclasses.dataclass(frozen=True)
class Step:
    settings: Settings
    native: frozenset[str] = frozenset()  # the primitives that the user lets run as they are
    sums: Sums = "device"
    key: jax.Array | None = None
    equations: tuple[JaxprEqn, ...] = ()  # the calls that led here, then the operation itself

    def enter(self, equation: JaxprEqn, index: int) -> Self:
        names = jax_internals.scope_names(equation)
        settings = _in_scopes(names, self.settings) if names else self.settings
        return type(self)(
            settings, self.native, self.sums, fold(self.key, index), (*self.equations, equation)
        )

    def part(self, index: int | jax.Array) -> Self:
        """The same step with fresh randomness, for one iteration or one of several roundings."""
        return self if self.key is None else dataclasses.replace(self, key=fold(self.key, index))

    @property
    def rounding_key(self) -> jax.Array | None:
        return self.key if self.settings.rounding == Rounding.Stochastic else None

    @property
    def equation(self) -> JaxprEqn:
        return self.equations[-1]

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    @property
    def params(self) -> dict[str, Any]:
        return self.equation.params

    @property
    def location(self) -> Location:
        # A traceback ends where its jaxpr does, and the equation that calls that jaxpr takes it up.
        return most_telling(call for each in reversed(self.equations) for call in jax_internals.calls(each))

    @property
    def input_types(self) -> list[Any]:
        return [variable.aval for variable in self.equation.invars]

    @property
    def output_types(self) -> list[Any]:
        return [variable.aval for variable in self.equation.outvars]

    @property
    def fmt(self) -> Format:
        """The format of the first floating-point operand."""
        return DTYPE_FORMATS[next(filter(is_float, self.input_types)).dtype]

    @property
    def target(self) -> Target:
        """Where the result lands."""
        fmt = DTYPE_FORMATS[jnp.finfo(self.output_types[0].dtype).dtype]  # each part's, if it is complex
        return Target(fmt, self.settings.rounding, self.settings.flush_to_zero)

    def plan(self, op: str, fmt: Format) -> Plan:
        return _plan(op, self.settings, fmt)

    def recipe(self, op: str, fmt: Format) -> Recipe:
        plan = self.plan(op, fmt)
        plan.enforce()
        return plan.recipe

    def bind(self, *inputs: Array) -> Any:
        """The operation as JAX itself runs it."""
        return jax_internals.bind(self.equation, inputs)
