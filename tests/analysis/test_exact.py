from fractions import Fraction

import jax
import numpy as np
import pytest
from judges import assert_same_bits, exact_product, fractions, hostile, round_fraction

import precisionlab as pl

nearest = np.vectorize(lambda value: round_fraction(value, "fp64") if value else 0.0, otypes=[float])


@pytest.mark.parametrize("fmt", ["fp16", "fp32", "fp64"])
def test_against_fractions(fmt):
    rng = np.random.default_rng(7)
    a, b = hostile(rng, fmt, (2, 12, 12)) * (rng.random((2, 12, 12)) < 0.4)
    exact = fractions(a) @ fractions(b)
    rounded = pl.exact_matmul(a, b)
    assert_same_bits(rounded, nearest(exact))
    observed = np.nan_to_num(rounded)
    assert_same_bits(pl.matmul_error(observed, a, b), nearest(fractions(observed) - exact))


def test_subnormals_survive_under_jit():
    a, b = np.array([[2.0**-1070, 3], [2.0**-600, 0]]), np.float32([[1, 2.0**-140], [0, 0]])
    with jax.enable_x64(True):
        assert_same_bits(jax.jit(pl.exact_matmul)(a, b), nearest(fractions(a) @ fractions(b)))


def test_infinity_and_nan_follow_ieee():
    a = [[np.inf, 1], [np.inf, -np.inf], [1e300, 1e300]]
    assert_same_bits(
        pl.exact_matmul(a, [[1e300, 0], [1, 1]]), [[np.inf, np.nan], [np.nan] * 2, [np.inf, 1e300]]
    )
    assert pl.matmul_error(np.inf, [1e300], [1e300]) == np.inf


def test_long_numbers():
    assert pl.exact_matmul(np.array([2**62 + 1, -(2**62)]), [True, True]) == 1
    assert pl.matmul_error(1, [Fraction(1, 3)], [3]) == 0
    assert pl.matmul_error(2**80 + 1, [2**40], [2**40]) == 1


def test_an_outlier_changes_only_how_its_own_row_and_column_are_worked_out():
    a, b = np.random.default_rng(0).standard_normal((2, 2, 6, 6))
    a[1, 2, 3], b[0, 4, 1], b[1, 0, 5] = 1e-300, 1e200, 1e-40
    expected = [[[float(x) for x in row] for row in exact_product(*pair)] for pair in zip(a, b, strict=True)]
    assert pl.exact_matmul(a, b).tolist() == expected
