"""The panel for a user's own function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import precisionlab as pl
from precisionlab import widgets

POINTS = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)


def model(weights, x, label):
    hidden = x @ weights["w"]  # <b>
    return {"label": label, "out": [hidden * weights["gain"], hidden.argmax()]}


@pytest.mark.slow
def test_its_controls_reach_the_function_and_the_report_can_be_saved(tmp_path):
    arguments = {"w": POINTS.T, "gain": 2.0}, POINTS, "<script>"
    panel = widgets.explore(model, *arguments)
    first = panel.report.error
    assert first == pl.blame(model)(*arguments).error > 1e-5
    assert "# &lt;b&gt;" in panel.lines.value
    panel.controls["Pin"].value = True
    panel.controls["Generic"].value = "ieee"
    assert panel.report.error < 1e-6
    assert f"Pinned: {first:.2g}" in repr(panel)
    for label, choice in [
        ("Rounding mode", "Stochastic"),
        ("Device", "xe3p"),
        ("ISA set", "ALL;XE3P"),
        ("Format", "bf16"),
    ]:
        panel.controls[label].value = choice
        assert panel.outcome == "ok", panel
    assert panel.report.error > 1e-3

    panel.report.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "# &lt;b&gt;" in page
    assert panel.report.headline in page
    assert "xe3p" in page
    assert "src=" not in page


@pytest.mark.parametrize(
    ("function", "outcome", "words"),
    [
        (lambda x: None, "ok", "returns no array"),
        (lambda x: jnp.log(-abs(x)), "ok", "no reference"),
        (lambda x: jnp.asarray(x).at[0].apply(jnp.sin), "error", "Pass native="),
        (lambda x: np.sqrt(x), "fault", "use jnp"),
    ],
)
def test_it_says_what_it_cannot_show(function, outcome, words):
    panel = widgets.explore(function, POINTS)
    assert (panel.outcome, words in repr(panel)) == (outcome, True)


def test_a_panel_leaves_jaxs_options_as_they_were():
    before = dict(jax.config.values)
    widgets.explore(jnp.negative, POINTS)
    assert dict(jax.config.values) == before
