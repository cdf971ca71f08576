"""Small troubles that people report, each through the function that they would reach for."""

from fractions import Fraction

import numpy as np
import pytest

import precisionlab as pl

f32 = np.float32


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "row"),
    [
        ("rn", [1, 1, 1.0009765625, 4100]),
        ("rna", [1, 1.0009765625, 1.0009765625, 4100]),
        ("rz", [1, 1, 1, 4096]),
    ],
)
def test_multiplying_by_the_identity(mode, row):
    x, identity = f32([1 + 2**-12, 1 + 2**-11, 1 + 3 * 2**-12, 4099]), np.eye(4, dtype=f32)
    assert list(pl.matmul(x, identity, precision="tf32", operand_rounding=mode)) == row
    assert list(pl.matmul(x, identity)) == list(x)


def test_expanded_distances():
    def distance(x, y, **fields):
        return pl.sub(pl.add(pl.mul(x, x), pl.mul(y, y)), 2 * pl.matmul(x, y, **fields))[0]

    x = f32([100.046875])
    assert distance(x, x, precision="tf32") == -6.25390625
    assert distance(x, x, precision="tf32", device="xe2") == 18.75390625
    assert distance(f32([10000]), f32([10001])) == 0


def test_positions_and_frequencies_in_bf16():
    assert list(pl.round_to(range(512, 517), "bf16")) == [512, 512, 512, 516, 516]
    assert pl.mul(f32(0.1), 8192, fmt="bf16") == 820


def test_truncated_tf32_is_worse_than_fp16():
    v = np.full(16, 1 + 7 * 2**-13, f32)
    assert pl.exact_matmul(v, v) == 16.027355432510376
    assert pl.matmul(v, v, precision="fp16") == 16.031265258789062
    assert pl.matmul(v, v, precision="tf32", device="xe2") == 16


def test_division_by_reciprocal():
    with pl.using(division="reciprocal"):
        assert list(np.trunc(pl.div(f32([47, 94, 188]), 47))) == [0, 1, 3]
        assert list(pl.div(f32([47, 94, 188]), 47, to_integer="trunc")) == [1, 2, 4]
        assert pl.div(f32(41), 41) == 1 - 2**-24


def test_a_subnormal_that_acts_as_zero():
    assert pl.mul(f32(2**-130), 2.0**100) == 2**-30
    assert pl.mul(f32(2**-130), 2.0**100, flush_to_zero=True) == 0


def test_conversions_round_once():
    assert pl.round_to(3 + 2**-7 + 2**-30, "bf16") == 3.015625
    assert pl.round_to(33685505, "bf16") == 33816576
    assert pl.round_to(1.005859375, "bf16") == 1.0078125
    assert list(pl.round_to([2 + 2**-10, 5 * 2**-26], "fp16")) == [2, 2**-24]


def test_a_bf16_sum_stops_growing():
    assert pl.sum([0.5] * 600, fmt="bf16", accumulator="bf16") == 128
    assert pl.sum([0.5] * 600, fmt="bf16") == 300
    assert pl.add(1, 2**-10, fmt="bf16") == 1


@pytest.mark.filterwarnings("ignore:The proved bound would pass")
def test_the_split_of_a_sum_changes_it():
    x = f32([2**24, 1, 1, 1, 1, -(2**24)])
    results = [pl.sum(x, chunk=chunk) for chunk in (None, 3, 2)]
    assert results == [0, 2, 3]
    for result in results:
        pl.testing.assert_matmul_close(result, x, np.ones(6, f32))


def test_error_recovery_in_bf16():
    with pl.using(fmt="bf16"):
        assert pl.sub(2**-6, pl.sub(pl.add(8, 2**-6), 8)) == 2**-6


@pytest.mark.slow
def test_directed_rounding_brackets_a_product_but_not_a_program():
    interval = pl.bracket(f32([1, 2**-25, 2**-25]), np.ones(3, f32))
    assert (interval.lo, interval.hi) == (1, 1 + 2**-22)
    ends = [pl.sub(1, pl.add(f32(1), 2**-25, rounding=mode), rounding=mode) for mode in ("NegInf", "PosInf")]
    assert ends == [0, -(2**-23)]
    assert -(2**-25) in 1 - (pl.Interval(f32(1)) + 2**-25)


def test_a_point_interval_widens_when_squared():
    square = pl.Interval(1 + 2**-30) * pl.Interval(1 + 2**-30)
    assert (square.lo, square.hi) == (1 + 2**-29, 1 + 2**-29 + 2**-52)
    assert (1 + Fraction(1, 2**30)) ** 2 in square


def test_both_sound_fp16_kernels_pass():
    a, b = np.float16([8, 1 / 4, *[2**-9] * 4]), np.float16([8, 1 / 8, *[2**-9] * 4])
    results = [np.float16(pl.matmul(a[::step], b[::step], kernel="elementwise")) for step in (1, -1)]
    assert results == [64, 64.0625]
    for result in results:
        pl.testing.assert_matmul_close(result, a, b)
    with pytest.raises(AssertionError):
        pl.testing.assert_matmul_close(np.float16(64.125), a, b)
