"""Every notebook, as it is stored and as it runs in JupyterLab."""

import json
import re

import pytest
from front_end.harness import NOTEBOOKS

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def answers_a_control(panel):
    before = panel.results()
    for nudge in panel.nudges():
        panel.redraw(nudge)
        assert panel.outcome != "fault", panel.status.inner_text()
        if panel.outcome != "error" and panel.results() != before:
            return True
    return False


@pytest.mark.sweep
@each_notebook
def test_runs_and_every_panel_answers_a_control(jupyter_lab, path):
    with jupyter_lab.open(path) as notebook:
        assert notebook.run_all() == []
        assert notebook.panels
        for panel in notebook.panels:
            assert panel.outcome != "fault", panel.status.inner_text()
            assert not panel.element.locator("img:not([title])").count()
            height = panel.element.bounding_box()["height"]
            assert answers_a_control(panel)
            assert panel.element.bounding_box()["height"] == pytest.approx(height, abs=1)


@each_notebook
def test_reads_without_a_kernel(path):
    text = path.read_text("utf-8")
    cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "code"]
    remedy = f"Run scripts/refresh_notebooks.py {path.stem}"
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1)), remedy
    assert any("image/png" in output.get("data", {}) for cell in cells for output in cell["outputs"]), remedy
    assert not re.search(r"vnd\.jupyter\.widget|iopub\.|site-packages|ipykernel_\d", text), remedy
