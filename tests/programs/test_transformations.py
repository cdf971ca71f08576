"""`emulate` goes through control flow, and commutes with JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from judges import assert_same_bits

import precisionlab as pl

A, B = np.random.default_rng(0).normal(size=(2, 8, 8)).astype(np.float32)


def tf32(x):
    return pl.round_to(np.asarray(x), "tf32")


@jax.custom_vjp
def reversed_gradient(x):
    return x


reversed_gradient.defvjp(lambda x: (x, None), lambda _, cotangent: (-cotangent @ B,))


def test_control_flow_rounds_as_numpy_does_step_by_step():
    def program(x, xs):
        x, history = lax.scan(lambda x, item: (x * item + xs[0], x), x, xs, reverse=True)
        x = lax.while_loop(lambda x: x < 200, lambda x: x + xs[1], x)
        return lax.cond(x > 0, jax.checkpoint(jax.jit(lambda x: x * x)), jnp.negative, x), history

    x, xs = np.float16(0.3), np.float16([0.7, 1.1, 0.9])
    expected, history = x, []
    for item in xs[::-1]:
        expected, history = expected * item + xs[0], [expected, *history]
    while expected < 200:
        expected = expected + xs[1]
    for run in (pl.emulate(program), jax.jit(pl.emulate(program))):
        assert_same_bits(run(x, xs)[0], expected * expected)
        assert_same_bits(run(x, xs)[1], history)


def test_backward_products_are_emulated_on_either_side():
    def loss(a):
        return (reversed_gradient(a @ np.eye(8, dtype=np.float32)) * A).sum()

    expected = tf32(pl.matmul(-A, B, precision="tf32"))
    assert_same_bits(jax.grad(pl.emulate(loss))(A), expected)
    assert_same_bits(pl.emulate(jax.grad(loss))(A), expected)


def test_the_sums_that_grad_adds_are_emulated_too():
    def loss(weight):
        def advance(state, x):
            return jax.nn.relu(state * weight + abs(x)), None

        return lax.scan(advance, jnp.ones(8, weight.dtype), A.astype(weight.dtype))[0][0] * weight * weight

    weight, fields = np.float16(1.3), {"rounding": "NegInf"}
    outside = jax.grad(pl.emulate(loss, **fields))(weight)
    assert_same_bits(outside, pl.emulate(jax.grad(loss), **fields)(weight))
    assert outside != jax.grad(pl.emulate(loss))(weight)


def test_forward_and_second_derivatives_are_emulated():
    assert_same_bits(jax.jvp(pl.emulate(lambda a: a @ B), [A], [B])[1], pl.matmul(B, B, precision="tf32"))
    # Every product of the Hessian has an identity matrix on one side, and so only rounds the other.
    hessian = jax.hessian(pl.emulate(lambda x: (x * (A @ x)).sum()))(B[0])
    assert_same_bits(hessian, tf32(A) + tf32(A).T)


def test_vmap_gives_what_a_loop_gives():
    def program(x):
        return lax.while_loop(lambda x: x[0] < 9, lambda x: x * x + 1, x * B[0])

    expected = [pl.emulate(program)(row) for row in A]
    assert_same_bits(jax.vmap(pl.emulate(program))(A), expected)
    assert_same_bits(pl.emulate(jax.vmap(program))(A), expected)


def test_a_named_axis_can_be_summed_over():
    centred = jax.vmap(pl.emulate(lambda x: x - lax.psum(x, "batch")), axis_name="batch")(A[:4])
    assert_same_bits(centred, A[:4] - ((A[0] + A[2]) + (A[1] + A[3])))


def test_each_operation_and_each_key_draws_its_own_random_bits():
    def twice(key):
        narrow = pl.emulate(
            lambda x: (x.astype(jnp.bfloat16), x.astype(jnp.bfloat16)), rounding="Stochastic", key=key
        )
        return narrow(np.full(64, 1 + 2**-8, np.float32))

    keys = jax.random.split(jax.random.key(0))
    first, second = jax.vmap(twice)(keys)
    assert_same_bits(first[1], twice(keys[1])[0])
    assert (first != second).any()
    assert (first[0] != first[1]).any()


def test_a_jitted_function_follows_the_scope_and_an_inner_emulation_keeps_its_settings():
    square, x = jax.jit(pl.emulate(lambda x: x * x)), np.float32(1 + 2**-12)
    assert square(x) == 1 + 2**-11
    with pl.fpmode("PosInf"):
        assert square(x) == 1 + 2**-11 + 2**-23
    inner = pl.emulate(lambda x: x * x, rounding="NearestEven")
    assert pl.emulate(inner, rounding="PosInf")(x) == 1 + 2**-11


def test_a_traced_value_may_be_closed_over():
    with jax.checking_leaks():
        gradient = jax.grad(lambda a: pl.emulate(lambda b: (a @ b)[0, 0])(B))(A)
    assert_same_bits(gradient[0], tf32(B[:, 0]))


def test_float64_under_a_32_bit_trace_is_refused():
    with pytest.raises(TypeError, match="jax_enable_x64"):
        jax.jit(pl.emulate(lambda x: x, fmt="fp64"))(A)


@pl.fpmode(rounding="PosInf")
def add_upward(a, b):
    return a + b


def test_a_scope_inside_a_program_holds_for_its_own_lines():
    one, tiny, above = np.float32([1, 1e-10, 1 + 2**-23])

    def program(a, b):
        return add_upward(a, b), jax.jit(add_upward)(a, b), a + b

    for run in (pl.emulate(program), jax.jit(pl.emulate(program)), lambda *x: pl.blame(program)(*x).value):
        assert_same_bits(run(one, tiny), [above, above, one])
    assert_same_bits(jax.vmap(pl.emulate(program))(one[None], tiny[None]), [[above], [above], [one]])
    square = pl.fpmode("PosInf")(lambda x: x * above * above)
    assert jax.grad(pl.emulate(square))(one) == 1 + 3 * 2**-23
    with pl.fpmode("PosInf"):  # one outside yields to the emulation's own settings
        assert jax.jit(pl.emulate(jnp.add, rounding="NearestEven"))(one, tiny) == 1


def test_a_scope_inside_a_program_inherits_writes_knobs_and_is_never_dropped_in_silence():
    def product(x):
        with pl.using():
            before = x @ jnp.eye(8)
            pl.backends.cuda.matmul.fp32_precision = "ieee"
            return before, x @ jnp.eye(8)

    x = np.float32([4099])
    assert [result[0, 0] for result in pl.emulate(product)(np.tile(x, (8, 8)))] == [4100, 4099]
    assert pl.emulate(pl.using(chunk=8)(lambda x: x @ jnp.eye(1)), precision="bf16")(x) == 4096
    with pytest.warns(pl.IgnoredSettingWarning, match="fmt='bf16' is dropped"):
        pl.emulate(pl.using(fmt="bf16")(lambda x: x + x))(x)
    random = pl.fpmode("Stochastic")(lambda x: x.astype(jnp.bfloat16))
    with pytest.raises(ValueError, match="key="):
        pl.emulate(random)(x)
    assert len(set(pl.emulate(random, key=jax.random.key(0))(np.full(64, 1 + 2**-8, np.float32)))) == 2
    with pytest.raises(RuntimeError, match="plain function"):
        pl.emulate(lambda x: next(pl.fpmode("PosInf")(lambda: (yield x + x))()))(x)


@pytest.mark.slow
def test_a_key_for_each_call_moves_every_weight():
    @jax.jit
    def update(key, weights):
        return pl.emulate(lambda w: w + 1e-3, rounding="Stochastic", key=key)(weights)

    weights = jnp.ones(200, jnp.bfloat16)
    for key in jax.random.split(jax.random.key(0), 100):
        weights = update(key, weights)
    assert np.all(weights > 1)
    assert np.mean(np.float32(weights)) == pytest.approx(1.1, abs=0.01)
