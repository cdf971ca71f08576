"""See, on any CPU, what an accelerator really does to your numbers."""

import functools
import importlib
from typing import TYPE_CHECKING, Any

from precisionlab.analysis.bounds import error_bound
from precisionlab.analysis.brackets import bracket
from precisionlab.analysis.comparison import Comparison, compare
from precisionlab.analysis.exact import exact_matmul, matmul_error
from precisionlab.analysis.interval import Interval
from precisionlab.analysis.solve import NotVerified, verified_solve
from precisionlab.compute.elementwise import add, div, fma, mul, round_to, sqrt, sub
from precisionlab.compute.products import matmul, mma, sum
from precisionlab.compute.quantisation import Quantized, quantize
from precisionlab.controls.backends import backends
from precisionlab.controls.orders import Order
from precisionlab.controls.plan import IgnoredSettingError, IgnoredSettingWarning, Plan
from precisionlab.controls.planner import explain
from precisionlab.controls.registry import Registry
from precisionlab.controls.scope import current, fpmode, using
from precisionlab.controls.settings import Settings
from precisionlab.floats.block_formats import BlockFormat
from precisionlab.floats.formats import Format
from precisionlab.messages import picture_of, suggest

if TYPE_CHECKING:
    from precisionlab import plots as plots
    from precisionlab import pytorch as pytorch
    from precisionlab import spirv as spirv
    from precisionlab import testing as testing
    from precisionlab import widgets as widgets
    from precisionlab.diagnosis.census import self_division_census
    from precisionlab.diagnosis.identify.identification import identify
    from precisionlab.diagnosis.judge.judging import judge
    from precisionlab.diagnosis.judge.layers import judge_layers
    from precisionlab.diagnosis.probe.probing import probe
    from precisionlab.diagnosis.probe.products import probe_products
    from precisionlab.frameworks import blame, emulate
    from precisionlab.programs.jax.enclosure.api import enclose

__all__ = [
    "BlockFormat",
    "Format",
    "IgnoredSettingError",
    "IgnoredSettingWarning",
    "Interval",
    "NotVerified",
    "Order",
    "Plan",
    "Quantized",
    "Registry",
    "Settings",
    "add",
    "backends",
    "blame",
    "bracket",
    "compare",
    "current",
    "div",
    "emulate",
    "enclose",
    "error_bound",
    "exact_matmul",
    "explain",
    "fma",
    "fpmode",
    "identify",
    "judge",
    "judge_layers",
    "matmul",
    "matmul_error",
    "mma",
    "mul",
    "probe",
    "probe_products",
    "quantize",
    "round_to",
    "self_division_census",
    "sqrt",
    "sub",
    "sum",
    "using",
    "verified_solve",
]


# Only the core is loaded at once, so that a script never pays for matplotlib, ipywidgets or the tools.
_MODULES = ("plots", "pytorch", "spirv", "testing", "widgets")
_TOOLS = {
    "blame": "precisionlab.frameworks",
    "emulate": "precisionlab.frameworks",
    "enclose": "precisionlab.programs.jax.enclosure.api",
    "identify": "precisionlab.diagnosis.identify.identification",
    "judge": "precisionlab.diagnosis.judge.judging",
    "judge_layers": "precisionlab.diagnosis.judge.layers",
    "probe": "precisionlab.diagnosis.probe.probing",
    "probe_products": "precisionlab.diagnosis.probe.products",
    "self_division_census": "precisionlab.diagnosis.census",
}


def _load(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"precisionlab.{name}")
    if name in _TOOLS:
        return getattr(importlib.import_module(_TOOLS[name]), name)
    raise AttributeError(f"module 'precisionlab' has no attribute {name!r}. {suggest(name, __dir__())}")


if not TYPE_CHECKING:  # a checker that saw this would accept any name
    __getattr__ = _load


def __dir__() -> list[str]:
    return sorted([*__all__, *_MODULES])


def _draw(plot_name: str, result: object) -> Any:
    plot = getattr(_load("plots"), plot_name)()
    plot.show(result)
    return plot


# Two of the core's results show themselves in a notebook, and the core knows nothing of the course.
picture_of.register(Order, functools.partial(_draw, "OrderPlot"))
picture_of.register(Comparison, functools.partial(_draw, "ComparisonPlot"))
picture_of.register(str, _draw)  # a tool is not loaded yet, so its result names its own plot
