"""PyTorch programs, against what an H100 computed for them."""

import functools
import itertools
import json

import numpy as np
import pytest
import torch_programs as programs
from judges import assert_same_bits

import precisionlab as pl

RECORDING = np.load(programs.RECORDING)
CASES = [
    (name, mode)
    for name in programs.PROGRAMS
    for mode in programs.MODES
    if np.isfinite(RECORDING.get(f"{name}/{mode}", np.nan)).all()
]
# cuDNN declined TF32 at this one shape, and took it at its neighbours. docs/pytorch.md tells of it.
UNFORESEEN = {("gru", "default"), ("gru", "tf32")}


@functools.cache
def emulated(name, mode):
    return programs.run(name, mode, around=pl.pytorch.emulate)


@pytest.mark.parametrize(("name", "mode"), CASES)
def test_the_error_is_within_a_factor_of_two_of_the_gpus(name, mode):
    exact = programs.run(name, mode, in_float64=True)
    ratio = programs.distance(emulated(name, mode), exact) / programs.distance(
        RECORDING[f"{name}/{mode}"], exact
    )
    assert (0.5 < ratio < 2) == ((name, mode) not in UNFORESEEN), ratio


@pytest.mark.parametrize("name", ["decoder", "encoder", "convolutional", "convolutional gradient", "lstm"])
def test_in_bf16_nine_tenths_of_the_bits_are_the_gpus(name):
    assert np.mean(emulated(name, "bf16") == RECORDING[f"{name}/bf16"]) > 0.9


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *itertools.product(["mean", "cumsum", "rotary"], programs.MODES),
        *itertools.product(["batch norm", "mlp", "decoder"], ["bf16", "fp16"]),
        ("decoder", "autocast"),
    ],
)
def test_sums_scans_norms_and_a_decoder_have_all_the_gpus_bits(name, mode):
    assert_same_bits(np.float32(emulated(name, mode)), RECORDING[f"{name}/{mode}"])


@pytest.mark.parametrize("name", ["mlp", "mlp gradient"])
def test_in_tf32_it_is_ten_times_closer_than_the_plain_cpu(name):
    gpu = RECORDING[f"{name}/tf32"]
    assert (
        programs.distance(emulated(name, "tf32"), gpu)
        < programs.distance(programs.run(name, "tf32"), gpu) / 10
    )


@pytest.mark.parametrize("dtype", programs.DTYPES)
def test_arithmetic_with_a_python_number_gives_the_gpus_bits(dtype):
    names = [
        name
        for name in programs.OPERATIONS
        if " / " in name or name in ("trunc", "floor", "x + 0.3", "0.3 - x")
    ]
    for name in names:
        with pl.pytorch.emulate():
            result = programs.operate(name, dtype)
        assert_same_bits(result, RECORDING[f"operation/{name}/{dtype}"])


def test_autocast_gives_the_gpus_dtypes():
    with pl.pytorch.emulate():
        recorded = json.loads(str(RECORDING["autocast"]))
        differing = {name for name, dtype in recorded.items() if programs.dtype_under_autocast(name) != dtype}
    # Later versions of PyTorch widen one operation that the recorded 2.11 did not.
    assert differing == {"rms_norm"}
