"""What a user asks of `emulate` or `blame`. Each door, of either framework, makes one `Request`."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, get_args

import jax

from precisionlab.controls.scope import resolve
from precisionlab.controls.settings import Settings
from precisionlab.floats.formats import DTYPE_FORMATS, Format
from precisionlab.messages import choose
from precisionlab.programs.device import supplied_orders
from precisionlab.programs.device.cublas import Shape
from precisionlab.programs.device.habits import Sums
from precisionlab.programs.device.supplied_orders import Orders


@dataclasses.dataclass(frozen=True)
class Request:
    sums: Sums
    native: frozenset[str]  # the operations that may run in this machine's own arithmetic
    key: jax.Array | None
    progress: bool
    given: Settings | None  # in place of the current ones
    fields: Mapping[str, Any]
    orders: Mapping[Shape, Settings]  # those that the user has measured for a PyTorch program's products

    @classmethod
    def read(
        cls,
        sums: Sums,
        native: Iterable[str],
        key: jax.Array | None,
        progress: bool,
        settings: Settings | None,
        fields: Mapping[str, Any],
        orders: Orders | None = None,
    ) -> Self:
        """Refuse a bad request at once, rather than at the first call."""
        resolve(settings, fields)
        names = [native] if isinstance(native, str) or not isinstance(native, Iterable) else list(native)
        if not all(isinstance(name, str) for name in names):
            raise TypeError(f"`native` must list primitives by name, such as ['cholesky'], not {native!r}.")
        sums = choose("sums", sums, get_args(Sums))
        measured = supplied_orders.read(orders)
        if measured and sums == "native":
            raise ValueError("With sums='native' this machine picks the order, so it would drop `orders`.")
        return cls(sums, frozenset(names), key, progress, settings, fields, measured)

    @property
    def has_registry(self) -> bool:
        """Whether one was given, even a fresh one."""
        return "registry" in self.fields

    def settings(self, framework: Literal["jax", "torch"]) -> Settings:
        """Those of a run that begins now. Unless they name another's, this framework's defaults apply."""
        if self.orders and framework == "jax":
            raise ValueError("`orders` are those of PyTorch's products. In JAX, use pl.using(order=...).")
        settings = resolve(self.given, self.fields)
        return settings.replace(framework=settings.framework or framework)


def check_callable(function: object) -> None:
    if not callable(function):
        raise TypeError(
            f"Expected a function, not {type(function).__name__}. Pass f itself: pl.emulate(f)(x)."
        )


def check_castable(fmt: Format | None) -> None:
    if fmt and fmt.dtype is None:
        remedy = (
            "Ask for precision='tf32'"
            if fmt == "tf32"
            else f"Choose from {', '.join(map(str, DTYPE_FORMATS.values()))}"
        )
        raise ValueError(f"`fmt` casts the arguments, and {fmt} has no dtype to cast to. {remedy}.")
