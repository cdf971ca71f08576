"""The walker that runs a program as the settings say, on known values or under a trace."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Var

from precisionlab.compute.execution import is_traced
from precisionlab.programs.device.arrays import Array, apart, carry
from precisionlab.programs.jax.dispatch import run_rule
from precisionlab.programs.jax.steps import Step
from precisionlab.programs.jax.walker import Walker

# Python finishes this many iterations on known values sooner than XLA compiles the loop.
_SHORT_LOOP = 128
_PIECE = 64  # operations


def stack(items: list[Any], value_type: ShapedArray) -> Any:
    if not items:
        return carry(jnp.zeros(value_type.shape, value_type.dtype))
    return np.stack(items) if all(isinstance(x, np.ndarray) for x in items) else jnp.stack(items)


def unstack(x: Array) -> list[Any]:
    return [carry(item) for item in x]


def _once(loop: Callable[..., Any], *arguments: object) -> Any:
    """Run a loop that was built for this call. Outside a `jit` of its own, JAX would keep it for good."""
    return jax.jit(lambda *arguments: loop(*arguments))(*arguments)


def _on_each_shard(step: Step, inputs: list[Any]) -> list[Any]:
    params = step.params
    sharded = jax.shard_map(
        lambda *shards: tuple(_TRACED.walk(params["jaxpr"], step, shards)),
        mesh=params["mesh"],
        in_specs=params["in_specs"],
        out_specs=params["out_specs"],
        axis_names=params["newly_manual_axes"],
        check_vma=False,  # the program was checked as it was traced
    )
    return [carry(x) for x in _once(sharded, *inputs)]


def keep_finished(running: Array, after: Array, before: Array) -> Any:
    """Under `vmap` a loop's test has a batch of answers, and a lane that has finished keeps its state."""
    return lax.select(lax.broadcast_in_dim(running, after.shape, range(running.ndim)), after, before)


class Emulator(Walker[Any]):
    def __init__(self, is_eager: bool) -> None:
        self.is_eager = is_eager  # whether every value is known as soon as it is computed

    def constant(self, array: Array) -> Any:
        return carry(array)

    def run_equations(
        self, equations: list[tuple[int, JaxprEqn]], caller: Step, values: dict[Any, Any]
    ) -> None:
        """XLA's memory grows as the square of a function's length, so a long one is compiled in pieces."""
        if self.is_eager or len(equations) <= 2 * _PIECE:
            return super().run_equations(equations, caller, values)
        for start in range(0, len(equations), _PIECE):
            piece = equations[start : start + _PIECE]
            made = [variable for _, equation in piece for variable in equation.outvars]

            def run(piece: list[tuple[int, JaxprEqn]] = piece, made: list[Var] = made) -> list[Any]:
                self.run_equations(piece, caller, values)
                return [values[variable] for variable in made]

            values.update(zip(made, map(carry, apart(run)), strict=True))

    def operation(self, step: Step, inputs: list[Any]) -> list[Any]:
        is_sharded = step.name == "shard_map" and step.name not in step.native
        return _on_each_shard(step, inputs) if is_sharded else run_rule(step, inputs)

    def cond(self, step: Step, index: Array, operands: list[Any]) -> list[Any]:
        branches = step.params["branches"]
        if not is_traced(index):
            return self.walk(branches[int(index)], step, operands)
        return lax.switch(
            index,
            [lambda *xs, branch=branch: _TRACED.walk(branch, step, xs) for branch in branches],
            *operands,
        )

    def scan(self, step: Step, constants: list[Any], state: list[Any], sequences: list[Any]) -> list[Any]:
        length = step.params["length"]
        count = len(state)
        if self.is_eager and length <= _SHORT_LOOP:
            state, results = self.iterate(step, constants, state, [unstack(x) for x in sequences])
            return [*state, *map(stack, results, step.output_types[count:])]

        def body(state: list[Any], item: tuple[jax.Array, list[Any]]) -> tuple[list[Any], list[Any]]:
            outputs = _TRACED.walk(step.params["jaxpr"], step.part(item[0]), [*constants, *state, *item[1]])
            return outputs[:count], outputs[count:]

        scan = functools.partial(lax.scan, body, reverse=step.params["reverse"])
        state, results = _once(scan, state, (np.arange(length), sequences))
        return [carry(x) for x in (*state, *results)]

    def loop(
        self, step: Step, test_constants: list[Any], constants: list[Any], state: list[Any]
    ) -> list[Any]:
        def test(walker: Emulator, index: int | jax.Array, state: list[Any]) -> Any:
            return walker.walk(step.params["cond_jaxpr"], step.part(2 * index), [*test_constants, *state])[0]

        def advance(walker: Emulator, index: int | jax.Array, state: list[Any], running: Array) -> list[Any]:
            after = walker.walk(step.params["body_jaxpr"], step.part(2 * index + 1), [*constants, *state])
            return (
                after
                if running.ndim == 0
                else [carry(keep_finished(running, *x)) for x in zip(after, state, strict=True)]
            )

        index = 0
        running = test(self, 0, state)
        while self.is_eager and index < _SHORT_LOOP:
            if not running.any():
                return state
            state = advance(self, index, state, running)
            index += 1
            running = test(self, index, state)

        def body(progress: tuple[Any, ...]) -> Any:
            index = progress[0] + 1
            state = advance(_TRACED, *progress)
            return index, state, test(_TRACED, index, state)

        repeat = functools.partial(lax.while_loop, lambda progress: progress[2].any(), body)
        _, state, _ = _once(repeat, (index, state, running))
        return [carry(x) for x in state]


_TRACED = Emulator(is_eager=False)
