"""Record a Hopper GPU's elementary functions, or compare ours with the recording on all 2**32 operands.

python scripts/record_functions.py tables precisionlab/programs/device/data   # needs the GPU and CuPy
python scripts/record_functions.py record tests/data                          # and PyTorch and JAX
python scripts/record_functions.py compare                                    # 15 minutes of one core
"""

import argparse
import functools
import json
import multiprocessing
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import function_digests as digests

from precisionlab.programs.device import cuda_math, special_unit


def tables(folder: Path) -> None:
    import cupy

    def corrections(instruction: str, x: np.ndarray, ideal: np.ndarray) -> np.ndarray:
        source = f'asm("{instruction}.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));'
        results = cupy.ElementwiseKernel("float32 x", "float32 y", source)(cupy.asarray(x, np.float32)).get()
        ulps = (results.astype(float).view(np.uint64) >> 29) - special_unit.baseline(ideal)
        assert ulps.max() < 4, "a correction does not fit in two bits"
        return (ulps.reshape(-1, 4) << np.uint64([0, 2, 4, 6])).sum(1).astype(np.uint8)

    one_to_two = 1 + np.arange(2**23) / 2**23
    one_to_four = np.concatenate([one_to_two, 2 * one_to_two])
    np.savez_compressed(
        folder / "hopper_functions.npz",
        exp2=corrections("ex2", one_to_two, np.exp2(one_to_two)),
        rsqrt=corrections("rsqrt", one_to_four, 1 / np.sqrt(one_to_four)),
    )


def record(folder: Path) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import cupy
    import jax
    import torch

    def everywhere(function: Callable[[Any], Any]) -> list[int]:
        every = (cupy.arange(each, 2**32, digests.CLASSES) for each in range(digests.CLASSES))
        results = (function(x.astype(np.uint32).view(np.float32)) for x in every)
        return [digests.digest(cupy.from_dlpack(x), cupy) for x in results]

    found: dict[str, Any] = {
        "about": f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, JAX {jax.__version__}",
        "the same in JAX": [],
    }
    for name in cuda_math.FUNCTIONS:
        found[name] = everywhere(lambda x, name=name: getattr(torch, name)(torch.from_dlpack(x)))
        in_jax = getattr(jax.lax, name)
        if everywhere(lambda x, in_jax=in_jax: in_jax(jax.numpy.from_dlpack(x))) == found[name]:
            found["the same in JAX"].append(f"{name}/float32")
        for dtype in ("bfloat16", "float16"):
            halves = digests.all_halves(getattr(jax.numpy, dtype))
            widened = getattr(torch, name)(torch.tensor(np.float32(halves)).cuda()).to(getattr(torch, dtype))
            if digests.digest(np.float32(in_jax(halves))) == digests.digest(widened.float().cpu().numpy()):
                found["the same in JAX"].append(f"{name}/{dtype}")
    lines = (f"{json.dumps(name)}: {json.dumps(each, separators=',:')}" for name, each in found.items())
    (folder / digests.RECORDING.name).write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(found["about"], found["the same in JAX"])


def _ours(name: str, remainder: int) -> int:
    return digests.digest(cuda_math.evaluate(name, digests.operands(remainder)))


def compare() -> None:
    recorded = digests.recorded()
    with multiprocessing.get_context("spawn").Pool() as pool:
        for name in cuda_math.FUNCTIONS:
            ours = pool.map(functools.partial(_ours, name), range(digests.CLASSES))
            wrong = np.flatnonzero(np.not_equal(ours, recorded[name]))
            print(f"{name}: {len(wrong)} of {digests.CLASSES} classes differ", *wrong[:8], flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for command in (tables, record, compare):
        options = commands.add_parser(command.__name__)
        options.set_defaults(command=command)
        if command is not compare:
            options.add_argument("folder", type=Path)
    chosen = vars(parser.parse_args())
    chosen.pop("command")(**chosen)
