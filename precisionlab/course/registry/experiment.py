"""One filter applied twice, as a matrix product and as a convolution, which obey different knobs."""

import dataclasses

import numpy as np

from precisionlab.compute.execution import make_plan, run
from precisionlab.compute.operands import read
from precisionlab.compute.products import matmul, matmul_kernel
from precisionlab.controls.plan import Plan
from precisionlab.controls.settings import Settings
from precisionlab.course.kit.products import key_for

SIGNAL = np.random.default_rng(0).uniform(1, 2, 18).astype(np.float32)
TAPS = np.array([0.2, 0.5, 0.3], np.float32)
WINDOWS = np.lib.stride_tricks.sliding_window_view(SIGNAL, len(TAPS))


@dataclasses.dataclass(frozen=True)
class Filtered:
    plan: Plan
    outputs: np.ndarray
    plain: np.ndarray  # the outputs in IEEE fp32, for comparison

    @property
    def changed(self) -> int:
        return int(np.sum(self.outputs != self.plain))


def filter_signal(op: str, settings: Settings) -> Filtered:
    """Slide TAPS along SIGNAL under the plan for `op`, which is "matmul" or "conv".

    A convolution multiplies each window by the taps, so the two differ in nothing but their plans.
    """
    operands = read("windows", WINDOWS), read("taps", TAPS)
    plan = make_plan(op, settings, *operands)
    outputs = run(matmul_kernel, operands, key=key_for(settings), recipe=plan.recipe)
    return Filtered(plan, outputs, matmul(WINDOWS, TAPS, settings=Settings(precision="ieee")))
