"""Figures for the results of experiments. Each draws in a panel, a notebook or a script."""

from precisionlab.plots.builds import BuildPlot
from precisionlab.plots.canvas import Plot
from precisionlab.plots.directed import DirectedPlot
from precisionlab.plots.errors import ErrorPlot
from precisionlab.plots.quotients import QuotientPlot
from precisionlab.plots.reciprocals import LandingPlot

__all__ = [
    "BuildPlot",
    "DirectedPlot",
    "ErrorPlot",
    "LandingPlot",
    "Plot",
    "QuotientPlot",
]
