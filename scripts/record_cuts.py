"""Record how cuBLAS cuts K, for PyTorch's 16-bit products. It needs a Hopper GPU.

python scripts/record_cuts.py table precisionlab/programs/device/data
python scripts/record_cuts.py sample 20000    # random shapes in the range that we take to be uncut

Each shape is run, on terms that cancel, so that its result is nothing but the rounding errors of its order.
That is compared, bit for bit, with what our model gives for each way to cut K.
"""

import argparse
import collections
import functools
import itertools
import multiprocessing
import os
from collections.abc import Iterable
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"

import numpy as np
import torch

import precisionlab as pl
from precisionlab.compute.execution import kernel_context
from precisionlab.programs.device import cublas
from precisionlab.programs.device.cublas import Shape

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# As a linear layer stores its weights, and as GPT-2 does.
KINDS = [
    Shape(fmt, 0, 0, 0, False, *how) for fmt in DTYPES for how in itertools.product([False, True], repeat=2)
]
SIZES = [
    *((width, 50257) for width in (768, 1024)),  # GPT-2's last layer
    *itertools.product(range(cublas.LONGEST_UNCUT + 64, 4097, 64), range(256, 1025, 64)),
    *((4864, 896), (5120, 1280), (5632, 2048), (8192, 2048), (8960, 1536)),  # small models' widest layers
]
MOST_ROWS = 512
DISTINCT = 64  # columns, which repeat across the result
ROWS_FOR_EACH_SAMPLE = 20


@functools.lru_cache(maxsize=4)
def operands(fmt: str, depth: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """One row, some columns, and a bias of the size of their sums' errors."""
    random = np.random.default_rng(depth)
    half = random.standard_normal((depth // 2, 1 + DISTINCT)) * 2 ** random.uniform(-6, 2, (depth // 2, 1))
    terms = random.permutation(np.concatenate([half, half * np.r_[-1, np.ones(DISTINCT)]]))
    parts = terms[:, :1].T, terms[:, 1:], random.standard_normal(DISTINCT) * 1e-5
    return tuple(torch.tensor(x).to(DTYPES[fmt]) for x in parts)


@functools.lru_cache(maxsize=256)
def modelled(fmt: str, depth: int, columns: int, cut: cublas.Cut) -> torch.Tensor:
    row, some, _ = (x.float().numpy()[None] for x in operands(fmt, depth))
    with kernel_context():
        return torch.tensor(cublas.multiply(row, some, pl.explain(fmt=fmt).recipe, cut, columns)[0, 0])


def cuts_at(shape: Shape, row_counts: list[int]) -> np.ndarray:
    """For each count of rows, the place in `cublas.CUTS` of the first cut that gives every bit, or 0."""
    row, some, bias = operands(shape.fmt, shape.depth)
    which = torch.arange(shape.columns) % DISTINCT
    a = row.cuda().repeat(max(row_counts), 1)
    b = some.cuda()[:, which]
    b = b.T.contiguous().T if shape.transposes_b else b.contiguous()
    multiply = functools.partial(torch.addmm, bias[which].cuda()) if shape.has_bias else torch.mm
    # If the least and the greatest of each column are right, then all of its entries are.
    ends = torch.stack([torch.stack(multiply(a[:rows], b).aminmax(dim=0)) for rows in row_counts])
    found = torch.zeros(len(row_counts), dtype=torch.uint8)
    for place, cut in enumerate(cublas.CUTS[1:], 1):
        expected = modelled(shape.fmt, shape.depth, shape.columns, cut) + bias * shape.has_bias
        found[(ends == expected[which].to(ends)).flatten(1).all(1).cpu() & (found == 0)] = place
        if found.all():
            break
    return found.numpy()


def _of_sizes(sizes: tuple[int, int]) -> list[np.ndarray]:
    shapes = (kind._replace(depth=sizes[0], columns=sizes[1]) for kind in KINDS)
    return [cuts_at(shape, list(range(1, MOST_ROWS + 1))) for shape in shapes]


def _of_a_sample(seed: int) -> list[tuple[Shape, int]]:
    """Half of the sizes are drawn evenly, and half so that small ones are as likely as large ones."""
    random = np.random.default_rng(seed)

    def size(most: int, unit: int = cublas.ALIGNMENT) -> int:
        most //= unit
        return unit * int(
            random.integers(1, most + 1) if random.random() < 0.5 else (most + 1) ** random.random()
        )

    shape = KINDS[seed % len(KINDS)]._replace(
        depth=size(cublas.LONGEST_UNCUT), columns=size(int(random.choice([1024, 4096, cublas.MOST_COLUMNS])))
    )
    counts = [size(int(random.choice([512, cublas.MOST_ROWS])), 1) for _ in range(ROWS_FOR_EACH_SAMPLE)]
    return [
        (shape._replace(rows=rows), place) for rows, place in zip(counts, cuts_at(shape, counts), strict=True)
    ]


def _pool() -> "multiprocessing.pool.Pool":
    """cuBLAS takes longer to choose a kernel than to run it, and does so on the CPU."""
    return multiprocessing.get_context("spawn").Pool(initializer=torch.set_num_threads, initargs=[1])


def _tell(places: Iterable[int]) -> None:
    print(torch.cuda.get_device_name())
    for place, count in collections.Counter(places).most_common():
        print(f"{count:>10,} {cublas.CUTS[place] or 'another order'}")


def table(folder: Path) -> None:
    with _pool() as pool:
        places = np.array(pool.map(_of_sizes, SIZES, 1))
    tables = {kind.kind: places[:, index] for index, kind in enumerate(KINDS)}
    np.savez_compressed(folder / "h100_cuts.npz", sizes=SIZES, **tables)
    _tell(places.ravel().tolist())


def sample(count: int) -> None:
    with _pool() as pool:
        found = dict(itertools.chain(*pool.map(_of_a_sample, range(count // ROWS_FOR_EACH_SAMPLE), 4)))
    _tell(found.values())
    for shape, place in found.items():
        if cublas.CUTS[place] != cublas.Cut(1):
            print(shape)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for command, argument, kind in ((table, "folder", Path), (sample, "count", int)):
        options = commands.add_parser(command.__name__)
        options.add_argument(argument, type=kind)
        options.set_defaults(command=command)
    chosen = vars(parser.parse_args())
    chosen.pop("command")(**chosen)
