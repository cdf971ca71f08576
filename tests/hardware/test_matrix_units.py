"""Matrix instructions and whole products, against recordings of real GPUs."""

import dataclasses
import os
from pathlib import Path

import numpy as np
import pytest
from judges import assert_same_bits, hopper

import precisionlab as pl
from precisionlab.floats.formats import FP16, FP32
from precisionlab.hardware.devices import DEVICES, Device, Instruction, Vendor
from precisionlab.hardware.unit import ErrorTerms, MatrixUnit

TILES = [name.removesuffix("/d") for name in hopper() if name.endswith("/d")]
XLA_SPLIT = {"chunk": 32, "combine": "strided"}


def in_blocks(terms):
    return [set(terms[first : first + 8]) for first in range(0, len(terms), 8)]


def in_xlas_tree(chain):
    chunks = [chain(range(200)[first : first + 28]) for first in range(0, 200, 28)]
    return pl.Order([[[chunks[i], chunks[i + 2]], [chunks[i + 4], chunks[i + 6]]] for i in (0, 1)])


VECTORS = os.environ.get("PRECISIONLAB_VECTORS")
PUBLIC_SETS = [
    f"{device}_{formats}"
    for device, sets in {
        "v100": "fp16_fp16 fp16_fp32",
        "a100": "fp16_fp16 fp16_fp32 bf16_fp32 tf32_fp32",
        "ada": "fp16_fp16 fp16_fp32 bf16_fp32 tf32_fp32 e4m3_fp16 e4m3_fp32 e5m2_fp16 e5m2_fp32",
        "h100": "fp16_fp16 fp16_fp32 bf16_fp32 tf32_fp32 e4m3_fp32 e5m2_fp32",
        "b200": "fp16_fp16 fp16_fp32 bf16_fp32 tf32_fp32",
    }.items()
    for formats in sets.split()
]


@pytest.mark.sweep(every=3)
@pytest.mark.parametrize("name", TILES)
def test_hopper_tiles(name):
    a, b, c, d = (hopper()[f"{name}/{part}"] for part in "abcd")
    assert_same_bits(pl.mma(a, b, c, device="h100", operand_fmt=name.split("_")[1]), d, c)


@pytest.mark.sweep(every=2)
@pytest.mark.parametrize("mode", ["rn", "rz", "rm", "rp"])
def test_hopper_fp64_tiles(mode):
    a, b, c, d = (hopper()[f"mma_fp64_k16/{part}"] for part in ("a", "b", "c", f"d_{mode}"))
    assert_same_bits(pl.mma(a, b, c, device="h100", operand_fmt="fp64", rounding=mode), d)


@pytest.mark.sweep(every=12)
@pytest.mark.skipif(
    not VECTORS, reason="PRECISIONLAB_VECTORS does not name Khattak and Mikaitis's recordings"
)
@pytest.mark.parametrize("name", PUBLIC_SETS)
def test_public_recordings(name):
    device, fmt, accumulator = name.split("_")
    data = np.load(Path(VECTORS) / f"{name}.npz")
    a, b, c = data["a"][:, None], data["b"][..., None], data["c"][:, None, None]
    assert_same_bits(
        pl.mma(a, b, c, device=device, operand_fmt=fmt, accumulator=accumulator)[:, 0, 0], data["d"]
    )


@pytest.mark.sweep(every=9)
@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("128x512x128/torch_tf32", {"precision": "tf32", "chunk": 64}),
        ("64x64x64/torch_tf32", {"precision": "tf32", "chunk": 32}),
        ("64x64x64/jax_default", {"framework": "jax"}),
        ("64x64x64/jax_bf16", {"fmt": "bf16"}),
        ("256x128x256/torch_tf32", {"precision": "tf32"}),
        (
            "256x128x256/jax_default",
            {"framework": "jax", "chunk": 32, "combine": "pairwise", "operand_rounding": "rna"},
        ),
        ("256x128x256/jax_bf16", {"precision": "bf16", "chunk": 32, "combine": "pairwise"}),
        ("64x64x64/jax_highest", {}),
        ("64x64x64/torch_ieee", {}),
        ("256x128x256/torch_ieee", {}),
        ("256x128x256/jax_highest", {"chunk": 32, "combine": "pairwise"}),
        ("128x512x128/torch_ieee", {"chunk": 64}),
        ("128x512x128/jax_default", {"precision": "tf32", "operand_rounding": "rna", **XLA_SPLIT}),
        ("128x512x128/jax_bf16", {"precision": "bf16", **XLA_SPLIT}),
        ("128x512x128/jax_highest", XLA_SPLIT),
        ("96x200x40/jax_bf16", {"precision": "bf16", **XLA_SPLIT}),
        ("96x200x40/torch_ieee", {"chunk": 16}),
        ("96x200x40/jax_highest", {"order": in_xlas_tree(list)}),
        ("96x200x40/jax_default", {"precision": "tf32", "order": in_xlas_tree(in_blocks)}),
        ("96x200x40/torch_tf32", {"precision": "tf32", "chunk": 12}),
    ],
)
def test_whole_library_products(name, fields):
    a, b = (hopper()[f"gemm_{name.split('/')[0]}/{part}"] for part in "ab")
    assert_same_bits(pl.matmul(a, b, **fields), hopper()[f"gemm_{name}"])


@pytest.mark.slow
def test_a_larger_accumulator_can_give_a_smaller_sum():
    a = np.full(16, 2.0**-13)
    assert pl.mma(a, a, 1 - 2**-24, device="h100", operand_fmt="fp16") == 1 + 2**-23
    assert pl.mma(a, a, 1, device="h100", operand_fmt="fp16") == 1


def test_the_widest_block_does_not_overflow_its_integers():
    for device, fmt, count, value in [("h100", "fp16", 16, 2 - 2**-10), ("b200", "e4m3", 32, 1.875)]:
        a = np.full(count, value)
        assert pl.mma(a, -a, -1.5, device=device, operand_fmt=fmt) == -count * value**2 - 1.5


def test_an_overflow_counts_only_in_a_block_before_an_infinite_product():
    a = np.zeros((4, 16), np.float32)
    a[0, [0, 8]] = a[1, [0, 1]] = a[2, [8, 0]] = 2.0**127, -np.inf
    a[3, 0] = 2.0**127
    result = pl.mma(a, np.full(16, 4.0), device="h100", operand_fmt="tf32")
    assert_same_bits(result, [np.nan, -np.inf, -np.inf, np.inf])


def test_turing_keeps_one_more_bit_than_volta():
    a, b = [1, 2**-12, 2**-12], [1, 2**-12, 2**-12]
    assert pl.mma(a, b, device="v100", operand_fmt="fp16") == 1
    assert pl.mma(a, b, device="t4", operand_fmt="fp16") == 1 + 2**-23


@dataclasses.dataclass(frozen=True)
class Halving(MatrixUnit):
    """No real unit is like this one, so no other's bound or bits could pass for its own."""

    description, bias, block = "a halver", "it halves", 1

    def multiply_accumulate(self, a, b, start, operand_fmt, result, key):
        return start + (a[..., None] * b[..., None, :]).sum(0) / 2

    def error_terms(self, size, operand_fmt, result):
        return ErrorTerms(0 * size.terms + 0.5, 0, 0, 0, result.fmt.largest, is_ieee=False)


@pytest.mark.slow
def test_a_new_kind_of_unit_needs_only_a_class_and_a_row(monkeypatch):
    row = Instruction(FP16, FP32, "assumed", Halving())
    monkeypatch.setitem(DEVICES, "trial", Device("trial", "Trial", Vendor("Trial"), "cuda", (row,)))
    a, b = np.random.default_rng(0).integers(1, 99, (2, 8, 8)).astype(np.float16)
    exact = a.astype(float) @ b
    assert_same_bits(pl.matmul(a, b, device="trial"), exact / 2)
    assert pl.error_bound(a, b, device="trial") == pytest.approx(exact / 2)
    assert "unit is assumed to be a halver" in str(pl.explain(device="trial", fmt="fp16"))
    # It obeys CUDA's cells of the registry, and yet has none of NVIDIA's habits.
    assert pl.explain("div", device="trial", framework="jax").division == "ieee"
    assert pl.identify(a, b, np.float32(exact / 2), progress=False)[0].settings.device == "trial"


def test_a_unit_cannot_leave_out_its_bound():
    with pytest.raises(TypeError, match="error_terms"):
        type("Lazy", (MatrixUnit,), {"multiply_accumulate": print})()


def test_the_tpu_is_assumed_to_be_an_fma_chain():
    a, b = pl.round_to(np.random.default_rng(0).standard_normal((2, 9, 9), np.float32), "bf16")
    assert_same_bits(pl.mma(a, b, device="tpu", operand_fmt="bf16"), pl.matmul(a, b, kernel="elementwise"))
    assert pl.explain(device="tpu", precision="bf16").evidence == "assumed"
    assert pl.matmul([2.0**-130], [2.0**30], device="tpu", precision="bf16") == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "a100", "operand_fmt": "e4m3"}, "only for fp16, bf16, tf32, fp64"),
        ({"device": "cpu", "operand_fmt": "bf16"}, "no matrix unit"),
        ({"device": "h100", "operand_fmt": "bf16", "accumulator": "fp16"}, "accumulates bf16 in fp32"),
        ({"device": "h100", "operand_fmt": "tf32", "rounding": "PosInf"}, "Only fp64"),
        ({"device": "h100", "operand_fmt": "fp64", "rounding": "rna"}, "Only fp64"),
        ({"device": "h100", "operand_fmt": "tf32", "c": [1, 2]}, "`c` has shape"),
    ],
)
def test_what_an_instruction_lacks_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        pl.mma([[1.0]], [[1.0]], **options)
