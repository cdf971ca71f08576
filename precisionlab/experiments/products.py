"""The main panel's small product."""

from precisionlab.course.brackets.experiment import DirectedRuns, directed_runs
from precisionlab.course.kit.products import (
    LENGTHS,
    MOST_TERMS,
    SIDE,
    dtype_for,
    error_estimate,
    estimate_caveat,
    key_for,
    operands,
)
from precisionlab.course.main_panel.experiment import ProductError, product_error

__all__ = [
    "LENGTHS",
    "MOST_TERMS",
    "SIDE",
    "DirectedRuns",
    "ProductError",
    "directed_runs",
    "dtype_for",
    "error_estimate",
    "estimate_caveat",
    "key_for",
    "operands",
    "product_error",
]
