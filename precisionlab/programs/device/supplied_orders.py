"""Orders that a user has measured, each for one shape of product, and the file that keeps them."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from precisionlab.controls.orders import Order
from precisionlab.controls.settings import Settings
from precisionlab.programs.device.cublas import Shape

Orders: TypeAlias = str | os.PathLike[str] | Mapping[str, Settings]


def _from_file(path: Path) -> dict[str, Settings]:
    try:
        entries = json.loads(path.read_bytes())
        if not isinstance(entries, dict) or "format" in entries:
            raise ValueError("It must hold one object, with settings under the name of each product.")
        return {name: Settings.from_json(json.dumps(entry)) for name, entry in entries.items()}
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a file of orders, as pl.probe_products writes. {error}") from None


def read(orders: Orders | None) -> dict[Shape, Settings]:
    if isinstance(orders, str | os.PathLike):
        orders = _from_file(Path(orders).expanduser())
    if not isinstance(orders, Mapping | None):
        raise TypeError(f"`orders` must be what pl.probe_products gave, or its file, not {orders!r:.100}.")
    found = {}
    for name, settings in (orders or {}).items():
        shape = Shape.read(name)
        if not (isinstance(settings, Settings) and isinstance(settings.order, Order)):
            raise TypeError(f"`orders` needs settings with a pl.Order for {shape}, as pl.probe gives them.")
        if len(settings.order) != shape.depth:
            raise ValueError(f"The order for {shape} adds {len(settings.order)} terms. Measure it again.")
        found[shape] = settings
    return found


def write(orders: Mapping[Shape, Settings], path: Path) -> None:
    entries = {str(shape): json.loads(settings.to_json()) for shape, settings in orders.items()}
    path.write_text(json.dumps(entries, indent=1) + "\n", "utf-8")


def before_the_bias(settings: Settings) -> Settings:
    """A probe sees the rounding of the result too, but a kernel adds its bias before that."""
    assert isinstance(settings.order, Order)
    *inner, last = settings.order.additions
    order = Order.from_additions([*inner, last._replace(is_stored=False)])
    return settings.replace(order=order, partials=settings.partials if order.stores else None)
