"""A tree of additions, drawn so that thousands of terms can be read: a row for each chain."""

import functools
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator

from precisionlab.controls.orders import Order
from precisionlab.course.kit.canvas import FONT_SIZE, Plot
from precisionlab.course.kit.palette import BLUE, GREEN, INK, ORANGE

_MOST_ROWS, _MOST_COLUMNS, _MOST_LABELS = 128, 512, 8  # beyond these, several share a place
_SHADES = LinearSegmentedColormap.from_list("turns", [BLUE, GREEN, ORANGE])  # hues, which a dark theme keeps


class _Picture(NamedTuple):
    turns: np.ndarray  # for each chain and term: how far along the chain it is added, or NaN
    joins: np.ndarray  # the points of a broken line, with both coordinates from 0 to 1
    stores: np.ndarray
    resumptions: np.ndarray  # where a chain goes on after a join
    labels: list[tuple[float, str]]


def _label(blocks: list[tuple[int, ...]]) -> str:
    """How a chain begins."""
    shown = blocks[: 3 if len(blocks[0]) == 1 else 2]
    words = [
        f"{x[0]}–{x[-1]}" if x[-1] - x[0] == len(x) - 1 > 0 else f"{{{x[0]}, …}}" if x[1:] else str(x[0])
        for x in shown
    ]
    return ", ".join(words + ["…"] * (len(blocks) > len(shown)))


@functools.lru_cache(maxsize=32)
def _lay_out(order: Order) -> _Picture:
    chains: list[list[tuple[int, ...]]] = []
    stack: list[tuple[int, float, float]] = []  # each sum's first chain, and the point where its line ends
    line, stores, resumptions = ([(np.nan, np.nan)] for _ in range(3))
    for step in order.steps:
        if step.sums == 0:
            stack.append((len(chains), 0, (len(chains) + 0.5) / order.chains))
            chains.append([])
        if step.sums == 2:
            (_, *second), (chain, *first) = stack.pop(), stack.pop()
            level = max(first[0], second[0]) + 1
            line += [(first[0], first[1]), (level, first[1]), (level, second[1]), (second[0], second[1])]
            line.append((np.nan, np.nan))
            stack.append((chain, level, (first[1] + second[1]) / 2))
        else:
            chains[stack[-1][0]].append(step.terms)
            resumptions += [(stack[-1][1] + 0.2, stack[-1][2])] * (stack[-1][1] > 0)
        stores += [(stack[-1][1] + 0.4, stack[-1][2])] * step.is_stored
    _, top, middle = stack[0]
    scale = [top + max(1, top / 20), 1]

    turns = np.full((min(len(chains), _MOST_ROWS), min(len(order), _MOST_COLUMNS)), np.nan)
    for index, blocks in enumerate(chains):
        columns = np.concatenate(blocks) * turns.shape[1] // len(order)
        along = np.repeat(np.linspace(0, 1, len(blocks)), [len(block) for block in blocks])
        turns[index * len(turns) // len(chains), columns] = along
    labelled = range(0, len(chains), -(-len(chains) // _MOST_LABELS))
    labels = [((index + 0.5) / len(chains), _label(chains[index])) for index in labelled]
    line += [(top, middle), (scale[0], middle)]
    return _Picture(
        turns, np.divide(line, scale), np.divide(stores, scale), np.divide(resumptions, scale), labels
    )


class OrderPlot(Plot):
    """A `pl.Order`. Each row is a chain: on the left are its terms, and on the right how it joins the others.

    Args:
        width, height: The size, in screen pixels.

    >>> plot = pl.plots.OrderPlot()
    >>> plot.show(pl.Order("[0:64:2] [1:64:2]"))
    """

    def __init__(self, width: int = 860, height: int = 280) -> None:
        super().__init__(width, height)
        left, tree_width = 156, width // 4
        self.axes = axes = self.add_axes(left, tree_width + 24, 28, 40, yticks=[], ylim=(1, 0))
        axes.set_xlabel("the terms that each chain adds, from blue (first) to orange (last)")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
        self.turns = self.live(
            axes.imshow(
                [[0]], _SHADES, vmin=0, vmax=1, aspect="auto", interpolation="nearest", extent=(0, 1, 1, 0)
            )
        )
        on_the_left: Any = {"transform": axes.get_yaxis_transform(), "ha": "right", "size": FONT_SIZE - 1}
        axes.text(-0.015, 1.09, "a chain's first terms", color=INK, style="italic", **on_the_left)
        self.labels = [
            self.live(axes.text(-0.015, 0, "", va="center", color=INK, **on_the_left))
            for _ in range(_MOST_LABELS)
        ]
        self.title = self.live(
            self.figure.text(left / width, 1 - 18 / height, "", size=FONT_SIZE + 1, color=INK)
        )

        tree = self.add_axes(
            width - tree_width - 20, 20, 28, 40, xlim=(0, 1), ylim=(1, 0), xticks=[], yticks=[]
        )
        tree.spines[:].set_visible(False)
        self.joins = self.line(tree, color=INK, linewidth=0.7)
        self.stores = self.line(tree, "D", color=INK, markersize=3.5, clip_on=False)
        self.resumptions = self.line(tree, "o", color=INK, markersize=4, markerfacecolor="white")
        self.note = self.live(tree.text(0.5, 0, "", ha="center", va="top", size=FONT_SIZE, color=INK))
        self.note.set_y(1 + 8 / (height - 68))

    def show(self, order: Order) -> None:
        if not isinstance(order, Order):
            raise TypeError(f"`order` must be a pl.Order, such as the `.order` of a probe, not {order!r}.")
        picture, ends = _lay_out(order), (-0.5, len(order) - 0.5)
        self.adjust(self.axes, xlim=ends)
        self.adjust(self.turns, extent=(*ends, 1, 0))
        self.turns.set_data(picture.turns)
        self.joins.set_data(*picture.joins.T)
        self.stores.set_data(*picture.stores.T)
        self.title.set_text(order.description)
        self.resumptions.set_data(*picture.resumptions.T)
        # Thousands of lines would otherwise make a blot.
        self.joins.set_linewidth(np.clip(45 / order.chains, 0.15, 0.8))
        marks = ["◆ rounded"] * bool(order.stores) + ["○ more terms"] * (len(picture.resumptions) > 1)
        self.note.set_text(f"how the chains are joined\n{'   '.join(marks)}")
        for text, (height, label) in zip(
            self.labels, picture.labels + [(0, "")] * _MOST_LABELS, strict=False
        ):
            text.set(y=height, text=label)
