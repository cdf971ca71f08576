"""A product that a real H100 computed, and how near a guess at its arithmetic comes."""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np

from precisionlab.analysis.exact import exact_matmul
from precisionlab.controls.plan import Plan
from precisionlab.controls.planner import explain
from precisionlab.controls.settings import Settings
from precisionlab.course.detective.chunks import chunked_product
from precisionlab.course.kit.recordings import read_recording


def h100_product() -> Mapping[str, np.ndarray]:
    """Read-only float32 arrays: `a` (128 × 512), `b` (512 × 128), and a @ b as an H100 gave it.

    The results are `torch_tf32` and `torch_ieee`, from PyTorch 2.11.0, and `jax_default` and `jax_bf16`,
    from JAX 0.11.2, all on CUDA 13.0.
    """
    return read_recording("detective", "h100_product.npz")


@functools.cache
def _references() -> tuple[np.ndarray, np.ndarray]:
    """The exact product, and that of plain IEEE fp32."""
    a, b = h100_product()["a"], h100_product()["b"]
    return exact_matmul(a, b), chunked_product(a, b, Settings())


@dataclasses.dataclass(frozen=True)
class Guess:
    """For each entry, results minus the exact value."""

    plan: Plan
    recorded_error: np.ndarray
    guessed_error: np.ndarray
    plain_error: np.ndarray  # that of IEEE fp32, for comparison
    ulps_apart: np.ndarray  # the steps from the guess to the recording, along the fp32 numbers

    @property
    def matches(self) -> int:
        return int(np.sum(self.ulps_apart == 0))


def try_guess(name: str, settings: Settings) -> Guess:
    """Compare the recorded result called `name` with the product under `settings`."""
    recording, (exact, plain) = h100_product(), _references()
    guessed = chunked_product(recording["a"], recording["b"], settings)
    theirs, ours, plains = ((result - exact).ravel() for result in (recording[name], guessed, plain))
    # Positive floats, read as integers, count up in steps of one.
    apart = np.abs(guessed.astype(np.float32).view(np.int32) - recording[name].view(np.int32))
    return Guess(explain(settings=settings), theirs, ours, plains, apart.ravel())
