"""Find out what arithmetic a matmul function uses, from its answers to crafted inputs."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from precisionlab.compute.elementwise import round_to
from precisionlab.compute.operands import read
from precisionlab.compute.shapes import product_shape
from precisionlab.controls.scope import current
from precisionlab.floats.formats import E4M3, FP32, Format
from precisionlab.floats.modes import Rounding
from precisionlab.floats.names import suggests_keywords


@dataclasses.dataclass(frozen=True, repr=False)
class Probe:
    """What a function did with float32 operands."""

    operand_fmt: Format  # a split precision shows as a format with as many bits as it keeps
    operand_rounding: Rounding | None  # None if operands are not rounded, or by no known mode
    accumulator_bits: int  # significant bits of the running sum: 24 for fp32
    accumulator_truncates: bool
    subnormals_survive: bool

    def __repr__(self) -> str:
        rounded = f", rounded {self.operand_rounding.phrase}" if self.operand_rounding else ""
        manner = "truncates" if self.accumulator_truncates else "rounds"
        return (
            f"Operands: {self.operand_fmt}{rounded}\n"
            f"Accumulator: {self.accumulator_bits} bits, {manner}\n"
            f"Subnormals: {'survive' if self.subnormals_survive else 'are flushed to zero'}"
        )


@dataclasses.dataclass(frozen=True)
class _Subject:
    matmul: Callable[[np.ndarray, np.ndarray], Any]
    size: int

    def multiply(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        try:
            with np.errstate(all="ignore"):
                answer = self.matmul(a.astype(np.float32), b.astype(np.float32))
        except TypeError as error:
            raise TypeError(
                f"`matmul` must take two NumPy arrays, but said: {error}. Convert them in a wrapper, as in "
                "lambda a, b: torch.tensor(a) @ torch.tensor(b)."
            ) from error
        result = read("the result of matmul", answer)
        if result.shape != a.shape:
            raise ValueError(
                f"`matmul` must return a @ b, of shape {a.shape}, but returned shape {result.shape}."
            )
        return np.asarray(result.array).astype(np.float64)

    def echo(self, values: np.ndarray) -> np.ndarray:
        """Values as they come back from a product with the identity."""
        padded = np.resize(values, (self.size, self.size))
        return self.multiply(padded, np.eye(self.size)).ravel()[: values.size].reshape(values.shape)

    def dots(self, pairs: list[tuple[list[float], list[float]]]) -> np.ndarray:
        """Short dot products, each on its own place of the diagonal."""
        a, b = np.zeros((2, self.size, self.size))
        for index, (row, column) in enumerate(pairs):
            a[index, : len(row)], b[: len(column), index] = row, column
        return np.diagonal(self.multiply(a, b))[: len(pairs)]


@suggests_keywords
def probe(matmul: Callable[[np.ndarray, np.ndarray], Any] = jnp.matmul, *, size: int = 256) -> Probe:
    """Report the arithmetic of any function that multiplies two float32 NumPy arrays.

    Args:
        matmul: The function to question; by default, JAX's own product on this machine.
        size: Every input is `size` x `size`, since libraries keep their matrix units for large products.

    Returns:
        Its `.operand_fmt`, `.operand_rounding`, `.accumulator_bits` and more. Print it for a summary.

    >>> pl.probe(np.matmul).operand_fmt
    'fp32'
    """
    if not callable(matmul):
        raise TypeError(f"`matmul` must be a function of two arrays, such as np.matmul, not {matmul!r}.")
    if not isinstance(size, int | np.integer) or size < 64:
        raise ValueError(
            f"`size` must be a whole number, at least 64 to hold the crafted inputs, not {size!r}."
        )
    square = read("the probe", np.broadcast_to(0, (size, size)))
    product_shape(square, square, current().size_limit)
    subject = _Subject(matmul, int(size))
    fmt = _operand_format(subject)
    bits = _accumulator_bits(subject)
    return Probe(
        fmt, _operand_rounding(subject, fmt), bits, _truncates(subject, bits), _keeps_subnormals(subject, fmt)
    )


def _leading(successes: np.ndarray) -> int:
    """How many trials succeed before the first failure."""
    return int(np.cumprod(successes).sum())


def _operand_format(subject: _Subject) -> Format:
    # Row i holds numbers with i + 1 fraction bits. They are random, because two words of a split
    # precision would hold any sparse pattern.
    scale = 2.0 ** np.arange(1, 24)[:, None]
    values = 1 + np.floor(np.random.default_rng(0).random((23, 128)) * scale) / scale
    fraction_bits = _leading(np.all(subject.echo(values) == values, axis=1))
    if fraction_bits == 0:
        raise ValueError("`matmul` does not return 1.5 for 1.5 times 1. Pass a function that computes a @ b.")

    powers = [2.0 ** (2**bits - 1) for bits in range(1, 8)]  # the top power of two with 2 to 8 exponent bits
    exponent_bits = 1 + _leading(subject.dots([([power], [1]) for power in powers]) == powers)
    fmt = Format(max(exponent_bits, 2), fraction_bits)
    return E4M3 if fmt == Format(4, 3) and subject.dots([([448], [1])])[0] == 448 else fmt


def _operand_rounding(subject: _Subject, fmt: Format) -> Rounding | None:
    if fmt == FP32:
        return None
    # Quarters of a gap, after even and odd last bits, with both signs, many times over.
    values = np.tile(np.outer([1, -1], 1 + np.arange(8) * fmt.epsilon / 4).astype(np.float32), 64)
    echoed = subject.echo(values)
    rounded = {mode: round_to(values, fmt, mode) for mode in Rounding if mode != Rounding.Stochastic}
    for mode, expected in rounded.items():
        if np.array_equal(echoed, expected):
            return mode
    is_neighbour = (echoed == rounded[Rounding.NegInf]) | (echoed == rounded[Rounding.PosInf])
    return Rounding.Stochastic if is_neighbour.all() and np.any(echoed[:, 8:] != echoed[:, :-8]) else None


def _beside_large_term(
    bits_below: int, factor: float = 1, sign: float = 1
) -> tuple[list[float], list[float]]:
    """A dot product ±2**14 * (1 + factor * 2**-bits_below), from operands that even e4m3 holds."""
    half = (14 - bits_below) // 2
    return [sign * 2.0**7, sign * factor * 2.0**half], [2.0**7, 2.0 ** (14 - bits_below - half)]


def _accumulator_bits(subject: _Subject) -> int:
    places = np.arange(1, 24)
    sums = subject.dots([_beside_large_term(place) for place in places.tolist()])
    return 1 + _leading(sums == 2.0**14 * (1 + 2.0**-places))


def _truncates(subject: _Subject, bits: int) -> bool:
    # Three quarters of the last place would round away from zero.
    sums = subject.dots([_beside_large_term(bits, 1.5, sign) for sign in (1, -1)])
    return bool(np.all(np.abs(sums) == 2.0**14))


def _keeps_subnormals(subject: _Subject, fmt: Format) -> bool:
    pairs = [([fmt.smallest_normal / 2], [2.0])]
    if fmt.exponent_bits == FP32.exponent_bits:
        pairs.append(([2.0**-65], [2.0**-65]))  # normal operands, and a subnormal result
    return bool(np.all(subject.dots(pairs) != 0))
