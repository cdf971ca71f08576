"""A slice of the corpus of honest products and planted bugs. benchmarks/verdicts.py runs all of it."""

import corpus
import pytest

import precisionlab as pl

# Each new shape costs compilations, so the slice keeps to three: with M = 1, short, and of odd lengths.
SLICE = [
    case
    for cases, step in ((corpus.HONEST, 6), (corpus.PLANTED, 4))
    for case in [case for case in cases if case.name.split("/")[0] in ("0", "6", "8")][::step]
]


@pytest.mark.slow
def test_the_corpus_is_large_enough():
    assert len(corpus.HONEST) >= 200
    assert sum(case.arguments()[3] > corpus.LARGER for case in corpus.PLANTED if case.device == "h100") >= 100


@pytest.mark.sweep
@pytest.mark.parametrize("case", SLICE, ids=str)
def test_no_false_alarm_no_wrong_device_and_no_missed_bug(case):
    *arguments, size = case.arguments()
    found = pl.identify(*arguments, progress=False)
    assert not corpus.fault(case, found, size), found
