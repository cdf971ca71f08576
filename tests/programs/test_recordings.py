"""Whole programs, against what a Hopper GPU computed for them."""

import runpy
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from judges import assert_same_bits

import precisionlab as pl

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "record_programs.py"))
RECORDING = dict(np.load(SCRIPT["RECORDING"]))


@pytest.mark.sweep(every=4)
@pytest.mark.parametrize("program", SCRIPT["PROGRAMS"], ids=lambda program: program.__name__)
def test_the_emulation_is_ten_times_closer_to_the_gpu_than_plain_jax(program):
    plain, emulated = SCRIPT["distances"](program, RECORDING, "fp32")
    assert emulated < plain / 10


@pytest.mark.parametrize("name", ["attention", "pairwise_distances", "transformer"])
def test_bf16_programs_match_the_gpu_bit_for_bit(name):
    result = pl.emulate(SCRIPT[name], fmt="bf16")(*SCRIPT["inputs_of"](SCRIPT[name], RECORDING))
    assert_same_bits(SCRIPT["flatten"](result), RECORDING[f"{name}/bf16, strict"])


def test_a_scatter_rounds_after_every_update_as_on_the_gpu():
    def scatter(halves):
        return jnp.zeros(2, halves.dtype).at[np.zeros(600, int)].add(halves)

    assert_same_bits(pl.emulate(scatter, fmt="bf16")(np.full(600, 0.5)), RECORDING["scatter_of_halves"])
