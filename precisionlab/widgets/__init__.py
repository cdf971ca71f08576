"""Interactive panels and self-checking puzzles for JupyterLab."""

from precisionlab.widgets.lessons.brackets import brackets, brackets_puzzle
from precisionlab.widgets.lessons.builds import builds, builds_puzzle
from precisionlab.widgets.lessons.division import division, division_puzzle
from precisionlab.widgets.lessons.identification import detective, detective_puzzle
from precisionlab.widgets.lessons.lines import which_line, which_line_puzzle
from precisionlab.widgets.lessons.operand_rounding import (
    identity_product,
    operand_rounding_puzzle,
    rounding_bias,
)
from precisionlab.widgets.lessons.registry import registry_puzzle, registry_tree
from precisionlab.widgets.lessons.storage import storage_puzzle, stored_bits
from precisionlab.widgets.lessons.tensor_cores import tensor_core, tensor_core_puzzle
from precisionlab.widgets.lessons.tolerances import tolerance, tolerance_puzzle
from precisionlab.widgets.main_panel.assembly import lab
from precisionlab.widgets.panel import Panel
from precisionlab.widgets.puzzle import Puzzle

__all__ = [
    "Panel",
    "Puzzle",
    "brackets",
    "brackets_puzzle",
    "builds",
    "builds_puzzle",
    "detective",
    "detective_puzzle",
    "division",
    "division_puzzle",
    "identity_product",
    "lab",
    "operand_rounding_puzzle",
    "registry_puzzle",
    "registry_tree",
    "rounding_bias",
    "storage_puzzle",
    "stored_bits",
    "tensor_core",
    "tensor_core_puzzle",
    "tolerance",
    "tolerance_puzzle",
    "which_line",
    "which_line_puzzle",
]
