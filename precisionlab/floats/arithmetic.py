"""Correctly rounded operations: each gives the exact result, rounded once."""

import dataclasses
from types import ModuleType

import jax

from precisionlab.floats import narrow, wide
from precisionlab.floats.formats import Format
from precisionlab.floats.modes import Target
from precisionlab.floats.rounding import round_float


@dataclasses.dataclass(frozen=True)
class Arithmetic:
    """Operations from values of `operand_fmt` to `target`. All arrays, in and out, are float64."""

    operand_fmt: Format
    target: Target

    @property
    def _exact(self) -> ModuleType:
        return narrow if self.operand_fmt.is_narrow and self.target.fmt.is_narrow else wide

    def add(self, a: jax.Array, b: jax.Array, key: jax.Array | None = None) -> jax.Array:
        return round_float(self._exact.add(a, b, self.target.rounding), self.target, key)

    def sub(self, a: jax.Array, b: jax.Array, key: jax.Array | None = None) -> jax.Array:
        return self.add(a, -b, key)

    def mul(self, a: jax.Array, b: jax.Array, key: jax.Array | None = None) -> jax.Array:
        return round_float(self._exact.mul(a, b), self.target, key)

    def fma(self, a: jax.Array, b: jax.Array, c: jax.Array, key: jax.Array | None = None) -> jax.Array:
        return round_float(self._exact.fma(a, b, c, self.target.rounding), self.target, key)

    def div(self, a: jax.Array, b: jax.Array, key: jax.Array | None = None) -> jax.Array:
        return round_float(self._exact.div(a, b), self.target, key)

    def integer_div(self, a: jax.Array, b: jax.Array, to_integer: str, key: jax.Array | None) -> jax.Array:
        return round_float(wide.div(a, b, to_integer), self.target, key)

    def sqrt(self, a: jax.Array, key: jax.Array | None = None) -> jax.Array:
        return round_float(self._exact.sqrt(a), self.target, key)
