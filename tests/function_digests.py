"""Digests of a function's results on every float32, in a form that any library on any device can make."""

import json
from pathlib import Path

import numpy as np

RECORDING = Path(__file__).parent / "data" / "functions_hopper.json"
# The operands fall into so many classes, by their bits' remainder. It is a prime, so each class holds every
# exponent, sign and last bit.
CLASSES = 1021


def operands(remainder):
    return np.arange(remainder, 2**32, CLASSES).astype(np.uint32).view(np.float32)


def all_halves(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype)


def digest(results, xp=np):
    """Of float32 results. A change in any one of them changes it, and all NaNs count alike."""
    bits = xp.where(xp.isnan(results), 0x7FC00000, results.view(xp.uint32)).astype(xp.uint32)
    return int((bits * (2 * xp.arange(len(bits), dtype=xp.uint32) + 1)).sum(dtype=xp.uint32))


def recorded():
    return json.loads(RECORDING.read_text())
