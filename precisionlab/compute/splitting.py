"""The two ways in which libraries cut a product up: along k, and along the bits of the operands."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from precisionlab.compute.chains import accumulate, zeros_for
from precisionlab.controls.plan import Recipe
from precisionlab.floats.arithmetic import Arithmetic
from precisionlab.floats.bits import widen
from precisionlab.floats.conversion import convert
from precisionlab.floats.modes import Rounding
from precisionlab.floats.rounding import fold

# For each number of passes: which word of a meets which word of b, the smallest products first.
WORD_PAIRS = {
    1: ((0, 0),),
    3: ((1, 0), (0, 1), (0, 0)),
    6: ((1, 1), (2, 0), (0, 2), (1, 0), (0, 1), (0, 0)),
    9: ((2, 2), (2, 1), (1, 2), (1, 1), (2, 0), (0, 2), (1, 0), (0, 1), (0, 0)),
}


def split_into_words(x: jax.Array, recipe: Recipe, key: Any = None) -> list[jax.Array]:
    """Stored values as float64 words of the operand format, each rounded from what the others left."""
    if recipe.passes == 1:
        return [widen(convert(x, recipe.operand, key))]
    # Saturating lets the later words make up a value that the first alone would overflow on.
    target, rest = dataclasses.replace(recipe.operand, saturate=True), widen(x)
    words = []
    for _ in range(1 + max(max(WORD_PAIRS[recipe.passes]))):
        words.append(widen(convert(rest, target)))
        rest = jnp.where(jnp.isfinite(rest), rest - words[-1], 0)
    return [jnp.where(jnp.isfinite(x), words[0], widen(x)), *words[1:]]


def _merges(count: int, combine: str) -> np.ndarray:
    """For each chunk, how many finished sums are added to it, from the top of a stack."""
    if combine == "sequential":
        return np.minimum(np.arange(count), 1)
    # Like carries in a binary counter, but the last chunk gathers up all that is left.
    merges = [((index + 1) & ~index).bit_length() - 1 for index in range(count - 1)]
    return np.array([*merges, (count - 1).bit_count()])


def _sum_in_chunks(a: jax.Array, b: jax.Array, recipe: Recipe, key: Any) -> jax.Array:
    start, size = zeros_for(a, b), recipe.chunk
    if size is None or size >= len(a):
        return accumulate(a, b, start, recipe, key)
    count = -(-len(a) // size)
    add = Arithmetic(recipe.result.fmt, recipe.result).add

    def in_chunks(x: jax.Array, filler: float) -> jax.Array:
        padding = [(0, count * size - len(x))] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding, constant_values=filler).reshape(count, size, *x.shape[1:])

    def step(state: tuple[jax.Array, jax.Array], chunk: Any) -> tuple[tuple[jax.Array, jax.Array], None]:
        (stack, height), (a, b, merges, index) = state, chunk
        chunk_key = fold(key, index)
        total = accumulate(a, b, start, recipe, fold(chunk_key, 0))
        total = lax.fori_loop(
            1, merges + 1, lambda i, total: add(stack[height - i], total, fold(chunk_key, i)), total
        )
        return (stack.at[height - merges].set(total), height - merges + 1), None

    # The filler is the zero whose addition changes nothing, not even another zero's sign.
    filler = 0.0 if recipe.result.rounding == Rounding.NegInf else -0.0
    stack = jnp.zeros((count.bit_length() if recipe.combine == "pairwise" else 1, *start.shape))
    chunks = in_chunks(a, filler), in_chunks(b, 0.0), _merges(count, recipe.combine), jnp.arange(count)
    return lax.scan(step, (stack, jnp.int64(0)), chunks)[0][0][0]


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
