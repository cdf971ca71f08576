"""The lesson's puzzle, and how an answer is judged."""

from collections.abc import Callable
from typing import Any

import numpy as np

from precisionlab.analysis.exact import exact_matmul
from precisionlab.course.kit.puzzle import Puzzle


def _in_order(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.cumsum(a[:, :, None] * b, axis=1, dtype=np.float32)[:, -1]


def _judge(answer: Callable[[np.ndarray, np.ndarray], Any]) -> tuple[bool, str]:
    random = np.random.default_rng(0)
    for terms, low, high in ((16, 0, 1), (2048, 0, 1), (64, -1000, 1000), (64, -0.01, 0.01)):
        a, b = (random.uniform(low, high, shape).astype(np.float32) for shape in ((32, terms), (terms, 32)))
        data = f"at K = {terms}, on data from {low} to {high}"
        exact, allowed = exact_matmul(a, b), np.asarray(answer(a.copy(), b.copy()))
        if not np.all(np.abs(_in_order(a, b) - exact) <= allowed):
            return False, f"Too tight: a correct fp32 product fails {data}."
        faults = {"drops its last term": _in_order(a[:, :-1], b[:-1])}
        if terms <= 64:  # in a long sum, the error of fp16 operands hides beneath the proved bound
            narrowed = (x.astype(np.float16).astype(np.float32) for x in (a, b))
            faults["rounds its operands to fp16"] = _in_order(*narrowed)
        for fault, result in faults.items():
            if np.all(np.abs(result - exact) <= allowed):
                return False, f"Too loose: a kernel that {fault} passes {data}."
    return True, "Every correct product passes, and every faulty one is caught."


tolerance_puzzle = Puzzle(
    _judge,
    task="""Write a function of a and b whose tolerance passes correct fp32 products and no faulty one.

    >>> pl.widgets.tolerance_puzzle.check(lambda a, b: 0).outcome
    'wrong'
    """,
    hint="Multiply three things: the number of roundings, the unit roundoff, and the size of the terms.",
    solution="""
        def answer(a, b):
            return a.shape[1] * 2.0**-24 * (np.abs(a) @ np.abs(b))
    """,
    why="This is K · u · (|a| @ |b|). It follows the length of the sum and the scale of the data, "
    "and it does not shrink when the terms cancel.",
)
