"""Each rule against MPFR, NumPy, or JAX itself on small integers, where no rounding can differ."""

import dataclasses
import operator

import gmpy2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import Primitive
from judges import assert_same_bits, hostile, mpfr

import precisionlab as pl
from precisionlab.programs.jax import emulator
from precisionlab.programs.jax.rules import table


def integers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(np.float32)


def assert_as_plain_jax(function, *arguments):
    emulated, plain = pl.emulate(function)(*arguments), jax.jit(function)(*arguments)
    for actual, expected in zip(jax.tree.leaves(emulated), jax.tree.leaves(plain), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("fmt", "mode"),
    [
        ("bf16", "NearestEven"),
        ("fp16", "NegInf"),
        ("fp64", "Zero"),
        ("fp32", "NearestEven"),
        ("fp64", "NearestEven"),
    ],
)
def test_arithmetic_is_correctly_rounded(fmt, mode):
    a, b = hostile(np.random.default_rng(0), fmt, (2, 300))
    operations = [operator.add, operator.mul, operator.truediv]
    results = pl.emulate(
        lambda a, b: [op(a, b) for op in operations], fmt=fmt, rounding=mode, division="ieee"
    )(a, b)
    for op, result in zip(operations, results, strict=True):
        assert_same_bits(result, [mpfr(op, fmt, mode, *pair) for pair in zip(a, b, strict=True)], a, b)


@pytest.mark.parametrize(("name", "device"), [("exp", "a100"), ("sin", "cpu"), ("tanh", "h100")])
def test_an_elementary_function_that_was_not_recorded_is_rounded_once(name, device):
    x = np.random.default_rng(0).uniform(-100, 90, 5000).astype(np.float32)
    x[::2] /= 64
    expected = [mpfr(getattr(gmpy2, name), "fp32", "NearestEven", value) for value in x]
    assert_same_bits(pl.emulate(getattr(jnp, name), device=device)(x), expected, x)


def test_a_power_rounds_each_of_its_multiplications():
    x = np.random.default_rng(0).uniform(1, 2, 100).astype(np.float32)
    assert_same_bits(pl.emulate(lambda x: x**5)(x), x * ((x * x) * (x * x)))
    assert_same_bits(pl.emulate(lambda x: x**-2, division="ieee")(x), 1 / (x * x))
    assert_same_bits(pl.emulate(lambda x: x**0)(x), np.ones(100))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "under_jit"), [("float32", False), ("bfloat16", True), ("float64", True)])
def test_comparing_and_moving_keep_subnormals(dtype, under_jit):
    tiny = float(jnp.finfo(dtype).smallest_subnormal)
    x = np.array([2 * tiny, -tiny, 0, 3 * tiny, tiny, -2 * tiny])

    def uses(x, xp):
        compared = (
            x > 0,
            x >= 0,
            x == 0,
            x != 0,
            x < 0,
            x <= 0,
            x <= x[::-1],
            x == -x,
            x.astype(bool),
            xp.sign(x),
            xp.floor(x),
        )
        chosen = xp.maximum(x, 0), xp.clip(x, x[1], x[4]), xp.where(x < 0, -x, x), abs(x)
        ordered = x.max(), x.argmin(), xp.sort(x), xp.argsort(x)
        return *compared, *chosen, *ordered, xp.concatenate([x, x[np.array([3, 1])]])

    emulated = pl.emulate(lambda x: uses(x, jnp))
    with jax.enable_x64(dtype == "float64"):
        results = (jax.jit(emulated) if under_jit else emulated)(x.astype(dtype))
    for actual, expected in zip(results, uses(x, np), strict=True):
        assert_same_bits(actual, expected)


def test_nan_and_infinity_order_as_in_jax():
    def uses(x):
        extremes = x.max(), x.min(), x[3:].min(), lax.cummax(x), x.argmax(), x.argmin(), jnp.minimum(x, 0)
        return (
            *extremes,
            jnp.sort(x),
            x != x,
            x >= x,
            x[:0].max(initial=-jnp.inf),
            lax.top_k(x[3:], 2),
            jnp.searchsorted(x[4:], 1.0),
        )

    assert_as_plain_jax(uses, np.array([1, -np.inf, np.nan, np.inf, -0.0, 2], np.float32))


@pytest.mark.parametrize(
    ("formula", "left", "right"),
    [
        ("ij,kj->ki", (40, 5), (33, 5)),
        ("abcd,dbec->bea", (2, 3, 4, 5), (5, 3, 2, 4)),
        ("ij,jk->ik", (2, 0), (0, 3)),
    ],
)
def test_products_take_any_axes(formula, left, right):
    a, b = integers(*left), integers(*right, seed=1)
    result = pl.emulate(lambda a, b: jnp.einsum(formula, a, b))(a, b)
    np.testing.assert_array_equal(result, np.einsum(formula, a, b), strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {"window_strides": (2, 1), "padding": ((2, -1), (0, 1)), "rhs_dilation": (1, 2)},
        {
            "window_strides": (1, 2),
            "padding": ((1, 1), (2, 0)),
            "lhs_dilation": (2, 3),
            "feature_group_count": 2,
        },
    ],
)
def test_convolutions_and_their_gradients_take_any_geometry(options):
    def convolve(image, kernel):
        return lax.conv_general_dilated(image, kernel, dimension_numbers=("NHWC", "HIWO", "WCNH"), **options)

    def with_gradients(image, kernel):
        result, backward = jax.vjp(convolve, image, kernel)
        return result, backward(integers(*result.shape, seed=2))

    channels = 4 // options.get("feature_group_count", 1)
    assert_as_plain_jax(with_gradients, integers(2, 3, 4, 4), integers(2, channels, 2, 6, seed=1))


def test_pooling_and_its_derivatives():
    def pool(x):
        largest = lax.reduce_window(x, -np.inf, lax.max, (2, 3), (1, 2), "SAME")
        return largest * lax.reduce_window(x, 0.0, lax.add, (2, 3), (1, 2), "SAME")

    x = np.random.default_rng(0).permutation(20).reshape(4, 5).astype(np.float32)
    assert_as_plain_jax(lambda x: (jax.jvp(pool, [x], [x + 1]), jax.grad(lambda x: pool(x).sum())(x)), x)


def test_scatters_and_running_totals():
    def uses(x):
        rows = x.at[jnp.array([2, 0, 2, 7])]
        totals = lax.cumsum(x, 1, reverse=True), jnp.cumprod(x, 0), x.prod(0)
        return rows.add(x), rows.max(x), rows.multiply(x), *totals

    assert_as_plain_jax(uses, integers(4, 3))


def test_contraction_fuses_a_product_that_has_one_use():
    def uses(a, b, c):
        kept = a * b
        with pl.using(contract=False):
            apart = a * b + c
        return a * b + c, a * b - c, c - a * b, a**2 - c, apart, kept + c, kept

    a, b, c = np.random.default_rng(0).normal(size=(3, 100)).astype(np.float32)
    triples = (a, b, c), (a, b, -c), (-a, b, c), (a, a, -c)
    fused = [
        [mpfr(gmpy2.fma, "fp32", "NearestEven", *each) for each in zip(*x, strict=True)] for x in triples
    ]
    run = pl.emulate(uses, contract=True)
    for results in (run(a, b, c), jax.jit(run)(a, b, c), pl.blame(uses, contract=True)(a, b, c).value):
        assert_same_bits(results, [*fused, a * b + c, a * b + c, a * b])


def test_only_contraction_shows_the_fused_nan():
    def root(v, s):
        return jnp.sqrt(v * s + 1)

    with pytest.warns(pl.IgnoredSettingWarning, match="pass contract=True"):
        assert pl.emulate(root, fma=True)(*np.float32([-0.1, 10])) == 0
    report = pl.blame(root, contract=True)(*np.float32([-0.1, 10]))
    assert np.isnan(report.value)
    assert [rule.name for rule in report.rules] == ["contraction"]


def test_a_long_program_is_compiled_in_pieces_with_the_same_bits(monkeypatch):
    def long(x, key):
        first, key = x * x, jax.random.fold_in(key, 1)
        for _ in range(3):
            x = (x * first + 0.5).astype(jnp.bfloat16).astype(x.dtype)
        return x, first, jax.random.bits(key)

    monkeypatch.setattr(emulator, "_PIECE", 3)
    arguments = np.float32([0.7, 1e-20]), jax.random.key(0)
    for traced, eager in zip(
        jax.jit(pl.emulate(long))(*arguments), pl.emulate(long)(*arguments), strict=True
    ):
        assert_same_bits(traced, eager)


def test_random_numbers_and_library_calls_keep_their_own_arithmetic():
    key, x = jax.random.key(1), np.float32([1.1, 2.7])
    assert_same_bits(
        pl.emulate(lambda key: jax.random.uniform(key, (5,)))(key), jax.random.uniform(key, (5,))
    )
    inside = pl.emulate(lambda x: pl.div(x, 3.0, fmt="bf16"), rounding="Zero")(x)
    assert_same_bits(inside, (x.astype(jnp.bfloat16).astype(float) / 3).astype(jnp.bfloat16))


def test_one_row_gives_a_new_primitive_its_bits_its_habits_and_its_flag(monkeypatch):
    total = Primitive("total")
    total.def_abstract_eval(lambda x, axes: x.update(shape=()))
    row = dataclasses.replace(table.PRIMITIVES["reduce_sum"], ideal=lambda x, axes: x.sum(axes))
    monkeypatch.setitem(table.PRIMITIVES, "total", row)
    x = np.float32([1000.1, -1000])
    ours, known = (
        pl.blame(f)(x) for f in (lambda x: total.bind(x * 1.1, axes=(0,)), lambda x: (x * 1.1).sum())
    )
    assert ours.value == known.value
    assert ours.error == known.error > 0
    assert [finding.kind for finding in ours.findings] == ["cancellation"]
    assert [rule.name for rule in ours.rules] == ["tree sum"]
