from fractions import Fraction

import numpy as np
import pytest
from judges import fractions

import precisionlab as pl


def hilbert(size):
    return 1 / (np.arange(size)[:, None] + np.arange(size) + 1)


def solve_exactly(a, b):
    rows = np.column_stack([fractions(a), fractions(b)])
    for i in range(len(a)):
        pivot = i + np.flatnonzero(rows[i:, i])[0]
        rows[[i, pivot]] = rows[[pivot, i]]
        unit_row = rows[i] / rows[i, i]
        rows -= np.outer(rows[:, i], unit_row)
        rows[i] = unit_row
    return rows[:, -1]


def test_the_hilbert_matrix():
    x = pl.verified_solve(hilbert(10), np.ones(10))
    assert x.contains(solve_exactly(hilbert(10), np.ones(10))).all()
    assert np.all(x.width < 1e-14 * np.abs(x.mid))


def test_a_large_system_with_several_right_hand_sides():
    rng = np.random.default_rng(10)
    a, x = (rng.integers(-(2**20), 2**20, shape) / 2**20 for shape in ((200, 200), (200, 2)))
    solution = pl.verified_solve(a, a @ x)  # these values are short enough for a @ x to be exact
    assert solution.contains(x).all()
    assert solution.width.max() < 1e-14


def test_a_proof_or_a_refusal_but_never_a_wrong_answer():
    rng, proved = np.random.default_rng(11), 0
    for digits in np.linspace(0, 19, 60):
        left, _, right = np.linalg.svd(rng.standard_normal((10, 10)))
        a = left * np.logspace(0, -digits, 10) @ right * 2.0 ** rng.integers(-40, 40, (10, 1))
        b = rng.standard_normal(10)
        try:
            solution = pl.verified_solve(a, b)
        except pl.NotVerified:
            assert digits > 14
        else:
            proved += 1
            assert solution.contains(solve_exactly(a, b)).all()
    assert 44 <= proved < 60


@pytest.mark.parametrize(
    "a", [[[1, 2], [2, 4]], [[1, 2, 3], [4, 5, 6], [7, 8, 9]], [[3, 1, 7], [9, 5, 2], [12, 6, 9]], [[np.nan]]]
)
def test_a_singular_system_is_refused(a):
    with pytest.raises(pl.NotVerified):
        pl.verified_solve(a, np.zeros(len(a)))


def test_intervals_and_fractions_are_covered_whole():
    x = pl.verified_solve(pl.Interval([[1.9]], [[2.1]]), pl.Interval([3.9], [4.1]))
    assert Fraction(3.9) / Fraction(2.1) in x
    assert Fraction(4.1) / Fraction(1.9) in x
    assert 3 in pl.verified_solve([[Fraction(1, 3)]], [1])
    with pytest.raises(pl.NotVerified):
        pl.verified_solve(pl.Interval([[-1]], [[3]]), [1])
    with pytest.raises(ValueError, match="square"):
        pl.verified_solve([[1, 2]], [1])
