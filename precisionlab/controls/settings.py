"""Everything that a user can ask for.

Each setting is declared once, in `Settings`. Its check, its control in a panel, the plan's note on it and
its line in `help` follow from there, and `scripts/write_keywords.py` copies its type for editors.
"""

import copy
import dataclasses
import functools
import inspect
import numbers
import reprlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Unpack, get_args, get_origin

from precisionlab.controls import isa as isa_sets
from precisionlab.controls import stored
from precisionlab.controls.keywords import Keywords
from precisionlab.controls.orders import Order
from precisionlab.controls.registry import Registry
from precisionlab.floats.block_formats import BLOCK_FORMATS, BlockFormat
from precisionlab.floats.formats import E8M0, FORMATS, Format, as_format
from precisionlab.floats.modes import Rounding, as_rounding
from precisionlab.hardware.devices import CPU_ISAS, DEVICES, as_device
from precisionlab.messages import Function, check_flag, choose, suggest, suggests_keywords

# What `precision` can demand of a product's operands.
Precision = Literal[
    "ieee",
    "tf32",
    "bf16",
    "fp16",
    "tf32x3",
    "bf16x3",
    "bf16x6",
    "bf16x9",
    "mxfp8",
    "mxfp8_e5m2",
    "mxfp6_e3m2",
    "mxfp6_e2m3",
    "mxfp4",
    "mxint8",
    "nvfp4",
]
_UNSCALED = {"fp8", "fp4", "int8"} | {name for name, fmt in FORMATS.items() if fmt.bits <= 8}


class Field(NamedTuple):
    """What is known about one setting, beside its type."""

    default: Any
    label: str  # on its control
    meaning: str
    # Why it has no effect, when no step of the planning has spoken of it. A field without one only
    # describes the surroundings, and asks for nothing.
    unused: str = ""
    options: tuple[Any, ...] = ()  # what its control offers; by default, all that its type allows
    read: Callable[[str, Any], Any] | None = None  # checks a value; by default, its type does


def _setting(default: object, *about: Any, **more: Any) -> Any:
    return dataclasses.field(default=default, metadata={"field": Field(default, *about, **more)})


def _read_count(name: str, value: object) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise TypeError(f"`{name}` must be a whole number, not {value!r}.")
    if int(value) < 1:
        raise ValueError(f"`{name}` must be at least 1, not {value}.")
    return int(value)


def _read_limit(name: str, value: object) -> int:
    """A limit is most easily written as 1e15."""
    return _read_count(name, int(value) if isinstance(value, float) and value.is_integer() else value)


def _read_registry(name: str, value: object) -> Registry:
    if not isinstance(value, Registry):
        raise TypeError(f"`{name}` must be like pl.Registry().set('fp32_precision', 'tf32'), not {value!r}.")
    return value


def _read_format(name: str, value: object) -> Format:
    if (fmt := as_format(value, name)) == E8M0:
        raise ValueError(
            f"e8m0 has no zero or sign, so `{name}` cannot be that. For scales, use pl.round_to."
        )
    return fmt


def _read_precision(name: str, value: object) -> BlockFormat | str:
    if isinstance(value, BlockFormat):
        return str(value) if value in BLOCK_FORMATS else value
    if isinstance(value, str) and value.lower() in _UNSCALED:
        raise ValueError(
            f"`{name}` must say how {value} operands are scaled: pass 'mxfp8', 'mxfp4', 'nvfp4', 'mxint8' or "
            "the like of pl.BlockFormat('e4m3', 'tensor'). For no scale at all, pass the like of fmt='e4m3'."
        )
    return choose(name, value, get_args(Precision))


def _read_order(name: str, value: object) -> Order | str:
    if isinstance(value, Order):
        return value
    if isinstance(value, str) and value.lower() == "index":
        return "index"
    raise (ValueError if isinstance(value, str) else TypeError)(
        f"`{name}` must be 'index' or like pl.Order([[0, 1], [2, 3]]), not {reprlib.repr(value)}."
    )


_PRODUCTS = "it governs only products"
_SUMS = "it governs only products and sums"
_INTEL = "it governs only products on Intel GPUs"


@suggests_keywords
@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Settings:
    """A request for arithmetic, frozen and hashable. `pl.explain` says what comes of it.

    >>> settings = pl.Settings(device="a100", precision="tf32")
    >>> settings.replace(rounding="rp")
    Settings(device='a100', precision='tf32', rounding='PosInf')

    Args:
    """

    device: str = _setting(
        "h100",
        "Device",
        "The hardware that is modelled, wherever the code runs",
        options=tuple(DEVICES),
        read=lambda _, value: as_device(value).name,
    )
    framework: Literal["torch", "jax"] | None = _setting(None, "Framework", "Whose defaults apply")
    fmt: Format | None = _setting(
        None, "Format", "How the inputs are stored; by default, as their dtypes say"
    )
    precision: Precision | BlockFormat | None = _setting(
        None, "Precision", "Demands a product's operand format", _PRODUCTS, read=_read_precision
    )
    registry: Registry = _setting(
        Registry(), "Registry", "PyTorch's permissions for an fp32 product", _PRODUCTS
    )
    isa: str = _setting(
        "ALL",
        "ISA set",
        "The Intel GPUs for which oneDNN was built with fast kernels",
        _INTEL,
        options=("ALL", "ALL;XE3P", "XE3P", "XE2;XE3", "XEHPC", "XELP"),
        read=lambda _, value: value,  # it is read together with its policy
    )
    max_isa: str | None = _setting(
        None,
        "ISA ceiling",
        "The newest ISA allowed at run time",
        "it governs only oneDNN's products, on Intel GPUs, xeon and zen4",
        options=(*isa_sets.ISAS, *CPU_ISAS),
        read=isa_sets.read_ceiling,
    )
    isa_policy: Literal["build-opt-in", "runtime-opt-in", "all-includes-xe3p"] = _setting(
        "build-opt-in", "XE3P policy", "How a user opts in to XE3P", _INTEL
    )
    operand_rounding: Rounding | None = _setting(
        None, "Operand rounding", "How inputs reach the operand format", _PRODUCTS
    )
    accumulator: Format | None = _setting(None, "Accumulator", "The format of the running sum", _SUMS)
    rounding: Rounding = _setting(
        Rounding.NearestEven, "Rounding mode", "How each step of the arithmetic is rounded"
    )
    flush_to_zero: bool = _setting(
        False, "Flush subnormals to zero", "Treat the very smallest numbers as zero"
    )
    kernel: Literal["auto", "tile", "elementwise"] = _setting(
        "auto", "Kernel", "The vendor's tile product, or a plain loop", _PRODUCTS
    )
    on_ignored: Literal["raise", "warn", "ignore"] = _setting(
        "raise", "If ignored", "What a kernel does with a mode it cannot take"
    )
    fma: bool = _setting(True, "Fuse multiply and add", "Round a·b + c once, not twice", _PRODUCTS)
    chunk: int | None = _setting(
        None, "Chunk", "How many terms are summed at a time", _SUMS, options=(16, 64, 256)
    )
    combine: Literal["sequential", "pairwise", "strided", "in-place", "workspace"] = _setting(
        "sequential",
        "Combine chunks",
        "The order in which chunks are added",
        "there are no chunks to combine",
    )
    division: Literal["ieee", "reciprocal", "approx", "full"] | None = _setting(
        None, "Division", "How a / b is computed", "it governs only div"
    )
    product_fmt: Format | None = _setting(
        None, "Products", "The format to which each product is rounded before it is added", _PRODUCTS
    )
    order: Literal["index"] | Order | None = _setting(
        None,
        "Order",
        "The order of additions; by default, a program's is its library's",
        _SUMS,
        read=_read_order,
    )
    partials: Format | None = _setting(
        None, "Partial sums", "The format in which the sums of chunks are stored and added", _SUMS
    )
    contract: bool = _setting(
        False, "Contract a·b + c", "Fuse a program's a·b + c into one FMA", "it governs only whole programs"
    )
    size_limit: float = _setting(
        2**42, "Size limit", "The largest product accepted, in multiply-adds", read=_read_limit
    )

    if TYPE_CHECKING:  # it takes names, where the fields above hold what they stand for

        def __init__(self, **fields: Unpack[Keywords]) -> None: ...

    def __post_init__(self) -> None:
        self._take(vars(self).copy())

    def _take(self, fields: Mapping[str, object]) -> None:
        """Check each value, and store it in its proper spelling."""
        for name, value in fields.items():
            if not (field := FIELDS.get(name)) or not field.read:
                raise TypeError(f"Unknown setting `{name}`. {suggest(name, FIELDS)}")
            is_unset = value is None and field.default is None
            object.__setattr__(self, name, None if is_unset else field.read(name, value))
        if "isa" in fields or "isa_policy" in fields:
            object.__setattr__(self, "isa", isa_sets.parse(self.isa, self.isa_policy))

    def replace(self, **fields: Unpack[Keywords]) -> "Settings":
        """A copy with some fields changed."""
        # Every call of an operation comes through here, so the other fields are not checked again.
        changed = copy.copy(self)
        changed._take(fields)
        return changed

    def to_json(self) -> str:
        """Every field, as text that `from_json` will read in any later release."""
        return stored.write({name: getattr(self, name) for name in FIELDS})

    @classmethod
    def from_json(cls, text: str | bytes) -> "Settings":
        """The settings that `to_json` wrote. Text that is damaged in any way raises `ValueError`."""
        if not isinstance(text, str | bytes):
            raise TypeError(f"`text` must be what a file holds, as Path.read_bytes() gives it, not {text!r}.")
        try:
            return cls(**stored.read(text))
        except (TypeError, ValueError, RuntimeError) as error:
            why = "It is nested too deeply." if isinstance(error, RecursionError) else error
            raise ValueError(f"These saved settings cannot be read. {why}") from None

    @property
    def has_mode(self) -> bool:
        """Whether results are rounded otherwise than by default."""
        return self.rounding != Rounding.NearestEven or self.flush_to_zero

    @property
    def is_stochastic(self) -> bool:
        """Whether they ask for randomness, and so a `key`."""
        return Rounding.Stochastic in (self.rounding, self.operand_rounding)

    @property
    def block_format(self) -> BlockFormat | None:
        """That which `precision` demands, if any."""
        return (
            self.precision
            if isinstance(self.precision, BlockFormat)
            else BLOCK_FORMATS.get(self.precision or "")
        )

    @property
    def changed(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        return {name: getattr(self, name) for name in FIELDS if getattr(self, name) != FIELDS[name].default}

    def __repr__(self) -> str:
        return f"Settings({', '.join(f'{name}={value!r}' for name, value in self.changed.items())})"


# For each type of setting: what a control offers, and how a value is checked.
_BY_TYPE: dict[Any, tuple[tuple[Any, ...], Callable[[str, Any], Any]]] = {
    Format: (tuple(name for name in FORMATS if name != E8M0), _read_format),
    Rounding: (tuple(Rounding), lambda name, value: as_rounding(value, name)),
    Registry: ((), _read_registry),
    bool: ((), check_flag),
    int: ((), _read_count),
}


def _complete(field: Field, kind: Any) -> Field:
    """The field, with what follows from its type."""
    kind = get_args(kind)[0] if field.default is None else kind
    options, read = _BY_TYPE.get(kind, ((), None))
    if get_origin(kind) is Literal:
        options = get_args(kind)
        read = functools.partial(choose, choices=get_args(kind))
    return field._replace(options=field.options or options, read=field.read or read)


FIELDS = {each.name: _complete(each.metadata["field"], each.type) for each in dataclasses.fields(Settings)}
Settings.__doc__ = inspect.cleandoc(Settings.__doc__ or "") + "".join(
    f"\n    {name}: {field.meaning}." for name, field in FIELDS.items()
)


class _Inherited:
    def __repr__(self) -> str:
        return "<inherited>"


def takes_fields(function: Function) -> Function:
    """Spell out the `**fields` of a public function, for Shift-Tab, `help` and misspelt keywords."""
    signature = inspect.signature(function)
    own = {name: each for name, each in signature.parameters.items() if each.kind != each.VAR_KEYWORD}
    fields = (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=_Inherited())
        for name in FIELDS
        if name not in own
    )
    function.__signature__ = signature.replace(parameters=[*own.values(), *fields])  # type: ignore[attr-defined]
    return suggests_keywords(function)


takes_fields(Settings.replace)
