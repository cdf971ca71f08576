"""Time rivals in turns, so that a change in the machine's load hits them all alike."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np


def median_seconds(work: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """The time of each piece of work, after one untimed call that compiles it.

    The first gets its median. The others get that, times the median of their ratios to it within a turn.
    """
    times: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(rounds + 1):
        for name, call in work.items():
            start = time.perf_counter()
            jax.block_until_ready(call())
            times[name].append(time.perf_counter() - start)
    first = np.array(next(iter(times.values()))[1:])
    return {name: np.median(first) * np.median(seconds[1:] / first) for name, seconds in times.items()}


def report(title: str, seconds: dict[str, float]) -> None:
    """Print each time, and its ratio to the first."""
    (first, baseline), *_ = seconds.items()
    print(title)
    for name, value in seconds.items():
        print(f"  {name:<34}{value * 1e3:>11.2f} ms{value / baseline:>10.2f} x {first}", flush=True)
