"""Helpers for your own tests."""

from precisionlab.analysis.tolerance import assert_matmul_close
from precisionlab.controls.isolation import detect_leaks, tf32_off

__all__ = ["assert_matmul_close", "detect_leaks", "tf32_off"]
