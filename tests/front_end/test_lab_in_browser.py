"""The main panel in JupyterLab shows the numbers that the library computes."""

import numpy as np
from front_end.harness import ROOT

import precisionlab as pl
from precisionlab.course.kit.products import operands


def test_the_screen_shows_what_the_library_computes(jupyter_lab):
    a, b = operands(1024, spread=3)
    size, seen = abs(pl.exact_matmul(a, b)), []

    def check(**fields):
        error = pl.matmul_error(pl.matmul(a, b, **fields), a, b)
        assert panel.value("error") == f"{np.max(abs(error) / size):.2e}"
        assert panel.value("bound") == f"{np.max(pl.error_bound(a, b, **fields) / size):.2e}"
        assert panel.value("low") == str(np.sum(error < 0))
        assert pl.explain(**fields).summary in panel.element.inner_text()
        assert panel.element.bounding_box()["height"] == height
        seen.append(panel.value("error"))

    with jupyter_lab.open(ROOT / "notebooks" / "00-start-here.ipynb", size=(1366, 768)) as notebook:
        assert notebook.run_all() == []
        [panel] = notebook.panels
        height = panel.element.bounding_box()["height"]
        assert height < notebook.page.locator(".jp-WindowedPanel-outer").bounding_box()["height"]
        tf32 = pl.Registry().set("fp32_precision", "tf32")

        panel.drag_to_end("Terms, K", 1024)
        check(registry=tf32)

        panel.click("Registry")
        panel.choose("Generic", "ieee")
        check()

        panel.click("Rounding")
        panel.choose("Rounding mode", "PosInf")
        check(rounding="PosInf")

        panel.click("XE3P")
        panel.drag_to_end("Terms, K", 1024)
        check(device="xe3p", registry=tf32)
        panel.choose("ISA set", "ALL;XE3P")
        check(device="xe3p", registry=tf32, isa="ALL;XE3P")

    # Only the generic kernel repeats an earlier result, that of IEEE fp32.
    assert len(set(seen)) == 4
