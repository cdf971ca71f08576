"""The current settings, and the scopes that change them."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import jax

from precisionlab.controls.settings import Settings, takes_fields
from precisionlab.floats.names import suggests_keywords

_DEFAULT = Settings()
# JAX puts this value in the key of its compilation cache, so a function that the user has already
# jitted is traced again when the settings change.
_context = jax.make_user_context(_DEFAULT)


class _OpenScopes(threading.local):
    def __init__(self) -> None:
        self.stack: list[contextlib.ExitStack] = []


_open = _OpenScopes()


def current() -> Settings:
    """The settings in force on this thread."""
    return _context.value


def resolve(settings: Settings | None, fields: dict[str, Any]) -> Settings:
    """What one call asked for: `settings` or the current ones, with `fields` on top."""
    if settings is not None and not isinstance(settings, Settings):
        raise TypeError(
            f"`settings` must be a pl.Settings, not {settings!r}. Pass single fields as keywords."
        )
    return (settings or current()).replace(**fields)


@takes_fields
@contextlib.contextmanager
def using(settings: Settings | None = None, **fields: Any) -> Iterator[Settings]:
    """Change some settings for a `with` block or a decorated function, and inherit the rest.

    **A scope belongs to its thread.** Pass `settings=` to code that runs on another.
    """
    with contextlib.ExitStack() as scope:
        scope.enter_context(_context(resolve(settings, fields)))
        _open.stack.append(scope)
        scope.callback(_open.stack.pop)
        yield current()


@suggests_keywords
def fpmode(rounding: str | None = None, flush_to_zero: bool | None = None) -> Any:
    """cuTile's `@fpmode`: a scope for the rounding mode and flushing. An omitted option is inherited."""
    options = {"rounding": rounding, "flush_to_zero": flush_to_zero}
    return using(None, **{name: value for name, value in options.items() if value is not None})


def assign(**fields: Any) -> None:
    """Change settings until the innermost scope ends; outside any scope, for every thread."""
    changed = current().replace(**fields)
    if _open.stack:
        _open.stack[-1].enter_context(_context(changed))
    else:
        _context.set_global(changed)


def hidden_from_jit() -> Any:
    """A context for kernels that take their plan as an argument, so that no scope recompiles them."""
    return _context(_DEFAULT)
