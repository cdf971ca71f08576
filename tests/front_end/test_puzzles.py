import importlib
import pkgutil
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import precisionlab as pl
from precisionlab import course, widgets

EXAMPLE = widgets.Puzzle(
    judge=lambda x: (pl.round_to(x, "bf16") != x, f"You gave <{x}>."),
    hint="Use more than 8 bits.",
    solution="answer = 257.0",
)


def course_puzzles():
    modules = pkgutil.walk_packages(course.__path__, f"{course.__name__}.")
    members = (member for module in modules for member in vars(importlib.import_module(module.name)).items())
    return {member: name for name, member in members if isinstance(member, widgets.Puzzle)}


PUZZLES = {EXAMPLE: "example", **course_puzzles()}


@pytest.mark.parametrize("puzzle", PUZZLES, ids=PUZZLES.values())
def test_the_published_solution_is_judged_right(puzzle):
    names = {"pl": pl, "np": np, "jax": jax, "jnp": jnp}
    exec(textwrap.dedent(puzzle.solution), names)
    verdict = puzzle.check(names["answer"])
    assert verdict, verdict


@pytest.mark.parametrize(
    ("answer", "outcome"), [(None, "unsolved"), (..., "unsolved"), (256.0, "wrong"), ("<b>", "wrong")]
)
def test_other_answers_get_a_hint_and_raise_nothing(answer, outcome):
    verdict = EXAMPLE.check(answer)
    assert verdict.outcome == outcome
    assert not verdict
    assert EXAMPLE.hint in verdict._repr_html_()
    assert "257" not in repr(verdict)


def test_what_the_judge_saw_stays_text():
    assert "&lt;256.0&gt;" in EXAMPLE.check(256.0)._repr_html_()
