"""The GPU's own elementary functions, against what a Hopper GPU gave."""

import importlib.resources

import function_digests as digests
import gmpy2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from judges import assert_same_bits, mpfr, run_python

import precisionlab as pl
from precisionlab.programs.device import cuda_math
from precisionlab.programs.jax.rules.entrywise import AS_IN_CUDA

RECORDED = digests.recorded()
# Those of +0, -0 and the two infinities, which are one operand each.
SPECIAL_CLASSES = [bits % digests.CLASSES for bits in (0, 0x80000000, 0x7F800000, 0xFF800000)]


@pytest.mark.parametrize("name", cuda_math.FUNCTIONS)
@pytest.mark.parametrize(
    "remainder",
    [SPECIAL_CLASSES[1], *(pytest.param(x, marks=pytest.mark.slow) for x in SPECIAL_CLASSES[::2])],
)
def test_four_million_operands_of_every_size_have_the_gpus_bits(name, remainder):
    assert digests.digest(cuda_math.evaluate(name, digests.operands(remainder))) == RECORDED[name][remainder]


@pytest.mark.parametrize("remainder", [20, 512], ids=["the last bit of pi", "a step that rounds once"])
def test_the_sine_has_the_gpus_bits_where_one_operand_in_a_billion_depends_on(remainder):
    assert (
        digests.digest(cuda_math.evaluate("sin", digests.operands(remainder))) == RECORDED["sin"][remainder]
    )


def test_a_digest_sees_one_last_bit_and_the_sign_of_a_zero():
    x = np.float32([0, 1, 2, np.nan])
    others = np.float32([-0.0, 1, 2, np.nan]), np.float32([0, 1, 2 + 2**-22, np.nan]), x[[0, 2, 1, 3]]
    assert len({digests.digest(each) for each in (x, *others)}) == 4


def test_the_tables_are_small():
    package = importlib.resources.files("precisionlab")
    tables = "programs/device/data/hopper_functions.json", "hardware/data/hopper_reciprocal.npz"
    assert sum(len(package.joinpath(each).read_bytes()) for each in tables) < 1.5e6


@pytest.mark.slow
def test_a_table_is_loaded_when_it_is_first_needed():
    printed = run_python("""
        import jax.numpy as jnp, precisionlab as pl
        from precisionlab.programs.device import special_unit
        for function in (jnp.sin, jnp.exp):
            pl.emulate(function)(jnp.ones(3))
            print(special_unit._tables.cache_info().currsize)
    """)
    assert printed.split() == ["0", "1"]


def test_jax_takes_them_just_where_the_recording_shows_the_same_bits():
    taken = {f"{name}/{dtype}" for dtype, names in AS_IN_CUDA.items() for name in names}
    assert taken == set(RECORDED["the same in JAX"])


@pytest.mark.parametrize(
    "around", [lambda function: function, jax.jit, jax.vmap], ids=["plain", "jit", "vmap"]
)
def test_a_jax_program_has_the_gpus_bits(around):
    x = digests.operands(7)
    assert digests.digest(np.asarray(around(pl.emulate(jnp.exp))(x))) == RECORDED["exp"][7]


@pytest.mark.slow
def test_under_jit_a_chain_of_functions_compiles_to_code_of_its_own_length():
    def size(count):
        def chain(x):
            for _ in range(count):
                x = jnp.exp(x) / 4
            return x

        return len(
            jax.jit(pl.emulate(chain, division="ieee")).lower(np.ones(8, np.float32)).compile().as_text()
        )

    assert size(12) < 8 * size(2)


def test_in_16_bits_the_fp32_result_is_rounded():
    x = digests.all_halves(jnp.float16)
    with np.errstate(invalid="ignore"):
        expected = cuda_math.evaluate("sin", np.float32(x)).astype(np.float16)
    assert_same_bits(pl.emulate(jnp.sin)(x), expected)


def test_a_report_says_which_functions_are_the_gpus_own():
    def evidence(**fields):
        report = pl.blame(lambda x: jnp.exp(x) + jnp.tanh(x), **fields)(np.float32([0.3, 1.7]))
        return {rule.name: rule.evidence for rule in report.rules}

    assert evidence() == {"`exp`": "recorded", "`tanh`": "assumed"}
    assert evidence(device="a100") == evidence(rounding="Zero") == {"`exp`": "assumed", "`tanh`": "assumed"}


def test_blame_charges_a_function_for_its_approximation():
    x = np.random.default_rng(0).uniform(1, 4, 64).astype(np.float32)
    report = pl.blame(jax.lax.rsqrt)(x)
    nearest = np.float32([mpfr(gmpy2.rec_sqrt, "fp32", "NearestEven", each) for each in x])
    assert 0 < np.abs(report.value.view(np.int32) - nearest.view(np.int32)).max() <= 2
    assert report.error > pl.blame(jax.lax.rsqrt, device="cpu")(x).error
