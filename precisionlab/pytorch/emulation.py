"""`pl.pytorch.emulate`: PyTorch code, as a chosen device would run it."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import Any, Unpack

import jax

from precisionlab.controls.keywords import Keywords
from precisionlab.controls.scope import decorate
from precisionlab.controls.settings import Settings, takes_fields
from precisionlab.messages import Function, progress_bar
from precisionlab.programs.device.habits import Sums
from precisionlab.programs.device.supplied_orders import Orders
from precisionlab.programs.request import Request
from precisionlab.pytorch.conditions import Origin, opening_settings
from precisionlab.pytorch.mode import Emulation
from precisionlab.pytorch.module_dtypes import call_in, dtype_for
from precisionlab.pytorch.overrides import emulating


class _Block(contextlib._GeneratorContextManager[Settings]):
    """A scope looks past contextlib's frames for the code that owns it, so this builds on contextlib."""

    def __call__(self, function: Function) -> Function:
        return decorate(function, functools.partial(_Block, self.func, (), {}), "pl.pytorch.emulate")


@takes_fields
def emulate(
    *,
    sums: Sums = "device",
    native: Iterable[str] = (),
    key: jax.Array | None = None,
    progress: bool = False,
    settings: Settings | None = None,
    orders: Orders | None = None,
    **fields: Unpack[Keywords],
) -> _Block:
    """Run the block's PyTorch code, on CPU tensors, as the device would: backward pass and autocast included.

    Every operator follows the device and the rounding mode, under the real `torch.backends` unless you give a
    `registry`. **The bits are the GPU's only as far as they were recorded**, and `blame` says how far.
    A block belongs to its task or generator, and covers the threads that it starts and its work in a pool.

    Args:
        sums: With "native", a product's operands are rounded as on the device, and this machine adds them up
            in fp32. That is several times quicker, and keeps the error's size but fewer of its bits.
        native: Operators, by name, that may run in this machine's own arithmetic.
        orders: What `pl.probe_products` measured, or its file. Products of those shapes are added so.
        key: A JAX random key, which only stochastic rounding needs.
        progress: Whether a block of more than a few seconds shows its progress, beside what it prints itself.
        settings: Used in place of the current ones. Any field of `pl.Settings`, as a keyword, goes on top.

    Returns:
        A context manager that gives the settings, and that is also a decorator.

    >>> import torch
    >>> with pl.pytorch.emulate(device="h100", precision="tf32"):
    ...     torch.tensor([4099.0]) @ torch.ones(1)
    tensor(4100.)
    """
    request = Request.read(sums, native, key, progress, settings, fields, orders)
    opening_settings(request)  # refuses a bad request here, and not at the `with`

    def block() -> Generator[Settings]:
        with (
            progress_bar("emulate", progress),
            emulating(Origin(request, opening_settings(request))) as inside,
        ):
            yield inside

    return _Block(block, (), {})


def call(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    request: Request,
    mode: Emulation | None = None,
) -> Any:
    """One call has arguments and weights to cast, and so can honour `fmt`."""
    settings = opening_settings(request)
    dtype = dtype_for(settings.fmt)
    with emulating(Origin(request, settings.replace(fmt=None)), mode):
        return call_in(dtype, function, args, kwargs) if dtype else function(*args, **kwargs)


def emulated(function: Callable[..., object], request: Request) -> Callable[..., Any]:
    """What `pl.emulate` makes of a module."""
    dtype_for(opening_settings(request).fmt)

    @functools.wraps(function, updated=())
    def run(*args: object, **kwargs: object) -> Any:
        with progress_bar("emulate", request.progress):
            return call(function, args, kwargs, request)

    return run
