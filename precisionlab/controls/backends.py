"""`pl.backends`: the current registry, spelled like `torch.backends`."""

from typing import Any

from precisionlab.controls import scope
from precisionlab.controls.registry import KNOBS
from precisionlab.floats.names import suggest


class _Branch:
    """The current registry, spelled like `torch.backends`. Unlike that, it refuses a name that is no knob.

    A write lasts until the innermost `pl.using` block ends; outside any, it holds for every thread.

    >>> with pl.using():
    ...     pl.backends.cuda.matmul.fp32_precision = "tf32"
    ...     pl.explain().operand_fmt
    'tf32'
    """

    _prefix: str

    def __init__(self, prefix: str) -> None:
        object.__setattr__(self, "_prefix", prefix)

    def __dir__(self) -> list[str]:
        below = (knob.removeprefix(self._prefix) for knob in KNOBS if knob.startswith(self._prefix))
        return sorted({knob.partition(".")[0] for knob in below})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._prefix + name not in KNOBS and name in dir(self):
            return _Branch(f"{self._prefix}{name}.")
        return scope.current().registry.get(self._knob(name))

    def __setattr__(self, name: str, value: object) -> None:
        scope.assign(registry=scope.current().registry.set(self._knob(name), value))

    def _knob(self, name: str) -> str:
        knob = self._prefix + name
        if knob not in KNOBS:
            raise AttributeError(f"pl.backends.{knob} is not a knob. {suggest(knob, KNOBS)}")
        return knob

    def __repr__(self) -> str:
        return f"<pl.backends.{self._prefix}{{{', '.join(dir(self))}}}>"


backends = _Branch("")
