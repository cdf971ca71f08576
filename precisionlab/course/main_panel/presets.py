"""Starting points: the opening state, and five troubles that were reported against real libraries."""

from typing import NamedTuple

from precisionlab.controls.registry import GENERIC, XPU_FLAG, Registry
from precisionlab.controls.settings import Settings

ERROR, BRACKET, DIVISION = VIEWS = ("Error", "Bracket", "Divide by self")
DEVICE, REGISTRY, BUILD, ROUNDING = GROUPS = ("Device", "Registry", "Build", "Rounding")


class Preset(NamedTuple):
    settings: Settings
    view: str
    group: str
    advice: str


_TF32_ALLOWED = Registry().set(GENERIC, "tf32")

OPENING = Preset(
    Settings(registry=_TF32_ALLOWED),
    ERROR,
    DEVICE,
    "One line of PyTorch allowed TF32 on this H100. Set Precision to ieee to get the lost digits back.",
)
PRESETS = {
    "XPU flag": Preset(
        Settings(device="xehpc", registry=Registry("mkldnn-flag").set(XPU_FLAG, True).set(GENERIC, "ieee")),
        ERROR,
        REGISTRY,
        "The registry says ieee, yet this Intel GPU runs TF32. It obeys only a separate flag: untick it.",
    ),
    "x / x": Preset(
        Settings(division="full"),
        DIVISION,
        DEVICE,
        "On a real H100, JAX uses “full” division. Type a marked number as x, then set Division to ieee.",
    ),
    "TF32 rounding": Preset(
        Settings(device="xehpc", precision="tf32"),
        ERROR,
        ROUNDING,
        "oneDNN cuts bits off to make TF32, so every entry is too low. Set Operand rounding to NearestEven.",
    ),
    "Ignored mode": Preset(
        Settings(rounding="PosInf", kernel="tile", on_ignored="ignore"),
        BRACKET,
        ROUNDING,
        "The tile kernel drops the rounding mode, so up and down agree. Set Kernel to elementwise.",
    ),
    "XE3P": Preset(
        Settings(device="xe3p", registry=_TF32_ALLOWED),
        ERROR,
        BUILD,
        "TF32 is allowed, but a build for ALL leaves this GPU out. Set ISA set to ALL;XE3P.",
    ),
}
