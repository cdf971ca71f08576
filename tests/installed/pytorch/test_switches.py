"""The real `torch.backends`. Some writes cannot be undone, so each trial has a process of its own."""

import doctest
import functools
import inspect
import json
import multiprocessing
import random
import re
import warnings

import pytest
import torch
from judges import ROOT, run_python

import precisionlab as pl
from precisionlab.controls.registry import PARENTS

CELLS = [cell for cell in PARENTS if not cell.startswith("xpu")]
VALUES = {
    **{cell: ["none", "ieee", "tf32"] for cell in CELLS},
    "float32_matmul_precision": ["highest", "high", "medium"],
    "cuda.matmul.allow_tf32": [False, True],
    "cudnn.allow_tf32": [False, True],
}


def owner_of(knob):
    *path, name = knob.split(".")
    return functools.reduce(getattr, path, torch.backends), name


def trial(seed):
    """Make the same writes to PyTorch and to the model, with our own readings in between."""
    warnings.simplefilter("ignore")
    draw, model = random.Random(seed), pl.Registry(xpu="mkldnn-flag")
    for knob in draw.choices(list(VALUES), k=6):
        model = model.set(knob, value := draw.choice(VALUES[knob]))
        if knob == "float32_matmul_precision":
            torch.set_float32_matmul_precision(value)
        else:
            setattr(*owner_of(knob), value)
        assert pl.pytorch.registry() == model
        with pl.pytorch.tf32_off():
            assert {getattr(*owner_of(cell)) for cell in CELLS} == {"ieee"}
        assert [getattr(*owner_of(cell)) for cell in CELLS] == [model.get(cell) for cell in CELLS]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("seed", range(30))
def test_the_registry_is_read_whole_and_tf32_off_leaves_no_trace(seed):
    process = multiprocessing.get_context("fork").Process(target=trial, args=[seed])
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_a_leak_is_named_and_undone():
    with pytest.raises(AssertionError, match=r"cuda.matmul.fp32_precision: 'none' -> 'tf32'"):
        pl.pytorch.detect_leaks()(torch.set_float32_matmul_precision)("high")
    assert torch.get_float32_matmul_precision() == "highest"


def test_the_fixture_watches_the_real_switches(pytester):
    pytester.makepyfile(
        "import torch\n"
        "pytest_plugins = ['precisionlab.pytest_plugin']\n"
        "def test_careless(no_precision_leaks): torch.backends.fp32_precision = 'tf32'\n"
        "def test_next(no_precision_leaks): assert torch.backends.fp32_precision == 'none'\n"
    )
    pytester.runpytest_subprocess().assert_outcomes(passed=2, errors=1)


@pytest.mark.parametrize("name", pl.pytorch.__all__)
def test_the_example_in_each_docstring_runs(name):
    text = inspect.getdoc(getattr(pl.pytorch, name))
    example = doctest.DocTestParser().get_doctest(text, {"pl": pl}, name, None, None)
    options = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    failed, attempted = doctest.DocTestRunner(optionflags=options).run(example)
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/bits.md",
        "docs/mixed-precision.md",
        "docs/pytorch.md",
        "docs/tutorial.md",
        "docs/verdicts.md",
        "notebooks/03-tf32-off-did-nothing.ipynb",
    ],
)
def test_the_examples_in_the_manual_print_what_they_say(page):
    text = (ROOT / page).read_text("utf-8")
    if page.endswith("ipynb"):
        text = "".join(line for cell in json.loads(text)["cells"] for line in cell["source"])
    sources = [each for each in re.findall(r"```python\n(.*?)```", text, re.DOTALL) if "import torch" in each]
    assert sources
    for source in sources:
        printed = run_python(source)
        assert [claim for claim in re.findall(r"# prints (.*)", source) if claim not in printed] == []


def test_the_second_half_of_a_reduction_flag_is_watched_too():
    matmul = torch.backends.cuda.matmul
    matmul.allow_fp16_reduced_precision_reduction = False
    with pytest.raises(AssertionError, match="reduction_split_k: True -> False"), pl.pytorch.detect_leaks():
        matmul.allow_fp16_reduced_precision_reduction = False, False
    assert matmul.allow_fp16_reduced_precision_reduction_split_k
    matmul.allow_fp16_reduced_precision_reduction = True


def test_cudnns_first_permission_comes_back_where_pytorch_can_write_it():
    printed = run_python("""
        import torch, precisionlab as pl
        before = pl.pytorch.registry()
        try:
            with pl.pytorch.detect_leaks():
                torch.backends.cudnn.conv.fp32_precision = "ieee"
        except AssertionError as error:
            print(pl.pytorch.registry() == before, "cannot write back" not in str(error))
    """)
    assert printed.split() == [str(torch.__version__ >= "2.16")] * 2
