"""Orders: what a replay costs, how long a probe takes, and how often `identify` finds one unaided.

python benchmarks/orders.py replay      # on any machine
python benchmarks/orders.py probe       # on a GPU, with PyTorch
python benchmarks/orders.py identify    # the same
"""

import concurrent.futures
import functools
import multiprocessing
import sys
import time
from pathlib import Path

import jax
import numpy as np
from timing import median_seconds

import precisionlab as pl

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "scripts"))
import record_kernels  # noqa: E402

# None of these was looked at while `identify` was written.
OTHER_SHAPES = [
    (1, 1024, 4096),
    (1, 5120, 1280),
    (2, 2560, 10240),
    (6, 896, 4864),
    (24, 1280, 5120),
    (48, 3584, 512),
    (96, 200, 40),
    (100, 100, 100),
    (128, 512, 128),
    (200, 6144, 96),
    (257, 1408, 1408),
    (784, 1152, 128),
    (1024, 80, 1024),
    (4096, 2048, 512),
]


def _cost(name: str, settings: pl.Settings, shape: tuple[int, int, int]) -> float:
    """A replay's time under `jit`, over that of the plain chain on the same unit."""
    a, b = (jax.random.normal(jax.random.key(0), sides) for sides in (shape[:2], shape[1:]))
    call = (lambda a, _, **fields: pl.sum(a, -1, **fields)) if "sum_" in name else pl.matmul
    rivals = {"plain": settings.replace(order=None), "ordered": settings}
    jitted = {side: jax.jit(functools.partial(call, settings=each)) for side, each in rivals.items()}
    plain, ordered = median_seconds(
        {side: functools.partial(f, a, b) for side, f in jitted.items()}, 5
    ).values()
    print(
        f"{name:18} {ordered / plain:5.2f} x {1000 * plain:7.2f} ms  {settings.order.description}", flush=True
    )
    return ordered / plain


def replay() -> None:
    recording, ratios = np.load(ROOT / "tests/data/kernels_h100.npz"), []
    keys = sorted(key for key in recording if key.endswith("settings") and "triton" not in key)
    for key in keys[::3]:
        (m, k, n), _ = record_kernels.PROBLEMS[int(key.split("/")[0])]
        settings, name = pl.Settings.from_json(str(recording[key])), key.removesuffix("/settings")
        ratios.append(_cost(name, settings, (min(m, 128), k, min(n, 128 if m > 1 else 1024))))
    print(f"{len(ratios)} recorded orders: median {np.median(ratios):.2f}, worst {max(ratios):.2f}.")
    for name, tree in (
        ("all pairs", np.arange(512).reshape([2] * 9)),
        ("32 lanes", np.arange(512).reshape(-1, 32).T),
    ):
        _cost(name, pl.Settings(order=pl.Order(tree)), (128, 512, 128))


def probe() -> None:
    for shape in (1, 4096, 4096), (64, 4096, 64), (8, 4096, 11008), (4096, 4096, 4096):
        for library, name in ("torch", "fp32"), ("linear", "bf16"), ("jax", "tf32"):
            function, dtype = record_kernels.kernel("cuda", library, name)
            # The first call starts the library, which is no part of a probe's time.
            function(np.ones(shape[:2], dtype), np.ones(shape[1:], dtype))
            start = time.perf_counter()
            found = pl.probe(function, shape=shape, dtype=dtype, progress=False)
            print(
                f"{shape} {library} {name}: {time.perf_counter() - start:.1f} s, match {found.match}",
                flush=True,
            )


def _identify(case: tuple[tuple[int, int, int], str, str]) -> bool:
    (m, k, n), library, name = case
    random = np.random.default_rng(k)
    a, b = random.standard_normal((m, k), np.float32), random.standard_normal((k, n), np.float32)
    result = record_kernels.kernel("cuda", library, name)[0](a, b)
    result = np.asarray(result.cpu() if library == "torch" else result)
    rows, columns = (np.unique(np.linspace(0, size - 1, 48).astype(int)) for size in (m, n))
    with jax.default_device(jax.devices("cpu")[0]):
        found = pl.identify(a[rows], b[:, columns], result[np.ix_(rows, columns)], progress=False)
    print(*case, found.conclusion, found.devices, found[0], flush=True)
    return found.is_exact


def identify() -> None:
    cases = [(shape, x, y) for shape in OTHER_SHAPES for x in ("torch", "jax") for y in ("fp32", "tf32")]
    with concurrent.futures.ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        print(f"{sum(pool.map(_identify, cases))} of {len(cases)} exact.")


if __name__ == "__main__":
    {"replay": replay, "probe": probe, "identify": identify}[sys.argv[1]]()
