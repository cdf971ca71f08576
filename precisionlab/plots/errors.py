"""Each entry's error, under its proved bound."""

import numpy as np

from precisionlab.experiments.products import ProductError, estimate_caveat
from precisionlab.plots.canvas import FONT_SIZE, Plot
from precisionlab.plots.palette import BLUE, GREEN, GREY, INK, VERMILION


class ErrorPlot(Plot):
    def __init__(self, width: int = 640, height: int = 280) -> None:
        super().__init__(width, height)
        self.axes = axes = self.add_axes(
            bottom=26,
            yscale="log",
            xticks=[],
            xlabel="the entries of a @ b, in order of their bounds",
            ylabel="relative error",
        )
        self.high = self.line(axes, "^", color=VERMILION, markersize=5, label="too high", clip_on=False)
        self.low = self.line(axes, "v", color=BLUE, markersize=5, label="too low", clip_on=False)
        self.exact = self.line(axes, "s", color=INK, markersize=3, clip_on=False)
        self.overflowed = self.line(axes, "x", color=VERMILION, markersize=5, clip_on=False)
        self.bound = self.line(axes, color=INK, linewidth=1.6, label="proved bound")
        self.estimate = self.line(axes, "--", color=GREEN, linewidth=1.4, label="√K estimate")
        self.plain = self.line(
            axes, "o", color=GREY, fillstyle="none", markersize=3.5, label="IEEE fp32", zorder=1
        )
        self.note = axes.text(0.99, 0.97, "", ha="right", va="top", size=FONT_SIZE, transform=axes.transAxes)
        self.legend(axes)

    def show(self, result: ProductError) -> None:
        # The scale follows only the format, so that a slider moves the points and never the axes.
        lowest, step = (-10, 2) if result.plan.accumulator.is_narrow else (-18, 4)
        floor, ceiling = 10.0 ** (lowest - step / 2), 10.0**4
        powers = range(lowest, 3, step)
        self.adjust(
            self.axes,
            xlim=(-1, len(result.error)),
            yticks=(floor, *(10.0**power for power in powers), ceiling),
            yticklabels=("0", *(f"1e{power}" if power else "1" for power in powers), "∞"),
            ylim=(floor, ceiling),
        )
        caveat = estimate_caveat(result.plan)
        self.adjust(self.note, text=caveat and f"The estimate does not hold here: {caveat}.")

        order = np.argsort(result.bound, kind="stable")
        places, error = np.arange(len(order)), result.error[order]
        is_finite = np.isfinite(error)
        heights = np.where(is_finite, np.clip(np.abs(error), floor, ceiling), ceiling)
        for markers, chosen in (
            (self.high, is_finite & (error > 0)),
            (self.low, is_finite & (error < 0)),
            (self.exact, error == 0),
            (self.overflowed, ~is_finite),
        ):
            markers.set_data(places[chosen], heights[chosen])
        for line, values in (
            (self.bound, result.bound),
            (self.estimate, result.estimate),
            (self.plain, np.abs(result.plain_error)),
        ):
            line.set_data(places, np.clip(values[order], floor, ceiling))
