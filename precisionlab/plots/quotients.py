"""A table of the integers, with those marked for which x / x is not 1."""

import numpy as np

from precisionlab.experiments.quotients import INTEGERS, SelfQuotients
from precisionlab.plots.canvas import Plot
from precisionlab.plots.palette import BLUE, GREY, INK, VERMILION

_COLUMNS = 25


class QuotientPlot(Plot):
    def __init__(self, width: int = 640, height: int = 200) -> None:
        super().__init__(width, height)
        self.rows, self.columns = np.divmod(np.arange(INTEGERS), _COLUMNS)
        axes = self.add_axes(8, 8, 26, 4, xlim=(-0.5, _COLUMNS - 0.5), ylim=(self.rows[-1] + 0.5, -0.5))
        axes.set_axis_off()
        for index in range(INTEGERS):
            place = self.columns[index], self.rows[index]
            axes.text(*place, str(index + 1), ha="center", va="center_baseline", size=7, color=INK)
        self.below, self.above, self.undefined = (
            self.line(axes, shape, markersize=15, color=colour, markerfacecolor=(colour, 0.2), label=label)
            for shape, colour, label in (
                ("s", VERMILION, "x / x < 1, so trunc gives 0"),
                ("o", BLUE, "x / x > 1"),
                ("x", GREY, "x / x is NaN"),
            )
        )
        self.legend(axes, marker_scale=0.65)

    def show(self, result: SelfQuotients) -> None:
        quotients = result.of_integers
        for markers, chosen in (
            (self.below, quotients < 1),
            (self.above, quotients > 1),
            (self.undefined, np.isnan(quotients)),
        ):
            markers.set_data(self.columns[chosen], self.rows[chosen])
