"""What a framework's libraries do with an operation that leaves them a choice, as rows of data.

Only whole programs follow these. A habit gives an error of the device's size, but seldom its very bits,
since a library picks among many kernels. `cublas` has those that are known, and docs/programs.md the
measurements.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from precisionlab.controls.settings import Settings
from precisionlab.floats.formats import FP32, Format
from precisionlab.hardware.devices import AMD_GPU, ANY_CPU, DEVICES, GOOGLE, INTEL_GPU, NVIDIA, Evidence

Sums = Literal["device", "native"]  # who adds up a product: the device, or this machine

SCAN_BLOCK = 16


class Work(NamedTuple):
    """One operation, as a library sees it when it picks a kernel."""

    # The last three are PyTorch's: a division by a Python number, and the products inside two fused layers.
    op: Literal["sum", "scan", "pooling", "matmul", "conv", "div", "attention", "recurrence"]
    fmt: Format  # of the operands
    result_fmt: Format
    depth: int  # the terms of each sum
    rows: int = 1
    columns: int = 1
    batch: int = 1
    channels: int = 0  # of a convolution: how many go into each of its groups
    is_demanded: bool = False  # an operand format was demanded, and not just permitted
    is_fast: bool = False  # fp8's fast accumulation was asked for

    @property
    def is_free_product(self) -> bool:
        return self.op == "matmul" and not self.is_demanded

    @property
    def is_vector_product(self) -> bool:
        return self.is_free_product and 1 in (self.rows, self.columns)

    def is_fp32_convolution(self, most_work: float) -> bool:
        work = self.batch * self.rows * self.depth * self.columns
        return self.op == "conv" and not self.is_demanded and self.fmt == FP32 and work < most_work

    @property
    def parts(self) -> int:
        """Into how many parts K must be cut to give some 256 tiles of work, none shorter than 64 terms."""
        tiles = self.batch * math.ceil(self.rows / 64) * math.ceil(self.columns / 64)
        return 1 << max(min(256 // max(tiles, 1), self.depth // 64), 1).bit_length() - 1


class Choice(NamedTuple):
    """Something that the program left open, and how the emulation settled it. A report lists these."""

    name: str
    text: str
    evidence: Evidence


@dataclasses.dataclass(frozen=True, eq=False)
class Habit:
    name: str
    text: str
    applies: Callable[[Work], bool]
    # "tree" also takes a product off the matrix unit. With none of them, the terms go in index order.
    method: Literal["tree", "blocks", "parts", "own format", None] = None
    fields: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # the settings that it amounts to


_TREE = Habit("tree sum", "the terms are added as a tree", lambda work: work.op == "sum", "tree")
_BLOCKS = Habit(
    "blocked scan",
    f"running totals restart every {SCAN_BLOCK} terms, and the blocks' totals are scanned in turn",
    lambda work: work.op == "scan",
    "blocks",
)
_NARROW_SCAN = Habit(
    "16-bit scan",
    "the running totals stay in the operands' format",
    lambda work: work.op == "scan" and work.fmt.bits == 16,
    "own format",
)
_NARROW_SUM = Habit(
    "16-bit sum",
    "the partial sums stay in the operands' format; jnp.sum widens first, but a gradient's sums do not",
    lambda work: work.op == "sum" and work.fmt.bits == 16,
    "own format",
)
_NARROW_POOLING = Habit(
    "16-bit pooling",
    "each window is one chain, whose total stays in the operands' format",
    lambda work: work.op == "pooling" and work.fmt.bits == 16,
    "own format",
)
_OUTER = Habit(
    "outer product",
    "with K = 1 it is a plain multiplication, off the matrix unit",
    lambda work: work.is_free_product and work.depth == 1,
    "tree",
)
_VECTOR = Habit(
    "vector product",
    "with M or N of 1 it is a multiplication and a tree sum, off the matrix unit",
    lambda work: work.is_vector_product,
    "tree",
)
_XLA_VECTOR = dataclasses.replace(
    _VECTOR, applies=lambda work: work.is_vector_product and work.depth * work.rows * work.columns < 1e7
)
_NARROW_VECTOR = Habit(
    "16-bit vector product",
    "each product is rounded to the result's format before the sum",
    lambda work: _XLA_VECTOR.applies(work) and work.result_fmt.bits == 16,
    "own format",
)
_SMALL = Habit(
    "small product",
    "with under 100 entries in both operands together, it stays off the matrix unit",
    lambda work: work.is_free_product and work.fmt == FP32 and (work.rows + work.columns) * work.depth < 100,
    "tree",
)
# cuDNN times several kernels and takes the quickest. These two describe its choices, and give no reason.
_XLA_CONVOLUTION = Habit(
    "thin convolution",
    "with few channels and little work, it stays in fp32",
    lambda work: work.is_fp32_convolution(2e8) and work.channels <= 4,
    fields={"precision": "ieee"},
)
_TORCH_CONVOLUTION = dataclasses.replace(
    _XLA_CONVOLUTION,
    applies=lambda work: (
        work.is_fp32_convolution(6e9) and work.channels < min(work.depth, 33 if work.batch == 1 else 2)
    ),
)
_PROMOTION = Habit(
    "fp8 promotion",
    "the matrix unit restarts every 128 terms, and those sums are added in fp32",
    lambda work: work.op == "matmul" and work.fmt.bits == 8 and not work.is_fast,
    fields={"chunk": 128},
)
_SPLIT = Habit(
    "split-K",
    "a long product with a small result is cut along K, to keep the device busy",
    lambda work: work.op == "matmul" and work.depth >= 512 and work.parts > 1,
    "parts",
)
_TORCH_SPLIT = dataclasses.replace(
    _SPLIT,
    applies=lambda work: (
        work.op == "matmul" and work.depth >= (4096 if work.fmt.bits <= 16 else 256) and work.parts > 1
    ),
)
_RECIPROCAL = Habit(
    "division by a number", "it is a multiplication by the rounded reciprocal", lambda work: work.op == "div"
)
_FUSED_ATTENTION = Habit(
    "fused attention",
    "the scores stay in fp32, and the weights are rounded to the operands' format before they are normalised",
    lambda work: work.op == "attention" and work.fmt.bits == 16,
)
_FP32_ATTENTION = Habit(
    "fp32 attention",
    "the fused kernel keeps about fp32's accuracy, whatever the registry permits",
    lambda work: work.op == "attention" and work.fmt == FP32 and not work.is_demanded,
    fields={"precision": "ieee"},
)
_PERSISTENT = Habit(
    "narrow recurrence",
    "with up to 128 hidden units, cuDNN multiplies the state in fp32, off the matrix unit",
    lambda work: work.op == "recurrence" and work.depth <= 128,
)

_ANY_LIBRARY = _TREE, _BLOCKS
_ON_NVIDIA = *_ANY_LIBRARY, _NARROW_SCAN, _OUTER, _PROMOTION
_ON_ANY_GPU = _RECIPROCAL, _FUSED_ATTENTION, _FP32_ATTENTION  # PyTorch's own kernels, which are ported
_HABITS = {
    (NVIDIA, "jax"): (
        *_ON_NVIDIA,
        _SPLIT,
        _NARROW_SUM,
        _NARROW_POOLING,
        _XLA_VECTOR,
        _NARROW_VECTOR,
        _SMALL,
        _XLA_CONVOLUTION,
    ),
    (NVIDIA, "torch"): (*_ON_NVIDIA, *_ON_ANY_GPU, _TORCH_SPLIT, _VECTOR, _TORCH_CONVOLUTION, _PERSISTENT),
    (AMD_GPU, "torch"): (*_ANY_LIBRARY, *_ON_ANY_GPU),
    (INTEL_GPU, "torch"): (*_ANY_LIBRARY, *_ON_ANY_GPU),
    (GOOGLE, "jax"): (*_ANY_LIBRARY, _VECTOR),  # by a JAX maintainer's account
    (ANY_CPU, "jax"): (*_ANY_LIBRARY, _VECTOR),
    (ANY_CPU, "torch"): (*_ANY_LIBRARY, _VECTOR),
}
_LACKS = dict.fromkeys(("b200", "rtx5090"), (_OUTER,))  # a user reports TF32 there in a product with K = 1
# Each was seen on a Hopper GPU. Of PyTorch's scans, only the size of the error was.
_RECORDED = {
    ("h100", "jax"): set(_HABITS[NVIDIA, "jax"]),
    ("h100", "torch"): set(_HABITS[NVIDIA, "torch"]) - {_BLOCKS},
}


def habits_for(work: Work, settings: Settings) -> tuple[Habit, ...]:
    """Those that apply. A sum or a product has none if the settings themselves say how to add."""
    accumulator = settings.accumulator
    # No library narrows a running sum, so whoever asks for that means one sum, in index order.
    is_narrowed = accumulator and not (accumulator.holds(FP32) and accumulator.holds(work.fmt))
    if work.op in ("sum", "scan", "pooling", "matmul", "conv") and (
        settings.order or settings.chunk or is_narrowed
    ):
        return ()
    known = _HABITS.get((DEVICES[settings.device].vendor, settings.framework or "torch"), _ANY_LIBRARY)
    found = [each for each in known if each.applies(work) and each not in _LACKS.get(settings.device, ())]
    if accumulator:
        found = [each for each in found if each.method != "own format"]
    if tree := next((each for each in found if each.method == "tree"), None):  # it leaves nothing to cut up
        return tree, *(each for each in found if each.method == "own format")
    return tuple(found)


def choices_of(habits: Iterable[Habit], settings: Settings) -> list[Choice]:
    recorded = _RECORDED.get((settings.device, settings.framework or "torch"), set())
    return [Choice(each.name, each.text, "recorded" if each in recorded else "assumed") for each in habits]
