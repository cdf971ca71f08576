"""A row's mean and variance as PyTorch's layer norm finds them on a GPU, by Welford's method, in fp32.

Each thread keeps a running mean of its own terms, and the threads' results then merge in a tree. That makes
hundreds of steps on small arrays, each of which costs NumPy a fifth of what it costs PyTorch.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from precisionlab.programs.device.arrays import fused

_WARP = 32


class _Moments(NamedTuple):
    """Of the terms that each thread has seen."""

    terms: np.ndarray  # how many
    mean: np.ndarray
    squares: np.ndarray  # the sum of the squared distances from that mean


def _running(turns: np.ndarray, are_terms: np.ndarray, is_quick: bool) -> _Moments:
    terms = np.zeros(turns.shape[2], np.float32)
    mean = squares = np.zeros_like(turns[:, 0])
    for term, is_term in zip(turns.swapaxes(0, 1), are_terms, strict=True):
        terms = terms + is_term
        distance = term - mean
        moved = fused(distance, 1 / terms, mean) if is_quick else mean + distance / terms
        squares = np.where(is_term, fused(distance, term - moved, squares), squares)
        mean = np.where(is_term, moved, mean)
    return _Moments(terms, mean, squares)


def _by_shares(first: _Moments, second: _Moments) -> _Moments:
    terms = first.terms + second.terms
    inverse = 1 / np.maximum(terms, 1)
    share = first.terms * inverse
    mean = fused(second.mean, second.terms * inverse, first.mean * share)
    squares = fused(np.square(first.mean - second.mean) * second.terms, share, first.squares + second.squares)
    return _Moments(terms, mean, squares)


def _by_a_step(first: _Moments, second: _Moments) -> _Moments:
    terms = first.terms + second.terms
    share = second.terms / np.maximum(terms, 1)
    distance = np.where(second.terms > 0, second.mean - first.mean, 0)
    squares = fused(np.square(distance) * first.terms, share, first.squares + second.squares)
    return _Moments(terms, fused(distance, share, first.mean), squares)


def _halved(moments: _Moments, merge: Callable[[_Moments, _Moments], _Moments]) -> _Moments:
    while half := moments.terms.shape[-1] // 2:
        moments = merge(
            _Moments(*(x[..., :half] for x in moments)), _Moments(*(x[..., half:] for x in moments))
        )
    return _Moments(*(x[..., 0] for x in moments))


@np.errstate(all="ignore")
def variance_and_mean(turns: np.ndarray, are_terms: np.ndarray, is_quick: bool) -> np.ndarray:
    """Of each row of (rows, turns, threads). Where `are_terms` is false, a thread sits out its turn.

    The kernel that `is_quick` multiplies by reciprocals, where the other divides.
    """
    merge = _by_shares if is_quick else _by_a_step
    warps = _Moments(*(x.reshape(*x.shape[:-1], -1, _WARP) for x in _running(turns, are_terms, is_quick)))
    terms, mean, squares = _halved(_halved(warps, merge), merge)
    return np.stack([squares / terms, mean])
