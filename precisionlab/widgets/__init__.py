"""Interactive panels and self-checking puzzles for JupyterLab."""

from precisionlab.widgets.main_panel.assembly import lab
from precisionlab.widgets.panel import Panel
from precisionlab.widgets.puzzle import Puzzle

__all__ = [
    "Panel",
    "Puzzle",
    "lab",
]
