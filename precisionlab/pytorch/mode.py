"""The dispatch mode, which sees each of PyTorch's operations on its thread, forward and backward."""

import contextlib
import dataclasses
import itertools
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from torch import Tensor

from precisionlab.controls.scope import current, in_force, using
from precisionlab.controls.settings import Settings
from precisionlab.messages import advance
from precisionlab.programs.device.habits import Choice
from precisionlab.pytorch import torch_internals
from precisionlab.pytorch.conditions import Conditions, Origin, is_gpu, refuse_what_is_dropped
from precisionlab.pytorch.operators import Operator, describe, tensors_in
from precisionlab.pytorch.rules import dispatch, table
from precisionlab.pytorch.tensors import is_dense


def on_the_stack() -> "Emulation | None":
    modes = torch_internals.active_modes()
    return next((x for x in reversed(modes) if isinstance(x, Emulation) and x.process == os.getpid()), None)


def running() -> "Emulation | None":
    """The mode of the running code. A paused task or generator leaves one on the stack that is not."""
    mode = on_the_stack()
    return mode if mode and mode.is_live else None


def emulates_gpu() -> bool:
    mode = running()
    return mode is not None and is_gpu(mode.origin("").settings)


def _is_recomputing() -> bool:
    """Whether a checkpoint is running forward code again, in the midst of the backward pass."""
    names = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe()))
    return "torch.utils.checkpoint" in itertools.takewhile(lambda name: name != "torch.autograd.graph", names)


class Emulation(torch_internals.TorchDispatchMode):
    is_of_any_kernel = False

    def __init__(
        self,
        parent: "Emulation | None" = None,
        inherited: Origin | None = None,
        lasts: Callable[[], bool] = lambda: True,
    ) -> None:
        """It may carry on the work of a `parent`, later or on another thread.

        Where that work has no block of its own, what it `inherited` applies for as long as it `lasts`.
        """
        super().__init__()
        self.process = os.getpid()  # a data loader's forked workers inherit the mode, and stay on the CPU
        self.parent = parent
        self.outer_name = ""  # of the operation whose parts are running
        self._open: dict[object, Origin] = {}  # what each block began with, by its scope
        self._inherited = inherited
        self._lasts = lasts
        self._untagged: tuple[list[Tensor], Origin] | None = None
        self._checked: Settings | None = None
        self.draws: Iterator[int] = parent.draws if parent else itertools.count()
        self._entries = list[None]()
        self._exit = contextlib.ExitStack()
        self._is_entering = False

    def __enter__(self) -> Self:
        self._is_entering = True
        super().__enter__()
        self._is_entering = False
        return self

    def ignore_compile_internals(self) -> bool:
        """The compiler asks this, and would then give up and run the code operation by operation."""
        if not self._is_entering and self.is_live:
            raise NotImplementedError(
                "Compiled code is not emulated, since fused kernels round less often than eager ones. "
                "Call the original function, or wrap the call in torch.compiler.set_stance('force_eager')."
            )
        return False

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """The blocks of several tasks may end in any order, and the last takes the mode off the stack."""
        if on_the_stack() is not self:
            self._exit.enter_context(self)
        self._entries.append(None)
        try:
            yield
        finally:
            self._entries.pop()
            if not self._entries:
                self._exit.close()

    @property
    def blocks(self) -> list[Origin]:
        """Those around the running code, outermost first."""
        return [self._open[scope] for scope in in_force() if scope in self._open]

    @property
    def is_live(self) -> bool:
        return bool(self.blocks or (self._inherited and self._lasts()))

    @property
    def is_overruled(self) -> bool:
        """Whether there is a scope inside the outermost block. Around `backward`, it has the last word."""
        blocks = self.blocks
        return len(blocks) > 1 or any(current() != block.settings for block in blocks)

    @contextlib.contextmanager
    def asking(self, block: Origin) -> Iterator[Settings]:
        if block.request.has_registry or any(each.has_registry for each in self.blocks):
            block = block._replace(has_registry=True)
        if self.blocks:
            orders = {**self.blocks[-1].request.orders, **block.request.orders}
            block = block._replace(request=dataclasses.replace(block.request, orders=orders))
        with using(block.settings) as settings:
            scope = in_force()[-1]
            self._open[scope] = block
            try:
                self._check(settings)
                yield settings
            finally:
                del self._open[scope]
                self._tag()

    def for_another_thread(self) -> "Emulation":
        scopes = [scope for scope in in_force() if scope in self._open]
        return Emulation(self, self.origin(""), (lambda: scopes[0] in self._open) if scopes else self._lasts)

    def follow(self, function: Callable[[], object]) -> None:
        """Run the whole of a thread. A mode left on a thread as it dies would be freed without Python."""
        torch_internals.push_mode(self)
        try:
            function()
        finally:
            torch_internals.pop_mode()

    def notice_another_thread(self) -> None:
        """A plain emulation loses nothing by work that runs there."""

    def _check(self, settings: Settings) -> None:
        if settings is not self._checked:
            refuse_what_is_dropped(settings)
            self._checked = settings

    def _tag(self) -> None:
        """Autograd gives a result its node only once we have returned it, so this comes one step late."""
        results, origin = self._untagged or ([], None)
        self._untagged = None
        for x in results:
            node = x.requires_grad and torch_internals.node_of(x)
            if origin and node and self not in node.metadata:
                node.metadata[self] = origin
                node.register_prehook(lambda _, origin=origin: self.resume(origin))

    def resume(self, origin: Origin) -> None:
        """Emulate one node of a backward pass begun outside any block. The engine then drops the mode."""
        if not running():
            torch_internals.push_mode(Emulation(self, origin))

    def forward_origin(self) -> Origin | None:
        """In the backward pass, that of the operation which is being differentiated."""
        node = torch_internals.running_node()
        return node.metadata.get(self) if node and not _is_recomputing() else None

    def origin(self, name: str) -> Origin:
        if blocks := self.blocks:
            block = blocks[-1]
            forward = None if self.is_overruled else self.forward_origin()
            origin = forward or block._replace(settings=current())
        else:
            assert self._inherited
            origin = block = self._inherited
        return (
            origin._replace(request=block.request, is_native=True) if name in block.request.native else origin
        )

    def note(self, choices: Iterable[Choice]) -> None:
        """A plain emulation keeps no record."""

    def conditions(self, origin: Origin) -> Conditions:
        self._check(origin.settings)
        return Conditions(origin, self.note, self.draws, self.is_of_any_kernel)

    @contextlib.contextmanager
    def inside(self, name: str) -> Iterator[None]:
        before = self.outer_name
        self.outer_name = self.outer_name or name
        try:
            yield
        finally:
            self.outer_name = before

    def run_composite(self, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run a fused operation as plain ones, which come through this mode."""
        origin = self.origin(operator.name)
        with self.inside(operator.name), self.asking(origin._replace(is_fused=True)):
            if not origin.is_native and all(x.is_cpu for x in tensors_in(args)):
                result = table.COMPOSITES[operator.overload](self.conditions(origin), *args, **kwargs)
                if result is not NotImplemented:
                    return result
            return operator.decompose(*args, **kwargs)

    def __torch_dispatch__(
        self,
        func: torch_internals.Overload,
        types: Sequence[type[Tensor]],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        operator = describe(func)
        kwargs = kwargs or {}
        if self.process != os.getpid() or not self.is_live:
            return func(*args, **kwargs)
        if any(map(torch_internals.has_own_dispatch, types)):  # that first turns it into plain operations
            return NotImplemented
        self._tag()
        if operator.is_composite:  # they come whole only under `inference_mode`
            with self:
                if func in table.COMPOSITES:
                    return self.run_composite(operator, args, kwargs)
                return operator.decompose(*args, **kwargs)
        if operator.only_renames:
            return func(*args, **kwargs)
        origin = self.origin(operator.name)
        if (
            table.row_of(operator).is_entered
            and all(map(is_dense, tensors_in(args)))
            and not origin.is_native
        ):
            with self, self.inside(operator.name):
                result = operator.decompose(*args, **kwargs)
        else:
            result = self.run(origin, operator, args, kwargs)
        self._untagged = tensors_in(result), origin
        advance()
        if self.parent:
            self.parent.notice_another_thread()
        return result

    def run(self, origin: Origin, operator: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return dispatch.run(self.conditions(origin), operator, args, kwargs)
