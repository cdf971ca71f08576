"""`blame`: which of the user's lines lose a function's accuracy."""

import collections
import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from precisionlab.compute.execution import is_traced, kernel_context
from precisionlab.controls.scope import resolve
from precisionlab.controls.settings import Settings, takes_fields
from precisionlab.jax_internals import outside_traces
from precisionlab.programs import blind_spots
from precisionlab.programs.calls import (
    Call,
    check_request,
    first_step,
    float64_if_needed,
    hand_back,
    trace_call,
)
from precisionlab.programs.carriers import carry_as, to_dtype
from precisionlab.programs.emulation import Arguments
from precisionlab.programs.findings import Finding, Inspector
from precisionlab.programs.locations import UNKNOWN, Location
from precisionlab.programs.pairs import Entry, Pair
from precisionlab.programs.report import Parts, Report, list_functions, rank_lines
from precisionlab.programs.shadow import widened
from precisionlab.programs.shares import apportion
from precisionlab.programs.steps import is_float
from precisionlab.programs.tape import Tape


@takes_fields
def blame(
    function: Callable[Arguments, Any],
    *,
    native: Iterable[str] = (),
    key: Any = None,
    settings: Settings | None = None,
    **fields: Any,
) -> Callable[Arguments, Report]:
    """Run `function` as `emulate` does, beside float64, and rank its lines by the error that they cause.

    A line's share counts **its own roundings only**, each weighed by how much it moves the output.
    A line that magnifies the errors of others gets a flag instead.

    Args:
        function: A JAX function of any pytrees.
        native: Primitives, by name, that may run in this machine's own arithmetic.
        key: A JAX random key, which only stochastic rounding needs.
        settings: Used in place of the current ones. Any field of `pl.Settings`, as a keyword, goes on top.

    Returns:
        A function that gives a report, with `.rows`, `.findings`, `.error`, `.value`, `.reference`,
        and `.unmeasured`: whatever it could not see.

    >>> report = pl.blame(lambda x: (x + 256) - 256, fmt="bf16")(0.5)
    >>> report.error, report.rows[0].primitive
    (1.0, 'add')
    """
    names = check_request(function, native, settings, fields)

    def blamed(*args: Any, **kwargs: Any) -> Report:
        start = first_step(resolve(settings, fields), names, key)
        with float64_if_needed(start.settings):
            call = trace_call(function, args, kwargs, start)
        if is_traced((call.inputs, call.start.key)):
            raise TypeError(
                "blame needs actual values. Put jit, vmap or grad inside it: pl.blame(jax.grad(f))."
            )

        in_float64 = dataclasses.replace(start, settings=start.settings.replace(fmt="fp64"))
        tape = Tape(blind_spots.Constants(call, lambda: trace_call(function, args, kwargs, in_float64)))
        with kernel_context(), outside_traces(), np.errstate(all="ignore"):
            outputs = tape.walk(call.jaxpr, call.start, _read_inputs(call, _definition(function), tape))
            parts, found = _examine(tape, outputs)
            error = _relative_error(outputs)
        values = [to_dtype(x.emulated, y.aval) for x, y in zip(outputs, call.jaxpr.outvars, strict=True)]
        return Report(
            rank_lines(parts, found),
            tuple(finding for _, finding in found),
            error,
            hand_back(call, values, (args, kwargs)),
            call.rebuild([x.exact[()] for x in outputs]),
            list_functions([*(at for at, _ in parts), *(at for at, _ in found)]),
            tuple(_unmeasured(call, tape, outputs)),
            start.settings,
        )

    return blamed


def _definition(function: Any) -> Location:
    """The first line of a function, which answers for the casting of its arguments."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _definition(function.func)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return Location(code.co_filename, code.co_firstlineno, code.co_firstlineno) if code else UNKNOWN


def _read_inputs(call: Call, definition: Location, tape: Tape) -> list[Pair]:
    pairs = []
    for cast, given, variable in zip(call.inputs, tape.constants.given, call.jaxpr.invars, strict=True):
        pair = tape.constant(carry_as(cast, variable.aval))
        if is_float(variable.aval):
            pair = Pair(pair.emulated, widened(np.asarray(given)))
            tape.entries.append(Entry(definition, "arguments", [], [pair], [pair.exact]))
        pairs.append(pair)
    return pairs


def _unmeasured(call: Call, tape: Tape, outputs: list[Pair]) -> Iterator[str]:
    if not any(_is_numbers(x) and x.exact.size for x in outputs):
        yield "the function returns no array of numbers"
    yield from blind_spots.of_result(outputs)
    yield from (f"at {location}, {why}" for location, why in tape.unmeasured)
    if call.untraced:
        yield f"arithmetic on {', '.join(call.untraced)} stayed in Python"


def _is_numbers(x: Pair) -> bool:
    return isinstance(x.exact, np.ndarray) and x.exact.dtype.kind in "fiubc"


def _relative_error(outputs: list[Pair]) -> float:
    numbers = [x for x in outputs if _is_numbers(x)]
    if not any(x.is_wrong for x in numbers):
        return 0.0 if any(np.isfinite(x.exact).any() for x in numbers) else float("nan")
    error, value, exact = (
        np.concatenate([np.ravel(getattr(x, part)) for x in numbers]).astype(complex)
        for part in ("error", "emulated", "exact")
    )
    if not np.isfinite((value - exact)[error != 0]).all():
        return float("inf")
    return float(
        np.hypot.reduce(np.abs(error)) / np.hypot.reduce(np.abs(exact[np.isfinite(exact)]), initial=0)
    )


def _examine(tape: Tape, outputs: list[Pair]) -> tuple[Parts, list[tuple[Location, Finding]]]:
    inspector = Inspector()
    parts: Parts = collections.defaultdict(float)
    for entry in tape.entries:
        inspector.inspect(entry)
    for entry, part in apportion(tape.entries, outputs):
        inspector.weigh(entry)
        if part or entry.has_rounded:
            parts[entry.location, entry.primitive] += part
    return parts, inspector.findings(tape.unfinished)
