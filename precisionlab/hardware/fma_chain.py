"""The plainest unit: IEEE 754 arithmetic in order of k. Any processor can do this with no matrix hardware."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from precisionlab.floats import upward
from precisionlab.floats.arithmetic import Arithmetic
from precisionlab.floats.bits import to_carrier, widen
from precisionlab.floats.formats import FP32, Format, common_format
from precisionlab.floats.modes import Rounding, Target
from precisionlab.floats.rounding import fold
from precisionlab.hardware import shortcut
from precisionlab.hardware.loops import chain
from precisionlab.hardware.unit import ErrorTerms, MatrixUnit, SumSize


def chain_error(steps: jax.Array, most: int, target: Target) -> jax.Array:
    """The error of `steps` rounded additions in a row, relative to the sum of the magnitudes."""
    steps = jnp.maximum(steps, 0)
    if target.rounding.is_nearest or target.rounding == Rounding.Zero:
        return steps * target.unit_roundoff
    return upward.repeat(target.unit_roundoff, steps, most)


@dataclasses.dataclass(frozen=True)
class FmaChain(MatrixUnit):
    fused: bool = True  # if not, each product is rounded before it is added

    def multiply_accumulate(
        self, a: jax.Array, b: jax.Array, start: jax.Array, operand_fmt: Format, result: Target, key: Any
    ) -> jax.Array:
        arithmetic = Arithmetic(common_format(operand_fmt, result.fmt), result)
        if self.fused and shortcut.is_worthwhile(arithmetic, len(a), start.size):
            a, b, start = (to_carrier(x, FP32) for x in (a, b, start))
            return widen(shortcut.fused_chain(a, b, start, arithmetic))

        def unfused(a: jax.Array, b: jax.Array, total: jax.Array, key: Any) -> jax.Array:
            a, b = jnp.broadcast_arrays(a, b)
            return arithmetic.add(arithmetic.mul(a, b, fold(key, 0)), total, fold(key, 1))

        return chain(widen(a), widen(b), start, arithmetic.fma if self.fused else unfused, key)

    def error_terms(self, size: SumSize, operand_fmt: Format, result: Target) -> ErrorTerms:
        if self.fused:
            relative = chain_error(size.in_chunk, size.most, result)
        else:
            relative = upward.compose(result.unit_roundoff, chain_error(size.in_chunk - 1, size.most, result))
        # Only a step with a product in it can err by underflow, unless subnormal sums are flushed too.
        steps, each = size.terms, result.fmt.smallest_subnormal / (2 if result.rounding.is_nearest else 1)
        if result.flush_to_zero:
            steps, each = size.terms * (1 if self.fused else 2) + size.chunks, result.fmt.smallest_normal
        underflow = steps * max(each, upward.TINY)
        return ErrorTerms(relative, least_operand=0, hidden_mass=0, underflow=underflow, is_ieee=True)

    @property
    def description(self) -> str:
        return "an FMA chain" if self.fused else "separate multiplies and adds"

    @property
    def bias(self) -> str:
        return ""

    @property
    def variants(self) -> tuple[dict[str, Any], ...]:
        return {}, {"fma": False}
