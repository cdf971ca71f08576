"""The state of the main panel, as Python to copy."""

import math

from precisionlab.controls.registry import Registry
from precisionlab.controls.settings import Settings
from precisionlab.course.kit.products import key_for
from precisionlab.floats.formats import FORMATS, Format

_PRODUCT_IMPORTS = "from precisionlab.experiments.products import operands"


def _literal(value: object) -> str:
    needs_prefix = isinstance(value, Registry) or (isinstance(value, Format) and value not in FORMATS)
    return f"{'pl.' * needs_prefix}{value!r}"


def _script(settings: Settings, imports: list[str], data: str, *body: str) -> str:
    """`body` runs in a scope, with KEY standing where stochastic rounding needs its key."""
    is_random = key_for(settings) is not None
    fields = "".join(f"\n    {name}={_literal(value)}," for name, value in settings.changed.items())
    head = [*["import jax"] * is_random, "import precisionlab as pl", *imports, "", data]
    scope = ["settings = pl.Settings(" + (fields and f"{fields}\n") + ")", "with pl.using(settings):"]
    lines = [*head, *scope, *(f"    {line}" for line in body)]
    return "\n".join(lines).replace(", KEY", ", key=jax.random.key(0)" * is_random)


def _operands(data: dict[str, object]) -> str:
    return f"a, b = operands({', '.join(f'{name}={value!r}' for name, value in data.items())})"


def for_error(settings: Settings, data: dict[str, object]) -> str:
    return _script(
        settings,
        [_PRODUCT_IMPORTS],
        _operands(data),
        "error = pl.matmul_error(pl.matmul(a, b, KEY), a, b)",
        "size = abs(pl.exact_matmul(a, b))",
        "print(f'worst error {(abs(error) / size).max():.2e}')",
        "print(f'proved bound {(pl.error_bound(a, b) / size).max():.2e}')",
    )


def for_bracket(settings: Settings, data: dict[str, object]) -> str:
    return _script(
        settings,
        [_PRODUCT_IMPORTS],
        _operands(data),
        "down = pl.matmul_error(pl.matmul(a, b, rounding='NegInf', KEY), a, b)",
        "up = pl.matmul_error(pl.matmul(a, b, rounding='PosInf', KEY), a, b)",
        "print('missed', (~((down <= 0) & (up >= 0))).sum())",
    )


def for_division(settings: Settings, x: float) -> str:
    number = repr(x) if math.isfinite(x) else f"float('{x}')"
    return _script(
        settings.replace(fmt=settings.fmt or "fp32"),
        [],
        f"x = {number}",
        "print('x / x =', str(pl.div(x, x, KEY)))",
    )
