"""Elementary functions and activations, as PyTorch's kernels make them of CUDA's own functions."""

import functools
import math
from collections.abc import Callable

from torch import Tensor

from precisionlab.programs.device import cuda_math
from precisionlab.pytorch.arithmetic import elementary, fused
from precisionlab.pytorch.conditions import Conditions
from precisionlab.pytorch.rules.row import Rule


def _gelu(conditions: Conditions, x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        cubic = fused(x * x * x, x.new_tensor(0.044715), x)
        step = elementary(conditions, "tanh", math.sqrt(2 / math.pi) * cubic)
    else:
        step = elementary(conditions, "erf", x * math.sqrt(0.5))
    return x * 0.5 * (1 + step)


def _named(name: str, conditions: Conditions, x: Tensor) -> Tensor:
    return elementary(conditions, name, x)


def _in_fp32(formula: Callable[..., Tensor], conditions: Conditions, x: Tensor, **options: str) -> Tensor:
    """Without the GPU's own functions, the whole operator is taken as ideal."""
    return (
        formula(conditions, x.float(), **options) if cuda_math.applies(conditions.asked) else NotImplemented
    )


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    **{name: functools.partial(_named, name) for name in cuda_math.FUNCTIONS},
    "sigmoid": lambda conditions, x: (1 + elementary(conditions, "exp", -x)).reciprocal(),
    "silu": lambda conditions, x: x / (1 + elementary(conditions, "exp", -x)),
    "gelu": _gelu,
}
RULES: dict[str, Rule] = {name: functools.partial(_in_fp32, formula) for name, formula in _FORMULAS.items()}
