"""Look up a name that a person typed, and help them when it is wrong."""

import difflib
from collections.abc import Iterable, Mapping
from typing import TypeVar

Value = TypeVar("Value")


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


def check_flag(argument: str, value: object) -> bool:
    """Refuse the likes of "false", which Python would count as true."""
    if value not in (True, False):
        raise TypeError(f"`{argument}` must be True or False, not {value!r}.")
    return bool(value)
