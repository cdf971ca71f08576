"""Every use of a part of PyTorch that PyTorch does not document, and why nothing documented will do.

A part is looked up when it is first needed, so a PyTorch that changes one costs just what rests on it, with a
message that says so.
"""

import contextlib
import functools
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils import (
    _pytree as pytree,  # PyTorch's own containers, and models' outputs, are registered here
)
from torch.utils._python_dispatch import TorchDispatchMode  # the only hook that sees a backward pass

__all__ = ["TorchDispatchMode", "pytree"]

KNOWN_ON = "2.11, 2.13 and 2.16"
Overload = Any  # one form of an operator, such as `torch.ops.aten.add.Tensor`; its class is private

if torch.__version__ < "2.9":  # PyTorch's own kind of string, which compares as a version
    raise ImportError(f"pl.pytorch needs the registry of PyTorch 2.9 or later, not {torch.__version__}.")


@functools.cache
def _part(name: str) -> Any:
    try:
        return pkgutil.resolve_name(f"torch.{name}")
    except (AttributeError, ImportError) as error:
        raise ImportError(
            f"pl.pytorch relies on the undocumented `torch.{name}`, which PyTorch {torch.__version__} lacks. "
            f"It is known to work on PyTorch {KNOWN_ON}: install one of those, or a newer precisionlab."
        ) from error


def active_modes() -> list[TorchDispatchMode]:
    """Those of this thread, outermost first. The autograd engine restores them, and no state of ours."""
    return _part("utils._python_dispatch._get_current_dispatch_mode_stack")()


def outside_modes() -> contextlib.AbstractContextManager[object]:
    """For work of our own on tensors, which no emulation may see."""
    return _part("utils._python_dispatch._disable_current_modes")()


def push_mode(mode: TorchDispatchMode) -> None:
    """Enter a mode for one node of a backward pass, where there is no block to put a `with` around."""
    _part("utils._python_dispatch._push_mode")(mode)


def pop_mode() -> None:
    """A mode's own `with` would also write flags that all threads share."""
    _part("utils._python_dispatch._pop_mode")()


def load_compiler() -> None:
    """A mode's first operation loads it anyway. It lists PyTorch's functions, and must not find ours."""
    _part("_dynamo.variables.torch")


def running_node() -> torch.autograd.graph.Node | None:
    """The node whose backward pass is running. Hooks tell only of nodes that we have met before."""
    return _part("_C._current_autograd_node")()


def node_of(x: Tensor) -> torch.autograd.graph.Node | None:
    """The node that differentiates what wrote x. After a write to a view, that is its base's."""
    return (x if x._base is None else x._base).grad_fn


def is_view(x: Tensor) -> bool:
    """Autograd treats a view otherwise than a tensor that owns its memory."""
    return x._is_view()


def arguments_of(overload: Overload) -> list[torch.Argument]:
    """The schema alone tells which arguments an operator writes to."""
    return overload._schema.arguments


def form_of(overload: Overload) -> str:
    """What follows the operator's name, such as "Tensor" or "ScalarList"."""
    return overload._overloadname


def operator_names() -> list[str]:
    """Autocast's lists are published only as prose, which lags behind the dispatcher."""
    return _part("_C._dispatch_get_all_op_names")()


def has_kernel(name: str, key: str) -> bool:
    """Whether the dispatcher has a kernel of this operator's own for a key such as "CPU"."""
    return _part("_C._dispatch_has_kernel")(name) and _part("_C._dispatch_has_kernel_for_dispatch_key")(
        name, key
    )


def call_kernel(overload: Overload, key: str, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    """`overload.decompose` would prefer a Python rewrite, where we need the kernel that really runs."""
    return overload._op_dk(getattr(_part("_C.DispatchKey"), key), *args, **kwargs)


def below_autocast() -> contextlib.AbstractContextManager[object]:
    """Skip autocast for one call, as its own kernels do. `torch.autocast` would empty its cache of casts."""
    keys = _part("_C.DispatchKeySet")(_part("_C.DispatchKey").AutocastCPU)
    return _part("_C._ExcludeDispatchKeyGuard")(keys)


def remove_kernels(library: torch.library.Library) -> None:
    """At once, and not whenever the library is collected."""
    library._destroy()


def read_cell(backend: str, operation: str) -> str:
    """The public attributes leave some cells out, and the setter of one of them writes another."""
    return _part("_C._get_fp32_precision_getter")(backend, operation)


def write_cell(backend: str, operation: str, value: str) -> None:
    _part("_C._set_fp32_precision_setter")(backend, operation, value)


def give_back_default(backend: str, operation: str) -> bool:
    """Write cuDNN's starting permission. Returns whether this PyTorch can."""
    if can := hasattr(torch.backends, "_set_fp32_precision_state"):
        _part("backends._set_fp32_precision_state")({f"{backend}.{operation}": "default"})
    return can


def slots_of(module: torch.nn.Module) -> list[dict[str, Any]]:
    """Where its own parameters and buffers are kept. `setattr` would refuse a cast in a parameter's place."""
    return [module._parameters, module._buffers]


def without_lazy_negation(x: Tensor) -> Tensor:
    """A view of x's memory as it lies. `resolve_neg` would copy it, with the signs changed."""
    return x._neg_view() if x.is_neg() else x


def has_no_memory(x: Tensor) -> bool:
    """Whether x is one of the zeros with no storage that forward differentiation makes."""
    return x._is_zerotensor()


def memory_format_of(x: Tensor) -> torch.memory_format:
    """As PyTorch's kernels judge it. `is_contiguous` cannot tell where an axis has length 1."""
    return _part("_prims_common.suggest_memory_format")(x)


def past_autocast(overload: Overload, keys: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    """Go on as if autocast did not list this operator, and so let it reach the operators inside."""
    return overload.redispatch(keys.remove(_part("_C.DispatchKey").AutocastCPU), *args, **kwargs)


def is_on(thing: torch.autocast | torch.amp.GradScaler) -> bool:
    """An autocast has no getter, and a scaler's is among those that we take over."""
    return thing._enabled


def keeps_casts(context: torch.autocast) -> bool:
    """Its `cache_enabled`, which has no getter."""
    return context._cache_enabled


def decorated_by_autocast() -> object:
    """For our `autocast.__enter__`: the function that it decorates, if any. Only the caller's frame knows."""
    caller = sys._getframe(2)
    return caller.f_locals.get("func") if caller.f_code.co_name == "decorate_autocast" else None


def custom_forwards_cast() -> tuple[object, str]:
    """Where to find the function by which `custom_fwd` casts. It passes over tensors on another device."""
    return torch.amp.autocast_mode, "_cast"


def checkpoint_frame() -> type:
    """Its first argument runs a checkpoint again. No hook tells of that, nor of a checkpoint being made."""
    return _part("utils.checkpoint._CheckpointFrame")


def backward_methods(node: object) -> list[str]:
    """By which the engine calls a custom `Function`'s backward."""
    return [name for name in ("apply", "apply_boxed") if hasattr(node, name)]


def decomposition_of(overload: Overload) -> Callable[..., Any] | None:
    """The plainer steps that the compiler puts in a fused operator's place. They are written nowhere else."""
    return _part("_decomp.decomposition_table").get(overload)


@contextlib.contextmanager
def calls_wrapped(module: torch.nn.Module, wrap: Callable[[Any], Callable[..., Any]]) -> Iterator[None]:
    """Wrap its whole call, hooks included. A hook of ours would turn a transformer's fused kernel off."""
    own = module._compiled_call_impl
    module._compiled_call_impl = wrap(own or module._call_impl)
    try:
        yield
    finally:
        del module._compiled_call_impl
        if own:
            module._compiled_call_impl = own


def is_compiled(module: torch.nn.Module) -> bool:
    """Whether by `torch.compile(module)` or by `module.compile()`."""
    return hasattr(module, "_orig_mod") or module._compiled_call_impl is not None


def uncompiled(module: torch.nn.Module) -> torch.nn.Module:
    """What `torch.compile` was given."""
    return getattr(module, "_orig_mod", module)


def has_own_dispatch(kind: type[Tensor]) -> bool:
    """Whether a subclass rewrites operations. A `Parameter` does not, though a mode may be told of it."""
    return kind.__torch_dispatch__ is not _part("_C._disabled_torch_dispatch_impl")


def prefers_cudnn_attention() -> bool:
    """Whether a Hopper GPU tries cuDNN's attention first. `sdpa_kernel` can set an order, but not read it."""
    cuda = torch.backends.cuda
    if not cuda.cudnn_sdp_enabled() or torch.are_deterministic_algorithms_enabled():
        return False
    order = [torch.nn.attention.SDPBackend(each).name for each in _part("_C._get_sdp_priority_order")()]
    # That is the order of a new process, which a GPU changes at its first call.
    is_untouched = order[:4] == ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH", "CUDNN_ATTENTION"]
    return is_untouched or order[0] == "CUDNN_ATTENTION"
