"""Divide numbers by themselves."""

import dataclasses
from fractions import Fraction

import numpy as np

from precisionlab.compute.elementwise import div, round_to
from precisionlab.controls.plan import Plan
from precisionlab.controls.planner import explain
from precisionlab.controls.settings import Settings
from precisionlab.experiments.products import key_for

INTEGERS, SAMPLE = 200, 4096


@dataclasses.dataclass(frozen=True)
class SelfQuotients:
    plan: Plan
    of_integers: np.ndarray  # x / x for x from 1 to INTEGERS
    share_missed: float  # among SAMPLE random numbers from 1 to 2
    x: float  # the chosen number, as stored
    quotient: float

    @property
    def missed(self) -> int:
        return int(np.sum(self.of_integers != 1))

    @property
    def truncated_to_zero(self) -> int:
        return int(np.sum(self.of_integers < 1))


def self_quotients(x: Fraction | float, settings: Settings) -> SelfQuotients:
    plan = explain("div", settings=settings)
    fmt = plan.recipe.fmt
    stored = float(round_to(np.array(x, object), fmt))
    # x comes first, where stochastic rounding draws the same bits as for `div(x, x)` alone.
    values = np.hstack([stored, np.arange(1, INTEGERS + 1), 1 + np.random.default_rng(0).random(SAMPLE)])
    quotients = div(values, values, settings=settings, fmt=fmt, key=key_for(settings))
    share = float(np.mean(quotients[-SAMPLE:] != 1))
    return SelfQuotients(plan, quotients[1:-SAMPLE], share, stored, float(quotients[0]))
