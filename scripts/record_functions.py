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


def parabolas(significands: np.ndarray) -> list[list[int]]:
    """For each run of 2**17 answers, the three whole numbers from which the unit's formula gives them."""
    offset = np.arange(2**special_unit.OFFSET_BITS)
    terms = np.stack([offset**0, offset, special_unit.short_square(offset)])
    wanted = significands.astype(np.int64).reshape(-1, len(offset)) << special_unit.GUARD_BITS
    # The first answer is left out, since the unit gives a power of two's exactly.
    fitted = np.rint(np.linalg.lstsq(terms.T[1:], wanted.T[1:])[0]).astype(np.int64).T
    fitted[:, 0] += (wanted - fitted @ terms)[:, 1:].max(1)
    excess = (fitted @ terms - wanted).ravel()[1:]
    assert not (excess >> special_unit.GUARD_BITS).any(), "this unit has another formula"
    return fitted.tolist()


def write_tables(folder: Path, answers: dict[str, np.ndarray]) -> None:
    rows = {name: ",\n".join(map(str, parabolas(each))) for name, each in answers.items()}
    text = ",\n".join(f'"{name}": [\n{each}\n]' for name, each in rows.items())
    (folder / "hopper_functions.json").write_text(f"{{\n{text}\n}}\n")


def tables(folder: Path) -> None:
    import cupy

    def run(instruction: str, x: np.ndarray) -> np.ndarray:
        source = f'asm("{instruction}.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));'
        return cupy.ElementwiseKernel("float32 x", "float32 y", source)(cupy.asarray(x, np.float32)).get()

    one_to_two = 1 + np.arange(2**23) / 2**23
    one_to_four = np.concatenate([one_to_two, 2 * one_to_two])
    write_tables(folder, {"exp2": run("ex2", one_to_two) * 2**22, "rsqrt": run("rsqrt", one_to_four) * 2**24})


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
