"""Compile our kernels, and keep only the ones that were used lately."""

import functools
from collections.abc import Callable
from typing import Any

import jax

# `emulate` knows a kernel by this start to its name, and leaves its arithmetic alone.
PREFIX = "precisionlab_"
# One compilation holds a few megabytes, and `jax.jit` would keep one for every shape that it has ever seen.
_MOST_KEPT = 96
# JAX also keeps a trace of each `jnp` function for each shape, without limit, and can only drop all at once.
_CLEAR_AFTER = 400


def finished(result: Any) -> Any:
    """Wait for a result, so that lack of memory raises. If NumPy read it first, Python would abort."""
    for array in jax.tree.leaves(result):
        if isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer):
            array.block_until_ready()
    return result


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit`, with every keyword but `key` static."""

    @functools.wraps(function)
    def call(*inputs: Any, **options: Any) -> Any:
        arrays = {"key": options.pop("key")} if "key" in options else {}
        types = tuple((getattr(x, "shape", ()), getattr(x, "dtype", None)) for x in jax.tree.leaves(inputs))
        return finished(_specialise(function, tuple(sorted(options.items())), types)(*inputs, **arrays))

    return call


@functools.lru_cache(maxsize=_MOST_KEPT)
def _specialise(function: Callable[..., Any], options: tuple, types: tuple) -> Callable[..., Any]:
    """A function of its own for each of `types`, whose compiled code JAX frees along with it."""
    if _specialise.cache_info().misses % _CLEAR_AFTER == 0:
        jax.clear_caches()

    def specialised(*inputs: Any, **arrays: Any) -> Any:
        return function(*inputs, **arrays, **dict(options))

    specialised.__name__ = PREFIX + function.__name__
    return jax.jit(specialised)
