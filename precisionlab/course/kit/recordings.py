"""The arrays that a lesson keeps in its `data` folder."""

import functools
import importlib.resources
from collections.abc import Mapping
from types import MappingProxyType

import numpy as np


@functools.cache
def read_recording(lesson: str, name: str) -> Mapping[str, np.ndarray]:
    """Read-only, since every panel and cell of a notebook shares them."""
    with importlib.resources.files(f"precisionlab.course.{lesson}").joinpath("data", name).open("rb") as file:
        arrays = dict(np.load(file))
    for array in arrays.values():
        array.flags.writeable = False
    return MappingProxyType(arrays)
