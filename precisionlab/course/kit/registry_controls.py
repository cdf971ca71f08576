"""Controls for PyTorch's registry, which several panels offer."""

from collections.abc import Mapping
from typing import Any

from precisionlab.controls.registry import XPU_FLAG
from precisionlab.controls.settings import Settings
from precisionlab.course.kit import controls
from precisionlab.course.kit.panel import Panel


def with_knob(settings: Settings, knob: str, value: object) -> Settings:
    try:
        return settings.replace(registry=settings.registry.set(knob, value))
    except RuntimeError as error:  # PyTorch's kind of refusal, which a panel would report as a fault
        raise ValueError(str(error)) from error


def xpu_flag(panel: Panel, label: str) -> Any:
    return panel.bind(
        controls.checkbox(label, tip=f"torch.backends.{XPU_FLAG}, PyTorch's separate switch for Intel GPUs"),
        lambda settings: settings.registry.get(XPU_FLAG),
        lambda settings, value: with_knob(settings, XPU_FLAG, value),
    )


def xpu_design(panel: Panel, label: str, designs: Mapping[str, str]) -> Any:
    return panel.bind(
        controls.dropdown(label, designs, tip="PyTorch 2.13 as released, or the proposal for xpu cells"),
        lambda settings: settings.registry.xpu,
        lambda settings, design: settings.replace(registry=settings.registry.with_xpu(design)),
    )
