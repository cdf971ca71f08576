"""Floating-point formats, as data."""

import dataclasses
import math
import numbers
from typing import Any, Literal, Protocol

import ml_dtypes
import numpy as np

from precisionlab.floats.names import look_up, suggests_keywords


@suggests_keywords
@dataclasses.dataclass(frozen=True, eq=False)
class Format:
    """A binary format: one sign bit, `exponent_bits` and `fraction_bits`, with subnormals.

    It compares equal to its name, so `plan.operand_fmt == "tf32"` reads as it should.

    Args:
        exponent_bits: From 2 to 11.
        fraction_bits: From 1 to 52, not counting the leading bit, which is not stored.
        specials: Leave it out. The formats with no infinity go by their names, such as "e4m3".

    >>> tiny = pl.Format(3, 2)
    >>> tiny.largest, tiny.epsilon, float(pl.round_to(2.7, tiny))
    (14.0, 0.25, 2.5)
    """

    exponent_bits: int
    fraction_bits: int
    # IEEE 754 gives the whole top exponent to infinity and NaN. The OCP formats are too small to
    # afford that: e4m3 keeps one code for NaN, and the 6- and 4-bit formats keep none.
    specials: Literal["ieee", "nan", "none"] = dataclasses.field(default="ieee", kw_only=True)

    def __post_init__(self) -> None:
        for name, fewest, most in (("exponent_bits", 2, 11), ("fraction_bits", 1, 52)):
            count = getattr(self, name)
            if not isinstance(count, numbers.Integral) or isinstance(count, bool):
                raise TypeError(f"`{name}` must be an integer, not {count!r}.")
            if not fewest <= int(count) <= most:
                raise ValueError(f"`{name}` must be from {fewest} to {most}, to fit in fp64, not {count}.")
            object.__setattr__(self, name, int(count))
        if self.specials != "ieee" and self._layout not in _NAMES:
            raise ValueError("Only the named OCP formats lack infinities. Leave `specials` out.")

    @property
    def _layout(self) -> tuple[int, int, str]:
        return self.exponent_bits, self.fraction_bits, self.specials

    def __str__(self) -> str:
        return _NAMES.get(self._layout) or f"Format({self.exponent_bits}, {self.fraction_bits})"

    def __repr__(self) -> str:
        return repr(str(self)) if self._layout in _NAMES else str(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Format | str) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.fraction_bits

    @property
    def bias(self) -> int:
        return 2 ** (self.exponent_bits - 1) - 1

    @property
    def min_exponent(self) -> int:
        return 1 - self.bias

    @property
    def max_exponent(self) -> int:
        return self.bias + (self.specials != "ieee")

    @property
    def epsilon(self) -> float:
        """The gap between 1 and the next number."""
        return 2.0**-self.fraction_bits

    @property
    def largest(self) -> float:
        return math.ldexp(2 - self.epsilon * (2 if self.specials == "nan" else 1), self.max_exponent)

    @property
    def smallest_normal(self) -> float:
        return math.ldexp(1, self.min_exponent)

    @property
    def smallest_subnormal(self) -> float:
        return math.ldexp(1, self.min_exponent - self.fraction_bits)

    @property
    def is_narrow(self) -> bool:
        """Whether float32 holds every value of this format."""
        return self.exponent_bits <= 8 and self.fraction_bits <= 23

    @property
    def carrier(self) -> np.dtype:
        """The dtype of the arrays that carry this format's values."""
        return np.dtype(np.float32 if self.is_narrow else np.float64)

    @property
    def dtype(self) -> np.dtype | None:
        """The dtype that stores exactly this format, if there is one."""
        return next((dtype for dtype, fmt in DTYPE_FORMATS.items() if fmt == self), None)

    def holds(self, other: "Format") -> bool:
        """Whether every value of `other` is a value of this format too."""
        return self == other or (
            self.specials == "ieee"
            and self.fraction_bits >= other.fraction_bits
            and self.exponent_bits >= other.exponent_bits
            and self.largest >= other.largest
        )


_NAMES: dict[tuple[int, int, Any], str] = {
    (11, 52, "ieee"): "fp64",
    (8, 23, "ieee"): "fp32",
    (8, 10, "ieee"): "tf32",
    (8, 7, "ieee"): "bf16",
    (5, 10, "ieee"): "fp16",
    (5, 2, "ieee"): "e5m2",
    (4, 3, "nan"): "e4m3",
    (3, 2, "none"): "e3m2",
    (2, 3, "none"): "e2m3",
    (2, 1, "none"): "e2m1",
}
FORMATS = {name: Format(*layout[:2], specials=layout[2]) for layout, name in _NAMES.items()}
FP64, FP32, TF32, BF16, FP16, E5M2, E4M3, E3M2, E2M3, E2M1 = FORMATS.values()

DTYPE_FORMATS: dict[np.dtype, Format] = {
    np.dtype(np.float64): FP64,
    np.dtype(np.float32): FP32,
    np.dtype(np.float16): FP16,
    np.dtype(ml_dtypes.bfloat16): BF16,
    np.dtype(ml_dtypes.float8_e5m2): E5M2,
    np.dtype(ml_dtypes.float8_e4m3fn): E4M3,
    np.dtype(ml_dtypes.float8_e4m3): Format(4, 3),
    np.dtype(ml_dtypes.float8_e3m4): Format(3, 4),
    np.dtype(ml_dtypes.float6_e3m2fn): E3M2,
    np.dtype(ml_dtypes.float6_e2m3fn): E2M3,
    np.dtype(ml_dtypes.float4_e2m1fn): E2M1,
}
_SPELLINGS = FORMATS | {dtype.name: fmt for dtype, fmt in DTYPE_FORMATS.items()}


class _TorchDtype(Protocol):
    @property
    def is_floating_point(self) -> bool: ...


FormatLike = Format | str | np.dtype | type | _TorchDtype


def as_format(fmt: Any, argument: str = "fmt") -> Format:
    """The format that a name, a dtype or a `Format` stands for."""
    if isinstance(fmt, Format):
        return fmt
    if isinstance(fmt, type | np.dtype):
        fmt = np.dtype(fmt).name
    elif type(fmt).__module__ == "torch":
        fmt = str(fmt).removeprefix("torch.")
    return look_up(argument, fmt, _SPELLINGS)


def stored_exponent(x: Any, fmt: Format) -> int:
    """The exponent with which `fmt` stores one finite number. A subnormal has the format's lowest."""
    return math.frexp(max(abs(float(x)), fmt.smallest_normal))[1] - 1


def common_format(*formats: Format) -> Format:
    """The narrowest of `formats`, fp32 and fp64 that holds them all."""
    return next(wide for wide in (*formats, FP32, FP64) if all(wide.holds(fmt) for fmt in formats))
