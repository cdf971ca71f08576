"""Run a PyTorch reference on `blame`'s tape, and say how each of its operators may round."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from precisionlab.controls.planner import plan_for
from precisionlab.diagnosis.judge import torch_copies
from precisionlab.diagnosis.judge.torch_steps import steps_of
from precisionlab.diagnosis.judge.trail import (
    Arithmetic,
    Role,
    Run,
    Trail,
    is_rounded,
    of_product,
    stored_format,
)
from precisionlab.floats.formats import FP64
from precisionlab.locations import Location
from precisionlab.programs.device.arrays import is_complex
from precisionlab.programs.report.record import Entry, Site
from precisionlab.programs.report.report import definition
from precisionlab.programs.report.scopes import ModelScope
from precisionlab.programs.request import Request
from precisionlab.pytorch import torch_internals
from precisionlab.pytorch.blaming import flatten, leaving_no_trace
from precisionlab.pytorch.conditions import Origin
from precisionlab.pytorch.emulation import call
from precisionlab.pytorch.operators import Operator, tensors_in
from precisionlab.pytorch.reference import Reference
from precisionlab.pytorch.rules import table
from precisionlab.pytorch.sites import Sites
from precisionlab.pytorch.storages import is_plain
from precisionlab.pytorch.tape import Tape
from precisionlab.pytorch.tensors import format_of
from precisionlab.pytorch.watch import Watch

_FUNCTIONS = """
    exp exp2 expm1 log log2 log10 log1p pow rsqrt sin cos tan asin acos atan atan2 sinh cosh asinh acosh
    atanh sigmoid erfc erfinv prod cumprod"""
_CHAINS = "cumsum index_add scatter_add index_put _index_put_impl _unsafe_index_put put unfold_backward"
# The steps that are not taken apart.
_ROLES: dict[str, Role] = {
    **dict.fromkeys(("_to_copy", "copy", "arange"), "rounding"),
    **dict.fromkeys(("add", "sub", "rsub"), "addition"),
    **dict.fromkeys(("mul", "div", "reciprocal", "sqrt"), "scaling"),
    **dict.fromkeys(_FUNCTIONS.split(), "function"),
    **dict.fromkeys(("erf", "tanh"), "sigmoid"),
    **dict.fromkeys(("sum", "embedding_dense_backward", *_CHAINS.split()), "sum"),
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "convolution", "_convolution"), "product"),
    **dict.fromkeys(("convolution_backward", "_scaled_mm", "_scaled_mm_v2", "_grouped_mm"), "product"),
}
# These round nothing, but hide a comparison.
_GATES = ("threshold", "threshold_backward", "hardtanh_backward", "hardshrink", "hardshrink_backward")


def _can_stand_for(result: Tensor, form: Tensor, inputs: list[Tensor]) -> bool:
    is_own = all(result.untyped_storage() is not x.untyped_storage() for x in inputs)
    is_alike = (result.dtype, result.stride()) == (form.dtype, form.stride())
    return is_own and is_alike and not torch_internals.is_view(result)


def _came_out_exact(entry: Entry) -> bool:
    pairs = zip(entry.outputs, entry.unrounded, strict=True)
    return all(x is pair.emulated or np.array_equal(x, pair.emulated, equal_nan=True) for pair, x in pairs)


class _Tape(Tape):
    is_of_any_kernel = True  # a verdict must hold whichever kernel ran

    def __init__(self, sites: Sites, definition: Location) -> None:
        self.trail = Trail(self._describe)
        super().__init__(sites, definition, self.trail)
        self.is_random = False
        self._opened: list[str] = []  # the fused operators whose steps are running
        self._running: tuple[Origin, list[Tensor], bool] | None = None  # with whether it rounds nothing

    def run(self, origin: Origin, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if operator.overload.namespace == "prims":  # the decompositions' own words for plain operators
            with self:
                return operator.decompose(*args, **kwargs)
        self.is_random |= operator.is_random
        inputs = operator.inputs(args, kwargs)
        row = table.row_of(operator)
        is_exact = bool(row.is_exact and row.is_exact(operator.named(args, kwargs)))
        is_opaque = row.is_routine or row.in_fp32 or row.in_own_dtype
        is_whole = (is_exact and operator.name not in _GATES) or operator.name in _ROLES or is_opaque
        can_open = not (origin.is_native or operator.is_random or operator.name in self._opened)
        is_real = any(x.is_floating_point() for x in inputs) and not any(x.is_complex() for x in inputs)
        if can_open and is_real and all(map(is_plain, inputs)) and (steps := steps_of(operator, is_whole)):
            result = self._by_steps(operator, steps, args, kwargs)
            if result is not NotImplemented:
                return result
        self._running = origin, inputs, is_exact
        return super().run(origin, operator, args, kwargs)

    def _by_steps(
        self, operator: Operator, steps: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """PyTorch's own kernel checks the call and lays out the result, if it writes to no input."""
        form = None if operator.written(args, kwargs) else operator.overload(*args, **kwargs)
        self._opened.append(operator.name)
        try:
            with self, self.inside(operator.name):
                result = steps(*args, **kwargs)
                if result is NotImplemented or form is None:
                    return result
                if [x.shape for x in tensors_in(form)] != [x.shape for x in tensors_in(result)]:
                    return result
                if isinstance(form, Tensor) and _can_stand_for(result, form, operator.inputs(args, kwargs)):
                    return result
                for target, values in zip(tensors_in(form), tensors_in(result), strict=True):
                    target.copy_(values)
                return form
        finally:
            self._opened.pop()

    def _describe(self, entry: Entry) -> Arithmetic | None:
        operation = entry.operation
        has_floats = any(map(is_rounded, entry.outputs))
        if not isinstance(operation, Reference) or entry.primitive == "arguments":
            return None if entry.repeat else Arithmetic("rounding", stored_format(entry))
        assert self._running
        origin, inputs, is_exact = self._running
        name = operation.operator.name
        if not has_floats or is_exact or operation.is_whole_quotient:
            if has_floats and not _came_out_exact(entry):  # as `round` with decimals does not
                return Arithmetic("function", stored_format(entry))
            has_integers = not all(map(is_rounded, entry.outputs)) and name not in ("eq", "ne")
            jumps = has_integers or operation.kind == "truncation" or operation.is_whole_quotient
            return Arithmetic("decision", FP64) if jumps else None
        fmt = stored_format(entry)
        if any(is_complex(x.emulated) for x in (*entry.inputs, *entry.outputs)):
            return Arithmetic("routine", fmt)
        role = _ROLES.get(name, "function" if operation.operator.is_entrywise else "routine")
        settings = self.conditions(origin).settings
        if role == "product":
            plan = plan_for(
                "conv" if "conv" in name else "matmul", settings.replace(fmt=format_of(inputs[0]))
            )
            arithmetic = of_product(fmt, plan.recipe)
            adds_taps = name == "convolution_backward" and arithmetic.stores == "once"
            return arithmetic._replace(stores="tree") if adds_taps else arithmetic
        kept_in = settings.accumulator or (fmt if name in _CHAINS.split() else None)
        return Arithmetic(
            role, fmt, partials=kept_in if role == "sum" and kept_in and kept_in.bits < 32 else None
        )


def run(function: Callable[..., object], args: Sequence[object], request: Request) -> Run:
    """On copies of the arguments, and on the CPU, wherever the function's tensors are."""
    place = definition(function.forward if isinstance(function, torch.nn.Module) else function)
    tape = _Tape(Sites(sys._getframe()), place)
    with (
        torch_internals.outside_modes(),
        torch.compiler.set_stance("force_eager"),
        leaving_no_trace(function, *args),
    ):
        copies = torch_copies.on_the_cpu(list(args))
        with torch_copies.Relocation(), Watch(tape):
            result = call(function, copies, {}, request, tape)
        _, leaves, rebuild = flatten(result)
        outputs = {}
        for index, x in enumerate(leaves):
            if isinstance(x, Tensor):
                if not is_plain(x) or x.is_conj() or x.is_neg():
                    x = _resolved(x, tape, request)
                leaves[index] = np.zeros(0)
                pair = tape.storages.read(x, Site(place, ModelScope()))
                dtype = format_of(x).dtype if x.is_floating_point() else pair.emulated.dtype
                outputs[id(leaves[index])] = pair, np.dtype(dtype)
    return Run(tape.trail, rebuild(leaves), outputs, tape.is_random)


def _resolved(x: Tensor, tape: Tape, request: Request) -> Tensor:
    x = call(lambda: x.cpu().resolve_conj().resolve_neg().clone(), (), {}, request, tape)
    if not is_plain(x):
        raise TypeError("The reference gave a tensor that is sparse, or of a subclass. Return a dense one.")
    return x
