"""Known troubles, each with the value that exact arithmetic says a device shows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from judges import assert_same_bits

import precisionlab as pl


def single(*values):
    return np.array(values, np.float32)


def expanded_distance(x, y):
    return jnp.sum(x * x) + jnp.sum(y * y) - 2 * (x @ y)


@pytest.fixture(params=["eager", "jit"])
def emulate(request):
    wrap = jax.jit if request.param == "jit" else lambda function: function
    return lambda function, **fields: wrap(pl.emulate(function, **fields))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, [1, 1, 1.0009765625, 4100]),
        ({"device": "xehpc", "precision": "tf32"}, [1, 1, 1, 4096]),
        ({"framework": "torch"}, [1 + 2**-12, 1 + 2**-11, 1 + 3 * 2**-12, 4099]),
    ],
)
def test_multiplying_by_the_identity_shows_the_operand_format(fields, expected):
    x = single(1 + 2**-12, 1 + 2**-11, 1 + 3 * 2**-12, 4099)
    assert_same_bits(pl.emulate(lambda x: x @ jnp.eye(4), **fields)(np.tile(x, (32, 1)))[0], expected)


def test_a_point_has_a_negative_squared_distance_from_itself():
    x = single(100.046875)
    assert pl.emulate(expanded_distance, precision="tf32")(x, x) == -6.25390625
    assert pl.emulate(expanded_distance)(x, x) == 0  # left to itself, a GPU keeps a vector product in fp32


def test_distinct_points_have_distance_zero_in_full_precision():
    assert pl.emulate(expanded_distance, precision="ieee")(single(10000), single(10001)) == 0


def test_positions_collide_in_bf16():
    positions = pl.emulate(lambda: jnp.arange(517, dtype=jnp.bfloat16))()
    assert_same_bits(positions[512:], [512, 512, 512, 516, 516])
    assert pl.emulate(lambda frequency: frequency.astype(jnp.float32) * 8192, fmt="bf16")(0.1) == 820


def test_a_reciprocal_makes_a_truncated_quotient_fall_short():
    def quotient(x):
        return jnp.trunc(x / 47)

    assert_same_bits(pl.emulate(quotient)(single(47, 94, 188)), [0, 1, 3])
    assert_same_bits(pl.emulate(quotient, division="ieee")(single(47, 94, 188)), [1, 2, 4])


def test_a_subnormal_is_a_number_unless_it_is_flushed(emulate):
    def uses(x):
        return x == 0, x * 2.0**100, jnp.log(x)

    x = np.float32(2.0**-130)
    assert_same_bits(emulate(uses)(x), [False, 2.0**-30, np.float32(-130 * np.log(2))])
    assert_same_bits(emulate(uses, flush_to_zero=True)(x), [True, 0, -np.inf])


def test_a_wide_value_is_rounded_once():
    assert pl.emulate(lambda x: x, fmt="bf16")(3 + 2**-7 + 2**-30) == 3.015625
    assert pl.emulate(lambda n: n.astype(jnp.bfloat16))(np.int32(33685505)) == 33816576


@pytest.mark.slow
def test_a_sum_stops_growing_only_in_a_narrow_accumulator():
    halves = np.full(600, 0.5)
    for function in (jnp.sum, lambda x: lax.cumsum(x)[-1]):
        assert pl.emulate(function, fmt="bf16")(halves) == 300
        assert pl.emulate(function, fmt="bf16", accumulator="bf16")(halves) == 128


@pytest.mark.parametrize(("fields", "expected"), [({"order": "index"}, 0), ({"chunk": 3}, 2), ({}, 2)])
def test_the_split_of_a_sum_changes_it(fields, expected):
    assert pl.emulate(jnp.sum, **fields)(single(2**24, 1, 1, 1, 1, -(2**24))) == expected


def test_nothing_is_kept_wide_or_folded_or_fused(emulate):
    assert emulate(lambda a, b: b - ((a + b) - a), fmt="bf16")(8.0, 2.0**-6) == 2.0**-6

    def rewritable(x, y):
        return x.astype(jnp.bfloat16).astype(jnp.float32), (x + 2.0**24) - 2.0**24, y * y - (1 + 2.0**-11)

    assert_same_bits(emulate(rewritable)(*single(1 + 3 * 2**-9, 1 + 2**-12)), [1.0078125, 2, 0])


def test_small_updates_move_a_weight_only_by_stochastic_rounding():
    def train(weights):
        return lax.fori_loop(0, 512, lambda _, weights: weights + 2.0**-10, weights)

    assert pl.emulate(train, fmt="bf16")(1.0) == 1
    weights = pl.emulate(train, fmt="bf16", rounding="Stochastic", key=jax.random.key(0))(np.ones(400))
    # The deviation shows that each iteration draws afresh: the same bits every time would give 1.3.
    assert weights.astype(float).mean() == pytest.approx(1.5, abs=4 * 0.0585 / 20)
    assert weights.astype(float).std() == pytest.approx(0.0585, rel=0.15)


def test_directed_rounding_reaches_a_product_and_a_general_program():
    def both(x):
        return x @ jnp.ones(3), 1 - (1 + x[1])

    assert_same_bits(pl.emulate(both, rounding="PosInf")(single(1, 2**-25, 2**-25)), [1 + 2**-22, -(2**-23)])


def test_fp16_has_even_ties_and_subnormals():
    narrowed = pl.emulate(lambda x: x.astype(jnp.float16))(single(2 + 2**-10, 5 * 2**-26))
    assert_same_bits(narrowed, [2, 2**-24])
