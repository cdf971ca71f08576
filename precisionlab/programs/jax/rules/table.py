"""One row for each primitive. The keys are names, since JAX's versions differ in what they have.

A primitive with no floats needs no row, and nor does one that is run by a plain JAX function.
"""

from functools import partial
from typing import Any

import numpy as np
from jax.extend.core import Primitive

from precisionlab.programs.device.arrays import is_float, widened
from precisionlab.programs.device.habits import Choice
from precisionlab.programs.device.routines import aligned, stand_in_for
from precisionlab.programs.jax.enclosure import arithmetic, choices, elementary, sums
from precisionlab.programs.jax.enclosure import products as enclosed_products
from precisionlab.programs.jax.rules import (
    complex_numbers,
    entrywise,
    indexing,
    movement,
    ordering,
    products,
    reductions,
    scaled,
    scatters,
)
from precisionlab.programs.jax.rules.movement import move, natively
from precisionlab.programs.jax.rules.row import Access, PrimitiveRow, Rule

_rounding = partial(PrimitiveRow, rounds=True)
_arithmetic = partial(PrimitiveRow, rounds=True, is_entrywise=True)
_elementary = partial(
    _arithmetic, entrywise.elementary, choices=entrywise.function_choices, takes_complex=True
)
_exact = partial(PrimitiveRow, is_entrywise=True)
_truncation = partial(_exact, entrywise.exact_in_float64, kind="truncation")
_move = partial(PrimitiveRow, move, takes_complex=True)
_native = partial(PrimitiveRow, natively, takes_complex=True)

_LINEAR = PrimitiveRow(rewrite=complex_numbers.linear)
_BILINEAR = PrimitiveRow(rewrite=complex_numbers.bilinear)


def _each(names: str, row: PrimitiveRow) -> dict[str, PrimitiveRow]:
    return dict.fromkeys(names.split(), row)


def _numpy(function: np.ufunc) -> Rule:
    """It works on floats in float64, and on integers as they are."""
    return lambda step, *inputs: function(*map(widened, inputs))


def _addition(op: str, function: np.ufunc, **more: Any) -> PrimitiveRow:
    return _arithmetic(
        partial(entrywise.operate, op),
        kind="addition",
        if_complex=_LINEAR,
        in_numpy=_numpy(function),
        enclose=arithmetic.add if op == "add" else arithmetic.subtract,
        **more,
    )


def _rearranging(in_numpy: Rule | None = None, indices: slice = slice(0), **more: Any) -> PrimitiveRow:
    """Each entry of the result is a copy of an operand's. The operands at `indices` say of which."""
    return _move(in_numpy=in_numpy, enclose=partial(choices.moved, in_numpy or move, indices), **more)


def _ordering(rule: Rule, function: np.ufunc, if_complex: PrimitiveRow, **more: Any) -> PrimitiveRow:
    return _exact(rule, in_numpy=_numpy(function), numpy_takes_integers=True, if_complex=if_complex, **more)


def _comparison(function: np.ufunc, if_complex: PrimitiveRow) -> PrimitiveRow:
    return _ordering(ordering.compare, function, if_complex, kind="comparison", enclose=choices.compare)


def _extremes(enclose: Rule, **more: Any) -> PrimitiveRow:
    return PrimitiveRow(ordering.extremes, enclose=enclose, **more)


def _product(rule: Rule, **more: Any) -> PrimitiveRow:
    return _rounding(
        rule,
        choices=products.choices,
        obstacle=products.obstacle,
        check_size=products.check_size,
        if_complex=_BILINEAR,
        kind="long sum",
        integers="reads",
        **more,
    )


def _scatter(op: str, how: sums.Combination, **more: Any) -> PrimitiveRow:
    access = Access("combines", indexing.of_scatter, 2)
    return PrimitiveRow(
        partial(scatters.scatter, op),
        ideal=partial(scatters.ideal, op),
        enclose=partial(sums.scatter, how),
        access=access,
        **more,
    )


def _routine(caveat: str = "", needs_32_bits: bool = True, **more: Any) -> PrimitiveRow:
    return _rounding(
        partial(movement.routine, needs_32_bits=needs_32_bits),
        choices=lambda step: [stand_in_for(step.name, caveat)],
        takes_complex=True,
        **more,
    )


_ARITHMETIC = {
    "add": _addition("add", np.add, numpy_takes_integers=True, integers="passes"),
    "sub": _addition("sub", np.subtract, numpy_takes_integers=True, integers="passes"),
    "add_any": _addition("add", np.add),
    "mul": _arithmetic(
        partial(entrywise.operate, "mul"),
        if_complex=_BILINEAR,
        factors=lambda equation: list(equation.invars),
        in_numpy=_numpy(np.multiply),
        enclose=arithmetic.multiply,
        kind="update",
        integers="passes",
    ),
    "div": _arithmetic(
        partial(entrywise.operate, "div"),
        if_complex=PrimitiveRow(rewrite=complex_numbers.divide),
        in_numpy=_numpy(np.divide),
        enclose=arithmetic.divide,
        kind="update",
    ),
    "sqrt": _arithmetic(
        partial(entrywise.operate, "sqrt"),
        if_complex=_elementary(in_numpy=_numpy(np.sqrt)),
        in_numpy=_numpy(np.sqrt),
        enclose=elementary.rising(0),
    ),
    **_each(
        "fma fmuladd", _arithmetic(partial(entrywise.operate, "fma"), enclose=arithmetic.fma, kind="update")
    ),
    "contracted_fma": _arithmetic(
        entrywise.contracted,
        choices=lambda step: [Choice("contraction", "a·b + c is rounded once", "published")],
        in_numpy=entrywise.contracted_in_float64,
        enclose=arithmetic.contracted,
        kind="update",
    ),
    "square": _arithmetic(
        lambda step, x: entrywise.operate("mul", step, x, x),
        if_complex=PrimitiveRow(rewrite=lambda step, x: x * x),
        factors=lambda equation: [*equation.invars] * 2,
        in_numpy=_numpy(np.square),
        enclose=arithmetic.square,
    ),
    "integer_pow": _arithmetic(
        entrywise.integer_pow,
        if_complex=PrimitiveRow(rewrite=complex_numbers.integer_pow),
        factors=lambda equation: [*equation.invars] * 2 if equation.params["y"] == 2 else [],
        enclose=arithmetic.integer_pow,
    ),
    "one_minus_square": _arithmetic(
        entrywise.one_minus_square,
        enclose=arithmetic.one_minus_square,
        if_complex=PrimitiveRow(rewrite=lambda step, x: (1 + x) * (1 - x)),
    ),
    "polynomial": _arithmetic(
        entrywise.polynomial,
        enclose=arithmetic.polynomial,
        if_complex=PrimitiveRow(rewrite=complex_numbers.polynomial),
    ),
    "convert_element_type": _arithmetic(
        entrywise.cast,
        enclose=arithmetic.cast,
        if_complex=PrimitiveRow(rewrite=complex_numbers.cast),
        kind="cast",
        integers="reads",
    ),
    "reduce_precision": _arithmetic(
        lambda step, x: step.bind(x), ideal=lambda x, **_: x, enclose=choices.unchanged
    ),
    "iota": _rounding(
        entrywise.iota, enclose=arithmetic.iota, if_complex=PrimitiveRow(rewrite=complex_numbers.iota)
    ),
}
_ELEMENTARY = {
    "exp": _elementary(in_numpy=_numpy(np.exp), enclose=elementary.rising()),
    "log": _elementary(in_numpy=_numpy(np.log), enclose=elementary.log),
    "atan": _elementary(ideal=entrywise.arctangent, enclose=elementary.rising()),
    "tanh": _elementary(in_numpy=_numpy(np.tanh), enclose=partial(elementary.sigmoid, -1)),
    "logistic": _elementary(enclose=partial(elementary.sigmoid, 0)),
    **_each("exp2 expm1 exp2m1 cbrt sinh asinh erf", _elementary(enclose=elementary.rising())),
    "log2": _elementary(enclose=elementary.rising(0)),
    **_each("log1p log2p1", _elementary(enclose=elementary.rising(-1))),
    **_each("asin atanh", _elementary(enclose=elementary.rising(-1, 1))),
    "acosh": _elementary(enclose=elementary.rising(1)),
    "acos": _elementary(enclose=elementary.falling(-1, 1)),
    "rsqrt": _elementary(enclose=elementary.falling(0)),
    "erfc": _elementary(enclose=elementary.falling()),
    "pow": _elementary(enclose=elementary.power),
    **{
        name: _elementary(enclose=getattr(elementary, name))
        for name in ("sin", "cos", "tan", "atan2", "cosh", "sinpi", "cospi", "tanpi")
    },
    **_each(
        """asinpi acospi atanpi atan2pi erf_inv bessel_i0e bessel_i1e
        lgamma digamma polygamma zeta igamma igammac igamma_grad_a regularized_incomplete_beta""",
        _elementary(),
    ),
    "cumlogsumexp": _rounding(entrywise.elementary_along_axis, choices=entrywise.function_choices),
    "floor": _truncation(enclose=arithmetic.rising(np.floor), integers="makes"),
    "ceil": _truncation(enclose=arithmetic.rising(np.ceil), integers="makes"),
    "round": _truncation(enclose=arithmetic.to_nearest, integers="makes"),
    "sign": _truncation(enclose=arithmetic.rising(np.sign), if_complex=_elementary()),
    "rem": _exact(entrywise.exact_in_float64, enclose=arithmetic.remainder),
}
# Complex numbers have an order of JAX's own, which rounds nothing.
_ORDERINGS = {
    "eq": _comparison(np.equal, PrimitiveRow(rewrite=complex_numbers.equal)),
    "ne": _comparison(np.not_equal, PrimitiveRow(rewrite=complex_numbers.not_equal)),
    "lt": _comparison(np.less, _native()),
    "le": _comparison(np.less_equal, _native()),
    "gt": _comparison(np.greater, _native()),
    "ge": _comparison(np.greater_equal, _native()),
    **_each("eq_to lt_to le_to", _exact(ordering.compare, enclose=choices.compare)),
    "max": _ordering(ordering.extreme, np.maximum, _native(), enclose=choices.extreme, integers="passes"),
    "min": _ordering(ordering.extreme, np.minimum, _native(), enclose=choices.extreme, integers="passes"),
    "clamp": _exact(ordering.clamp, enclose=choices.clamp, integers="passes"),
    **_each("reduce_max reduce_min", _extremes(choices.extremes, if_complex=_native())),
    "cummax": _extremes(partial(sums.cumulative, sums.MAX)),
    "cummin": _extremes(partial(sums.cumulative, sums.MIN)),
    "reduce_window_max": _extremes(partial(sums.pool, sums.MAX)),
    "reduce_window_min": _extremes(partial(sums.pool, sums.MIN)),
    **_each("pmax pmin", PrimitiveRow(ordering.extremes)),
    **_each(
        "argmax argmin",
        PrimitiveRow(ordering.position_of_extreme, enclose=choices.position_of_extreme, kind="comparison"),
    ),
    "sort": PrimitiveRow(ordering.sort, if_complex=_native(), enclose=choices.sort, kind="comparison"),
    "top_k": _move(kind="comparison"),
}
_PRODUCTS = {
    "dot_general": _product(
        products.dot_general,
        in_numpy=products.in_float64,
        pull_back=products.pull_back,
        enclose=enclosed_products.dot_general,
    ),
    "conv_general_dilated": _product(products.convolution, enclose=enclosed_products.convolution),
    "ragged_dot_general": PrimitiveRow(rewrite=products.ragged_dot),
    **_each(
        "scaled_dot scaled_matmul_wrapper",
        _rounding(scaled.scaled_dot, choices=scaled.choices, ideal=scaled.ideal),
    ),
}
_REDUCTIONS = {
    "reduce_sum": _rounding(
        partial(reductions.reduce, "add"),
        choices=reductions.choices,
        if_complex=_LINEAR,
        in_numpy=lambda step, x: widened(x).sum(step.params["axes"]),
        enclose=partial(sums.reduce, sums.ADD),
        kind="long sum",
        integers="passes",
    ),
    "reduce_prod": _rounding(
        partial(reductions.reduce, "mul"),
        choices=reductions.choices,
        if_complex=PrimitiveRow(rewrite=complex_numbers.product),
        enclose=partial(sums.reduce, sums.MULTIPLY),
    ),
    "cumsum": _rounding(
        partial(reductions.cumulative, "add"),
        enclose=partial(sums.cumulative, sums.ADD),
        choices=reductions.choices,
        if_complex=_LINEAR,
        kind="long sum",
    ),
    "cumprod": _rounding(
        partial(reductions.cumulative, "mul"),
        choices=reductions.choices,
        if_complex=PrimitiveRow(rewrite=complex_numbers.running_product),
        enclose=partial(sums.cumulative, sums.MULTIPLY),
    ),
    "reduce_and": _move(enclose=choices.logical(partial(sums.reduce, sums.MIN))),
    "reduce_or": _move(enclose=choices.logical(partial(sums.reduce, sums.MAX))),
    "reduce": PrimitiveRow(rewrite=reductions.by_users_function),
    **_each("psum psum_invariant", _rounding(reductions.across_lanes)),
    "reduce_window_sum": _rounding(
        reductions.reduce_window_sum,
        choices=reductions.pooling_choices,
        enclose=partial(sums.pool, sums.ADD),
        if_complex=_LINEAR,
        kind="long sum",
    ),
    "select_and_gather_add": PrimitiveRow(
        reductions.select_and_gather_add, enclose=sums.select_and_gather_add
    ),
    "select_and_scatter_add": _rounding(scatters.select_and_scatter_add, enclose=sums.select_and_scatter_add),
    "scatter-add": _scatter("add", sums.ADD, rounds=True, if_complex=_LINEAR, kind="scatter"),
    "scatter-sub": _scatter("sub", sums.ADD, rounds=True, if_complex=_LINEAR, kind="scatter"),
    "scatter-mul": _scatter("mul", sums.MULTIPLY, rounds=True),
    "scatter-max": _scatter("max", sums.MAX),
    "scatter-min": _scatter("min", sums.MIN),
}
_ROUTINES = {
    **_each(
        """fft cholesky lu tridiagonal_solve qr geqrf geqp3
        householder_product ormqr schur hessenberg tridiagonal""",
        _routine(),
    ),
    **_each("triangular_solve cholesky_update symmetric_product", _routine(needs_32_bits=False)),
    "eig": _routine(align=partial(aligned, "eig")),
    "eigh": _routine(align=partial(aligned, "eigh")),
    "svd": _routine(
        "; but an H100's default, Jacobi's method, erred 70 times more on a 256 × 128 matrix",
        align=partial(aligned, "svd"),
    ),
}
_MOVES = {
    "neg": _move(
        is_entrywise=True, in_numpy=lambda step, x: -x, enclose=lambda step, x: -x, integers="passes"
    ),
    "abs": _move(
        is_entrywise=True,
        in_numpy=lambda step, x: np.abs(x),
        enclose=arithmetic.absolute,
        if_complex=_elementary(),
    ),
    "select_n": _move(is_entrywise=True, in_numpy=movement.select, enclose=choices.select),
    "and": _move(is_entrywise=True, in_numpy=_numpy(np.bitwise_and), enclose=choices.both),
    "or": _move(is_entrywise=True, in_numpy=_numpy(np.bitwise_or), enclose=choices.either),
    "not": _move(is_entrywise=True, in_numpy=_numpy(np.invert), enclose=choices.opposite),
    "xor": _move(is_entrywise=True, enclose=choices.just_one),
    "is_finite": _move(is_entrywise=True, enclose=choices.is_finite),
    "broadcast_in_dim": _rearranging(movement.broadcast, integers="passes"),
    "reshape": _rearranging(movement.reshape, integers="passes"),
    "squeeze": _rearranging(lambda step, x: x.squeeze(tuple(step.params["dimensions"])), integers="passes"),
    "transpose": _rearranging(movement.transpose, pull_back=movement.transposed_back, integers="passes"),
    "slice": _rearranging(movement.take_slice, integers="passes", access=Access("reads", indexing.of_slice)),
    "concatenate": _rearranging(
        lambda step, *xs: np.concatenate(xs, step.params["dimension"]), integers="passes"
    ),
    "stop_gradient": _move(in_numpy=lambda step, x: x, enclose=choices.unchanged, integers="passes"),
    "real": _move(in_numpy=lambda step, x: np.real(x)),
    "imag": _move(in_numpy=lambda step, x: np.imag(x)),
    "rev": _rearranging(integers="passes"),
    "gather": _rearranging(
        indices=slice(1, None), integers="picks", access=Access("reads", indexing.of_gather)
    ),
    "dynamic_slice": _rearranging(
        indices=slice(1, None), integers="picks", access=Access("reads", indexing.of_dynamic_slice)
    ),
    "dynamic_update_slice": _rearranging(
        indices=slice(2, None), access=Access("overwrites", indexing.of_dynamic_update, 1)
    ),
    "scatter": _rearranging(
        indices=slice(1, 2),
        obstacle=scatters.obstacle,
        access=Access("overwrites", indexing.of_plain_scatter, 2),
    ),
    **_each("stack unstack split tile pad empty empty2", _rearranging()),
    **_each("copy name stage optimization_barrier", _move(enclose=choices.unchanged)),
    **_each("complex conj approx_top_k all_gather all_gather_invariant all_to_all ppermute", _move()),
    "pvary": PrimitiveRow(lambda step, x: x),
    **_each("device_put sharding_constraint reshard", _native(enclose=choices.unchanged, is_placement=True)),
}
# These read bits, or leave the device. `custom_lin` raises JAX's own error.
_OPAQUE = {
    "bitcast_convert_type": _native(
        blind_spot=lambda step: (
            f"`{step.name}` reads the bits of a float" if is_float(step.input_types[0]) else ""
        )
    ),
    **_each(
        "nextafter random_gamma custom_lin debug_callback debug_print pure_callback io_callback", _native()
    ),
}
# Derivatives are taken before a program is walked, so custom rules and checkpoints are mere calls by now.
_CALLS = {
    **_each("jit remat2 composite", PrimitiveRow(body="jaxpr")),
    **_each("custom_jvp_call custom_vjp_call closed_call call eval_jaxpr", PrimitiveRow(body="call_jaxpr")),
    "custom_vmap_call": PrimitiveRow(body="call"),
    "remat_opt": PrimitiveRow(body="fwd_jaxpr"),
    **_each("cond while scan emulate", PrimitiveRow(is_control_flow=True)),
    "shard_map": _native(  # only the reference runs it so; the emulator enters it
        is_control_flow=True,
        blind_spot=lambda step: "the reference runs `shard_map` in the program's own dtypes",
    ),
}

PRIMITIVES = (
    _ARITHMETIC | _ELEMENTARY | _ORDERINGS | _PRODUCTS | _REDUCTIONS | _ROUTINES | _MOVES | _OPAQUE | _CALLS
)
_UNLISTED = PrimitiveRow()


def listed_row(primitive: Primitive) -> PrimitiveRow:
    """The row as the table has it. `dispatch.row_for` fits it to a step's dtypes, and to `native`."""
    return PRIMITIVES.get(primitive.name, _UNLISTED)
