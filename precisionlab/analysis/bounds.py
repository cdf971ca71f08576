"""A proved bound on the error of a product, for any plan. docs/bounds.md derives each term."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from precisionlab.analysis import upward
from precisionlab.compute.execution import make_plan, run
from precisionlab.compute.operands import read
from precisionlab.compute.shapes import as_matrices, product_shape
from precisionlab.compute.splitting import WORD_PAIRS, split_into_words
from precisionlab.controls.plan import Recipe
from precisionlab.controls.scope import resolve
from precisionlab.controls.settings import Settings, takes_fields
from precisionlab.floats.bits import exponent_of, is_zero, power_of_two, rank, widen
from precisionlab.floats.conversion import Numbers, convert, enclose, is_exact_in
from precisionlab.floats.formats import FP64
from precisionlab.floats.modes import Rounding, Target


@takes_fields
def error_bound(a: Any, b: Any, *, key: Any = None, settings: Settings | None = None, **fields: Any) -> Any:
    """A float64 bound, proved for each entry: |pl.matmul(a, b) - exact| <= bound.

    It covers the rounding of operands, and every `key`. Where a sum may overflow, it is infinite.
    """
    settings, operands = resolve(settings, fields), (read("a", a), read("b", b))
    product_shape(*operands, settings.size_limit)
    return run(
        bound_kernel, operands, recipe=make_plan("matmul", settings, *operands).recipe, any_order=False
    )


class _Operand(NamedTuple):
    """Upper bounds on the magnitudes of one operand."""

    given: jax.Array
    words: list[jax.Array]  # what the arithmetic reads
    lost: jax.Array | None  # the value given, minus the sum of its words; None if that must be 0
    sign: jax.Array


def _measure(x: Numbers, recipe: Recipe) -> _Operand:
    lowest, highest = enclose(x, FP64)
    stored = convert(x, Target(recipe.fmt))
    # A stochastic rounding gives one of the two directed ones.
    is_random = recipe.operand.rounding == Rounding.Stochastic
    modes = (Rounding.NegInf, Rounding.PosInf) if is_random else (recipe.operand.rounding,)
    magnitudes, losses = [], []
    for mode in modes:
        operand = dataclasses.replace(recipe.operand, rounding=mode)
        words = [
            widen(word) for word in split_into_words(stored, dataclasses.replace(recipe, operand=operand))
        ]
        magnitudes.append([upward.lift(word) for word in words])
        for end in (lowest, highest):
            rests = [end]
            for word in words:
                rests.append(rests[-1] - word)
            # Each subtraction may round its result, or flush a subnormal on the way.
            loss = jnp.abs(rests[-1]) + sum(map(jnp.abs, rests[1:])) * 2.0**-52 + 4 * upward.TINY
            losses.append(jnp.where(rank(end) == rank(words[0]), 0, loss))
    is_exact = is_exact_in(x, Target(recipe.fmt)) and is_exact_in(x, recipe.operand)
    return _Operand(
        jnp.maximum(upward.lift(lowest), upward.lift(highest)),
        [jnp.maximum(first, last) for first, last in zip(magnitudes[0], magnitudes[-1], strict=True)],
        None if is_exact else functools.reduce(jnp.maximum, losses),
        jnp.where(jnp.signbit(widen(stored)), -1.0, 1.0),
    )


def _terms(a: jax.Array, b: jax.Array) -> jax.Array:
    """For each entry, the number of terms up to the last that may be nonzero. Later ones add no error."""
    positions = jnp.arange(1.0, a.shape[-1] + 1)
    in_rows = jnp.max(jnp.where(is_zero(a), 0, positions), -1, keepdims=True, initial=0)
    in_columns = jnp.max(jnp.where(is_zero(b), 0, positions[:, None]), -2, keepdims=True, initial=0)
    return jnp.minimum(in_rows, in_columns)


def unit_roundoff(target: Target) -> float:
    return target.fmt.epsilon / (2 if target.rounding.is_nearest else 1)


def _chain_error(steps: jax.Array, most: int, target: Target) -> jax.Array:
    """The error of `steps` rounded additions in a row, relative to the sum of the magnitudes."""
    steps = jnp.maximum(steps, 0)
    if target.rounding.is_nearest or target.rounding == Rounding.Zero:
        return steps * unit_roundoff(target)
    return upward.repeat(unit_roundoff(target), steps, most)


def _ceiling(count: jax.Array, size: int) -> jax.Array:
    return (-(-count.astype(jnp.int64) // size)).astype(jnp.float64)


def accumulation_error(terms: jax.Array, depth: int, recipe: Recipe, any_order: bool) -> jax.Array:
    """The error of the sums, relative to the sum of the products' magnitudes, when nothing underflows."""
    result, size = recipe.result, recipe.chunk or max(depth, 1)
    in_chunk, chunks = jnp.minimum(terms, size), _ceiling(terms, size)
    if any_order:
        in_chunk, chunks = terms, terms

    if recipe.tensor_core and (adder := recipe.tensor_core.adder):
        blocks, last_step = _ceiling(in_chunk, adder.products), unit_roundoff(adder.result)
        within = blocks * ((adder.products + 1) * 2.0**-adder.alignment_bits + last_step)
        if adder.result.rounding != Rounding.Zero:
            within *= 1 + upward.repeat(last_step, blocks, depth)
    elif any_order:
        within = jnp.full_like(terms, unit_roundoff(result))  # a chunk may be a single product
    elif recipe.fused:
        within = _chain_error(in_chunk, depth, result)
    else:
        within = upward.compose(unit_roundoff(result), _chain_error(in_chunk - 1, depth, result))

    if recipe.combine != "sequential" and not any_order:
        levels = sum((chunks > 2**level for level in range(depth.bit_length())), jnp.zeros_like(terms))
        between = upward.repeat(unit_roundoff(result), levels, 64)
    else:
        between = _chain_error(chunks - 1, depth, result)
    return upward.compose(within, between, _chain_error(jnp.float64(recipe.passes - 1), 9, result))


def _bound(a: _Operand, b: _Operand, recipe: Recipe, any_order: bool) -> jax.Array:
    depth, terms, result = a.given.shape[-1], _terms(a.given, b.given), recipe.result
    product = functools.partial(upward.product, terms=terms)
    if any_order:
        # A library may break ties the other way, or leave a small product's operands unrounded.
        a, b = (
            x if x.lost is None else x._replace(words=[x.words[0] + 2 * x.lost, *x.words[1:]]) for x in (a, b)
        )

    kept, count = WORD_PAIRS[recipe.passes], len(a.words)
    dropped = [(i, j) for i in range(count) for j in range(count) if (i, j) not in kept]
    operand_error: Any = sum(product(a.words[i], b.words[j]) for i, j in dropped)
    if a.lost is not None:
        operand_error += product(a.lost, functools.reduce(jnp.add, b.words))
    if b.lost is not None:
        operand_error += product(a.given, b.lost)

    # A tensor core aligns a subnormal by its format's lowest exponent, as if it were that large.
    floor = recipe.operand.fmt.smallest_normal if recipe.tensor_core else 0
    a_words, b_words = ([jnp.where(w == 0, 0, jnp.maximum(w, floor)) for w in x.words] for x in (a, b))
    mass: Any = sum(product(a_words[i], b_words[j]) for i, j in kept)

    chunks = terms if any_order else _ceiling(terms, recipe.chunk or max(depth, 1))
    underflow: Any = 0.0
    if recipe.tensor_core:
        mass += recipe.passes * chunks * result.fmt.smallest_normal
    if any_order or not recipe.tensor_core:
        # Only a step with a product in it can err by underflow, unless subnormal sums are flushed too.
        steps, each = terms, result.fmt.smallest_subnormal / (2 if result.rounding.is_nearest else 1)
        if result.flush_to_zero:
            steps = terms * (1 if recipe.fused and not any_order else 2) + chunks
            each = result.fmt.smallest_normal
        underflow = recipe.passes * steps * max(each, upward.TINY)
    mass += underflow

    summing = accumulation_error(terms, depth, recipe, any_order) * mass
    if any_order and not recipe.tensor_core and a.lost is None and b.lost is None and recipe.passes == 1:
        # Whatever the order, no partial sum exceeds the positive terms' total or the negative terms'.
        balance = jnp.abs(jnp.matmul(a.sign * a.given, b.sign * b.given, precision="highest"))
        peak = ((mass + balance) / 2 + mass * terms * 2.0**-51 + summing + 2 * underflow) * upward.SLACK
        binade = jnp.where(jnp.isfinite(peak), power_of_two(exponent_of(peak), FP64), jnp.inf)
        summing = jnp.minimum(summing, unit_roundoff(result) * (terms * binade + mass))

    bound = (operand_error + summing + underflow + terms * 4 * upward.TINY) * upward.SLACK
    return jnp.where((mass + summing + underflow) * upward.SLACK <= result.fmt.largest, bound, jnp.inf)


@functools.partial(jax.jit, static_argnames=("recipe", "any_order"))
def bound_kernel(a: Numbers, b: Numbers, recipe: Recipe, any_order: bool) -> jax.Array:
    """With `any_order`, the bound holds however a library orders, splits and fuses the sum."""
    a, b = jax.lax.stop_gradient((a, b))
    bound = as_matrices(
        lambda a, b: _bound(a, b, recipe, any_order), _measure(a, recipe), _measure(b, recipe)
    )
    return jnp.where(jnp.isnan(bound), jnp.inf, bound)
