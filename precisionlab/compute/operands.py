"""Read whatever a user passes as numbers, without rounding it."""

import dataclasses
import decimal
import functools
import math
import numbers
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from precisionlab.floats.formats import DTYPE_FORMATS, FP64, Format, common_format
from precisionlab.floats.rounding import Extended, extend


@dataclasses.dataclass(frozen=True)
class Operand:
    name: str
    array: Any  # a NumPy or JAX array, so far uncopied
    fmt: Format | None  # the format of its dtype; None for integers
    adapts: bool = False  # Python numbers take the format of the arrays beside them

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @functools.cached_property
    def numbers(self) -> Any:
        """The values in a form that a kernel can take: an array, or `Extended` for very long numbers."""
        array = self.array
        if isinstance(array, jax.Array):
            return array
        if array.dtype in (object, np.longdouble):
            head, tail = np.array([_extend(x) for x in array.flat], np.uint64).reshape(-1, 2).T
            return Extended(head.view(np.float64).reshape(self.shape), tail.reshape(self.shape))  # type: ignore[arg-type]
        if array.dtype.isbuiltin == 2:  # one of ml_dtypes' types, not all of which XLA can convert
            return array.astype(np.float32)
        return array.astype(array.dtype.newbyteorder("="), copy=False)


def exact_value(number: Any) -> Fraction | float:
    """One number as a `Fraction`; infinity and NaN stay floats."""
    if isinstance(number, numbers.Integral | np.bool_):
        return Fraction(int(number))
    if number != number or abs(number) == math.inf:
        return float(number)
    return Fraction(*number.as_integer_ratio())


def _extend(number: Any) -> tuple[int, int]:
    value = exact_value(number)
    if isinstance(value, Fraction) and value:
        return extend(value)
    return int(np.float64(number).view(np.uint64)), 0  # keeps the sign of a zero


def is_tensor(value: Any) -> bool:
    """Whether this is a PyTorch tensor, asked without importing PyTorch."""
    return hasattr(value, "detach") and hasattr(value, "element_size")


def read(name: str, value: Any) -> Operand:
    """Check one argument and note its format."""
    if is_tensor(value):
        return _read_tensor(name, value)
    if np.ma.is_masked(value):
        raise TypeError(f"`{name}` has masked entries, which have no value. Pass {name}.filled(...).")
    array: Any
    if isinstance(value, jax.Array):
        array, adapts = value, getattr(value, "weak_type", False)
    elif isinstance(value, list | tuple) or not hasattr(value, "dtype"):
        array, adapts = _read_python(name, value)
    else:
        array, adapts = np.asarray(value), False

    dtype = array.dtype
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        raise TypeError(f"`{name}` must hold real numbers, not a random key. Pass that as `key=`.")
    if dtype.kind == "O":
        strangers = (x for x in array.flat if not isinstance(x, numbers.Real | decimal.Decimal | np.bool_))
        for stranger in strangers:
            raise TypeError(f"`{name}` must hold real numbers, but holds {stranger!r}. {_remedy(stranger)}")
        return Operand(name, array, None)
    if jnp.issubdtype(dtype, jnp.floating):
        fmt = DTYPE_FORMATS.get(dtype if dtype.isnative else dtype.newbyteorder("="))
        return Operand(name, array, fmt, adapts)
    if (jnp.issubdtype(dtype, jnp.integer) and dtype.kind != "m") or dtype.kind == "b":
        return Operand(name, array, None, adapts)
    raise TypeError(f"`{name}` must hold real numbers, not {dtype}. {_remedy(dtype)}")


def _remedy(stranger: object) -> str:
    kind = getattr(stranger, "kind", None) or np.dtype(type(stranger)).kind
    if kind == "c":
        return "Pass the real and imaginary parts of complex numbers separately."
    return (
        "Convert text with float() first." if kind in "SU" else "Pass a number, a list of them or an array."
    )


def _read_python(name: str, value: Any) -> tuple[Any, bool]:
    leaves = jax.tree.leaves(value)
    if any(is_tensor(leaf) for leaf in leaves):
        return _read_python(name, jax.tree.map(lambda x: read(name, x).array if is_tensor(x) else x, value))
    try:
        if any(isinstance(leaf, jax.Array) for leaf in leaves):
            return jnp.asarray(value), False
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"`{name}` is ragged. Give every row the same length.") from error
    if array.dtype == np.float64 and any(
        isinstance(x, numbers.Integral) and abs(int(x)) > 2**53 for x in leaves
    ):
        array = np.array(value, object)  # NumPy has just rounded a big integer
    return array, all(type(leaf) in (int, float, bool) for leaf in leaves)


def _read_tensor(name: str, tensor: Any) -> Operand:
    """A PyTorch tensor. It cannot hand its narrow dtypes to NumPy, so those travel as integers."""
    import torch  # whoever made the tensor has loaded it already

    if not tensor.is_floating_point() or tensor.element_size() >= 4:
        return read(name, tensor.numpy(force=True))
    codes = tensor.detach().view(torch.int16 if tensor.element_size() == 2 else torch.int8)
    return read(name, codes.numpy(force=True).view(str(tensor.dtype).removeprefix("torch.")))


def storage_format(*operands: Operand) -> Format:
    """The format that `fmt=None` stands for."""
    for operand in operands:
        dtype = operand.array.dtype
        if operand.fmt is None and dtype.itemsize == 1 and jnp.issubdtype(dtype, jnp.floating):
            raise TypeError(f"No format matches the dtype of `{operand.name}`, {dtype}. Pass `fmt=`.")
    firm = [operand.fmt for operand in operands if operand.fmt and not operand.adapts]
    # Under jit a Python number arrives as a weakly typed float32, and has lost its other bits.
    traced = [operand.fmt for operand in operands if operand.fmt and isinstance(operand.array, jax.Array)]
    return common_format(*(firm or traced or [FP64]))
