"""The arrays inside a program. Each value travels in its format's carrier, so a narrow one is float32."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxpr_as_fun

from precisionlab.compute.execution import finished, is_traced
from precisionlab.floats.formats import DTYPE_FORMATS, FP32
from precisionlab.floats.modes import Target
from precisionlab.floats.rounding import convert

Array = np.ndarray | jax.Array  # a known value, or a tracer


def is_array(leaf: object) -> bool:
    return isinstance(leaf, jax.Array) or (
        isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind not in "OSUMm"
    )


def is_float(x: object) -> bool:
    """Whether an array, or the type of one, holds real floating-point numbers."""
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.floating)


def is_complex(x: object) -> bool:
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.complexfloating)


def is_inexact(x: object) -> bool:
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.inexact)


def namespace(*arrays: Array) -> ModuleType:
    """NumPy rearranges known values, since JAX would compile every reshape."""
    return jnp if is_traced(arrays) else np


def apart(function: Callable[[], list[Any]]) -> list[Any]:
    """Call it in a branch that is always taken. XLA inlines every other kind of call."""
    program = jax.make_jaxpr(function)()
    return lax.cond(
        lax.optimization_barrier(True),
        jaxpr_as_fun(program),
        lambda: [jnp.zeros(x.shape, x.dtype) for x in program.out_avals],
    )


def carry(x: Any) -> Any:
    """x as the rules take it: a tracer or a NumPy array, and no narrower than float32."""
    if type(x) is np.ndarray and (x.dtype.kind in "iub" or x.dtype == np.float32):  # by far the commonest
        return x
    if not hasattr(x, "dtype") or jnp.issubdtype(x.dtype, jax.dtypes.extended):
        return x
    is_narrow = x.dtype in DTYPE_FORMATS and x.dtype.itemsize < 4
    if is_traced(x):
        return convert(x, Target(FP32)) if is_narrow else x
    with np.errstate(invalid="ignore"):
        return np.asarray(finished(x), np.float32 if is_narrow else None)


def widened(x: Array) -> Any:
    """x in float64, or in complex128, if it holds floats."""
    with np.errstate(invalid="ignore"):
        return np.asarray(x, complex if is_complex(x) else float) if is_inexact(x) else carry(x)


@np.errstate(all="ignore")
def fused(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """a · b + c for known float32 values, rounded once, with nothing to compile."""
    product = np.multiply(a, b, dtype=float)
    total = np.asarray(product + c)
    bits = total.view(np.int64)
    # A second rounding can go wrong only from a tie, and the last 28 bits of a tie are zero.
    is_doubtful = bits << 36 == 0
    if is_doubtful.any():
        # Knuth's two-sum gives what was lost. A step of one ulp toward it takes the total off the tie.
        c_as_added = total - product
        lost = (product - (total - c_as_added)) + (c - c_as_added)
        side = np.sign(lost) * total
        bits += is_doubtful & (side > 0)
        bits -= is_doubtful & (side < 0)
    return total.astype(np.float32)
