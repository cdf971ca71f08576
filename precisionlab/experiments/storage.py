"""Store one number, and find its neighbours in the format."""

import dataclasses
import math
from fractions import Fraction

import numpy as np

from precisionlab.compute.elementwise import round_to
from precisionlab.floats.formats import Format, stored_exponent

NEIGHBOURS = 3  # on each side


def encode(number: float, fmt: Format) -> str:
    """The 0s and 1s of a number that `fmt` holds."""
    return f"{int(math.copysign(1, number) < 0)}{_magnitude_code(abs(number), fmt):0{fmt.bits - 1}b}"


def _magnitude_code(magnitude: float, fmt: Format) -> int:
    top = (2**fmt.exponent_bits - 1) << fmt.fraction_bits
    if math.isnan(magnitude) and fmt.specials != "none":
        return top | (1 << fmt.fraction_bits - 1 if fmt.specials == "ieee" else 2**fmt.fraction_bits - 1)
    if math.isinf(magnitude) and fmt.specials == "ieee":
        return top
    if magnitude <= fmt.largest:
        exponent = stored_exponent(magnitude, fmt)
        steps = Fraction(magnitude) / Fraction(2) ** (exponent - fmt.fraction_bits)
        if steps.denominator == 1:
            return (exponent - fmt.min_exponent << fmt.fraction_bits) + int(steps)
    raise ValueError(f"{fmt} has no bits for {magnitude!r}.")


def decode(bits: str, fmt: Format) -> float:
    """The number that a string of 0s and 1s stands for: sign, then exponent, then fraction."""
    sign = -1.0 if bits[0] == "1" else 1.0
    exponent, fraction = divmod(int(bits[1:], 2), 2**fmt.fraction_bits)
    if fmt.specials == "ieee" and exponent == 2**fmt.exponent_bits - 1:
        return math.copysign(math.nan if fraction else math.inf, sign)
    if fmt.specials == "nan" and "0" not in bits[1:]:
        return math.copysign(math.nan, sign)
    # The lowest exponent field shares the scale of the next one, and has no leading 1.
    significand = (exponent > 0) + fraction * fmt.epsilon
    return sign * math.ldexp(significand, max(exponent, 1) - fmt.bias)


def neighbour(x: float, fmt: Format, direction: int) -> float:
    """The next number of `fmt` above x (direction 1) or below it (-1); x itself if there is none."""
    is_outward = x * direction >= 0
    if math.isnan(x) or (is_outward and abs(x) >= fmt.largest):
        return x * math.inf if fmt.specials == "ieee" else x
    if math.isinf(x):
        return math.copysign(fmt.largest, x)
    # A power of two has a gap on its inner side that is half the one on its outer side.
    magnitude = abs(x) if is_outward else math.nextafter(abs(x), 0)
    return x + direction * math.ldexp(fmt.epsilon, stored_exponent(magnitude, fmt))


@dataclasses.dataclass(frozen=True)
class Stored:
    asked: Fraction | float  # a float only for infinity, NaN and -0
    fmt: Format
    value: float

    @property
    def error(self) -> Fraction | None:
        """Stored minus asked, exactly; None unless both are finite."""
        if -math.inf < self.asked < math.inf and math.isfinite(self.value):
            return Fraction(self.value) - Fraction(self.asked)
        return None

    @property
    def relative_error(self) -> float | None:
        return None if self.error is None else float(abs(self.error / Fraction(self.asked or 1)))

    @property
    def is_out_of_range(self) -> bool:
        return self.asked > self.fmt.largest or self.asked < -self.fmt.largest

    @property
    def nearby(self) -> list[float]:
        """The stored number and its finite neighbours, in order."""
        numbers = {self.value}
        for direction in (-1, 1):
            x = self.value
            for _ in range(NEIGHBOURS):
                numbers.add(x := neighbour(x, self.fmt, direction))
        return sorted(filter(math.isfinite, numbers))


def store_number(x: Fraction | float, fmt: Format) -> Stored:
    """Round x straight to `fmt`, with no Python float on the way."""
    return Stored(x, fmt, float(round_to(np.array(x, object), fmt)))
