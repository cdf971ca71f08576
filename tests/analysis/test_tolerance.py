import warnings

import ml_dtypes
import numpy as np
import pytest
from judges import hopper

import precisionlab as pl
from precisionlab.testing import assert_matmul_close

SHAPES = ["128x512x128", "64x64x64", "96x200x40", "256x128x256"]
CLAIMS = {
    "jax_default": "tf32",
    "torch_tf32": "tf32",
    "jax_bf16": "bf16",
    "jax_highest": "ieee",
    "torch_ieee": "ieee",
}


def recorded(shape, name):
    return [hopper()[f"gemm_{shape}/{part}"] for part in (name, "a", "b")]


@pytest.mark.sweep(every=4)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", CLAIMS)
def test_recorded_products_pass_and_a_dropped_term_fails(shape, name):
    observed, a, b = recorded(shape, name)
    with warnings.catch_warnings(action="error"):
        assert_matmul_close(observed, a, b, precision=CLAIMS[name])
    with pytest.raises(AssertionError, match="outside the proved bound"):
        assert_matmul_close(observed - np.outer(a[:, 5], b[5]), a, b, precision=CLAIMS[name])
    if CLAIMS[name] != "ieee":
        with pytest.raises(AssertionError, match="fp32 operands"):
            assert_matmul_close(observed, a, b)


@pytest.mark.parametrize("fault", [0.5, np.nan, np.inf])
def test_the_worst_entry_is_named(fault):
    observed, a, b = recorded("64x64x64", "torch_ieee")
    observed = observed.copy()
    observed[3, 7] += fault
    observed[0, 0] += 0.01
    with pytest.raises(AssertionError, match=r"2 of 4096 entries .* \(3, 7\)"):
        assert_matmul_close(observed, a, b)


def test_the_worst_order_passes_and_twice_its_error_does_not():
    a = np.full((64, 64), 2.0**-24, np.float32)
    a[:, 0] = 1
    ones = np.ones_like(a)
    assert_matmul_close(ones, a, ones)  # left to right, every small term is lost
    with pytest.raises(AssertionError):
        assert_matmul_close(ones - 63 * 2.0**-24, a, ones)


def test_any_unit_split_or_tie_rule_passes():
    _, a, b = recorded("64x64x64", "torch_tf32")
    for fields in ({"chunk": 1}, {"operand_rounding": "NearestAway"}, {"precision": "ieee"}):
        assert_matmul_close(pl.matmul(a, b, **{"precision": "tf32"} | fields), a, b, precision="tf32")


def test_the_rounding_of_observed_to_its_own_dtype_is_allowed():
    observed, a, b = recorded("64x64x64", "torch_ieee")
    assert_matmul_close(observed.astype(ml_dtypes.bfloat16), a, b)
    with np.errstate(over="ignore"):
        assert_matmul_close((observed * 2**13).astype(np.float16), a * 2**13, b)
    with pytest.raises(AssertionError):
        assert_matmul_close(observed.astype(ml_dtypes.bfloat16).astype(np.float32), a, b)


def test_it_warns_when_a_pass_says_little():
    a = np.random.default_rng(0).random(20_000, np.float32)
    with pytest.warns(UserWarning, match="too wide to tell fp32 from tf32"):
        assert_matmul_close(a @ a, a, a)
    with pytest.warns(UserWarning, match="not checked"):
        assert_matmul_close(np.float32(0), a * 1e30, a * 1e30)
