"""Run a model again and again from the same state, each time with other layers kept in fp32."""

import collections
import contextlib
import copy
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from precisionlab.messages import announce
from precisionlab.programs.device.habits import Sums
from precisionlab.programs.report import containers, outcome
from precisionlab.programs.report.record import Pair
from precisionlab.programs.report.report import Report
from precisionlab.programs.request import Request
from precisionlab.pytorch import mixing
from precisionlab.pytorch.blaming import flatten, report_on
from precisionlab.pytorch.casts import are_equal
from precisionlab.pytorch.conditions import Origin, opening_settings
from precisionlab.pytorch.emulation import call
from precisionlab.pytorch.keeping import forwards_wrapped, in_plain_fp32, keep_fp32
from precisionlab.pytorch.mode import Emulation
from precisionlab.pytorch.operators import Operator
from precisionlab.pytorch.rules.table import PRODUCTS
from precisionlab.pytorch.storages import is_plain
from precisionlab.pytorch.tensors import to_numpy

Metric = Callable[[Any, Any], Any]
WHOLE_MODEL = ("",)
# What a layer raises if it checks its input's dtype itself, or hides its operations from `keep_fp32`.
MISMATCHES = (RuntimeError, AssertionError, TypeError, ValueError)


class Trial(NamedTuple):
    """One run of the model."""

    paths: tuple[str, ...]  # the layers that were kept
    error: float
    share: float  # of the multiply-adds, how much was narrow
    sums: Sums


def relative_error(result: object, reference: object) -> float:
    """What a report calls its `error`."""
    values, exact = (
        [to_numpy(x) for x in flatten(tree).leaves if torch.is_tensor(x) and is_plain(x)]
        for tree in (result, reference)
    )
    if [x.shape for x in values] != [x.shape for x in exact]:
        return math.inf
    return outcome.measure(list(map(Pair, values, exact)), (), is_complete=True)[0]


def _multiply_adds(name: str, args: Sequence[Any], result: Any) -> int:
    if name == "convolution_backward":
        return args[0].numel() * math.prod(args[2].shape[1:])
    if name.endswith("convolution"):
        is_transposed = args[6]
        return (args[0] if is_transposed else result).numel() * math.prod(args[1].shape[1:])
    a, b = args[1:3] if "add" in name else args[:2]
    return a.numel() * (b.shape[-1] if b.ndim > 1 else 1)


class _Counting(Emulation):
    """An emulation that counts the multiply-adds of each layer."""

    def __init__(self, has_fmt: bool) -> None:
        super().__init__()
        self.has_fmt = has_fmt
        self.work = collections.Counter[Module]()  # every layer that was called has an entry
        self.narrow = 0
        self._running: list[Module] = []

    def run_layer(
        self, layer: Module, forward: Callable[..., Any], /, *args: object, **kwargs: object
    ) -> Any:
        self.work[layer] += 0
        self._running.append(layer)
        try:
            return forward(*args, **kwargs)
        finally:
            self._running.pop()

    def run(self, origin: Origin, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result = super().run(origin, operator, args, kwargs)
        if operator.name in PRODUCTS and self._running:
            count = _multiply_adds(operator.name, args, result)
            self.work[self._running[-1]] += count
            # Fused layers hold 16-bit operands in fp32, and demand their precision.
            is_narrow = args[1].itemsize < 4 or origin.settings.precision not in (None, "ieee")
            if not mixing.is_kept.get() and (is_narrow or not self.has_fmt):
                self.narrow += count
        return result


def _copied(arguments: Any) -> Any:
    """`deepcopy` alone refuses a tensor that has a history."""
    tensors = [
        x
        for leaf in flatten(arguments).leaves
        for x in ([leaf] if torch.is_tensor(leaf) else containers.hidden_in(leaf, torch.is_tensor))
    ]
    memo = {id(x): x.detach().clone().requires_grad_() for x in tensors if not x.is_leaf}
    try:
        return copy.deepcopy(arguments, memo)
    except TypeError as error:
        raise TypeError(
            f"Each trial needs its own copy of the arguments, and copying them failed: {error}. Wrap the "
            "model in a module that holds that argument."
        ) from error


def _put_back(saved: list[tuple[Tensor, Tensor]]) -> None:
    for x, before in saved:
        if x.layout != torch.strided or x.shape != before.shape or x.dtype != before.dtype:
            x.data = before.clone()
        elif not are_equal(x, before):
            x.data.copy_(before)


class Trials:
    def __init__(
        self, model: Module, args: Sequence[Any], kwargs: Mapping[str, Any], request: Request, metric: Metric
    ) -> None:
        self.model = model
        self.request = request
        self.done: dict[tuple[tuple[str, ...], Sums], Trial] = {}
        self.work: dict[str, int] = {}  # the multiply-adds of each layer that was called, less its parts'
        self._arguments = args, kwargs
        self._metric = metric
        self._tensors = [(x, x.detach().clone()) for x in (*model.parameters(), *model.buffers())]
        # With layers in 16 bits the reference would take their branches, and their clamps to fp16's range.
        whole = self.blame(WHOLE_MODEL)
        self._reference = whole.reference
        self.unmeasured = list(whole.unmeasured)

    @contextlib.contextmanager
    def _afresh(self) -> Iterator[tuple[Sequence[Any], Mapping[str, Any]]]:
        """Gives copies of the arguments. Afterwards the model and the random state are as they were."""
        attributes = [vars(layer) for layer in self.model.modules()]
        held = [x for each in attributes for x in each.values() if isinstance(x, dict | list)]
        saved: list[tuple[Any, Any]] = [(x, copy.copy(x)) for x in (*attributes, *held)]
        try:
            with torch.random.fork_rng(devices=[]):
                yield _copied(self._arguments)
        finally:
            for container, before in saved:
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(before)
            _put_back(self._tensors)

    def _keeping(self, paths: tuple[str, ...]) -> contextlib.AbstractContextManager[None]:
        return keep_fp32(self.model, *paths) if paths else contextlib.nullcontext()

    def _score(self, result: object) -> float:
        _, leaves, rebuild = flatten(result)
        value = self._metric(
            rebuild(x.detach() if torch.is_tensor(x) else x for x in leaves), self._reference
        )
        try:
            return float(value)
        except (TypeError, ValueError, RuntimeError) as error:
            what = f"shape {tuple(value.shape)}" if hasattr(value, "shape") else type(value).__name__
            raise TypeError(f"`metric` must return one real number, and gave {what}.") from error

    def blame(self, paths: tuple[str, ...]) -> Report:
        announce("find_fp32_layers, asking blame")
        request = dataclasses.replace(self.request, sums="native")
        with self._afresh() as (args, kwargs), self._keeping(paths):
            return report_on(self.model, args, kwargs, request)

    def run(self, paths: tuple[str, ...], sums: Sums) -> Trial:
        if (paths, sums) in self.done:
            return self.done[paths, sums]
        stage = "searching" if sums == self.request.sums else "searching roughly"
        announce(f"find_fp32_layers, {stage}: trial {len(self.done) + 1} keeps {len(paths)}")
        mode = _Counting(has_fmt=opening_settings(self.request).fmt is not None)
        request = dataclasses.replace(self.request, sums=sums)
        with self._afresh() as (args, kwargs):
            try:
                with self._keeping(paths), forwards_wrapped(self.model.modules(), mode.run_layer):
                    result = call(self.model, args, kwargs, request, mode)
            except MISMATCHES as failure:
                if paths in ((), WHOLE_MODEL):
                    raise
                self.unmeasured.append(f"the error with {paths} kept, where the model raised {failure!r}")
                return self.done.setdefault((paths, sums), Trial(paths, math.nan, math.nan, sums))
            error = self._score(result)  # now, since the result may be one of the model's buffers
        self.work |= {name: mode.work[x] for name, x in self.model.named_modules() if x in mode.work}
        share = mode.narrow / mode.work.total() if mode.work.total() else float(paths != WHOLE_MODEL)
        self.done[paths, sums] = Trial(paths, error, share, sums)
        return self.done[paths, sums]

    def run_exported(self, paths: tuple[str, ...], dtype: torch.dtype) -> float:
        """The error of the code that `as_python` gives. The emulation stands in for the real switches."""
        announce("find_fp32_layers, checking the code for the GPU")
        request = dataclasses.replace(self.request, fields={**self.request.fields, "fmt": None})
        with self._afresh() as (args, kwargs):
            mixing.set_up(self.model, paths, dtype, lambda _: in_plain_fp32())
            return self._score(call(self.model, args, kwargs, request))
