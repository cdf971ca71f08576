"""The two ways in which libraries cut a product up: along k, and along the bits of the operands."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from precisionlab.controls.plan import Recipe
from precisionlab.floats.arithmetic import Arithmetic
from precisionlab.floats.bits import widen
from precisionlab.floats.conversion import convert
from precisionlab.floats.rounding import fold
from precisionlab.hardware.loops import in_groups, zeros_for

Sum = TypeVar("Sum")

# For each number of passes: which word of a meets which word of b, the smallest products first.
WORD_PAIRS = {
    1: ((0, 0),),
    3: ((1, 0), (0, 1), (0, 0)),
    6: ((1, 1), (2, 0), (0, 2), (1, 0), (0, 1), (0, 0)),
    9: ((2, 2), (2, 1), (1, 2), (1, 1), (2, 0), (0, 2), (1, 0), (0, 1), (0, 0)),
}


def split_into_words(x: jax.Array, recipe: Recipe, key: Any = None) -> list[jax.Array]:
    """Stored values as words of the operand format, each rounded from what the others left."""
    if recipe.passes == 1:
        return [convert(x, recipe.operand, key)]
    # Saturating lets the later words make up a value that the first alone would overflow on.
    target, rest = dataclasses.replace(recipe.operand, saturate=True), widen(x)
    words = []
    for _ in range(1 + max(max(WORD_PAIRS[recipe.passes]))):
        words.append(widen(convert(rest, target)))
        rest = jnp.where(jnp.isfinite(rest), rest - words[-1], 0)
    return [jnp.where(jnp.isfinite(x), words[0], widen(x)), *words[1:]]


def combine_chunks(sums: list[Sum], combine: str, add: Callable[[Sum, Sum], Sum]) -> Sum:
    """Add up the chunks' sums in the order that `combine` names."""
    if combine == "sequential":
        return functools.reduce(add, sums)
    if combine == "pairwise":
        while len(sums) > 1:
            sums = [functools.reduce(add, sums[i : i + 2]) for i in range(0, len(sums), 2)]
        return sums[0]
    # XLA's GPU reduction deals the chunks out to lanes, four at most to each, then folds the lanes in half.
    count = 1 << ((len(sums) - 1) // 4).bit_length()
    lanes = [combine_chunks(sums[lane::count], "pairwise", add) for lane in range(count)]
    while half := len(lanes) // 2:
        lanes = [add(first, second) for first, second in zip(lanes[:half], lanes[half:], strict=True)]
    return lanes[0]


def _schedule(count: int, combine: str) -> np.ndarray:
    """The order as a stack machine's program: each row pushes a chunk, and then does some additions."""

    def add(first: list[list[int]], second: list[list[int]]) -> list[list[int]]:
        first.extend(second)
        first[-1][1] += 1
        return first

    return np.array(combine_chunks([[[index, 0]] for index in range(count)], combine, add))


def _sum_in_chunks(a: jax.Array, b: jax.Array, recipe: Recipe, key: Any) -> jax.Array:
    start, size = zeros_for(a, b), recipe.chunk

    def from_zero(a: jax.Array, b: jax.Array, key: Any) -> jax.Array:
        return recipe.unit.multiply_accumulate(a, b, start, recipe.operand.fmt, recipe.result, key)

    if size is None or size >= len(a):
        return from_zero(a, b, key)
    count = -(-len(a) // size)
    add = Arithmetic(recipe.result.fmt, recipe.result).add

    def step(state: tuple[jax.Array, jax.Array], chunk: Any) -> tuple[tuple[jax.Array, jax.Array], None]:
        (stack, height), (a, b, merges, index) = state, chunk
        chunk_key = fold(key, index)
        total = from_zero(a, b, fold(chunk_key, 0))
        total = lax.fori_loop(
            1, merges + 1, lambda i, total: add(stack[height - i], total, fold(chunk_key, i)), total
        )
        return (stack.at[height - merges].set(total), height - merges + 1), None

    order, merges = _schedule(count, recipe.combine).T
    stack = jnp.broadcast_to(start, (np.max(np.cumsum(1 - merges)), *start.shape))
    chunks = (
        in_groups(a, size, recipe.result.rounding.neutral_zero)[order],
        in_groups(b, size)[order],
        merges,
        order,
    )
    (stack, _), _ = lax.scan(step, (stack, jnp.int64(0)), chunks)
    return stack[0]


def multiply(a: jax.Array, b: jax.Array, recipe: Recipe, key: Any) -> jax.Array:
    """a @ b for stored values of equal rank, as float64."""
    a_words = split_into_words(jnp.moveaxis(a, -1, 0), recipe, fold(key, 0))
    b_words = split_into_words(jnp.moveaxis(b, -2, 0), recipe, fold(key, 1))
    if recipe.passes == 1:
        return _sum_in_chunks(a_words[0], b_words[0], recipe, fold(key, 2))
    add = Arithmetic(recipe.result.fmt, recipe.result).add

    def add_pass(total: jax.Array, this_pass: Any) -> tuple[jax.Array, None]:
        (a_word, b_word), index = this_pass
        pass_key = fold(key, 2 + index)
        a, b = jnp.stack(a_words)[a_word], jnp.stack(b_words)[b_word]
        partial = _sum_in_chunks(a, b, recipe, fold(pass_key, 0))
        # An infinity in the leading product, the last, has met the other side's zero words as NaN.
        overflowed = (index == recipe.passes - 1) & ~jnp.isfinite(partial)
        return jnp.where(overflowed, partial, add(total, partial, fold(pass_key, 1))), None

    passes = np.array(WORD_PAIRS[recipe.passes]), jnp.arange(recipe.passes)
    return lax.scan(add_pass, zeros_for(a_words[0], b_words[0]), passes)[0]
