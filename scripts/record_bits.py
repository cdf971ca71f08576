"""Record a GPU's bits on tests/torch_bits.py, or compare the emulation's with them.

python scripts/record_bits.py record tests/data    # needs a CUDA GPU and transformers
python scripts/record_bits.py compare

Recording also measures the products that a report lists, for each model that lacks the GPU's bits.
"""

import argparse
import json
import multiprocessing
import os
import sys
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import torch
import torch_bits
from torch_bits import Run, digest

import precisionlab as pl


def _pool() -> "multiprocessing.pool.Pool":
    return multiprocessing.get_context("spawn").Pool(initializer=torch.set_num_threads, initargs=[1])


def _on_the_gpu(case: Run | str) -> str:
    return digest((torch_bits.run_model if isinstance(case, Run) else torch_bits.run_operator)(case, "cuda"))


def _emulated(case: Run | str, orders: Path | None = None) -> str:
    run = torch_bits.run_model if isinstance(case, Run) else torch_bits.run_operator
    return digest(run(case, around=pl.pytorch.emulate(orders=orders)))


def _to_measure(run: Run, on_the_gpu: str) -> tuple[str, ...]:
    return () if _emulated(run) == on_the_gpu else torch_bits.unrecorded(run)


def record(folder: Path, model: str) -> None:
    import transformers

    cases = [*torch_bits.CASES, *torch_bits.RUNS]
    versions = f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    found = {"about": f"{torch.cuda.get_device_name()}, {versions}, transformers {transformers.__version__}"}
    for length in torch_bits.REAL_LENGTHS:
        found[f"{length} real tokens"] = digest(torch_bits.real_logits(length, model, "cuda"))
    with _pool() as pool:
        found |= zip(map(str, cases), pool.map(_on_the_gpu, cases), strict=True)
        (folder / torch_bits.RECORDING.name).write_text(json.dumps(found, indent=0) + "\n")
        listed = pool.starmap(_to_measure, [(run, found[str(run)]) for run in torch_bits.RUNS], 1)
    products = [name for names in listed for name in names]
    pl.probe_products(products, folder / torch_bits.ORDERS.name, progress=False)


def compare(folder: Path, model: str) -> None:
    recorded = json.loads((folder / torch_bits.RECORDING.name).read_text())
    print(recorded["about"])
    for length in torch_bits.REAL_LENGTHS:
        logits = torch_bits.real_logits(length, model, around=pl.pytorch.emulate())
        print(
            f"{model} on {length} tokens has every bit: {digest(logits) == recorded[f'{length} real tokens']}"
        )
    with _pool() as pool:
        for cases in (torch_bits.CASES, torch_bits.RUNS):
            ours = pool.map(_emulated, cases, 4)
            misses = [case for case, found in zip(cases, ours, strict=True) if found != recorded[str(case)]]
            print(f"{len(cases) - len(misses)} of {len(cases)} have every bit", *misses, sep="\n  ")
        mended = pool.starmap(_emulated, [(run, folder / torch_bits.ORDERS.name) for run in misses])
        for run, names, found in zip(misses, pool.map(torch_bits.unrecorded, misses), mended, strict=True):
            print(f"{run} lists {names}. With their orders it has every bit: {found == recorded[str(run)]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["record", "compare"])
    parser.add_argument("folder", type=Path, nargs="?", default=torch_bits.RECORDING.parent)
    parser.add_argument("--model", default=torch_bits.REAL_MODEL, help="a folder that holds it, if offline")
    options = parser.parse_args()
    {"record": record, "compare": compare}[options.command](options.folder, options.model)
