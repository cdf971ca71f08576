"""What `blame` cannot measure, because the float64 reference has the same error or is no better."""

import collections
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from precisionlab.floats.formats import BF16, DTYPE_FORMATS, FP32, FP64
from precisionlab.programs.calls import Call
from precisionlab.programs.locations import Location
from precisionlab.programs.pairs import Pair
from precisionlab.programs.rules.movement import natively
from precisionlab.programs.rules.table import PLACEMENTS, ROUNDS, every_step, is_library_kernel, rule_for
from precisionlab.programs.steps import Step, is_float


def of_operation(step: Step, inputs: list[Pair], outputs: list[Pair]) -> str:
    """Why this operation's own error goes unseen; empty if it is seen, or if there is none."""
    gives_floats = any(
        jax.numpy.issubdtype(x.dtype, np.inexact) for x in step.output_types if hasattr(x, "dtype")
    )
    takes_floats = bool(inputs) and is_float(inputs[0].emulated)
    if is_library_kernel(step):
        return "a `pl.` operation rounds under its own settings"
    if step.name == "bitcast_convert_type":
        return "`bitcast_convert_type` reads the bits of a float" if takes_floats else ""
    if rule_for(step) is natively and gives_floats and step.name not in PLACEMENTS:
        return f"`{step.name}` runs in this machine's own arithmetic"
    if (
        step.name in ROUNDS
        and step.name != "convert_element_type"
        and step.output_types[0].dtype == FP64.dtype
    ):
        return "arithmetic in float64 has nothing finer to be measured against"
    is_cast = (
        step.name == "convert_element_type"
        and np.dtype(step.output_types[0].dtype).kind in "iuV"
        and not gives_floats
    )
    if takes_floats and (is_cast or step.name in ("round", "floor", "ceil")):
        has_changed = np.any(outputs[0].as_computed != inputs[0].as_computed)
        return "a value is rounded to an integer, in the reference too" if has_changed else ""
    return ""


def _constants(call: Call) -> Iterator[tuple[Location, Any]]:
    for step in every_step(call.jaxpr, call.start):
        for atom, value_type in zip(step.equation.invars, step.input_types, strict=True):
            if isinstance(atom, Literal) and getattr(value_type, "dtype", None) in DTYPE_FORMATS:
                yield step.location, np.asarray(atom.val).astype(value_type.dtype)[()]


class Constants:
    """The function's constants as they were written. JAX rounds them to their dtypes as it traces.

    So the function is traced once more, on float64 arguments. A constant there that rounds to one on the
    same line here is its original.
    """

    def __init__(self, call: Call, trace_in_float64: Callable[[], Call]) -> None:
        self.given = call.given  # the inputs, with the arrays that it closed over as they were written
        self._on_line: dict[Location, set[Any]] = collections.defaultdict(set)
        if not call.constant_count and not any(_constants(call)):
            return
        try:
            with jax.enable_x64(True), warnings.catch_warnings(action="ignore"):
                wide = trace_in_float64()
        except Exception:  # many functions fix a dtype somewhere, and then every narrow constant is in doubt
            wide = call
        for location, value in _constants(wide):
            self._on_line[location].add((float(value), value.dtype))
        if wide.constant_count == call.constant_count:
            pairs = zip(wide.given[: wide.constant_count], call.given, strict=False)
            originals = [x if _rounds_to(x, rounded) else rounded for x, rounded in pairs]
            self.given = [*originals, *call.given[call.constant_count :]]

    def original(self, location: Location, value: Any) -> float | None:
        """What was written where the program has `value`; None if that is unknown and may matter."""
        found = {x for x in self._on_line[location] if _rounds_to(np.float64(x[0]), value)}
        written = {number for number, dtype in found if dtype == FP64.dtype}
        if len(written) == 1:
            return written.pop()
        # A short fp32 constant, such as 0.5, is hardly the remains of a long one.
        is_short = DTYPE_FORMATS[value.dtype].holds(FP32) and value.astype(BF16.dtype) == value
        return float(value) if not found or is_short or not value or not np.isfinite(value) else None


def _rounds_to(wide: Any, narrow: Any) -> bool:
    if not (is_float(wide) and is_float(narrow) and np.shape(wide) == np.shape(narrow)):
        return False
    with np.errstate(all="ignore"):
        return bool(np.all(np.asarray(wide).astype(narrow.dtype) == np.asarray(narrow)))


def of_result(outputs: list[Pair]) -> Iterator[str]:
    floats = [x for x in outputs if isinstance(x.exact, np.ndarray) and x.exact.dtype.kind in "fc"]
    if count := sum(np.sum(~np.isfinite(x.exact)) for x in floats):
        total = sum(x.exact.size for x in floats)
        yield f"{count:,} of {total:,} results have no reference, being NaN or infinite in float64"
