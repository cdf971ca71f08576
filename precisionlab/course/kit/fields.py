"""How each field of `Settings` appears as a control."""

from typing import Any, NamedTuple

from precisionlab.controls.settings import CHOICES
from precisionlab.floats.formats import FORMATS
from precisionlab.floats.modes import Rounding
from precisionlab.hardware.devices import DEVICES


class Field(NamedTuple):
    label: str
    tip: str
    options: tuple[Any, ...] = ()  # none for a field that is true or false


FIELDS = {
    "device": Field("Device", "The hardware that is modelled", tuple(DEVICES)),
    "framework": Field("Framework", "Whose defaults apply", (None, *CHOICES["framework"])),
    "fmt": Field("Format", "How the inputs are stored", (None, *FORMATS)),
    "precision": Field("Precision", "Demands a product's operand format", (None, *CHOICES["precision"])),
    "isa": Field(
        "ISA set",
        "The Intel GPUs for which oneDNN was built with fast kernels",
        ("ALL", "ALL;XE3P", "XE3P", "XE2;XE3", "XEHPC", "XELP"),
    ),
    "max_isa": Field("ISA ceiling", "The newest ISA allowed at run time", (None, *CHOICES["max_isa"])),
    "isa_policy": Field("XE3P policy", "How a user opts in to XE3P", CHOICES["isa_policy"]),
    "operand_rounding": Field("Operand rounding", "How inputs reach the operand format", (None, *Rounding)),
    "accumulator": Field("Accumulator", "The format of the running sum", (None, *FORMATS)),
    "rounding": Field("Rounding mode", "How each step of the arithmetic is rounded", tuple(Rounding)),
    "flush_to_zero": Field("Flush subnormals to zero", "Treat the very smallest numbers as zero"),
    "kernel": Field("Kernel", "The vendor's tile product, or a plain loop", CHOICES["kernel"]),
    "on_ignored": Field("If ignored", "What a kernel does with a mode it cannot take", CHOICES["on_ignored"]),
    "fma": Field("Fuse multiply and add", "Round a·b + c once, not twice"),
    "chunk": Field("Chunk", "How many terms are summed at a time", (None, 16, 64, 256)),
    "combine": Field("Combine chunks", "The order in which chunks are added", CHOICES["combine"]),
    "division": Field("Division", "How a / b is computed", (None, *CHOICES["division"])),
}
