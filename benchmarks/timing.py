"""Time rivals in turns, so that a change in the machine's load hits them all alike."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax


def median_seconds(work: dict[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """The median time of each piece of work, after one untimed call that compiles it."""
    times: dict[str, list[float]] = {name: [] for name in work}
    for _ in range(rounds + 1):
        for name, call in work.items():
            start = time.perf_counter()
            jax.block_until_ready(call())
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[1:]) for name, seconds in times.items()}


def report(title: str, seconds: dict[str, float]) -> None:
    """Print each time, and its ratio to the first."""
    (first, baseline), *_ = seconds.items()
    print(title)
    for name, value in seconds.items():
        print(f"  {name:<34}{value * 1e3:>11.2f} ms{value / baseline:>10.2f} x {first}", flush=True)
