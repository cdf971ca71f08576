"""Opt in with `pytest_plugins = ["precisionlab.pytest_plugin"]` in your conftest.py."""

from collections.abc import Iterator

import pytest

from precisionlab.testing import detect_leaks


@pytest.fixture
def no_precision_leaks() -> Iterator[None]:
    """Fail a test that leaves a precision knob changed, and put the knob back."""
    with detect_leaks():
        yield
