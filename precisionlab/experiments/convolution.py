"""Lesson 3's filter, as a matrix product and as a convolution."""

from precisionlab.course.registry.experiment import SIGNAL, TAPS, WINDOWS, Filtered, filter_signal

__all__ = ["SIGNAL", "TAPS", "WINDOWS", "Filtered", "filter_signal"]
