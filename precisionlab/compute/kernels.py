"""Compile our kernels, and keep only the ones that were used lately."""

import contextvars
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax

# `emulate` knows a kernel by this start to its name, and leaves its arithmetic alone.
PREFIX = "precisionlab_"
# JAX also keeps a trace of each `jnp` function for each shape, without limit, and can only drop all at once.
_CLEAR_AFTER = 400
_made = itertools.count(1)
# If set, it stands in for `jax.jit`, and is also given a description of the kernel. A panel stores traces so.
compiler = contextvars.ContextVar[Callable[..., Any] | None]("compiler", default=None)


def finished(result: Any) -> Any:
    """Wait for a result, so that lack of memory raises. If NumPy read it first, Python would abort."""
    for array in jax.tree.leaves(result):
        if isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer):
            array.block_until_ready()
    return result


def _specialise(function: Callable[..., Any], options: tuple, types: tuple, jit: Any) -> Callable[..., Any]:
    """A function of its own for each of `types`, whose compiled code JAX frees along with it."""
    if next(_made) % _CLEAR_AFTER == 0:
        jax.clear_caches()

    def specialised(*inputs: Any, **arrays: Any) -> Any:
        return function(*inputs, **arrays, **dict(options))

    specialised.__name__ = PREFIX + function.__name__
    return jit(specialised, repr((function.__name__, options, types))) if jit else jax.jit(specialised)


class Kernels:
    """A decorator like `jax.jit`, with every keyword but `key` static, that keeps `most` compilations."""

    def __init__(self, most: int) -> None:
        self._kept = functools.lru_cache(maxsize=most)(_specialise)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*inputs: Any, **options: Any) -> Any:
            arrays = {"key": options.pop("key")} if "key" in options else {}
            types = tuple(
                (getattr(x, "shape", ()), getattr(x, "dtype", None)) for x in jax.tree.leaves(inputs)
            )
            compiled = self._kept(function, tuple(sorted(options.items())), types, compiler.get())
            return finished(compiled(*inputs, **arrays))

        return call


kernel = Kernels(most=40)  # a product or a bound holds 5 MB or more, and a notebook should stay under 600
small_kernel = Kernels(most=256)  # for a primitive or two, of which one program may need hundreds
