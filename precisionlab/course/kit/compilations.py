"""Keep the panels' compilations on disk, so that only the first reader on a machine waits for them."""

import contextlib
import functools
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache

_DIRECTORY, _SHORTEST = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
_OURS = str(platformdirs.user_cache_path("precisionlab") / f"jax-{jax.__version__}")


def folder() -> Path:
    """Ours, unless the user has given JAX one."""
    return Path(jax.config.values[_DIRECTORY] or _OURS)


@contextlib.contextmanager
def on_disk() -> Iterator[None]:
    """JAX's options are global, so they are changed only while a panel computes."""
    before = {name: jax.config.values[name] for name in (_DIRECTORY, _SHORTEST)}

    def configure(options: dict[str, object]) -> None:
        for name, value in options.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    configure({_DIRECTORY: str(folder()), _SHORTEST: 0.0})
    try:
        yield
    finally:
        configure(before)


def are_stored() -> bool:
    return (folder() / "complete").exists()


def load(rehearsal: Callable[[], object]) -> None:
    """Bring stored compilations into this kernel. If one is missing, the folder is not complete after all."""
    before = len(list(folder().iterdir()))
    rehearsal()
    if len(list(folder().iterdir())) > before:  # it was filled on another processor, or by another release
        (folder() / "complete").unlink(missing_ok=True)


@functools.cache
def _start() -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "precisionlab.course.rehearsal"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def store_in_background() -> bool:
    """Have another process fill our folder, and say whether it is still at work. A user's is left alone."""
    return str(folder()) == _OURS and _start().poll() is None
