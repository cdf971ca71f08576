"""The devices, as rows of data. docs/hardware.md gives the evidence."""

import dataclasses
import re
from typing import Any, Literal

from precisionlab.floats.formats import (
    BF16,
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E4M3FNUZ,
    E5M2,
    E5M2FNUZ,
    FP16,
    FP32,
    FP64,
    TF32,
    Format,
)
from precisionlab.floats.modes import Rounding, Target
from precisionlab.hardware.adder_tree import AMX, AVX512_BF16, CDNA2, dpas_stages
from precisionlab.hardware.fma_chain import FmaChain
from precisionlab.hardware.matrix_core import MatrixCore
from precisionlab.hardware.tensor_core import TensorCore
from precisionlab.hardware.unit import MatrixUnit
from precisionlab.messages import look_up

Evidence = Literal["recorded", "published", "assumed"]
CPU_ISAS = ("AVX2", "AVX512_CORE", "AVX512_CORE_BF16", "AVX512_CORE_AMX")  # oneDNN's names, oldest first
# Each name that `ONEDNN_MAX_CPU_ISA` takes, and the one of those four that has the same matrix instructions.
CPU_CEILINGS = {
    name: like
    for like, others in {
        "AVX2": "SSE41 AVX AVX2_VNNI AVX2_VNNI_2",
        "AVX512_CORE": "AVX512_CORE_VNNI",
        "AVX512_CORE_BF16": "AVX512_CORE_FP16 AVX10_1_512 AVX10_2 AVX10_2_512",
        "AVX512_CORE_AMX": "AVX10_1_512_AMX AVX512_CORE_AMX_FP16 AVX10_1_512_AMX_FP16 "
        "AVX10_2_AMX_2 AVX10_2_512_AMX_2",
    }.items()
    for name in (like, *others.split())
}


@dataclasses.dataclass(frozen=True)
class Vendor:
    """What one maker's libraries and compilers choose. The defaults are those of plain IEEE 754."""

    name: str
    jax_operands: Format = FP32  # what JAX lets an fp32 product use by default
    jax_precisions: tuple[Any, ...] = ()  # its own meanings of JAX's DEFAULT, HIGH and HIGHEST, if any
    jax_division: Literal["ieee", "full"] = "ieee"
    truncates_tf32: str = ""  # why its library cuts fp32 to tf32 without rounding, if it does
    has_isa_sets: bool = False  # whether a build of oneDNN decides if a device gets its own kernels
    is_documented: bool = False  # whether we know how its libraries divide


NVIDIA = Vendor("NVIDIA", TF32, jax_division="full", is_documented=True)
INTEL_GPU = Vendor("Intel", truncates_tf32="oneDNN hands over the bits unrounded", has_isa_sets=True)
AMD_GPU = Vendor("AMD", truncates_tf32="hipBLASLt is reported to hand over the bits unrounded")
GOOGLE = Vendor("Google", BF16, ("bf16", "bf16x3", "bf16x6"))
ANY_CPU = Vendor("any", is_documented=True)


@dataclasses.dataclass(frozen=True)
class Instruction:
    """One matrix instruction: its formats, the unit that runs it, and how we know."""

    operand_fmt: Format
    accumulator: Format
    evidence: Evidence
    unit: MatrixUnit
    flushes_operands: bool = False
    isa: str | None = None  # on a CPU, the lowest ceiling under which oneDNN may use it
    takes_permission: bool = True  # whether the library narrows fp32 operands for it, where it may


@dataclasses.dataclass(frozen=True)
class Device:
    name: str
    architecture: str
    vendor: Vendor
    # Its branch of PyTorch's registry, which tells nothing of its hardware: AMD's GPUs obey "cuda" too.
    backend: Literal["cuda", "xpu", "mkldnn", "generic"]
    instructions: tuple[Instruction, ...] = ()
    scalars_are_recorded: bool = False  # its fp32 and fp64 operations, and its approximate ones
    runs_bfx9: bool = False  # whether cuBLAS takes up the registry's "bfx9" on it
    chain_is_recorded: bool = False  # whether its library's fp32 product was seen to be one FMA chain
    promotes_fp8: int | None = None  # after so many terms, cuBLAS moves a scaled fp8 sum out of the unit
    scales_are_recorded: bool = False  # its library's products with fp32 scales
    has_block_scaling: bool = False  # Blackwell's instructions for the MX formats and NVFP4

    @property
    def ceilings(self) -> tuple[str, ...]:
        """The CPU ISAs that bring it a matrix instruction, newest first."""
        return tuple(row.isa for row in self.instructions if row.isa)

    def under(self, ceiling: str | None) -> "Device":
        """With only the instructions that `max_isa` allows."""
        barred = CPU_ISAS[CPU_ISAS.index(CPU_CEILINGS[ceiling]) + 1 :] if ceiling in CPU_CEILINGS else ()
        return dataclasses.replace(
            self, instructions=tuple(row for row in self.instructions if row.isa not in barred)
        )

    def instruction(self, operand_fmt: Format, accumulator: Format) -> Instruction | None:
        wanted = operand_fmt, accumulator
        return next((row for row in self.instructions if (row.operand_fmt, row.accumulator) == wanted), None)

    def explain_missing_unit(self, operand_fmt: Format, accumulator: Format) -> str:
        """What our model lacks. The hardware may well have it."""
        accumulators = [str(row.accumulator) for row in self.instructions if row.operand_fmt == operand_fmt]
        if accumulators:
            kept = " or ".join(accumulators)
            return f"as modelled, {self.name} accumulates {operand_fmt} in {kept}, not {accumulator}"
        if formats := ", ".join(dict.fromkeys(str(row.operand_fmt) for row in self.instructions)):
            return f"no matrix unit for {operand_fmt} is modelled on {self.name}, only for {formats}"
        return f"no matrix unit is modelled on {self.name}"


def _tensor_cores(
    formats: tuple[Format, ...],
    products: int,
    alignment_bits: int,
    lowest: tuple[int, int],
    fp32: Evidence = "recorded",
    fp16: Evidence = "recorded",
) -> list[Instruction]:
    """The instructions for `formats`. `lowest` and the evidence are for fp32 results, then fp16 results."""
    truncated = Target(Format(8, min(alignment_bits, 23)), Rounding.Zero)
    to_fp32 = TensorCore(products, alignment_bits, lowest[0], truncated)
    to_fp16 = TensorCore(products, alignment_bits, lowest[1], Target(FP16))
    return [Instruction(fmt, FP32, fp32, to_fp32) for fmt in formats] + [
        Instruction(fmt, FP16, fp16, to_fp16) for fmt in formats if fmt.exponent_bits <= 5
    ]


def _nvidia(name: str, architecture: str, *instructions: Instruction, **traits: Any) -> Device:
    return Device(name, architecture, NVIDIA, "cuda", instructions, **traits)


def _intel(name: str, architecture: str, *formats: Format) -> Device:
    # A stage takes 32 bits of each operand.
    units = {fmt: FmaChain() if fmt == TF32 else dpas_stages(32 // fmt.bits) for fmt in formats}
    instructions = tuple(Instruction(fmt, FP32, "assumed", unit) for fmt, unit in units.items())
    return Device(name, architecture, INTEL_GPU, "xpu", instructions)


def _amd(name: str, architecture: str, units: dict[Format, MatrixUnit]) -> Device:
    instructions = (
        Instruction(fmt, FP32, "published", unit) for fmt, unit in (units | {FP32: FmaChain()}).items()
    )
    return Device(name, architecture, AMD_GPU, "cuda", (*instructions, _double()))


def _unrecorded(*instructions: Instruction) -> tuple[Instruction, ...]:
    """For a chip that is said to have another's instructions, but not that one's recordings."""
    return tuple(dataclasses.replace(row, evidence="published") for row in instructions)


def _double(evidence: Evidence = "published") -> Instruction:
    return Instruction(FP64, FP64, evidence, FmaChain())


_HALVES = (FP16, BF16)
_FP8 = (E4M3, E5M2)
_VOLTA = _tensor_cores((FP16,), 4, 23, (-132, -19))
_TURING = _tensor_cores((FP16,), 8, 24, (-132, -20), fp32="published", fp16="published")
_AMPERE = _tensor_cores(_HALVES, 8, 24, (-132, -20)) + _tensor_cores((TF32,), 4, 24, (-132, -20))
_HOPPER = _tensor_cores(_HALVES, 16, 25, (-133, -21)) + _tensor_cores((TF32,), 8, 25, (-133, -21))
_ADA_FP8 = _tensor_cores(_FP8, 16, 13, (-132, -20))
_HOPPER_FP8 = _tensor_cores(_FP8, 32, 13, (-133, -21), fp16="published")
_BLACKWELL_NARROW = _tensor_cores(
    (*_FP8, E3M2, E2M3, E2M1), 32, 25, (-133, -21), fp32="published", fp16="published"
)
_TPU = Instruction(BF16, FP32, "assumed", FmaChain(), flushes_operands=True)
_CDNA3: dict[Format, MatrixUnit] = {FP16: MatrixCore(8), BF16: MatrixCore(8), TF32: MatrixCore(4)}
_CDNA3 |= dict.fromkeys((E4M3FNUZ, E5M2FNUZ), MatrixCore(16, lanes=2))
_AMX = Instruction(BF16, FP32, "recorded", AMX, isa="AVX512_CORE_AMX")
_AVX512 = Instruction(BF16, FP32, "recorded", AVX512_BF16, isa="AVX512_CORE_BF16", takes_permission=False)

DEVICES = {
    device.name: device
    for device in (
        _nvidia("v100", "Volta", *_VOLTA),
        _nvidia("t4", "Turing", *_TURING),
        _nvidia("a100", "Ampere", *_AMPERE, _double()),
        _nvidia("ada", "Ada", *_AMPERE, *_ADA_FP8, _double(), promotes_fp8=128),
        _nvidia(
            "h100",
            "Hopper",
            *_HOPPER,
            *_HOPPER_FP8,
            _double("recorded"),
            scalars_are_recorded=True,
            chain_is_recorded=True,
            promotes_fp8=128,
            scales_are_recorded=True,
        ),
        _nvidia(
            "b200",
            "Blackwell",
            *_HOPPER,
            *_BLACKWELL_NARROW,
            _double(),
            runs_bfx9=True,
            has_block_scaling=True,
        ),
        _nvidia(
            "rtx5090",
            "Blackwell",
            *_unrecorded(*_HOPPER),
            *_BLACKWELL_NARROW,
            _double(),
            has_block_scaling=True,
        ),
        _intel("xelp", "Xe-LP"),
        _intel("xehp", "Xe-HP", *_HALVES),
        _intel("xehpg", "Xe-HPG", *_HALVES),
        _intel("xehpc", "Xe-HPC", *_HALVES, TF32),
        _intel("xe2", "Xe2", *_HALVES, TF32),
        _intel("xe3", "Xe3", *_HALVES, TF32),
        _intel("xe3p", "Xe3p", *_HALVES, TF32, *_FP8),
        _amd("mi250x", "CDNA2", dict.fromkeys(_HALVES, CDNA2)),
        _amd("mi300x", "CDNA3", _CDNA3),
        Device("xeon", "Xeon", ANY_CPU, "mkldnn", (_AMX, _AVX512), chain_is_recorded=True),
        Device("zen4", "Zen 4", ANY_CPU, "mkldnn", _unrecorded(_AVX512)),
        Device("cpu", "CPU", ANY_CPU, "mkldnn"),
        Device("tpu", "TPU", GOOGLE, "generic", (_TPU,)),
    )
}
# What else each model goes by, with no spaces. Cards share a model only where they share an architecture.
_CARDS = {
    "v100": r"volta|sm70|v100s|titanv|quadrogv100",
    "t4": r"turing|sm75|t4g|rtx20[678]0(ti|super)?|titanrtx|quadrortx[3-8]000",
    "a100": r"ampere|sm8[06]|a(2|10g?|16|30|40|800)|rtxa[1-6][05]00|rtx30[5-9]0(ti)?",
    "ada": r"adalovelace|sm89|l(4|20|40s?)|rtx40[5-9]0(ti)?(super|d)?|rtx[1-6]\d\d0ada",
    "h100": r"hopper|sm90a?|h20|h200|h800|gh200",
    "b200": r"sm100[af]?|b100|gb200",
    "rtx5090": r"sm120[af]?|rtx50[5-9]0(ti|d)?|rtxpro[1-6][05]00(blackwell)?",
    "xehpg": r"arca[357]\d0m?",
    "xehpc": r"pvc|max(1100|1550)",
    "xe2": r"arcb5[78]0",
    "mi250x": r"cdna2|gfx90a|mi210|mi250(xmi250)?",
    "mi300x": r"cdna3|gfx942|mi300a?|mi325x",
    "xeon": r"sapphirerapids|emeraldrapids",
}
# The words of a driver's name that tell of the maker, the memory or the casing, and not of the arithmetic.
_PACKAGING = re.compile(
    r"\b(nvidia|geforce|tesla|amd|instinct|intel|r|tm|data center|gpu|graphics|laptop|generation|with|max q|"
    r"design|server|workstation|edition|\d+gb?|hbm\w*|sxm\d?|pcie|nvl|oam|mig( \w+)*)\b"
)


def as_device(name: object) -> Device:
    if not isinstance(name, str):
        return look_up("device", name, DEVICES)
    words = re.sub(r"[\W_]+", " ", name.lower())
    compact = _PACKAGING.sub("", words).replace(" ", "")
    for model, device in DEVICES.items():
        if compact == model or (model in _CARDS and re.fullmatch(_CARDS[model], compact)):
            return device
    # One other letter or digit makes another generation, so guess only at one that slipped in or out.
    slips = (known for known in DEVICES if _lacks_one(known, compact) or _lacks_one(compact, known))
    guess = next((f"Did you mean {known!r}? " for known in slips), "")
    models = ", ".join(f"{device.name} ({device.architecture})" for device in DEVICES.values())
    raise ValueError(
        f"Unknown `device` {name!r}. {guess}For a card that is not listed, name its generation: {models}."
    )


def _lacks_one(shorter: str, longer: str) -> bool:
    return any(longer[:place] + longer[place + 1 :] == shorter for place in range(len(longer)))
