"""`pl.pytorch.blame`: which lines and layers lose a PyTorch program's accuracy."""

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Unpack

import jax
import numpy as np
import torch

from precisionlab.compute.execution import kernel_context
from precisionlab.controls.keywords import Keywords
from precisionlab.controls.settings import Settings, takes_fields
from precisionlab.messages import progress_bar
from precisionlab.programs.device.habits import Sums
from precisionlab.programs.device.supplied_orders import Orders
from precisionlab.programs.report import containers
from precisionlab.programs.report.record import Site
from precisionlab.programs.report.report import Report, conclude, definition
from precisionlab.programs.report.scopes import ModelScope
from precisionlab.programs.request import Request, check_callable
from precisionlab.pytorch import backends, torch_internals
from precisionlab.pytorch.conditions import opening_settings
from precisionlab.pytorch.emulation import call
from precisionlab.pytorch.module_dtypes import dtype_for
from precisionlab.pytorch.sites import Sites
from precisionlab.pytorch.storages import is_plain
from precisionlab.pytorch.tape import Tape
from precisionlab.pytorch.torch_internals import pytree
from precisionlab.pytorch.watch import Watch


def flatten(tree: object) -> containers.Flat:
    def flatten_known(tree: object) -> containers.Flat:
        leaves, structure = pytree.tree_flatten(tree)
        return containers.Flat([""] * len(leaves), leaves, structure.unflatten)

    return containers.flatten(tree, flatten_known, torch.is_tensor)


def _not_compared(leaves: list[Any], tape: Tape, site: Site) -> Iterator[str]:
    """The parts of a result that may err, and that the report's error leaves out."""
    for leaf in leaves:
        if isinstance(leaf, torch.Tensor):
            if not is_plain(leaf):
                yield "a tensor in the result is sparse, of a subclass, or otherwise has no reference"
            elif not tape.storages.is_current(leaf, site):
                yield "a tensor in the result was changed outside PyTorch"
        elif any(
            not is_plain(x) or tape.storages.read(x, site).is_wrong
            for x in containers.hidden_in(leaf, torch.is_tensor)
        ):
            yield f"the tensors inside the result's {type(leaf).__name__}"


def report_on(
    function: Callable[..., object], args: Sequence[Any], kwargs: Mapping[str, Any], request: Request
) -> Report:
    sites = Sites(sys._getframe())
    given = [getattr(function, "__self__", function), *flatten((args, kwargs)).leaves]
    for model in (x for x in given if isinstance(x, torch.nn.Module)):
        sites.add_model(model)
    tape = Tape(sites, definition(function.forward if isinstance(function, torch.nn.Module) else function))
    settings = opening_settings(request)
    if not request.has_registry:
        settings = settings.replace(registry=backends.registry())
    with Watch(tape):
        result = call(function, args, kwargs, request, tape)
    _, leaves, rebuild = flatten(result)

    # Cut loose from the graph, a result cannot lead a later backward pass into this record.
    values = [x.detach().resolve_conj().resolve_neg() if torch.is_tensor(x) else x for x in leaves]
    site = Site(tape.definition, ModelScope())
    references = list(values)
    outputs = []
    for index, x in enumerate(leaves):
        if torch.is_tensor(x) and is_plain(x):
            outputs.append(tape.storages.read(x, site))
            reference = torch.tensor(np.ascontiguousarray(outputs[-1].exact)).view(x.shape)
            references[index] = reference.conj().resolve_conj() if x.is_conj() else reference
    unmeasured = list(_not_compared(leaves, tape, site))
    tape.record.entries += tape.record.unused.values()
    with torch.autocast("cpu", enabled=False), kernel_context():
        return conclude(
            tape.record,
            outputs,
            sites.labels(),
            settings,
            value=rebuild(values),
            reference=rebuild(references),
            unmeasured=unmeasured,
            separator=".",
        )


@takes_fields
def blame(
    function: Callable[..., Any],
    *,
    sums: Sums = "device",
    native: Iterable[str] = (),
    key: jax.Array | None = None,
    progress: bool = True,
    settings: Settings | None = None,
    orders: Orders | None = None,
    **fields: Unpack[Keywords],
) -> Callable[..., Report]:
    """Run PyTorch code as `emulate` does, beside float64, and rank its lines and layers.

    **The code really runs, once**, so an optimiser's step or a batch norm's update takes effect. The
    reference takes the branches that the emulation takes.

    Args:
        function: A module, or a function of CPU tensors. It may call `backward`, and return the gradients.
        sums, native, orders, key: As for `pl.pytorch.emulate`.
        progress: Whether a run of more than a few seconds shows its progress.
        settings: Used in place of the current ones. Any field of `pl.Settings`, as a keyword, goes on top.
            `fmt` casts the arguments, and the weights of each module that is called.

    Returns:
        A function that gives the same kind of report as `pl.blame`. Its scopes are module paths.

    >>> import torch
    >>> report = pl.pytorch.blame(lambda x: (x + 256) - 256, fmt="bf16")(torch.tensor(0.5))
    >>> report.error, report.rows[0].primitive
    (1.0, 'add')
    """
    return blamed(function, Request.read(sums, native, key, progress, settings, fields, orders))


def blamed(function: Callable[..., object], request: Request) -> Callable[..., Report]:
    """What `blame` makes of a function, by either door."""
    check_callable(function)
    dtype_for(opening_settings(request).fmt)

    def run(*args: object, **kwargs: object) -> Report:
        # A block around this call would emulate the reference too.
        with (
            torch_internals.outside_modes(),
            np.errstate(all="ignore"),
            progress_bar("blame", request.progress),
        ):
            return report_on(function, args, kwargs, request)

    return run


@contextlib.contextmanager
def leaving_no_trace(*given: object) -> Iterator[None]:
    """For a panel, whose every run must start alike: put back the random state and the modules' buffers."""
    modules = [x for each in given if isinstance(x := getattr(each, "__self__", each), torch.nn.Module)]
    saved = [(x, x.clone()) for module in modules for x in module.buffers()]
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        for x, before in saved:
            x.data.copy_(before)
