"""See, on any CPU, what an accelerator really does to your numbers."""

import importlib
from types import ModuleType

from precisionlab.analysis.bounds import error_bound
from precisionlab.analysis.brackets import bracket
from precisionlab.analysis.census import self_division_census
from precisionlab.analysis.exact import exact_matmul, matmul_error
from precisionlab.analysis.identification import identify
from precisionlab.analysis.interval import Interval
from precisionlab.analysis.probing import probe
from precisionlab.analysis.solve import NotVerified, verified_solve
from precisionlab.compute.elementwise import add, div, fma, mul, round_to, sqrt, sub
from precisionlab.compute.products import matmul, mma, sum
from precisionlab.controls.backends import backends
from precisionlab.controls.plan import IgnoredSettingError, IgnoredSettingWarning, Plan
from precisionlab.controls.planner import explain
from precisionlab.controls.registry import Registry
from precisionlab.controls.scope import current, fpmode, using
from precisionlab.controls.settings import Settings
from precisionlab.floats.formats import Format
from precisionlab.programs.blaming import blame
from precisionlab.programs.emulation import emulate

__all__ = [
    "Format",
    "IgnoredSettingError",
    "IgnoredSettingWarning",
    "Interval",
    "NotVerified",
    "Plan",
    "Registry",
    "Settings",
    "add",
    "backends",
    "blame",
    "bracket",
    "current",
    "div",
    "emulate",
    "error_bound",
    "exact_matmul",
    "explain",
    "fma",
    "fpmode",
    "identify",
    "matmul",
    "matmul_error",
    "mma",
    "mul",
    "probe",
    "round_to",
    "self_division_census",
    "sqrt",
    "sub",
    "sum",
    "using",
    "verified_solve",
]


def __getattr__(name: str) -> ModuleType:
    # Loaded on first use, so that a script never pays for matplotlib or ipywidgets.
    if name in ("plots", "spirv", "testing", "widgets"):
        return importlib.import_module(f"precisionlab.{name}")
    raise AttributeError(f"module 'precisionlab' has no attribute {name!r}")
