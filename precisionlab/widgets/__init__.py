"""Interactive panels and self-checking puzzles for JupyterLab."""

from precisionlab.widgets.lessons.brackets import brackets, brackets_puzzle
from precisionlab.widgets.lessons.builds import builds, builds_puzzle
from precisionlab.widgets.lessons.division import division, division_puzzle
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
    "division",
    "division_puzzle",
    "lab",
]
