"""What only a real GPU can confirm. On such a machine, the rest of the suite runs on the GPU too."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from judges import ROOT, assert_same_bits, hostile

import precisionlab as pl

pytestmark = pytest.mark.skipif(
    not any(name in jax.devices()[0].device_kind for name in ("H100", "H200")), reason="needs a Hopper GPU"
)


def test_probing_jax():
    found = pl.probe()
    assert (found.operand_fmt, found.accumulator_truncates, found.subnormals_survive) == ("tf32", True, True)
    assert found.operand_rounding in ("NearestEven", "NearestAway")  # it depends on the kernel that XLA picks
    found = pl.probe(lambda a, b: jnp.matmul(a, b, precision="highest"))
    assert (found.operand_fmt, found.accumulator_truncates) == ("fp32", False)


@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_probing_pytorch(precision, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", precision)
    found = pl.probe(lambda a, b: torch.from_numpy(a).cuda() @ torch.from_numpy(b).cuda())
    assert found == pl.probe(lambda a, b: pl.matmul(a, b, precision=precision))


def lesson_8_snippet(call):
    cells = json.loads(next(ROOT.glob("notebooks/08-*.ipynb")).read_text("utf-8"))["cells"]
    blocks = re.findall(
        r"```python\n(.*?)```", "".join(line for cell in cells for line in cell["source"]), re.DOTALL
    )
    (source,) = (block for block in blocks if call in block)
    return source


@pytest.mark.parametrize(("dtype", "fmt"), [("float32", "fp32"), ("float16", "fp16"), ("bfloat16", "bf16")])
def test_the_snippets_of_lesson_8_run_as_printed(dtype, fmt, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    a, b = torch.randn(2, 256, 256, device="cuda", dtype=getattr(torch, dtype), requires_grad=True)
    names = {"np": np, "pl": pl, "torch": torch, "a": a, "b": b, "dtype": a.dtype}
    exec(lesson_8_snippet("np.savez"), names)
    mine = np.load("product.npz")
    found = pl.identify(mine["a"], mine["b"], mine["observed"], progress=False)
    assert (found.conclusion in ("exact", "rounding"), found.family.fmt, found.devices) == (True, fmt, ())

    probed = eval(lesson_8_snippet("pl.probe"), names)
    assert (probed.operand_fmt, probed.accumulator_bits, probed.accumulator_truncates) == (
        fmt,
        24,
        fmt != "fp32",
    )


def test_jax_divides_as_modelled():
    a, b = hostile(np.random.default_rng(0), "fp32", (2, 100_000))
    assert_same_bits(pl.div(a, b, framework="jax"), jax.jit(jnp.divide)(a, b), a, b)


@pytest.mark.parametrize(
    "fields",
    [
        {"precision": "tf32"},
        {"precision": "bf16x6"},
        {"rounding": "PosInf"},
        {"fmt": "fp64", "rounding": "Stochastic"},
    ],
    ids=str,
)
def test_the_gpu_and_the_cpu_give_the_same_bits(fields):
    rng = np.random.default_rng(1)
    a, b = hostile(rng, "fp32", (2, 200, 200)) * (rng.random((2, 200, 200)) < 0.1)
    results = []
    for platform in ("gpu", "cpu"):
        with jax.default_device(jax.devices(platform)[0]):
            results.append(pl.matmul(a, b, key=jax.random.key(0), **fields))
    assert_same_bits(*results)
