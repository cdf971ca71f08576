"""Look up a name that a person typed, and help them when it is wrong."""

import difflib
import functools
import inspect
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

import numpy as np

Value = TypeVar("Value")
Function = TypeVar("Function", bound=Callable[..., Any])


def suggest(name: str, choices: Iterable[str]) -> str:
    """The end of an error message: the nearest spelling, if one is near, and every choice."""
    spellings = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.lower(), spellings, n=1)
    guess = f"Did you mean {spellings[nearest[0]]!r}? " if nearest else ""
    return f"{guess}The choices are {', '.join(spellings.values())}."


def look_up(argument: str, name: object, table: Mapping[str, Value]) -> Value:
    """The entry of `table` called `name`, in any letter case."""
    if not isinstance(name, str):
        raise TypeError(f"`{argument}` must be a name, not {name!r}. The choices are {', '.join(table)}.")
    for spelling, value in table.items():
        if spelling.lower() == name.lower():
            return value
    raise ValueError(f"Unknown `{argument}` {name!r}. {suggest(name, table)}")


def choose(argument: str, name: object, choices: Iterable[str]) -> str:
    """`name` as `choices` spells it."""
    return look_up(argument, name, {choice: choice for choice in choices})


def check_flag(argument: str, value: Any) -> bool:
    """Refuse the likes of "false", which Python would count as true."""
    if np.ndim(value) or value not in (True, False):
        raise TypeError(f"`{argument}` must be True or False, not {value!r}.")
    return bool(value)


def suggests_keywords(function: Function) -> Function:
    """Answer a misspelt keyword of a function or a class, and a value that lacks its keyword."""
    parameters = inspect.signature(function).parameters
    named = [name for name, each in parameters.items() if each.kind == each.KEYWORD_ONLY]
    target = function.__init__ if isinstance(function, type) else function  # type: ignore[misc]
    takes_any = any(each.kind == each.VAR_POSITIONAL for each in parameters.values())
    by_position = len(parameters) - len(named) + isinstance(function, type)

    @functools.wraps(target)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        for name in keywords:
            if name not in parameters:
                raise TypeError(f"{function.__name__}() has no keyword `{name}`. {suggest(name, parameters)}")
        if named and not takes_any and len(arguments) > by_position:
            extra = arguments[by_position]
            example = ", as in device='h100'" if "device" in named else ""
            raise TypeError(
                f"{function.__name__}() got too many arguments by position. Give {reprlib.repr(extra)} its "
                f"keyword{example}. The keywords are {', '.join(named)}."
            )
        return target(*arguments, **keywords)

    if not isinstance(function, type):
        return cast(Function, checked)
    function.__init__ = checked  # type: ignore[misc]
    return function
