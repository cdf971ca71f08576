import ml_dtypes
import numpy as np
import pytest
from judges import assert_same_bits, hopper

import precisionlab as pl

A, B = (hopper()[f"gemm_128x512x128/{part}"] for part in "ab")


def test_a_recorded_pytorch_product(capsys):
    observed = hopper()["gemm_128x512x128/torch_tf32"]
    found = pl.identify(A, B, observed)
    assert str(found) == (
        "TF32, operands rounded to nearest even, Hopper or Blackwell unit, K in chunks of 64: "
        "16384 of 16384 entries"
    )
    assert [candidate.settings.device for candidate in found.ties] == ["h100", "b200"]
    assert_same_bits(pl.matmul(A, B, settings=found[0].settings), observed)
    assert "Matrix units" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("jax_default", "ties away, Hopper or Blackwell unit, K in chunks of 32, added in strided"),
        ("torch_ieee", "FP32, an FMA chain"),
    ],
)
def test_other_recorded_products(name, words):
    found = pl.identify(A, B, hopper()[f"gemm_128x512x128/{name}"], progress=False)
    assert found.is_exact
    assert words in str(found)


def test_another_device_with_an_fp16_result():
    settings = pl.Settings(device="v100", precision="fp16", accumulator="fp16")
    found = pl.identify(A, B, pl.matmul(A, B, settings=settings).astype(np.float16), progress=False)
    assert (found[0].match, found[0].settings.device, found[0].settings.accumulator) == (1, "v100", "fp16")


def test_rounding_is_told_from_a_bug():
    rounded = [pl.round_to(x, "tf32", "Zero").astype(float) for x in (A, B)]
    unknown_kernel = np.matmul(*rounded).astype(np.float32)
    found = pl.identify(A, B, unknown_kernel, progress=False)
    assert (found.is_exact, found.within_bound) == (False, True)
    assert "closest family is TF32, operands rounded toward zero" in str(found)
    assert [each.match for each in found] == sorted((each.match for each in found), reverse=True)

    unknown_kernel[5, 9] += 1
    found = pl.identify(A, B, unknown_kernel, progress=False)
    assert not found.within_bound
    assert "(5, 9)" in str(found)


def test_ties_are_reported_as_ties():
    a, b = np.round(A * 4), np.round(B * 4)
    found = pl.identify(a, b, a @ b, progress=False)
    assert "A tie" in str(found)
    assert len({each.settings.precision or each.settings.fmt for each in found.ties}) > 1


def test_a_format_that_no_unit_takes():
    a = A[:4, :8].astype(ml_dtypes.float8_e3m4)
    assert "an FMA chain" in str(pl.identify(a, a.T, pl.matmul(a, a.T), progress=False))


def test_bad_shapes():
    with pytest.raises(ValueError, match="`observed` has shape"):
        pl.identify(A, B, A)
    with pytest.raises(ValueError, match="empty"):
        pl.identify(A[:0], B, A[:0] @ B)
