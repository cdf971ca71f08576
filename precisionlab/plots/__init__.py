"""Figures for the results of experiments. Each draws in a panel, a notebook or a script."""

from precisionlab.plots.block_walk import BlockPlot
from precisionlab.plots.builds import BuildPlot
from precisionlab.plots.canvas import Plot
from precisionlab.plots.directed import DirectedPlot
from precisionlab.plots.errors import ErrorPlot
from precisionlab.plots.growth import GrowthPlot
from precisionlab.plots.guesses import GuessPlot
from precisionlab.plots.number_line import NumberLinePlot
from precisionlab.plots.operand_rounding import BiasPlot, StaircasePlot
from precisionlab.plots.quotients import QuotientPlot
from precisionlab.plots.reciprocals import LandingPlot
from precisionlab.plots.registry_tree import RegistryTreePlot
from precisionlab.plots.shifts import ShiftPlot

__all__ = [
    "BiasPlot",
    "BlockPlot",
    "BuildPlot",
    "DirectedPlot",
    "ErrorPlot",
    "GrowthPlot",
    "GuessPlot",
    "LandingPlot",
    "NumberLinePlot",
    "Plot",
    "QuotientPlot",
    "RegistryTreePlot",
    "ShiftPlot",
    "StaircasePlot",
]
