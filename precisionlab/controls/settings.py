"""Everything that a user can ask for."""

import copy
import dataclasses
import functools
import numbers
from collections.abc import Callable, Iterable
from typing import Any, Self

from precisionlab.controls import isa
from precisionlab.controls.registry import Registry
from precisionlab.floats.formats import as_format
from precisionlab.floats.modes import as_rounding
from precisionlab.floats.names import Function, check_flag, choose, suggest, suggests_keywords
from precisionlab.hardware.devices import as_device

CHOICES = {
    "framework": ("torch", "jax"),
    "precision": ("ieee", "tf32", "bf16", "fp16", "tf32x3", "bf16x3", "bf16x6", "bf16x9"),
    "max_isa": isa.ISAS,
    "isa_policy": tuple(isa.POLICIES),
    "kernel": ("auto", "tile", "elementwise"),
    "on_ignored": ("raise", "warn", "ignore"),
    "combine": ("sequential", "pairwise", "strided"),
    "division": ("ieee", "reciprocal", "approx", "full"),
}


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Settings:
    """A request for arithmetic. docs/api.md describes each field; `explain` says what comes of them."""

    device: str = "h100"
    framework: str | None = None
    # Fields typed Any take a name, and then hold the `Format` or `Rounding` that it stands for.
    fmt: Any = None
    precision: str | None = None
    registry: Registry = dataclasses.field(default=Registry())
    isa: str = "ALL"
    max_isa: str | None = None
    isa_policy: str = "build-opt-in"
    operand_rounding: Any = None
    accumulator: Any = None
    rounding: Any = "NearestEven"
    flush_to_zero: bool = False
    kernel: str = "auto"
    on_ignored: str = "raise"
    fma: bool = True
    chunk: int | None = None
    combine: str = "sequential"
    division: str | None = None
    size_limit: int = 2**42

    def __new__(cls, *unnamed: Any, **fields: Any) -> Self:
        if unnamed:
            raise TypeError(f"Give {unnamed[0]!r} the name of its setting, as in pl.Settings(device='h100').")
        _check_names(fields)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        self._take(vars(self).copy())

    def _take(self, fields: dict[str, Any]) -> None:
        """Check each value, and store it in its proper spelling."""
        for name, value in fields.items():
            is_unset = value is None and FIELDS[name] is None
            object.__setattr__(self, name, None if is_unset else _READERS[name](name, value))
        if "isa" in fields or "isa_policy" in fields:
            object.__setattr__(self, "isa", isa.parse(self.isa, self.isa_policy))

    def replace(self, **fields: Any) -> "Settings":
        """A copy with some fields changed."""
        # Every call of an operation comes through here, so the other fields are not checked again.
        _check_names(fields)
        changed = copy.copy(self)
        changed._take(fields)
        return changed

    @property
    def changed(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        return {name: getattr(self, name) for name in FIELDS if getattr(self, name) != FIELDS[name]}

    def __repr__(self) -> str:
        return f"Settings({', '.join(f'{name}={value!r}' for name, value in self.changed.items())})"


def _check_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in FIELDS:
            raise TypeError(f"Unknown setting `{name}`. {suggest(name, FIELDS)}")


def takes_fields(function: Function) -> Function:
    """Check the keywords of a public function that takes any setting as one."""
    return suggests_keywords(function, FIELDS)


def _read_count(name: str, value: object) -> int:
    if name == "size_limit" and isinstance(value, float) and value.is_integer():
        value = int(value)  # a limit is most easily written as 1e15
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"`{name}` must be a whole number, not {value!r}.")
    if int(value) < 1:
        raise ValueError(f"`{name}` must be at least 1, not {value}.")
    return int(value)


def _read_registry(name: str, value: object) -> Registry:
    if not isinstance(value, Registry):
        raise TypeError(f"`{name}` must be like pl.Registry().set('fp32_precision', 'tf32'), not {value!r}.")
    return value


# Each field, with its default.
FIELDS = {field.name: field.default for field in dataclasses.fields(Settings)}
_READERS: dict[str, Callable[[str, Any], Any]] = {
    "device": lambda _, value: as_device(value).name,
    "registry": _read_registry,
    "isa": lambda _, value: value,  # it is read together with its policy
    **dict.fromkeys(("fmt", "accumulator"), lambda name, value: as_format(value, name)),
    **dict.fromkeys(("rounding", "operand_rounding"), lambda name, value: as_rounding(value, name)),
    **dict.fromkeys(("flush_to_zero", "fma"), check_flag),
    **dict.fromkeys(("chunk", "size_limit"), _read_count),
    **{name: functools.partial(choose, choices=choices) for name, choices in CHOICES.items()},
}
