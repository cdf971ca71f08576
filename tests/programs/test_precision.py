"""Who decides a product's precision: the operation, then the settings, then JAX's default."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from judges import assert_same_bits

import precisionlab as pl

# Its last bit survives only in fp32, and each narrower reading gives another value.
PROBE = np.float32(1 + 2**-9 + 3 * 2**-12 + 2**-23)
FP32, TF32, BF16, TWO_BF16_WORDS = PROBE.item(), 1.0029296875, 1.0, 1.002685546875
Preset = lax.DotAlgorithmPreset


def product(precision=None):
    return lambda x: jnp.matmul(jnp.full((8, 8), x), jnp.eye(8), precision=precision)[0, 0]


def convolution(x):
    return lax.conv(jnp.full((1, 8, 1), x), jnp.eye(8)[..., None], (1,), "VALID")[0, 0]


@pytest.mark.parametrize(
    ("precision", "fields", "expected"),
    [
        (None, {}, TF32),
        (None, {"precision": "ieee"}, FP32),
        (None, {"device": "v100"}, FP32),
        (None, {"registry": pl.Registry().set("cuda.matmul.fp32_precision", "ieee")}, FP32),
        ("highest", {"precision": "tf32"}, FP32),
        ("high", {"precision": "ieee"}, TF32),
        (None, {"device": "tpu"}, BF16),
        ("high", {"device": "tpu"}, TWO_BF16_WORDS),
        ("highest", {"device": "tpu"}, FP32),
        (Preset.TF32_TF32_F32, {"precision": "ieee"}, TF32),
        (Preset.F32_F32_F32, {}, FP32),
        (lax.DotAlgorithm(jnp.bfloat16, jnp.bfloat16, np.float32), {"device": "tpu"}, BF16),
    ],
)
def test_the_operation_wins_and_then_the_settings(precision, fields, expected):
    assert pl.emulate(product(precision), **fields)(PROBE).item() == expected


@pytest.mark.slow
@pytest.mark.sweep(every=2)
@pytest.mark.parametrize(
    ("preset", "device", "name"),
    [
        ("TF32_TF32_F32_X3", "h100", "tf32x3"),
        *((f"BF16_BF16_F32_X{n}", "tpu", f"bf16x{n}") for n in (3, 6, 9)),
    ],
)
def test_split_presets_run_the_split_product(preset, device, name):
    a, b = np.random.default_rng(0).normal(size=(2, 32, 32)).astype(np.float32)
    with jax.default_matmul_precision(preset):
        result = pl.emulate(jnp.matmul, device=device)(a[:, :1], b[:1])
        assert_same_bits(result, pl.matmul(a[:, :1], b[:1], device=device, precision=name))


def test_a_convolution_reads_its_own_cell_of_the_registry():
    registry = pl.Registry().set("cudnn.conv.fp32_precision", "ieee")
    with pl.using(registry=registry):
        assert pl.emulate(convolution)(PROBE).item() == FP32
        assert pl.emulate(product())(PROBE).item() == TF32
    assert pl.emulate(convolution)(PROBE).item() == TF32


def test_a_narrow_product_accumulates_in_fp32_and_rounds_to_its_result_type():
    x = np.array([16, 1, 0.5])
    assert pl.emulate(lambda x: x @ x, fmt="bf16")(x) == 258
    assert pl.emulate(lambda x: jnp.dot(x, x, preferred_element_type=np.float32), fmt="bf16")(x) == 257.25
