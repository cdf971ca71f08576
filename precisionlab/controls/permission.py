"""Follow the registry, then the framework's default, to the format that an fp32 product may use."""

from typing import NamedTuple

from precisionlab.controls.registry import CUDNN_FLAG, XPU_FLAG, Registry, cell_for, lineage
from precisionlab.floats.formats import BF16, FORMATS, FP32, TF32, Format
from precisionlab.hardware.devices import Device


class Permission(NamedTuple):
    fmt: Format  # fp32 when nothing narrower is permitted
    set_by_user: bool
    why: str
    passes: int = 1


def permission(registry: Registry, device: Device, op: str, framework: str) -> Permission:
    if device.backend == "xpu" and registry.xpu == "mkldnn-flag":
        flag = registry.get(XPU_FLAG)
        why = f"as released in PyTorch 2.13, no fp32_precision knob reaches an Intel GPU, only {XPU_FLAG}"
        return Permission(TF32 if flag else FP32, flag, f"{why}, which is {flag}")

    cell = cell_for(device.backend, op)
    proposed = " (the xpu cells are proposed, not released)" if device.backend == "xpu" else ""
    if source := registry.source(cell):
        value = registry.get(cell)
        path = " → ".join(reversed(lineage(cell)[: lineage(cell).index(source)]))
        why = f"{source} = {registry.stored[source]!r}{f' passes down to {path}' if path else ''}{proposed}"
        if value == "none":
            return Permission(FP32, False, f"{why}, but CUDA reads 'bf16' as no permission at all")
        if value == "bfx9" and device.runs_bfx9:
            return Permission(
                BF16, True, f"{why}: nine products of bf16 words, from PyTorch 2.15 on", passes=9
            )
        if value == "bfx9":
            return Permission(FP32, False, f"{why}, but cuBLAS is reported to use it only on Blackwell")
        return Permission(FORMATS.get(value, FP32), True, why)
    if cell.startswith("cudnn") and not registry.stored[CUDNN_FLAG]:
        return Permission(FP32, True, f"{CUDNN_FLAG} = False withdraws cuDNN's TF32")

    unset = f"nothing sets {cell}{proposed}"
    if framework == "jax":
        fmt = device.vendor.jax_operands if device.instruction(device.vendor.jax_operands, FP32) else FP32
        return Permission(fmt, False, f"{unset}, and JAX's default on {device.name} is {fmt}")
    if registry.get(cell) == "tf32":
        return Permission(TF32, False, f"{unset}, and PyTorch lets cuDNN use tf32 by default")
    cleared = cell.startswith("cudnn")  # writing "none" loses cuDNN's default
    return Permission(FP32, cleared, f"{unset}, so PyTorch stays in fp32")
