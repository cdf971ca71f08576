"""The main panel, without a browser."""

import logging
import re

import jax
import numpy as np
import pytest

import precisionlab as pl
from precisionlab import widgets
from precisionlab.controls.settings import FIELDS
from precisionlab.course.kit.markup import plain_text
from precisionlab.course.kit.products import operands
from precisionlab.course.main_panel.experiment import product_error
from precisionlab.course.main_panel.presets import PRESETS, VIEWS


@pytest.fixture(scope="module")
def shared_panel():
    return widgets.lab()


@pytest.fixture
def panel(shared_panel):
    shared_panel.controls["Reset"].click()
    return shared_panel


def shown(panel):
    """The results on display, by name."""
    assert panel.outcome == "ok", panel
    return dict(re.findall(r'data-value="([^"]*)">([^<]*)', panel.status.value + panel.bits.value))


def is_tf32_sized(panel):
    return float(shown(panel)["error"]) > 1e-5


def test_it_opens_on_a_loss_of_accuracy(panel):
    assert is_tf32_sized(panel)


@pytest.mark.parametrize(
    ("preset", "has_symptom", "control", "cure"),
    [
        ("XPU flag", is_tf32_sized, "XPU flag (mkldnn.allow_tf32)", False),
        ("x / x", lambda panel: shown(panel)["trunc(x / x)"] == "0", "Division", "ieee"),
        ("TF32 rounding", lambda panel: shown(panel)["low"] == "64", "Operand rounding", "NearestEven"),
        ("Ignored mode", lambda panel: shown(panel)["missed"] != "0", "Kernel", "elementwise"),
        ("XE3P", lambda panel: not is_tf32_sized(panel), "ISA set", "ALL;XE3P"),
    ],
    ids=list(PRESETS),
)
def test_each_preset_shows_its_trouble_and_its_advice_cures_it(panel, preset, has_symptom, control, cure):
    panel.controls[preset].click()
    assert has_symptom(panel)
    panel.controls[control].value = cure
    assert not has_symptom(panel)


def test_sliders_never_compile(panel, caplog):
    def compilations(action):
        panel.update()
        caplog.clear()
        with jax.log_compiles(), caplog.at_level(logging.WARNING):
            action()
        return caplog.text.count("Compiling")

    def move_sliders():
        for slider in panel.sliders.values():
            for index in (0, len(slider.options) - 1):
                slider.index = index
                assert panel.outcome == "ok"

    assert compilations(lambda: jax.jit(lambda x: x + 1)(1.0))
    assert not compilations(move_sliders)
    panel.controls["Ignored mode"].click()
    assert not compilations(move_sliders)


def test_padding_changes_neither_the_error_nor_the_bound():
    a, b = operands(6, spread=3, cancellation=2)
    padded, bare = (product_error(a[:, :k], b[:k], 6, pl.Settings()) for k in (None, 6))
    np.testing.assert_array_equal(padded.error, bare.error)
    np.testing.assert_allclose(padded.bound, bare.bound, rtol=1e-12)


@pytest.mark.parametrize("digits", range(5))
def test_the_data_cancels_as_many_digits_as_asked(digits):
    a, b = operands(64, 3, digits, "float64")
    np.testing.assert_allclose(a @ b / (abs(a) @ abs(b)), 10.0**-digits, rtol=1e-9)


@pytest.mark.parametrize("preset", ["Reset", "XPU flag", "x / x", "Ignored mode"])
def test_no_control_is_dead_without_the_plan_saying_why(panel, preset, monkeypatch):
    monkeypatch.setattr(panel, "draw", lambda: panel._show_plan(panel.view.value))
    panel.controls[preset].click()
    start, plan = panel.settings, panel.plan.value
    fields = {field.label: name for name, field in FIELDS.items()}
    for control in panel._bindings:
        options = dict(control.options).values() if control.has_trait("options") else (False, True)
        for option in () if control.disabled else options:
            control.value = option
            is_mentioned = f'data-field="{fields.get(control.description, "registry")}"' in panel.plan.value
            has_changed = panel.plan.value != plan
            assert panel.outcome != "fault", panel
            assert panel.settings == start or has_changed or is_mentioned, (control.description, option)
            panel.settings = start


def test_the_chain_shows_which_cell_won(panel):
    panel.controls["Op (matmul)"].value = "ieee"
    assert "fp32_precision = tf32 (ignored) → cudnn = none → ✓ cuda.matmul = ieee (wins)" in repr(panel)


def test_a_refused_choice_springs_back(panel):
    panel.controls["Backend"].value = "bf16"
    assert panel.outcome == "error"
    assert panel.controls["Backend"].value == "none"


@pytest.mark.parametrize(("policy", "outcome"), [("raise", "error"), ("warn", "warning")])
def test_a_dropped_mode_is_reported_in_the_panel(panel, policy, outcome):
    panel.controls["Ignored mode"].click()
    panel.controls["If ignored"].value = policy
    assert panel.outcome == outcome
    assert "takes no fpmode" in panel.status.value
    assert "rounding (ignored)" in panel.plan.value


@pytest.mark.parametrize(
    ("preset", "fields", "names"),
    [
        ("XPU flag", {}, ["error", "bound"]),
        ("Ignored mode", {}, ["missed"]),
        ("x / x", {}, ["x / x"]),
        ("x / x", {"fmt": pl.Format(6, 5), "rounding": "Stochastic", "division": "reciprocal"}, ["x / x"]),
    ],
)
def test_the_python_prints_the_numbers_on_display(panel, capsys, preset, fields, names):
    panel.controls[preset].click()
    panel.controls["Cancelled digits"].value = 1
    panel.settings = panel.settings.replace(**fields)
    exec(plain_text(panel.python.value), {})
    printed = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert printed == [float(shown(panel)[name]) for name in names]


def test_it_takes_settings_and_keywords():
    asked = pl.Settings(device="cpu", isa="XE2;XEHP", size_limit=1)
    panel = widgets.lab(settings=asked, chunk=3)
    assert panel.settings == asked.replace(chunk=3)
    assert panel.outcome == "error"
    assert "size_limit" in repr(panel)


@pytest.mark.parametrize("view", [VIEWS[0], VIEWS[2]])
def test_overflow_and_nan_are_shown(panel, view):
    def overflow():
        panel.settings = pl.Settings(device="cpu", fmt="e4m3")
        panel.view.value, panel.x.value, panel.controls["Spread, bits"].value = view, "1e400", 12

    panel.update(overflow)
    assert shown(panel).get("x / x") == "nan" if view == VIEWS[2] else int(shown(panel)["overflowed"]) > 0
