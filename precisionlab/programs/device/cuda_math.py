"""CUDA's elementary functions in fp32, with a Hopper GPU's bits.

Each is a few FMAs, some around one instruction of the special-function unit. The constants are those of
CUDA 13.0, as bit patterns. `scripts/record_functions.py` compares all 2**32 operands with a GPU's results.

Inside, arrays hold fp32 values in float64.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from precisionlab.compute.execution import is_traced, kernel_context, small_kernel
from precisionlab.controls.settings import Settings
from precisionlab.floats.arithmetic import IN_FP32
from precisionlab.floats.bits import exponent_of, power_of_two, to_bits, to_carrier, widen
from precisionlab.floats.formats import FP32, FP64, Format
from precisionlab.floats.modes import Target
from precisionlab.floats.rounding import round_float
from precisionlab.hardware.devices import DEVICES
from precisionlab.hardware.reciprocal import reciprocal
from precisionlab.programs.device import special_unit
from precisionlab.programs.device.arrays import Array, apart
from precisionlab.programs.device.tiles import entry_by_entry

Operand = jax.Array | float


def _constants(patterns: str) -> list[float]:
    return np.frombuffer(bytes.fromhex(patterns), ">f4").tolist()


_TO_24_BITS = Target(Format(FP64.exponent_bits, FP32.fraction_bits))
_LOG2_E = _constants("3FB8AA3B 32A57060")  # in two parts
_QUARTER_TURN = _constants("3FC90FDA 33A22168 27C234C5")  # π/2, in three
(_EXP_SCALE,) = _constants("3BBB989D")  # log2(e) / 252, which maps fp32's range of exponents to ±1/2
# Where one formula takes over from another: at about 9, 0.6 and 1.
_TANH_FLAT, _TANH_NEAR_ZERO, _ERF_NEAR_ZERO = _constants("41102CB4 3F19999A 3F8060FE")
_LN_2, _TWO_OVER_PI, _TWO_THIRDS = _constants("3F317218 3F22F983 3F2AAAAB")
# Polynomials, from the highest power down.
_TANH = _constants("3C80F082 BD563CAE 3E085941 BEAAA9ED")
_ERF_INNER = _constants("38B1E96A BA574D20 3BAAD5EA BCDC1BE7 3DE718AF BEC093AC 3E0375D3")
_ERF_OUTER = _constants("38EB4C3A BAAE005B 3C09919F BD24D99A 3E235519 3F69B4F9 3F210A14")
_SIN = _constants("00000000 B94D4153 3C0885E4 BE2AAAA8")
_COS = _constants("37CBAC00 BAB607ED 3D2AAABB BEFFFFFF")
_LOG = _constants("BE055027 3E1039F6 BDF8CDCC 3E0F2955 BE2AD8B9 3E4CED0B BE7FFF22 3EAAAA78 BF000000")
_MANY_TURNS = 105615  # from here on, three parts of π/2 are too few
_BITS_OF_TWO_OVER_PI = 0xA2F9836E_4E441529_FC2757D1_F534DDC0_DB629599_3C439041  # the first 192


def _fma(a: Operand, b: Operand, c: Operand) -> jax.Array:
    return IN_FP32.fma(*(jnp.asarray(x, float) for x in (a, b, c)))


def _quick_fma(a: Operand, b: Operand, c: Operand) -> jax.Array:
    """It rounds twice, and has no subnormals. Where it stands, that changes no result for any operand."""
    return round_float(jnp.asarray(a * b + c, float), _TO_24_BITS)


def _times(a: jax.Array, b: Operand) -> jax.Array:
    return round_float(a * b, _TO_24_BITS)


def _plus_zero(x: jax.Array) -> jax.Array:
    """It turns -0 into +0. XLA would drop the addition."""
    return jnp.where(x == 0, 0.0, x)


def _polynomial(
    coefficients: list[Any], x: jax.Array, fma: Callable[..., jax.Array] = _quick_fma
) -> jax.Array:
    return functools.reduce(lambda total, coefficient: fma(total, x, coefficient), coefficients)


def _either(condition: jax.Array, first: list[float], second: list[float]) -> list[jax.Array]:
    return [jnp.where(condition, *pair) for pair in zip(first, second, strict=True)]


def exp2(x: jax.Array) -> jax.Array:
    """The unit flushes a subnormal result, so that is made as the square of a normal one."""
    is_tiny = x < FP32.min_exponent
    result = special_unit.exp2(jnp.where(is_tiny, x / 2, x))
    return IN_FP32.mul(result, jnp.where(is_tiny, result, 1))


def exp(x: jax.Array) -> jax.Array:
    """2**whole · 2**rest, where `whole` is x · log2(e), rounded down and kept within fp32's exponents."""
    whole = jnp.floor(jnp.clip(_quick_fma(x, _EXP_SCALE, 0.5), 0, 1) * 252) - 126
    rest = _quick_fma(x, _LOG2_E[1], _quick_fma(x, _LOG2_E[0], -whole))
    return IN_FP32.mul(special_unit.exp2(rest), power_of_two(whole.astype(jnp.int32), FP64))


def tanh(x: jax.Array) -> jax.Array:
    size = jnp.abs(x)
    power = special_unit.exp2(_times(size, 2 * _LOG2_E[0]))
    outer = jnp.where(size >= _TANH_FLAT, 1, _quick_fma(reciprocal(_quick_fma(power, 1, 1)), -2, 1))
    square = _times(x, x)
    inner = _quick_fma(_plus_zero(_times(_polynomial(_TANH, square), square)), x, x)
    return jnp.where(size >= _TANH_NEAR_ZERO, jnp.copysign(outer, x), inner)


def erf(x: jax.Array) -> jax.Array:
    """Far from zero, the polynomial gives log2(1 - erf)."""
    size = jnp.abs(x)
    is_outer = size >= _ERF_NEAR_ZERO
    series = _polynomial(_either(is_outer, _ERF_OUTER, _ERF_INNER), jnp.where(is_outer, size, _times(x, x)))
    factor = jnp.where(is_outer, -size, x)
    series = _fma(series, factor, factor)
    return jnp.where(is_outer, jnp.copysign(_quick_fma(special_unit.exp2(series), -1, 1), x), series)


def log(x: jax.Array) -> jax.Array:
    """x is a power of two, times a number from 2/3 to 4/3."""
    exponent = (to_bits(x) - to_bits(jnp.float64(_TWO_THIRDS))).astype(jnp.int64) >> FP64.fraction_bits
    rest = x * power_of_two(-exponent, FP64) - 1
    result = _quick_fma(exponent, _LN_2, _quick_fma(_times(rest, _polynomial(_LOG, rest)), rest, rest))
    return jnp.where((x > 0) & (x < jnp.inf), result, jnp.where(x == 0, -jnp.inf, jnp.sqrt(x)))


def _of_many_turns(x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Payne and Hanek's reduction. Of x · 2/π it keeps 2 bits before the point, and 62 after it."""
    # For each exponent, the 96 bits of 2/π that matter. Those above them only add whole turns.
    windows = [_BITS_OF_TWO_OVER_PI << exponent >> 121 for exponent in range(FP32.max_exponent + 1)]
    words = np.uint64([[window >> place & 2**32 - 1 for window in windows] for place in (64, 32, 0)])
    significand = (to_bits(x) >> FP64.fraction_bits - FP32.fraction_bits) % 2**23 + 2**23
    exponent = jnp.clip(exponent_of(x), 0, FP32.max_exponent)
    high, middle, low = (significand * jnp.asarray(row)[exponent] for row in words)
    turns = (high << 32) + middle + (low >> 32)
    quadrant = (turns + 2**61 >> 62).astype(jnp.int32)
    rest = (turns << 2).astype(jnp.int64)
    # CUDA takes the size of a negative rest by inverting its bits, which leaves it one unit short.
    # Its π is the float64 number above the true one.
    angle = _times(jnp.where(rest < 0, rest + 1, rest).astype(float), math.nextafter(math.pi, 4) / 2**65)
    return jnp.where(x < 0, -quadrant, quadrant), jnp.where(x < 0, -angle, angle)


def _wave(quarter_turns: int, x: jax.Array) -> jax.Array:
    """The sine, so many quarter turns ahead."""
    quadrant = jnp.rint(_times(x, _TWO_OVER_PI)).astype(jnp.int32)
    angle = x
    for part in _QUARTER_TURN:
        angle = _fma(quadrant, -part, angle)
    is_large = jnp.abs(x) >= _MANY_TURNS
    far_quadrant, far_angle = _of_many_turns(x)
    quadrant = jnp.where(is_large, far_quadrant, quadrant) + quarter_turns
    angle = jnp.where(is_large, far_angle, angle)

    is_sine = quadrant & 1 == 0
    square = _times(angle, angle)
    leading = jnp.where(is_sine, angle, 1)
    series = _polynomial(_either(is_sine, _SIN, _COS), square, _fma)
    result = _fma(series, _plus_zero(_times(square, leading)), leading)
    return jnp.where(jnp.isinf(x), jnp.nan, jnp.where(quadrant & 2, _plus_zero(-result), result))


FUNCTIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "exp": exp,
    "exp2": exp2,
    "log": log,
    "rsqrt": special_unit.rsqrt,
    "tanh": tanh,
    "erf": erf,
    "sin": functools.partial(_wave, 0),
    "cos": functools.partial(_wave, 1),
}


@small_kernel
def _function(x: jax.Array, *, name: str) -> jax.Array:
    return to_carrier(FUNCTIONS[name](widen(x)), FP32)


def applies(settings: Settings) -> bool:
    """No GPU's functions take a rounding mode, so the ideal ones serve when one is asked for."""
    return DEVICES[settings.device].scalars_are_recorded and not settings.has_mode


def evaluate(name: str, x: Array) -> Any:
    """One of `FUNCTIONS`, from float32 to float32."""
    with kernel_context():
        if is_traced(x):  # XLA would copy one function's steps into the next, many times over
            return apart(lambda: [_function(x, name=name)])[0]
        return entry_by_entry(_function, x, is_hurried=True, name=name)
