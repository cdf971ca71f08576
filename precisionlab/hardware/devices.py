"""The devices, and the parameters of their matrix units. docs/hardware.md gives the evidence."""

import dataclasses
from typing import Literal

from precisionlab.floats.formats import BF16, E4M3, E5M2, FP16, FP32, FP64, TF32, Format
from precisionlab.floats.modes import Rounding, Target
from precisionlab.floats.names import look_up

Evidence = Literal["recorded", "published", "assumed"]


@dataclasses.dataclass(frozen=True)
class BlockAdder:
    """How an NVIDIA tensor core adds one block of products to its accumulator."""

    products: int  # how many products make a block
    alignment_bits: int  # the bits that each term keeps below the block's largest exponent
    lowest_exponent: int  # that exponent is never taken to be lower than this
    result: Target


@dataclasses.dataclass(frozen=True)
class MatrixUnit:
    """One matrix instruction. With no `adder`, it is a chain of fused multiply-adds in order of k."""

    operand_fmt: Format
    accumulator: Format
    evidence: Evidence
    adder: BlockAdder | None = None
    flushes_operands: bool = False


@dataclasses.dataclass(frozen=True)
class Device:
    name: str
    architecture: str
    backend: Literal["cuda", "xpu", "mkldnn", "generic"]  # its branch of PyTorch's registry
    units: tuple[MatrixUnit, ...] = ()

    def unit(self, operand_fmt: Format, accumulator: Format) -> MatrixUnit | None:
        wanted = operand_fmt, accumulator
        return next((unit for unit in self.units if (unit.operand_fmt, unit.accumulator) == wanted), None)

    def explain_missing_unit(self, operand_fmt: Format, accumulator: Format) -> str:
        accumulators = [str(unit.accumulator) for unit in self.units if unit.operand_fmt == operand_fmt]
        if accumulators:
            return f"{self.name} accumulates {operand_fmt} in {' or '.join(accumulators)}, not {accumulator}"
        if formats := dict.fromkeys(str(unit.operand_fmt) for unit in self.units):
            return f"{self.name} has no matrix unit for {operand_fmt}, only for {', '.join(formats)}"
        return f"{self.name} has no matrix unit, for {operand_fmt} or any other format"


def _tensor_cores(
    formats: tuple[Format, ...],
    products: int,
    alignment_bits: int,
    lowest: tuple[int, int],
    fp32: Evidence = "recorded",
    fp16: Evidence = "recorded",
) -> list[MatrixUnit]:
    """The units for `formats`. `lowest` and the evidence are for fp32 results, then fp16 results."""
    truncated = Target(Format(8, min(alignment_bits, 23)), Rounding.Zero)
    to_fp32 = BlockAdder(products, alignment_bits, lowest[0], truncated)
    to_fp16 = BlockAdder(products, alignment_bits, lowest[1], Target(FP16))
    return [MatrixUnit(fmt, FP32, fp32, to_fp32) for fmt in formats] + [
        MatrixUnit(fmt, FP16, fp16, to_fp16) for fmt in formats if fmt.exponent_bits <= 5
    ]


def _intel(name: str, architecture: str, *formats: Format) -> Device:
    # Intel publishes the order of its sums but no rounding rule, so we assume the plainest one.
    return Device(name, architecture, "xpu", tuple(MatrixUnit(fmt, FP32, "assumed") for fmt in formats))


_HALVES, _FP8 = (FP16, BF16), (E4M3, E5M2)
_VOLTA = _tensor_cores((FP16,), 4, 23, (-132, -19))
_TURING = _tensor_cores((FP16,), 8, 24, (-132, -20), fp32="published", fp16="published")
_AMPERE = _tensor_cores(_HALVES, 8, 24, (-132, -20)) + _tensor_cores((TF32,), 4, 24, (-132, -20))
_HOPPER = _tensor_cores(_HALVES, 16, 25, (-133, -21)) + _tensor_cores((TF32,), 8, 25, (-133, -21))
_ADA_FP8 = _tensor_cores(_FP8, 16, 13, (-132, -20))
_HOPPER_FP8 = _tensor_cores(_FP8, 32, 13, (-133, -21), fp16="published")
_BLACKWELL_FP8 = _tensor_cores(_FP8, 32, 25, (-133, -21), fp32="published", fp16="published")
_DOUBLE = MatrixUnit(FP64, FP64, "published")

DEVICES = {
    device.name: device
    for device in (
        Device("v100", "Volta", "cuda", (*_VOLTA,)),
        Device("t4", "Turing", "cuda", (*_TURING,)),
        Device("a100", "Ampere", "cuda", (*_AMPERE, _DOUBLE)),
        Device("ada", "Ada", "cuda", (*_AMPERE, *_ADA_FP8, _DOUBLE)),
        Device("h100", "Hopper", "cuda", (*_HOPPER, *_HOPPER_FP8, MatrixUnit(FP64, FP64, "recorded"))),
        Device("b200", "Blackwell", "cuda", (*_HOPPER, *_BLACKWELL_FP8, _DOUBLE)),
        _intel("xelp", "Xe-LP"),
        _intel("xehp", "Xe-HP", *_HALVES),
        _intel("xehpg", "Xe-HPG", *_HALVES),
        _intel("xehpc", "Xe-HPC", *_HALVES, TF32),
        _intel("xe2", "Xe2", *_HALVES, TF32),
        _intel("xe3", "Xe3", *_HALVES, TF32),
        _intel("xe3p", "Xe3p", *_HALVES, TF32, *_FP8),
        Device("cpu", "CPU", "mkldnn"),
        Device("tpu", "TPU", "generic", (MatrixUnit(BF16, FP32, "assumed", flushes_operands=True),)),
    )
}
_ALIASES = {"a2": "a100", "l40s": "ada", "rtx4060ti": "ada", "rtx4090": "ada", "h200": "h100"}
_SPELLINGS = DEVICES | {alias: DEVICES[name] for alias, name in _ALIASES.items()}


def as_device(name: object) -> Device:
    return look_up("device", name, _SPELLINGS)
