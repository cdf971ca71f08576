"""`emulate`: a JAX function, as a chosen device would run it."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from precisionlab.controls.scope import resolve
from precisionlab.controls.settings import Settings, takes_fields
from precisionlab.programs.calls import check_request, first_step, hand_back, room_for, trace_call
from precisionlab.programs.staging import stage


@takes_fields
def emulate(
    function: Callable[..., Any],
    *,
    native: Iterable[str] = (),
    key: Any = None,
    settings: Settings | None = None,
    **fields: Any,
) -> Callable[..., Any]:
    """`function` with every floating-point operation rounded as the settings say, and none fused.

    `fmt` casts the floating-point arguments; after that, each value keeps the format of its dtype.
    `native` names primitives that may run in this machine's own arithmetic. **Elementary functions
    are computed in float64 and rounded once**, which is not a GPU's own approximation.

    The result composes with `jit`, `vmap` and `grad`, and reads the current settings at each call.
    """
    names = check_request(function, native, settings, fields)

    @functools.wraps(function, updated=())
    def emulated(*args: Any, **kwargs: Any) -> Any:
        start = first_step(resolve(settings, fields), names, key)
        with room_for(start.settings):
            call = trace_call(function, args, kwargs, start)
            outputs = stage(call.jaxpr, call.inputs, start.key, start.settings, names)
        return hand_back(call, outputs, (args, kwargs))

    return emulated
