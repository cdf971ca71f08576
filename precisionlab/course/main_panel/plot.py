"""Each entry's error, under its proved bound."""

from typing import Any, Unpack

import numpy as np

from precisionlab.controls.keywords import Keywords
from precisionlab.controls.scope import resolve
from precisionlab.controls.settings import Settings, takes_fields
from precisionlab.course.kit.canvas import FONT_SIZE, Plot
from precisionlab.course.kit.palette import BLUE, GREEN, GREY, INK, PURPLE, VERMILION
from precisionlab.course.kit.products import estimate_caveat
from precisionlab.course.main_panel.data import YourData
from precisionlab.course.main_panel.experiment import ProductError, product_error


class ErrorPlot(Plot):
    """Each entry's error, under its proved bound.

    Args:
        width, height: The size, in screen pixels.

    >>> from precisionlab.experiments.products import operands, product_error
    >>> plot = pl.plots.ErrorPlot()
    >>> plot.show(product_error(*operands(64), 64, pl.Settings(precision="tf32")))
    """

    def __init__(self, width: int = 640, height: int = 280) -> None:
        super().__init__(width, height)
        self.axes = axes = self.add_axes(72, bottom=26, yscale="log", xticks=[], ylabel="relative error")
        axes.set_xlabel("entries of a @ b", loc="left")
        self.high = self.line(axes, "^", color=VERMILION, markersize=5, label="too high", clip_on=False)
        self.low = self.line(axes, "v", color=BLUE, markersize=5, label="too low", clip_on=False)
        self.exact = self.line(axes, "s", color=INK, markersize=3, clip_on=False)
        self.overflowed = self.line(axes, "x", color=VERMILION, markersize=5, clip_on=False)
        self.bound = self.line(axes, color=INK, linewidth=1.6, label="proved bound", zorder=1.5)
        self.estimate = self.line(axes, "--", color=GREEN, linewidth=1.4, label="√K estimate", zorder=1.5)
        self.plain = self.line(
            axes,
            "o",
            color=GREY,
            fillstyle="none",
            markersize=3.5,
            label="IEEE fp32",
            clip_on=False,
            zorder=1,
        )
        self.pinned = self.line(
            axes, "D", color=PURPLE, fillstyle="none", markersize=3.5, clip_on=False, zorder=1
        )
        self.note = axes.text(1, -0.03, "", ha="right", va="top", size=FONT_SIZE, transform=axes.transAxes)
        self.note.set(color=GREY, style="italic")
        self.legend(axes)

    def show(self, result: ProductError, pinned: ProductError | None = None) -> None:
        # The scale follows only the format, so that a slider moves the points and never the axes.
        lowest, step = (-9, 2) if result.plan.accumulator.is_narrow else (-19, 4)
        powers = range(lowest, 2, step)
        floor, ceiling = 10.0**lowest, 10.0
        self.adjust(
            self.axes,
            xlim=(-1, len(result.error)),
            yticks=tuple(10.0**power for power in powers),
            yticklabels=(f"≤1e{lowest}", *(f"1e{power}" for power in powers[1:-1]), "≥10"),
            ylim=(floor, ceiling),
        )
        caveat = estimate_caveat(result.plan)
        self.adjust(self.note, text=caveat and f"The estimate may be too low: {caveat}.")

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
        self.pinned.set_data(
            places, np.clip(np.abs(pinned.error[order]), floor, ceiling) if pinned else places * np.nan
        )


@takes_fields
def product(a: Any, b: Any, *, settings: Settings | None = None, **fields: Unpack[Keywords]) -> ErrorPlot:
    """The errors of your own product under these settings, beside their proved bound and those of IEEE fp32.

    Args:
        a, b: Matrices, vectors or batches, as for `numpy.matmul`. Of more than 64 entries, it takes a sample.
        settings: Used in place of the current ones. Any field of `pl.Settings`, as a keyword, goes on top.

    Returns:
        An `ErrorPlot`. A notebook shows it, and `.save("errors.png")` writes it.

    >>> a = np.random.default_rng(0).random((100, 1024), np.float32)
    >>> plot = pl.plots.product(a, a.T, precision="tf32")
    """
    data, settings, plot = YourData(a, b), resolve(settings, fields), ErrorPlot(height=300)
    if settings.fmt is None and data.given_fmt != data.fmt:  # as `matmul` would store these lists
        settings = settings.replace(fmt=data.given_fmt)
    result = product_error(*data.operands({"terms": data.terms}, 0, settings), data.terms, settings)
    plot.show(result)
    plot.axes.set_position((72 / 640, 46 / 300, 556 / 640, 224 / 300))
    caption = f"{data.note} On {result.plan.device}: {result.plan.summary}."
    plot.figure.text(0.01, 0.02, caption, size=FONT_SIZE - 1, color=INK)
    return plot
