"""Answer a misspelt keyword with the nearest spelling."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from precisionlab.controls.settings import FIELDS
from precisionlab.floats.names import suggest

Function = TypeVar("Function", bound=Callable[..., Any])


def checks_keywords(function: Function) -> Function:
    """Check a public function's keywords against its own and, if it takes `**fields`, the settings'."""
    parameters = inspect.signature(function).parameters
    known = [name for name in parameters if name != "fields"] + list(FIELDS if "fields" in parameters else ())

    @functools.wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        for name in keywords:
            if name not in known:
                raise TypeError(f"{function.__name__}() has no keyword `{name}`. {suggest(name, known)}")
        return function(*arguments, **keywords)

    return cast(Function, checked)
