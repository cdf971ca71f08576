"""Linear algebra, FFTs, complex numbers and solvers run with no `native=`, and `blame` sees into them."""

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from judges import assert_same_bits

import precisionlab as pl

A = np.random.default_rng(0).normal(size=(6, 6)).astype(np.float32)
S, Z = A @ A.T + 6 * np.eye(6, dtype=np.float32), A + 1j * A.T
SEPARATED = S + np.diag(np.float32(range(0, 60, 10)))  # so that its eigenvectors are well conditioned
HILBERT = 1 / np.float32(np.arange(6)[:, None] + np.arange(6) + 1)


def flat(tree):
    return np.concatenate([np.ravel(x).astype(complex) for x in jax.tree.leaves(tree)])


def distance(x, y):
    return np.linalg.norm(flat(x) - flat(y)) / np.linalg.norm(flat(y))


def decay(solver):
    term, controller = diffrax.ODETerm(lambda t, y, _: -y * y), diffrax.PIDController(1e-4, 1e-4)
    return lambda y: diffrax.diffeqsolve(term, solver, 0, 1, 0.25, y, stepsize_controller=controller).ys


def checkpointed(x):
    return eqx.internal.while_loop(
        lambda x: x[0] < 9, lambda x: x * x + 1, x, max_steps=8, kind="checkpointed"
    )


def ragged(a, b):
    return lax.ragged_dot(a, b.reshape(3, 6, 2), jnp.array([2, 0, 3]))


PROGRAMS = {
    "solve": (jnp.linalg.solve, S, A),
    "cholesky": (jnp.linalg.cholesky, S),
    "qr": (jnp.linalg.qr, A),
    "svd": (lambda a: jnp.linalg.pinv(a[:, :4]), A),
    "fft": (lambda x: jnp.abs(jnp.fft.ifft(jnp.fft.fft(x) ** 2)), A),
    "gradient of eigh": (jax.grad(lambda a: (jnp.linalg.eigh(a)[1] ** 4).sum()), SEPARATED),
    "cg": (lambda a, b: jax.scipy.sparse.linalg.cg(a, b)[0], S, A[0]),
    "complex solve": (jnp.linalg.solve, Z, Z[0]),
    "ragged_dot": (
        lambda a, b: (ragged(a, b), jax.grad(lambda *x: (ragged(*x) ** 2).sum(), (0, 1))(a, b)),
        A,
        A,
    ),
    "complex functions": (lambda z: (z / (z.T + 9), z**-3, jnp.sqrt(z), jnp.exp(z), z == z.T, z.conj()), Z),
    "complex sums": (
        lambda z: (z.mean(0), z.cumsum(1), z.prod(0), jnp.asarray(z).at[np.zeros(2, int)].add(1j)),
        Z,
    ),
    "complex gradient": (jax.grad(lambda z: jnp.abs(z @ z + jnp.polyval(z[0], z / 2)).sum()), Z),
    "reduce": (lambda a: lax.reduce(a, 0.0, lambda x, y: x + y - x * y / 8, (1,)), A),
    "Equinox's loop": (jax.grad(lambda x: checkpointed(x).sum()), np.abs(A[0])),
    "Tsit5": (decay(diffrax.Tsit5()), np.abs(A[0])),
}


@pytest.mark.slow
@pytest.mark.sweep(every=4)
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_runs_and_its_error_is_measured_against_float64(name):
    function, *arguments = PROGRAMS[name]
    report = pl.blame(function, precision="ieee", progress=False)(*arguments)
    with jax.enable_x64(True):
        exact = jax.jit(function)(*(x.astype(np.result_type(x, float)) for x in arguments))
    assert np.array_equal(flat(report.value), flat(pl.emulate(function, precision="ieee")(*arguments)))
    assert 0 < distance(report.value, exact) < 1e-5
    # Where something went unmeasured, the reference may keep a rounding of the program's.
    assert distance(report.reference, exact) < (1e-6 if report.unmeasured else 1e-13)
    assert sum(row.share for row in report.rows) == pytest.approx(1)


def test_a_routine_is_labelled_and_charged_to_its_line():
    def solve(a):
        doubled = a * 2
        return jnp.linalg.solve(doubled, jnp.ones(6))

    report = pl.blame(solve)(HILBERT)
    assert report.error == pytest.approx(
        distance(report.value, np.linalg.solve(2.0 * HILBERT.astype(float), np.ones(6))), rel=1e-4
    )
    assert report.error > 1e-4
    assert [row.source for row in report.rows] == ["return jnp.linalg.solve(doubled, jnp.ones(6))"]
    assert "`lu` at test_scientific.py" in str(report)
    assert "this machine's own" in report.rules[0].text


@pytest.mark.parametrize("factor", [jnp.linalg.eigh, jnp.linalg.svd, jnp.linalg.eig])
def test_the_sign_of_an_eigenvector_is_no_error(factor):
    assert 0 < pl.blame(factor)(Z + Z.conj().T).error < 1e-5


def test_a_routine_refuses_a_mode_that_it_cannot_honour():
    with pytest.raises(pl.IgnoredSettingError, match=r"`fft` at .*rounding='PosInf'.*pl.using"):
        pl.emulate(jnp.fft.fft, rounding="PosInf")(Z)
    with pytest.warns(pl.IgnoredSettingWarning, match="flush_to_zero=True"):
        pl.emulate(jnp.fft.fft, flush_to_zero=True, on_ignored="warn")(Z)
    scoped = pl.using(rounding="NearestEven")(lambda z: jnp.fft.fft(z))
    assert np.array_equal(pl.emulate(scoped, rounding="PosInf")(Z), jnp.fft.fft(Z))


def test_each_real_step_of_complex_arithmetic_is_rounded_as_asked():
    a, b, c, d = A[:4]
    up = {"rounding": "PosInf"}
    product = pl.emulate(jnp.multiply, **up)(a + 1j * b, c + 1j * d)
    assert_same_bits(product.real, pl.sub(pl.mul(a, c, **up), pl.mul(b, d, **up), **up))
    assert_same_bits(product.imag, pl.add(pl.mul(a, d, **up), pl.mul(b, c, **up), **up))
    low, high = (pl.emulate(jnp.exp, rounding=mode)(Z).view("f") for mode in ("NegInf", "PosInf"))
    exact = np.exp(Z.astype(complex)).view(float)
    assert np.all((low < exact) & (exact < high) & (np.nextafter(low, np.inf) == high))


def test_complex_division_meets_zero_infinity_and_huge_numbers():
    a, b = np.complex64([[1 + 1j, 1 + 1j, 3e30 + 4e30j], [0, np.inf, 3e30 - 4e30j]])
    np.testing.assert_allclose(
        pl.emulate(jnp.divide)(a, b), [complex(np.inf, np.inf), 0, -0.28 + 0.96j], 1e-6
    )


def test_shares_pass_through_complex_numbers():
    def spectrum(x, y):
        coarse = x.astype(jnp.bfloat16).astype(jnp.float32)
        fine = y.astype(jnp.float16).astype(jnp.float32)
        return jnp.fft.fft(lax.complex(coarse, 0 * x) * 1j), jnp.fft.fft(lax.complex(0 * y, fine)).conj() * 8

    # An FFT scales every vector's length alike.
    coarse, fine = (np.sum((x.astype(dtype) - x) ** 2) for x, dtype in ((A, jnp.bfloat16), (S, np.float16)))
    shares = {row.source.split()[0]: row.share for row in pl.blame(spectrum)(A, S).rows}
    assert shares["coarse"] == pytest.approx(coarse / (coarse + 64 * fine), rel=0.01)
