"""Leave a scope's request on the operations that are traced inside it, for `emulate` to find.

A jaxpr keeps nothing of Python's `with` blocks but the names of `jax.named_scope`, so a request goes by a
number in such a name.
"""

import contextlib
import itertools
import re
from typing import Any

import jax

from precisionlab.controls.settings import Settings

_NAME = "precisionlab_scope_"
_numbers: dict[tuple[Settings | None, tuple[tuple[str, Any], ...]], int] = {}
_requests: dict[int, tuple[Settings | None, dict[str, Any]]] = {}
_counter = itertools.count()


def mark(settings: Settings | None, fields: dict[str, Any]) -> contextlib.AbstractContextManager[Any]:
    """`fields` must be in their proper spelling, so that equal requests share a number."""
    number = _numbers.setdefault((settings, tuple(fields.items())), next(_counter))
    _requests[number] = settings, fields
    return jax.named_scope(f"{_NAME}{number}")


def apply(names: str, settings: Settings) -> Settings:
    """`settings`, changed by each request that is marked in `names`."""
    for number in re.findall(rf"{_NAME}(\d+)", names):
        replacement, fields = _requests[int(number)]
        settings = (replacement or settings).replace(**fields)
    return settings
