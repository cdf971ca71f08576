"""The lesson's puzzle, and how an answer is judged."""

from typing import Any

from precisionlab.compute.operands import exact_value
from precisionlab.course.kit import markup
from precisionlab.course.kit.puzzle import Puzzle
from precisionlab.course.storage.experiment import store_number
from precisionlab.floats.formats import BF16, FP16


def _judge(answer: Any) -> tuple[bool, markup.Html]:
    first, second = answer
    holders = [
        [str(fmt) for fmt in (FP16, BF16) if store_number(x, fmt).error == 0]
        for x in map(exact_value, (first, second))
    ]
    seen = (
        f"{x} is exact in {' and '.join(names) or 'neither format'}."
        for x, names in zip((first, second), holders, strict=True)
    )
    return holders == [["fp16"], ["bf16"]], markup.join(*seen, separator=" ")


storage_puzzle = Puzzle(
    _judge,
    task="""Find a pair: a number that only fp16 holds, and one that only bf16 holds.

    >>> pl.widgets.storage_puzzle.check((1, 2)).outcome
    'wrong'
    """,
    hint="fp16 has three more fraction bits, and bf16 has three more exponent bits. Whole numbers will do.",
    solution="answer = (257, 65536)",
    why="257 needs 9 significant bits, and bf16 has 8. 65536 needs only one, but fp16 ends at 65504.",
)
