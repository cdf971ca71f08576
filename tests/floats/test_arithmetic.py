"""Correct rounding, judged by MPFR on seeded hostile operands."""

import math
import operator
from fractions import Fraction

import gmpy2
import jax
import numpy as np
import pytest
from judges import MODES, assert_same_bits, hostile, mpfr, round_fraction

import precisionlab as pl

OPERATIONS = {
    "add": (operator.add, 2),
    "sub": (operator.sub, 2),
    "mul": (operator.mul, 2),
    "div": (operator.truediv, 2),
    "sqrt": (gmpy2.sqrt, 1),
    "fma": (gmpy2.fma, 3),
}
# The recordings cover fp32 and fp64 in the four IEEE modes. These pairs reach the rest of the code.
CASES = [
    ("fp64", "NearestAway"),
    ("fp64", "NegInf"),
    (pl.Format(9, 40), "NearestEven"),
    ("fp32", "NearestAway"),
    ("tf32", "PosInf"),
    ("bf16", "NearestEven"),
    ("fp16", "NegInf"),
    ("e5m2", "Zero"),
]


def operands(fmt, count=3, size=1500):
    rng = np.random.default_rng(2)
    a, b, c = hostile(rng, fmt, (3, size))
    with np.errstate(all="ignore"):
        b[:100], c[100:400] = -a[:100], pl.round_to(-(a * b), fmt)[100:400]  # for cancellation
    return [a, b, c][:count]


@pytest.mark.sweep(every=5)
@pytest.mark.parametrize(("fmt", "mode"), CASES, ids=str)
@pytest.mark.parametrize("op", OPERATIONS)
def test_against_mpfr(op, fmt, mode):
    operation, count = OPERATIONS[op]
    values = operands(fmt, count)
    expected = [mpfr(operation, fmt, mode, *row) for row in zip(*values, strict=True)]
    assert_same_bits(getattr(pl, op)(*values, fmt=fmt, rounding=mode), expected, *values)


@pytest.mark.parametrize(
    ("fmt", "mode"), [("e4m3", "NearestEven"), ("e2m1", "PosInf"), ("e3m2", "NearestAway")]
)
def test_formats_without_infinity(fmt, mode):
    a, b = operands(fmt, 2)
    exact = a.astype(float) * b
    assert_same_bits(
        pl.mul(a, b, fmt=fmt, rounding=mode), [x and round_fraction(x, fmt, mode) for x in exact], a, b
    )


@pytest.mark.parametrize(
    ("fmt", "mode"), [("fp64", "NearestEven"), ("fp64", "PosInf"), ("fp16", "NearestEven")]
)
def test_flush_to_zero_rounds_first_and_flushes_after(fmt, mode):
    info = pl.Settings(fmt=fmt).fmt
    steps = np.arange(-20, 20) * info.epsilon
    a, b = (x.ravel() for x in np.meshgrid(1 + abs(steps), (1 + steps) * info.smallest_normal * 2))
    a = pl.round_to(1 / a / 2, fmt)
    b = pl.round_to(b, fmt)
    expected = [
        round_fraction(Fraction(x) * Fraction(y), fmt, mode, flush=True) for x, y in zip(a, b, strict=True)
    ]
    assert {0, info.smallest_normal} < set(expected)
    assert_same_bits(pl.mul(a, b, fmt=fmt, rounding=mode, flush_to_zero=True), expected, a, b)
    assert (
        pl.mul(
            np.full_like(a, info.smallest_subnormal), a * 2**14, fmt=fmt, rounding=mode, flush_to_zero=True
        )[0]
        == 0
    )


@pytest.mark.slow
@pytest.mark.parametrize("fmt", ["fp32", "fp64"])
@pytest.mark.parametrize("op", ["add", "div", "fma"])
def test_same_bits_under_jit_and_vmap_with_constant_operands(op, fmt):
    operation, count = OPERATIONS[op]
    x, constants = operands(fmt, 1, 600)[0], [41.0, -(2.0**-20)][: count - 1]
    x[:3] = 41, -0.0, 82
    expected = [mpfr(operation, fmt, "PosInf", value, *constants) for value in x]
    with jax.enable_x64(fmt == "fp64"):
        function = jax.jit(jax.vmap(lambda x: getattr(pl, op)(x, *constants, rounding="PosInf")))
        assert_same_bits(function(x), expected, x)


def test_adding_a_constant_zero_is_not_folded_away():
    assert_same_bits(jax.jit(lambda x: pl.add(x, 0.0))(np.float32(-0.0)), 0.0)


@pytest.mark.parametrize(("op", "values"), [("add", (1, 2**-55)), ("div", (1, 3)), ("sqrt", (2,))])
def test_stochastic_fp64_has_the_exact_mean(op, values):
    count = 50_000
    results = getattr(pl, op)(
        *(np.full(count, x) for x in values), rounding="Stochastic", key=jax.random.key(0)
    )
    down, up = (mpfr(OPERATIONS[op][0], "fp64", mode, *values) for mode in ("NegInf", "PosInf"))
    with gmpy2.context(precision=200):
        share = float((OPERATIONS[op][0](*map(gmpy2.mpfr, values)) - down) / (up - down))
    assert set(results) == {down, up}
    assert abs(np.mean(results == up) - share) < 5 * math.sqrt(share * (1 - share) / count)


@pytest.mark.parametrize("fmt", ["bf16", "fp64"])
def test_reciprocal_division_rounds_twice(fmt):
    a, b = operands(fmt, 2)
    inverses = [mpfr(operator.truediv, fmt, "NearestEven", 1, y) for y in b]
    expected = [mpfr(operator.mul, fmt, "NearestEven", x, y) for x, y in zip(a, inverses, strict=True)]
    assert_same_bits(pl.div(a, b, fmt=fmt, division="reciprocal"), expected, a, b)


@pytest.mark.sweep(every=3)
@pytest.mark.parametrize(("fmt", "mode"), [("fp32", MODES[0]), ("bf16", MODES[0]), ("fp64", "PosInf")])
@pytest.mark.parametrize("to_integer", ["trunc", "floor"])
def test_integer_division_is_that_of_the_exact_quotient(to_integer, fmt, mode):
    a, b = operands(fmt, 2)
    b[b == 0] = 3
    whole = [
        getattr(math, to_integer)(Fraction(float(x)) / Fraction(float(y))) for x, y in zip(a, b, strict=True)
    ]
    zeros = np.where(np.signbit(a) != np.signbit(b), -0.0, 0.0)
    expected = [round_fraction(n, fmt, mode) if n else zero for n, zero in zip(whole, zeros, strict=True)]
    assert_same_bits(pl.div(a, b, to_integer, fmt=fmt, rounding=mode, division="reciprocal"), expected, a, b)
