"""The panel: controls, wired to the experiment and the plot."""

import functools
import math
from collections.abc import Mapping
from decimal import Context, Decimal
from typing import Any, Unpack

import ipywidgets

from precisionlab.controls.keywords import Keywords
from precisionlab.controls.settings import Settings, takes_fields
from precisionlab.course.kit import controls, markup
from precisionlab.course.kit.panel import Panel
from precisionlab.course.kit.views import Picture, Readout
from precisionlab.course.storage.experiment import Stored, neighbour, store_number
from precisionlab.course.storage.plot import NumberLinePlot
from precisionlab.floats.codes import decode, encode
from precisionlab.floats.formats import FP32, FP64, Format, as_format

_FORMATS = ("fp64", "fp32", "tf32", "bf16", "fp16", "e5m2", "e4m3", "e2m1")
_WIDEST_FIELDS = {"sign": 1, "exponent": FP64.exponent_bits, "fraction": FP64.fraction_bits}


class StoredBits(Panel):
    def __init__(self, settings: Settings | None, fields: Mapping[str, Any]) -> None:
        super().__init__(settings, fields, defaults={"fmt": "fp32"})
        self.box = controls.NumberBox("Number", "0.1")
        # Many bit patterns mean NaN, so the text in the box cannot always say which one was clicked.
        self._clicked: dict[tuple[str, Format], str] = {}
        self._buttons = {
            name: [self.button("0", functools.partial(self._flip, name, index)) for index in range(count)]
            for name, count in _WIDEST_FIELDS.items()
        }
        self._fields = {name: ipywidgets.HBox().add_class(f"pl-{name}") for name in _WIDEST_FIELDS}
        self.reading, self.table = Readout(lines=1), Readout(lines=10.2)
        self.picture = Picture(NumberLinePlot(), "The number asked for and the one stored, on a number line.")
        self.arrange(
            controls.row(
                self.box,
                self.button("◂ Previous", lambda: self._step(-1), "The next number below, in this format"),
                self.button("Next ▸", lambda: self._step(1), "The next number above, in this format"),
            ),
            self.setting("fmt", _FORMATS, kind=controls.toggles).add_class("widget-inline-hbox"),
            self.status,
            ipywidgets.HBox(list(self._fields.values())).add_class("pl-bits"),
            self.reading,
            self.picture,
            self.table,
        )

    @property
    def fmt(self) -> Format:
        return self.settings.fmt or FP32

    @property
    def bit_buttons(self) -> list[ipywidgets.Button]:
        """One button for each bit of the format, the sign first."""
        return [button for field in self._fields.values() for button in field.children]

    def _flip(self, field: str, index: int) -> None:
        chosen = self._buttons[field][index]
        bits = "".join(str(int(button.description) ^ (button is chosen)) for button in self.bit_buttons)
        self.box.value = markup.exact_decimal(decode(bits, self.fmt))
        self._clicked = {(self.box.value, self.fmt): bits}

    def _step(self, direction: int) -> None:
        stored = store_number(self.box.number, self.fmt)
        self.box.value = markup.exact_decimal(neighbour(stored.value, self.fmt, direction))

    def draw(self) -> markup.Html:
        fmt, number = self.fmt, self.box.number
        stored = store_number(number, fmt)
        bits = self._clicked.get((self.box.value, fmt)) or encode(stored.value, fmt)
        fields = bits[0], bits[1 : -fmt.fraction_bits], bits[-fmt.fraction_bits :]
        for (name, buttons), digits in zip(self._buttons.items(), fields, strict=True):
            for index, (button, digit) in enumerate(zip(buttons, digits, strict=False)):
                button.description, button.tooltip = digit, f"Flip {name} bit {index + 1}"
            self._fields[name].children = buttons[: len(digits)]
        self.reading.show(_reading(*fields, stored))
        self.picture.show(stored)
        rows = (_row(store_number(number, each), each == fmt) for each in map(as_format, _FORMATS))
        self.table.show(markup.table(rows, ("Format", "Bits", "Largest", "Relative error", "Stored")))
        return markup.lines(
            markup.join(f"{fmt} stores ", markup.value("stored", markup.exact_decimal(stored.value))),
            _verdict(stored),
        )


def _verdict(stored: Stored) -> str:
    if stored.error is None:
        overflowed = stored.is_out_of_range and stored.value != stored.asked
        return f"That is overflow: {stored.fmt} ends at {stored.fmt.largest:.6g}." if overflowed else ""
    if not stored.error:
        return "That is exactly what you asked for."
    size = Context(prec=3).divide(Decimal(abs(stored.error.numerator)), Decimal(stored.error.denominator))
    return f"That is {size:.3g} {'more' if stored.error > 0 else 'less'} than you asked for."


def _reading(sign: str, exponent: str, fraction: str, stored: Stored) -> str:
    """The sum that turns the three fields into the number."""
    fmt, field = stored.fmt, int(exponent, 2)
    if not math.isfinite(stored.value):
        meaning = "NaN, “not a number”" if math.isnan(stored.value) else "infinity"
        return f"This pattern, with all ones in the exponent, is set aside to mean {meaning}."
    power = f"2^({max(field, 1)} − {fmt.bias})"
    significand = f"({int(field > 0)} + {int(fraction, 2):,} / {2**fmt.fraction_bits:,})"
    note = "" if field else ". With an exponent of all zeros, there is no leading 1."
    return f"These bits mean {'+−'[int(sign)]}{significand} × {power}{note}"


def _row(stored: Stored, is_chosen: bool) -> list[Any]:
    fmt, error = stored.fmt, stored.relative_error
    digits = markup.exact_decimal(stored.value)
    if fmt.specials == "none" and math.isnan(stored.value):
        digits = "it has no NaN"
    cells = [
        f"{fmt}{' ◂' if is_chosen else ''}",
        f"1 + {fmt.exponent_bits} + {fmt.fraction_bits}",
        f"{fmt.largest:.5g}",
        "none" if stored.error == 0 else "–" if error is None else f"{error:.1e}",
        markup.code(digits if len(digits) < 60 else f"≈ {stored.value:.17g}"),
    ]
    return [markup.tag("b", cell) for cell in cells] if is_chosen else cells


@takes_fields
def stored_bits(settings: Settings | None = None, **fields: Unpack[Keywords]) -> StoredBits:
    """Type a number or click its bits, and see what each format stores.

    Args:
        settings: What it opens on. Any field of `pl.Settings`, as a keyword, goes on top.

    Returns:
        A `Panel`. Leave it as a cell's last line to show it.

    >>> print(pl.widgets.stored_bits(fmt="bf16"))
    bf16 stores 0.10009765625...
    """
    return StoredBits(settings, fields)
