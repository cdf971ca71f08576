from pathlib import Path

import numpy as np

import precisionlab as pl
from precisionlab import widgets
from precisionlab.course.detective.experiment import h100_product, try_guess


def test_the_shipped_product_is_the_recording():
    assert set(h100_product()) == {"a", "b", "torch_tf32", "torch_ieee", "jax_default", "jax_bf16"}
    with np.load(Path(__file__).parents[1] / "data" / "hopper.npz") as recording:
        for name, array in h100_product().items():
            np.testing.assert_array_equal(array, recording[f"gemm_128x512x128/{name}"], strict=True)
            assert not array.flags.writeable


def test_the_clues_lead_to_every_bit():
    panel = widgets.detective()
    assert "1,336 of 16,384 entries have the H100's bits. The median distance is 3 ulps" in repr(panel)
    panel.controls["Device"].value = "h100"
    assert repr(panel).startswith("0 of 16,384 entries have the H100's bits. The median distance is 39 ulps")
    panel.controls["Chunk"].value = 64
    assert "Solved. 16,384 of 16,384" in repr(panel)
    older = try_guess("torch_tf32", panel.settings.replace(device="a100"))
    assert (older.matches, np.median(older.ulps_apart)) == (2, 3)
    assert np.median(try_guess("torch_tf32", pl.Settings()).ulps_apart) == 121


def test_the_puzzle_rejects_the_settings_of_pytorch():
    assert widgets.detective_puzzle.check(pl.Settings(precision="tf32", chunk=64)).outcome == "wrong"
    assert widgets.detective_puzzle.check("tf32").outcome == "wrong"
