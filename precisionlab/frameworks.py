"""`emulate` and `blame`, which send a JAX function to `programs.jax`, and a PyTorch module to `pytorch`."""

import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar, Unpack

import jax

from precisionlab.controls.keywords import Keywords
from precisionlab.controls.settings import Settings, takes_fields
from precisionlab.programs.device.habits import Sums
from precisionlab.programs.device.supplied_orders import Orders
from precisionlab.programs.jax import api
from precisionlab.programs.report.report import Report
from precisionlab.programs.request import Request

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def is_pytorch(thing: object) -> bool:
    """Whether it is a tensor, a module, or a module's method. Whoever made one has loaded PyTorch."""
    if isinstance(thing, functools.partial):
        return is_pytorch(thing.func)
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(getattr(thing, "__self__", thing), torch.nn.Module | torch.Tensor))


@takes_fields
def emulate(
    function: Callable[Arguments, Result],
    *,
    sums: Sums = "device",
    native: Iterable[str] = (),
    key: jax.Array | None = None,
    progress: bool = True,
    settings: Settings | None = None,
    orders: Orders | None = None,
    **fields: Unpack[Keywords],
) -> Callable[Arguments, Result]:
    """`function` with every floating-point operation rounded as the settings say.

    Where they leave a choice, such as the order of a sum, it follows the habits of the device's libraries.

    `fmt` casts the floating-point arguments; after that, each value keeps the format of its dtype.
    **Only some elementary functions are the GPU's own.** The rest are ideal, and `blame` lists them.

    Args:
        function: A JAX function of any pytrees. A PyTorch module runs as under `pl.pytorch.emulate`.
        sums: With "native", a product's operands are rounded as on the device, and this machine adds them up.
            That is several times quicker, and keeps the error's size but fewer of its bits.
        native: Primitives, by name, that may run in this machine's own arithmetic.
        orders: For a PyTorch module: what `pl.probe_products` measured, or its file.
        key: A JAX random key, which only stochastic rounding needs.
        progress: Whether a run of more than a few seconds shows its progress.
        settings: Used in place of the current ones. Any field of `pl.Settings`, as a keyword, goes on top.

    Returns:
        A function that composes with `jit`, `vmap` and `grad`, and reads the current settings at each call.

    >>> print(pl.emulate(lambda x: (x + 256) - 256, fmt="bf16")(0.5))
    0
    """
    request = Request.read(sums, native, key, progress, settings, fields, orders)
    if is_pytorch(function):
        from precisionlab.pytorch.emulation import emulated

        return emulated(function, request)
    return api.emulate(function, request)


@takes_fields
def blame(
    function: Callable[Arguments, Any],
    *,
    sums: Sums = "device",
    native: Iterable[str] = (),
    key: jax.Array | None = None,
    progress: bool = True,
    settings: Settings | None = None,
    orders: Orders | None = None,
    **fields: Unpack[Keywords],
) -> Callable[Arguments, Report]:
    """Run `function` as `emulate` does, beside float64, and rank its lines by the error that they cause.

    A line's share counts **its own roundings only**, each weighed by how much it moves the output.
    A line that magnifies the errors of others gets a flag instead.

    Args:
        function: A JAX function of any pytrees. A PyTorch module goes to `pl.pytorch.blame`.
        sums: With "native", a product's operands are rounded as on the device, and this machine adds them up.
            That is several times quicker, and keeps the error's size but fewer of its bits.
        native: Primitives, by name, that may run in this machine's own arithmetic.
        orders: For a PyTorch module: what `pl.probe_products` measured, or its file.
        key: A JAX random key, which only stochastic rounding needs.
        progress: Whether a run of more than a few seconds shows its progress.
        settings: Used in place of the current ones. Any field of `pl.Settings`, as a keyword, goes on top.

    Returns:
        A function that gives a report, with `.rows`, `.by_scope()`, `.findings`, `.error`, `.value`,
        `.reference`, `.rules`, `.headroom` and `.unmeasured`: whatever it could not see.

    >>> report = pl.blame(lambda x: (x + 256) - 256, fmt="bf16")(0.5)
    >>> report.error, report.rows[0].primitive
    (1.0, 'add')
    """
    request = Request.read(sums, native, key, progress, settings, fields, orders)
    if is_pytorch(function):
        from precisionlab.pytorch.blaming import blamed

        return blamed(function, request)
    return api.blame(function, request)
