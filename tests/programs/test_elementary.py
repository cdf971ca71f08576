"""Directed rounding of elementary functions. MPFR gives the values, so Arb has the last word on the side."""

import gmpy2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flint import arb, ctx
from jax import lax

import precisionlab as pl
from precisionlab.floats.modes import Rounding, Target
from precisionlab.programs.device.elementary import round_ideal

MODES = {"PosInf": gmpy2.RoundUp, "NegInf": gmpy2.RoundDown, "Zero": gmpy2.RoundToZero}
NAMES = "exp tanh exp2 expm1 log log1p cbrt sin cos tan asin acos atan sinh cosh asinh acosh atanh erf erfc"
JUDGES = {name: getattr(gmpy2, name) for name in NAMES.split()} | {"rsqrt": gmpy2.rec_sqrt}
LANDMARKS = [0, 1, 2, 4, 8, 27, 0.25, 0.5, 1e-20, 1e-40, 2.0**-30, 30, 100, 1000, 1e30, np.inf]
SPREAD = np.random.default_rng(0).normal(size=200) * 2.0 ** np.arange(-40, 10, 0.25)
POINTS = np.concatenate([LANDMARKS, np.negative(LANDMARKS[1:]), SPREAD])


def by_mpfr(judge, mode, *operands):
    dtype = operands[0].dtype
    with gmpy2.context(gmpy2.ieee(8 * dtype.itemsize), round=MODES.get(mode, gmpy2.RoundToNearest)):
        return np.array(
            [float(judge(*(gmpy2.mpfr(float(x)) for x in row))) for row in zip(*operands, strict=True)], dtype
        )


@pytest.mark.sweep(every=8)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", JUDGES)
def test_a_directed_function_in_fp32_is_mpfrs(name, mode):
    x = POINTS.astype(np.float32)
    found = pl.emulate(getattr(lax, name), rounding=mode)(x)
    np.testing.assert_array_equal(found, by_mpfr(JUDGES[name], mode, x))


@pytest.mark.sweep(every=16)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", [*JUDGES, "lgamma", "digamma"])
def test_a_directed_function_in_fp64_is_mpfrs(name, mode):
    judge = (JUDGES | {"lgamma": lambda x: gmpy2.lgamma(x)[0], "digamma": gmpy2.digamma})[name]
    x = POINTS[np.isfinite(POINTS) & (POINTS > 0)] if "gamma" in name else POINTS
    found = pl.emulate(getattr(lax, name), fmt="fp64", rounding=mode)(x)
    np.testing.assert_array_equal(found, by_mpfr(judge, mode, x))


@pytest.mark.sweep(every=len(JUDGES))
@pytest.mark.parametrize("name", sorted(JUDGES, key=lambda name: name != "atan"))
def test_to_nearest_an_ideal_value_and_its_reference_are_mpfrs(name):
    x = SPREAD.astype(np.float32)
    report = pl.blame(getattr(lax, name), device="a100")(x)  # an H100 has approximations of its own
    np.testing.assert_array_equal(report.value, by_mpfr(JUDGES[name], "NearestEven", x))
    np.testing.assert_allclose(
        report.reference, by_mpfr(JUDGES[name], "NearestEven", x.astype(float)), 1e-12, 3e-308
    )


def test_a_value_that_float64_takes_for_a_round_one_is_still_moved():
    up = pl.emulate(jnp.exp, rounding="PosInf")
    assert up(np.float32(1e-20)) == jax.jit(up)(np.float32(1e-20)) == np.float32(1.0000001)
    assert pl.emulate(jnp.tanh, rounding="NegInf")(np.float32(30)) == np.float32(0.99999994)
    below = pl.emulate(jnp.exp, fmt="fp64", rounding="NegInf")(1.0)
    with gmpy2.context(precision=200):
        assert 0 < gmpy2.exp(1) - below < 1e-14


@pytest.mark.parametrize("mode", ["PosInf", "NegInf"])
def test_a_directed_power_is_mpfrs_and_so_keeps_its_exact_cases(mode):
    bases = [0, 1, 2, 3, 9, 10, 81, 0.25, 0.1, 1 + 2**-23, -2, -3, 1e30, np.inf]
    exponents = [0, 1, 2, 4, 15, 16, 0.5, 1.5, 0.25, -0.5, -1, -3, 1e-20, 1 / 3, 2000, -2000]
    x, y = (each.ravel().astype(np.float32) for each in np.meshgrid(bases, exponents))
    np.testing.assert_array_equal(pl.emulate(lax.pow, rounding=mode)(x, y), by_mpfr(pow, mode, x, y))


@pytest.mark.sweep(every=4)
@pytest.mark.parametrize("mode", ["PosInf", "NegInf"])
@pytest.mark.parametrize("name", ["log2", "log10", "sqrt", "hypot"])
def test_numpys_results_are_rounded_as_mpfr_rounds(name, mode):
    x = np.float32([3, 5, 1000, 1, 0, 8, 9, 0.1, 1e-20, 7])
    operands = [x, np.float32([4, 12, 1, 1, 2.3, 15, 9, 0, 1, np.inf])] if name == "hypot" else [x]
    wide = [each.astype(float) for each in operands]
    with np.errstate(divide="ignore"):
        found = round_ideal(name, wide, getattr(np, name)(*wide), Target(pl.Format(8, 23), Rounding(mode)))
    np.testing.assert_array_equal(found, by_mpfr(getattr(gmpy2, name), mode, *operands))


def test_each_part_of_a_complex_function_is_directed():
    z = np.complex64([0, 1e-20, 1e-20j])
    assert pl.emulate(jnp.exp, rounding="PosInf")(z)[:2].tolist() == [1, 1 + 2**-23]
    assert pl.emulate(jnp.exp, rounding="NegInf")(z).real.tolist() == [1, 1, 1 - 2**-24]
    assert pl.emulate(jnp.abs, rounding="PosInf")(np.complex64([3 + 4j, 1 + 1e-20j])).tolist() == [
        5,
        1 + 2**-23,
    ]


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (jax.nn.sigmoid, lambda x: 1 / (1 + (-x).exp())),
        (jnp.expm1, arb.expm1),
        *([(lax.exp2m1, lambda x: (x * arb(2).log()).expm1())] if hasattr(lax, "exp2m1") else []),
    ],
)
def test_the_two_directions_give_the_neighbours_of_the_true_value(function, exact):
    x = np.concatenate([SPREAD, [1e-320, -1e-320, -720, 700]])
    down, up = (pl.emulate(function, fmt="fp64", rounding=mode)(x) for mode in ("NegInf", "PosInf"))
    assert np.array_equal(np.nextafter(down, np.inf), up)
    with ctx.workprec(3000):
        assert all(lo < exact(arb(each)) < hi for each, lo, hi in np.stack([x, down, up], 1).tolist())


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_under_jit_and_vmap_the_bits_are_the_same_even_for_subnormals(mode):
    with jax.enable_x64(True):
        x = np.array([[1e-320, -3e-310], [-740, 0.3]])
        emulated = pl.emulate(lambda x: (jnp.sin(x), jnp.exp(x)), rounding=mode)
        np.testing.assert_array_equal(jax.jit(jax.vmap(emulated))(x), emulated(x))
        assert emulated(x)[1][1, 0] > 0
