"""Kernels for interval arithmetic: the lower end is rounded down, and the upper end up.

An interval here is a pair of float64 arrays that hold values of a given format. Only the lower end
needs code, because the upper end of x is minus the lower end of -x.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from precisionlab.compute.shapes import as_matrices
from precisionlab.floats.arithmetic import Arithmetic
from precisionlab.floats.bits import is_zero, rank
from precisionlab.floats.formats import Format, common_format
from precisionlab.floats.modes import Rounding, Target
from precisionlab.hardware.loops import chain, zeros_for

Ends = tuple[jax.Array, jax.Array]


def negate(x: Ends) -> Ends:
    return -x[1], -x[0]


def _least(*values: jax.Array) -> jax.Array:
    """The smallest. A NaN proves nothing, and so counts as minus infinity."""
    known = [jnp.where(jnp.isnan(value), -jnp.inf, value) for value in values]
    return functools.reduce(lambda x, y: jnp.where(rank(x) <= rank(y), x, y), known)


def settle(lo: jax.Array, hi: jax.Array) -> Ends:
    """Open up the ends that are NaN."""
    return _least(lo), -_least(-hi)


def _is_no_number(x: Ends) -> jax.Array:
    """Where an interval holds no real number: it came from NaN, or is an infinity and nothing else."""
    return ~((x[0] < jnp.inf) & (x[1] > -jnp.inf))


def _at_corners(operation: Callable[..., jax.Array], a: Ends, b: Ends) -> jax.Array:
    # Stacked, the four corners share one copy of the compiled code.
    corners = [jnp.broadcast_arrays(x, y) for x in a for y in b]
    values = operation(*(jnp.stack(side) for side in zip(*corners, strict=True)))
    # An infinite end is a limit that no member reaches, so 0 * inf is 0 here.
    return _least(*jnp.where(jnp.isnan(values) & ~_is_no_number(a) & ~_is_no_number(b), 0, values))


def _lower_sum(a: Ends, b: Ends, down: Arithmetic) -> jax.Array:
    return _least(down.add(*jnp.broadcast_arrays(a[0], b[0])))


def _lower_product(a: Ends, b: Ends, down: Arithmetic) -> jax.Array:
    return _at_corners(down.mul, a, b)


def _lower_quotient(a: Ends, b: Ends, down: Arithmetic) -> jax.Array:
    return jnp.where((rank(b[0]) <= 0) & (rank(b[1]) >= 0), -jnp.inf, _at_corners(down.div, a, b))


def _lower_matmul(a: Ends, b: Ends, down: Arithmetic) -> jax.Array:
    def multiply_add(a: Ends, b: Ends, total: jax.Array, _: None) -> jax.Array:
        # For each end of b, its sign tells which end of a makes the product least.
        partners = [jnp.where(is_zero(end), 0, jnp.where(jnp.signbit(end), a[1], a[0])) for end in b]
        ends = [jnp.where(is_zero(partner), 0, end) for partner, end in zip(partners, b, strict=True)]
        return _least(*(down.fma(partner, end, total) for partner, end in zip(partners, ends, strict=True)))

    def product(a: Ends, b: Ends) -> jax.Array:
        columns, rows = [jnp.moveaxis(end, -1, 0) for end in a], [jnp.moveaxis(end, -2, 0) for end in b]
        # The loop drops every term with a zero in it, which is right only beside a number.
        is_unknown = _is_no_number(a).any(-1, keepdims=True) | _is_no_number(b).any(-2, keepdims=True)
        return jnp.where(
            is_unknown, -jnp.inf, chain(columns, rows, zeros_for(columns[0], rows[0]), multiply_add)
        )

    return as_matrices(product, a, b)


_LOWER_ENDS = {"+": _lower_sum, "*": _lower_product, "/": _lower_quotient, "@": _lower_matmul}


def operate(symbol: str, a: Ends, b: Ends, operand_fmt: Format, fmt: Format) -> Ends:
    """Ends in `fmt` that hold `x symbol y` for every x in a and y in b."""
    if symbol == "-":
        symbol, b = "+", negate(b)
    down = Arithmetic(common_format(operand_fmt, fmt), Target(fmt, Rounding.NegInf))
    mirrored = negate(a), negate(b) if symbol == "+" else b
    both = jax.tree.map(lambda x, y: jnp.stack([x, y]), (a, b), mirrored)
    lo, minus_hi = jax.lax.map(lambda pair: _LOWER_ENDS[symbol](pair[0], pair[1], down), both)
    return lo, -minus_hi
