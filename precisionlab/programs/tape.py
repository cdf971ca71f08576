"""The walker that runs the emulation beside its float64 shadow, and records every operation."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from precisionlab.floats.formats import DTYPE_FORMATS
from precisionlab.programs import blind_spots, shadow
from precisionlab.programs.carriers import carry
from precisionlab.programs.emulator import keep_finished, stack, unstack
from precisionlab.programs.locations import Location
from precisionlab.programs.pairs import Entry, Pair
from precisionlab.programs.rules.movement import natively
from precisionlab.programs.rules.table import ROUNDS, rule_for, run_rule
from precisionlab.programs.steps import Step, is_float
from precisionlab.programs.walker import Walker

# A loop that ends only because of rounding would never end in the shadow. So the shadow gets twice
# the emulation's iterations, and this many more.
_SPARE_ITERATIONS = 200


def _by_secants(entry: Entry, weights: list[np.ndarray]) -> list[np.ndarray]:
    """Let the inputs' errors in one at a time, and credit each with the change that it makes.

    Unlike a derivative, this sees through a jump, a NaN, or an error too large to be linear.
    """
    assert entry.step
    point, before, pulled = [x.exact for x in entry.inputs], np.zeros(()), []
    for index, x in enumerate(entry.inputs):
        if not x.is_wrong:
            pulled.append(np.zeros(()))
            continue
        point[index] = x.as_computed
        after = entry.outputs[0].error_of(shadow.in_float64(entry.step, point)[0])
        change, before = weights[0] * (after - before), after
        shape = (1,) * (change.ndim - x.error.ndim) + x.error.shape
        change = change.sum(tuple(axis for axis, size in enumerate(shape) if size == 1)).reshape(
            x.error.shape
        )
        pulled.append(np.where(x.error == 0, 0, change / x.error))
    return pulled


def _by_derivative(entry: Entry, weights: list[np.ndarray]) -> list[np.ndarray]:
    assert entry.step
    floats = [weight for weight, x in zip(weights, entry.outputs, strict=True) if is_float(x.exact)]
    return shadow.pull_back(entry.step, [x.halfway for x in entry.inputs], floats)


def _choose(test: Any, if_true: Any, if_false: Any) -> Any:
    if not isinstance(if_true, np.ndarray | np.generic):
        return keep_finished(test, if_true, if_false)
    return np.where(test.reshape(test.shape + (1,) * (if_true.ndim - test.ndim)), if_true, if_false)


def _by_choice(entry: Entry, weights: list[np.ndarray]) -> list[np.ndarray]:
    test, zero = entry.inputs[0].emulated, np.zeros_like(weights[0])
    return [np.zeros(()), _choose(test, weights[0], zero), _choose(test, zero, weights[0])]


class Tape(Walker):
    def __init__(self, constants: blind_spots.Constants) -> None:
        self.constants = constants
        self.unmeasured: dict[tuple[Location, str], None] = {}  # in the order met
        self.entries: list[Entry] = []
        self.unfinished: list[Location] = []  # the loops whose shadow was cut short
        self.is_detour = False

    def constant(self, array: Any) -> Pair:
        return Pair(carry(array), shadow.widened(array))

    def literal(self, step: Step, atom: Any) -> Pair:
        pair = super().literal(step, atom)
        if getattr(atom.aval, "dtype", None) not in DTYPE_FORMATS:
            return pair
        written = self.constants.original(step.location, np.asarray(atom.val).astype(atom.aval.dtype)[()])
        if written is None:
            fmt = DTYPE_FORMATS[atom.aval.dtype]
            self.unmeasured[step.location, f"a constant may have been rounded to {fmt} before the run"] = None
        elif written != pair.exact and np.isfinite(written):
            pair = Pair(pair.emulated, np.array(written))
            self.entries.append(Entry(step.location, "constant", [], [pair], [pair.exact]))
        return pair

    def key_of(self, value: Pair) -> Any:
        return value.emulated

    def operation(self, step: Step, inputs: list[Pair]) -> list[Pair]:
        if self.is_detour and not step.output_types:
            return []
        emulated = run_rule(step, [x.emulated for x in inputs])
        rounds = step.name in ROUNDS and rule_for(step) is not natively and is_float(step.output_types[0])
        unrounded = [shadow.widened(x) for x in emulated]
        if rounds:
            unrounded = shadow.in_float64(step, [x.as_computed for x in inputs])
        # An operation with effects, such as printing, must happen only once.
        differs = any(x.is_wrong for x in inputs) and not step.equation.effects
        exact_inputs = [x.exact for x in inputs]
        outputs = list(map(Pair, emulated, shadow.in_float64(step, exact_inputs) if differs else unrounded))
        if not self.is_detour and (why := blind_spots.of_operation(step, inputs, outputs)):
            self.unmeasured[step.location, why] = None
        if rounds or differs:
            pull_back = _by_secants if shadow.is_entrywise(step, exact_inputs) else _by_derivative
            entry = Entry(
                step.location, step.name, inputs, outputs, unrounded, pull_back, step, self.is_detour
            )
            self.entries.append(entry)
        return outputs

    def _record(self, step: Step, inputs: list[Pair], outputs: list[Pair], pull_back: Any) -> list[Pair]:
        """Note a move of our own making, which rounds nothing."""
        unrounded = [x.emulated for x in outputs]
        self.entries.append(Entry(step.location, step.name, inputs, outputs, unrounded, pull_back))
        return outputs

    def _select(self, step: Step, test: Pair, if_true: Pair, if_false: Pair) -> Pair:
        """Each side of the pair goes its own way."""
        inputs = [test, if_true, if_false]
        output = Pair(_choose(*(x.emulated for x in inputs)), _choose(*(x.exact for x in inputs)))
        return self._record(step, inputs, [output], _by_choice)[0]

    @contextlib.contextmanager
    def _detour(self, is_taken: bool = True) -> Iterator[None]:
        """Code that only the shadow would run."""
        before, self.is_detour = self.is_detour, self.is_detour or is_taken
        yield
        self.is_detour = before

    def cond(self, step: Step, index: Pair, operands: list[Pair]) -> list[Pair]:
        branches = step.params["branches"]
        outputs = self.walk(branches[int(index.emulated)], step, operands)
        if not index.is_wrong:
            return outputs
        with self._detour():
            others = self.walk(branches[int(index.exact)], step, operands)
        (test,) = self._record(step, [index], [Pair(np.array(True), np.array(False))], None)
        return [self._select(step, test, *both) for both in zip(outputs, others, strict=True)]

    def loop(
        self, step: Step, test_constants: list[Pair], constants: list[Pair], state: list[Pair]
    ) -> list[Pair]:
        test_jaxpr, body_jaxpr, extra = step.params["cond_jaxpr"], step.params["body_jaxpr"], 0
        for index in itertools.count():
            with self._detour(extra > 0):
                (test,) = self.walk(test_jaxpr, step.part(2 * index), [*test_constants, *state])
            if not (test.emulated | test.exact).any():
                break
            extra += self.is_detour or not test.emulated.any()
            if extra > index - extra + _SPARE_ITERATIONS:
                self.unfinished.append(step.location)
                self.unmeasured[step.location, "the reference was cut short in a loop"] = None
                break
            with self._detour(extra > 0):
                after = self.walk(body_jaxpr, step.part(2 * index + 1), [*constants, *state])
            if not (test.emulated & test.exact).all():
                after = [self._select(step, test, *both) for both in zip(after, state, strict=True)]
            state = after
        return state

    def scan(self, step: Step, constants: list[Pair], state: list[Pair], sequences: list[Pair]) -> list[Pair]:
        items = [list(map(Pair, unstack(x.emulated), unstack(x.exact))) for x in sequences]
        for sequence, parts in zip(sequences, items, strict=True):
            self._record(step, [sequence], parts, lambda _, weights: [np.stack(weights)])
        state, results = self.iterate(step, constants, state, items)
        for parts, value_type in zip(results, step.output_types[len(state) :], strict=True):
            whole = Pair(
                stack([x.emulated for x in parts], value_type),
                shadow.widened(stack([x.exact for x in parts], value_type)),
            )
            state = state + self._record(step, parts, [whole], lambda _, weights: list(weights[0]))
        return state
