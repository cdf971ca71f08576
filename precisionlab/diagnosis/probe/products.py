"""Measure the products that a report lists as unrecorded, on the GPU whose bits are wanted."""

import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from precisionlab.controls.planner import plan_for
from precisionlab.controls.settings import Settings
from precisionlab.diagnosis.probe.probing import probe
from precisionlab.diagnosis.probe.subject import Subject
from precisionlab.floats.formats import FP32
from precisionlab.messages import warn
from precisionlab.programs.device import supplied_orders
from precisionlab.programs.device.cublas import Shape

if TYPE_CHECKING:
    from torch import Tensor

_DTYPES = {"bf16": "bfloat16", "fp16": "float16", "tf32": "float32", "fp32": "float32", "fp64": "float64"}
_CHECKED = 32  # rows and columns


def _run_product(shape: Shape, device: str, a: np.ndarray, b: np.ndarray, bias: Any = 0) -> "Tensor":
    """PyTorch's own product of two matrices, stored and called as the shape says."""
    import torch

    def stored(x: np.ndarray, is_transposed: bool) -> "Tensor":
        matrix = torch.from_numpy(x).to(device, getattr(torch, _DTYPES[shape.fmt]))
        batch = matrix.expand(shape.batch, -1, -1)
        return batch.mT.contiguous().mT if is_transposed else batch.contiguous()

    left = stored(a, shape.transposes_a)
    right = stored(b, shape.transposes_b)
    if shape.has_bias:
        row = torch.from_numpy(np.zeros(shape.columns) + bias).to(left)
        return torch.addmm(row, left[0], right[0]).cpu()
    return (torch.bmm(left, right)[0] if shape.batch > 1 else torch.mm(left[0], right[0])).cpu()


def _takes_bias_last(shape: Shape, device: str, settings: Settings) -> bool:
    """The probe's bias is zero, so it cannot see where a real one joins."""
    import torch

    from precisionlab.pytorch.emulation import emulate

    random = np.random.default_rng(0)
    corner = shape._replace(rows=min(shape.rows, _CHECKED), columns=min(shape.columns, _CHECKED))
    # Some of these sums cancel, and some biases are as small as what is left of those.
    a, b = Subject(np.matmul, shape[1:4], np.dtype(float)).draw(random, corner.rows, corner.columns)
    bias = random.standard_normal(corner.columns) * 2 ** random.uniform(-16, 2, corner.columns)
    with emulate(orders={str(corner): settings}, settings=Settings(precision=settings.precision)):
        ours = _run_product(corner, "cpu", a, b, bias)
    rows = np.arange(shape.rows) % corner.rows
    columns = np.arange(shape.columns) % corner.columns
    return torch.equal(
        ours[rows][:, columns], _run_product(shape, device, a[rows], b[:, columns], bias[columns])
    )


def _measure(shape: Shape, device: str, progress: bool) -> Settings | str:
    """The settings that repeat the kernel, or why there are none."""
    found = probe(
        functools.partial(_run_product, shape, device),
        shape=(shape.rows, shape.depth, shape.columns),
        dtype="float64" if shape.fmt == "fp64" else "float32",
        progress=progress,
    )
    if not (found.settings and found.is_exact):
        return found.summary.splitlines()[-1]
    if shape.has_bias and not _takes_bias_last(shape, device, found.settings):
        return "Its bias joins before the last addition."
    return found.settings


def _check_the_gpu(shapes: list[Shape]) -> None:
    import torch

    from precisionlab.pytorch.backends import registry

    if not torch.cuda.is_available():
        raise RuntimeError("There is no GPU here. Call pl.probe_products where the real model runs.")
    running = plan_for("matmul", Settings(fmt=FP32, registry=registry())).operand_fmt
    for shape in shapes:
        if shape.fmt in ("fp32", "tf32") and shape.fmt != running:
            wanted = "high" if shape.fmt == "tf32" else "highest"
            remedy = f"First call torch.set_float32_matmul_precision({wanted!r})."
            raise ValueError(f"{shape} would run in {running} here. {remedy}")


def probe_products(
    products: str | Iterable[str],
    path: str | os.PathLike[str] | None = None,
    *,
    device: str = "cuda",
    progress: bool = True,
) -> dict[str, Settings]:
    """Measure how PyTorch adds these products here, so that an emulation anywhere can repeat their bits.

    **Set `torch.backends` as for the model.** A product that cannot be repeated is left out, with a warning.

    Args:
        products: Names from the `.unrecorded` of a report by `pl.pytorch.blame`.
        path: A JSON file to keep the orders in. Those that it already holds for other products stay.
        device: PyTorch's name for the one to measure.
        progress: Whether to show what is being measured. A product takes some seconds.

    Returns:
        For each name, the settings that repeat it. Pass that, or the file, as `orders=`.

    >>> pl.probe_products("bf16 (52, 3200) @ (3200, 800) + bias", "orders.json")  # doctest: +SKIP
    {'bf16 (52, 3200) @ (3200, 800) + bias': Settings(...)}
    >>> pl.probe_products("52x3200x800")
    Traceback (most recent call last):
    ValueError: '52x3200x800' names no product. ...
    """
    if isinstance(products, str) or not isinstance(products, Iterable):
        products = [products]
    shapes = [Shape.read(name) for name in products]
    if str(device).startswith("cuda"):
        _check_the_gpu(shapes)
    file = Path(path).expanduser() if path else None
    kept = supplied_orders.read(file) if file and file.exists() else {}
    if file:  # so a bad path costs no measurement, and `orders=path` works even if nothing is found
        supplied_orders.write(kept, file)
    found = {}
    for shape in dict.fromkeys(shapes):
        settings = _measure(shape, device, progress)
        if isinstance(settings, str):
            warn(f"{shape} is left out. {settings}")
            continue
        found[str(shape)] = kept[shape] = settings
        if file:  # after each, so that an interruption loses little
            supplied_orders.write(kept, file)
    return found
