"""`pl.pytorch.find_fp32_layers`: add layers until the tolerance is met, and then drop all that can go."""

import bisect
import math
import numbers
from collections.abc import Callable, Iterable
from typing import Unpack

import jax
import numpy as np
import torch

from precisionlab.controls.keywords import Keywords
from precisionlab.controls.settings import Settings, takes_fields
from precisionlab.messages import progress_bar, warn
from precisionlab.programs.device.habits import Sums
from precisionlab.programs.request import Request
from precisionlab.pytorch import torch_internals
from precisionlab.pytorch.conditions import opening_settings
from precisionlab.pytorch.keeping import check_model
from precisionlab.pytorch.module_dtypes import dtype_for
from precisionlab.pytorch.search.answer import Fp32Layers, conclude
from precisionlab.pytorch.search.ranking import Ranking
from precisionlab.pytorch.search.trials import WHOLE_MODEL, Metric, Trials, relative_error
from precisionlab.pytorch.tensors import HALVES

Paths = tuple[str, ...]

# With fewer multiply-adds, the device's sums cost less than a first search with this machine's would.
_WORTH_A_ROUGH_SEARCH = 2**31


class _Search:
    """Under one kind of sums. Keeping a layer may raise the error, so only what was run is believed."""

    def __init__(self, trials: Trials, ranking: Ranking, tolerance: float, sums: Sums) -> None:
        self.trials = trials
        self.ranking = ranking
        self.tolerance = tolerance
        self.sums = sums

    def passes(self, paths: Iterable[str]) -> bool:
        return self.trials.run(self.ranking.tidy(paths), self.sums).error <= self.tolerance

    def grow(self, kept: Paths) -> Paths:
        """Climb the ladder in ever longer strides, and bisect the last. It may end at the whole model."""
        ladder = self.ranking.ladder(kept)
        low = high = 0
        while high < len(ladder) and not self.passes([*kept, *ladder[:high]]):
            low = high + 1
            high = min(2 * high + 1, len(ladder))
        count = bisect.bisect(
            range(high), False, low, key=lambda count: self.passes([*kept, *ladder[:count]])
        )
        return self.ranking.tidy([*kept, *ladder[:count]])

    def thin(self, paths: Paths) -> Paths:
        """Try once to drop each layer, the least worthy first, or else to put its parts in its place."""
        kept = set(paths)
        waiting = sorted(paths, key=self.ranking.worth.__getitem__)
        stride = 1
        while waiting:
            if self.passes(kept - set(waiting[:stride])):
                kept -= set(waiting[:stride])
                del waiting[:stride]
                stride *= 2
            elif stride > 1:
                stride = 1
            else:
                path = waiting.pop(0)
                parts = self.ranking.parts(path)
                if parts and self.passes(divided := kept - {path} | set(parts)):
                    kept = divided
                    waiting = sorted([*waiting, *parts], key=self.ranking.worth.__getitem__)
        return self.ranking.tidy(kept)


def _find(trials: Trials, tolerance: float) -> Paths:
    def passes(paths: Paths, sums: Sums) -> bool:
        return trials.run(paths, sums).error <= tolerance

    sums = trials.request.sums
    if passes((), sums):
        return ()
    is_large = sum(trials.work.values()) > _WORTH_A_ROUGH_SEARCH
    if not ((is_large and passes(WHOLE_MODEL, "native")) or passes(WHOLE_MODEL, sums)):
        return WHOLE_MODEL
    ranking = Ranking(trials)
    rough = _Search(trials, ranking, tolerance, "native")
    full = _Search(trials, ranking, tolerance, sums)
    paths = full.grow(rough.thin(rough.grow(())) if is_large else ())
    while (thinner := full.thin(paths)) != paths:
        paths = thinner
    return paths


def _check(model: torch.nn.Module, tolerance: object, metric: object) -> None:
    check_model(model)
    if not isinstance(tolerance, numbers.Real) or isinstance(tolerance, bool):
        raise TypeError(f"`tolerance` must be a number, such as 1e-3, not {tolerance!r}.")
    if not math.isfinite(tolerance) or (metric is None and tolerance < 0):
        raise ValueError(f"`tolerance` must be finite, and 0 or more for a relative error, not {tolerance}.")
    if metric is not None and not callable(metric):
        raise TypeError(f"`metric` must be a function of the result and the reference, not {metric!r}.")
    for name, weight in model.named_parameters():
        if torch.nn.parameter.is_lazy(weight):
            raise ValueError("A lazy module has no weights to keep yet. Call it once, and then try again.")
        if weight.dtype in (*HALVES, torch.float64) or not weight.is_cpu:
            raise ValueError(
                f"The search starts from fp32 weights on the CPU, and {name} has {weight.dtype} on "
                f"{weight.device}. Pass model.float().cpu(), and name the narrow format with `fmt`."
            )


@takes_fields
def find_fp32_layers(
    model: torch.nn.Module,
    tolerance: float = 1e-3,
    metric: Metric | None = None,
    *,
    sums: Sums = "device",
    native: Iterable[str] = (),
    key: jax.Array | None = None,
    progress: bool = True,
    settings: Settings | None = None,
    **fields: Unpack[Keywords],
) -> Callable[..., Fp32Layers]:
    """Find layers to keep in fp32, so that the model meets a tolerance with all the others narrow.

    No layer can be dropped from the answer, though another set may be smaller. **It holds for the arguments
    that you give**, so give typical ones. The model, the arguments and the random state end as they were.

    Args:
        model: A `torch.nn.Module`, with fp32 weights on the CPU.
        tolerance: The most that the metric may come to.
        metric: `metric(result, reference)` gives one number, where the reference is the result in float64.
            A NaN fails. By default it is the relative error, as in a report.
        sums: Those under which the answer holds. A large model is first searched with "native" sums.
        native, key: As for `pl.pytorch.emulate`.
        progress: Whether a search of more than a few seconds shows its progress.
        settings: Used in place of the current ones. Any field of `pl.Settings`, as a keyword, goes on top.
            `fmt` or `precision` names the narrow format. With neither, it is fmt="fp16".

    Returns:
        A function of the model's arguments. Its answer has `.paths`, `.error`, `.share`, `.is_met`,
        `.trials`, `.plot()` and `.as_python()`.

    >>> import torch
    >>> model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8))
    >>> model[1].weight.data *= 1e6  # beyond fp16
    >>> pl.pytorch.find_fp32_layers(model, tolerance=1e-2)(torch.randn(4, 8)).paths
    ('1',)
    """
    _check(model, tolerance, metric)
    request = Request.read(sums, native, key, progress, settings, fields)
    dtype_for(opening_settings(request).fmt)

    def search(*args: object, **kwargs: object) -> Fp32Layers:
        asked = opening_settings(request)
        names_no_format = not (asked.fmt or asked.precision or "fmt" in fields)
        chosen = {**fields, "fmt": "fp16"} if names_no_format else fields
        with (
            torch_internals.outside_modes(),  # a block around this call would emulate the metric too
            np.errstate(all="ignore"),
            progress_bar("find_fp32_layers", progress),
        ):
            each_run = Request.read(sums, request.native, key, progress, settings, chosen)
            trials = Trials(model, args, kwargs, each_run, metric or relative_error)
            found = conclude(trials, _find(trials, tolerance), float(tolerance))
        if not found.is_met:
            warn(found.headline)
        return found

    return search
