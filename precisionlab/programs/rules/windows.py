"""Lay out the sliding windows of convolutions and pooling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from precisionlab.programs.carriers import namespace


def windows(
    x: Any,
    filler: float,
    places: Sequence[int],
    window: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    base_dilation: Sequence[int],
    window_dilation: Sequence[int],
) -> Any:
    """The windows over the last axes of x, in the shape (*other axes, *places, taps).

    `filler` stands in the padding, and in the holes that `base_dilation` opens.
    """
    xp, first = namespace(x), x.ndim - len(window)
    x = xp.pad(x, [(0, 0)] * first + [(0, 1)] * len(window), constant_values=filler)
    for axis in reversed(range(len(window))):
        starts = np.arange(places[axis]) * strides[axis] - padding[axis][0]
        taps = starts[:, None] + np.arange(window[axis]) * window_dilation[axis]
        index, in_hole = np.divmod(taps, base_dilation[axis])
        end = x.shape[first + axis] - 1
        x = xp.take(x, np.where((in_hole == 0) & (index >= 0) & (index < end), index, end), first + axis)
    x = x.transpose([*range(first), *range(first, x.ndim, 2), *range(first + 1, x.ndim, 2)])
    return x.reshape(*x.shape[:first], *places, math.prod(window))
