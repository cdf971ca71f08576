"""What a rule is told about the conditions under which one operation runs."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import jax

from precisionlab.compute.execution import check_key
from precisionlab.controls.plan import drop
from precisionlab.controls.settings import Settings
from precisionlab.floats.rounding import fold
from precisionlab.hardware.devices import DEVICES, Evidence
from precisionlab.programs.device.habits import Choice, Habit, Work, choices_of, habits_for
from precisionlab.programs.report.record import Site
from precisionlab.programs.request import Request
from precisionlab.pytorch import backends


class Origin(NamedTuple):
    """What an operation was asked. Its autograd node keeps this, so that the backward pass can follow."""

    request: Request
    settings: Settings
    is_native: bool = False  # inside an operation that `native` lists
    site: Site | None = None  # under `blame`, where it stands
    has_registry: bool = False  # whether this block, or one around it, was given one in place of the real
    is_fused: bool = False  # a step of an operation that a GPU runs as one kernel


def opening_settings(request: Request) -> Settings:
    settings = request.settings("torch")
    if settings.framework == "jax":
        raise ValueError("A PyTorch program cannot have framework='jax'. Leave `framework` out.")
    check_key(request.key, settings.is_stochastic)
    return settings


def refuse_what_is_dropped(settings: Settings) -> None:
    if settings.fmt:
        drop(
            f"A block has no arguments to cast, so it would drop fmt={settings.fmt!r}. Cast with .to(dtype), "
            "use torch.autocast, or call pl.emulate(module, fmt=...).",
            settings.on_ignored,
        )


def is_gpu(settings: Settings) -> bool:
    """Whether PyTorch runs its CUDA kernels there, or their ports."""
    return DEVICES[settings.device].backend in ("cuda", "xpu")


@dataclasses.dataclass(frozen=True)
class Conditions:
    origin: Origin
    note: Callable[[Iterable[Choice]], None]  # tells `blame` of what the program left open
    draws: Iterator[int]  # numbers the random draws of the whole run
    is_of_any_kernel: bool = False  # a fused operation then takes only the steps that all its kernels share

    @property
    def asked(self) -> Settings:
        return self.origin.settings

    @property
    def has_mode(self) -> bool:
        return self.asked.has_mode

    @property
    def has_demands(self) -> bool:
        """Whether the settings have any say outside the products."""
        asked = self.asked
        return self.has_mode or any(
            (asked.contract, asked.division, asked.order, asked.chunk, asked.accumulator)
        )

    @property
    def follows_gpu(self) -> bool:
        return is_gpu(self.asked)

    @property
    def is_on_a_cpu(self) -> bool:
        return DEVICES[self.asked.device].backend == "mkldnn"

    @property
    def settings(self) -> Settings:
        """With the registry that counts now."""
        registry = self.asked.registry
        if not self.origin.has_registry:
            registry = backends.beneath(registry)
        return self.asked.replace(registry=registry, framework="torch", fmt=None)

    def evidence(self, is_recorded: bool) -> Evidence:
        """The recordings are of an H100's chip, and no GPU has a rounding mode for PyTorch's kernels."""
        return "recorded" if is_recorded and self.asked.device == "h100" and not self.has_mode else "assumed"

    def draw_key(self) -> jax.Array | None:
        if not self.asked.is_stochastic:
            return None
        return fold(check_key(self.origin.request.key, True), next(self.draws))

    def habits(self, work: Work) -> tuple[Habit, ...]:
        habits = habits_for(work, self.asked)
        self.note(choices_of(habits, self.asked))
        return habits
