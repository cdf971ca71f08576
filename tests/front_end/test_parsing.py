import math
from fractions import Fraction

import pytest

from precisionlab.course.kit.parsing import parse_number


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0.1", Fraction(1, 10)),
        ("1e-3", Fraction(1, 1000)),
        ("1/3", Fraction(1, 3)),
        (" 1 / -3 ", Fraction(-1, 3)),
        ("0x1.8p3", 12),
        ("0X.8", Fraction(1, 2)),
        ("− 2.5E−1", Fraction(-1, 4)),
        ("+.5", Fraction(1, 2)),
        ("5.", 5),
        ("0", 0),
        ("1e400", 10**400),
        ("9007199254740993", 2**53 + 1),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_number_is_read_exactly(text, expected):
    number = parse_number(text)
    assert isinstance(number, Fraction)
    assert number == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("inf", math.inf), ("−∞", -math.inf), ("NaN", math.nan), ("-0", -0.0), ("-0/3", -0.0)],
)
def test_special_values_are_floats(text, expected):
    assert repr(parse_number(text)) == repr(expected)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("0,1", "comma"),
        ("1e999999999", "exponent"),
        ("0x1p-999999999", "exponent"),
        ("1/0", "below the line"),
        ("1 2", "two numbers"),
        (" ", "Type a number"),
        ("9" * 5000, "characters long"),
        *((text, "not a number") for text in ("pi", ".", "1e", "--1", "1/2/3", "inf/2", "0x", "1+1", "1/")),
    ],
    ids=lambda value: value[:20],
)
def test_a_refusal_says_why(text, reason):
    with pytest.raises(ValueError, match=reason):
        parse_number(text)
