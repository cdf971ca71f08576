"""The emulation beside a real H100, on models and data that its rules were not fitted to.

    python benchmarks/torch_accuracy.py [name ...]

It needs the GPU, PyTorch, transformers and timm. The weights are random, so nothing is downloaded.
"""

import contextlib
import copy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers

import precisionlab as pl

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import torch_programs as programs


def vision(name: str) -> tuple[Any, Any]:
    return timm.create_model(name), torch.randn(2, 3, 224, 224)


def language(name: str, **sizes: int) -> tuple[Any, Any]:
    config = transformers.AutoConfig.for_model(name, vocab_size=1000, num_hidden_layers=4, **sizes)
    return transformers.AutoModel.from_config(config), torch.randint(1000, (2, 64))


MODELS: dict[str, Callable[[], tuple[Any, Any]]] = {
    "resnet18": lambda: vision("resnet18"),
    "mobilenet": lambda: vision("mobilenetv3_small_100"),
    "convnext": lambda: vision("convnext_atto"),
    "vit": lambda: vision("vit_tiny_patch16_224"),
    "gpt2": lambda: language("gpt2"),
    "bert": lambda: language("bert"),
    "llama": lambda: language("llama", hidden_size=512, intermediate_size=1408, num_attention_heads=8),
}


def run(
    model: Any, x: Any, mode: str, device: str, around: Any = contextlib.nullcontext, wide: bool = False
) -> np.ndarray:
    """In float64, it starts from the same stored weights and input."""
    dtype, narrow = programs.MODES[mode]
    model, x = copy.deepcopy(model).to(device, dtype), x.to(device, dtype if x.is_floating_point() else None)
    if wide:
        model, x, narrow = model.double(), x.double() if x.is_floating_point() else x, None
    with (
        around(),
        programs.permitting_tf32(mode == "tf32"),
        torch.autocast(device, narrow, enabled=bool(narrow)),
    ):
        result = model(x)
    return getattr(result, "last_hidden_state", result).double().cpu().numpy()


def compare_errors(name: str) -> None:
    torch.manual_seed(0)
    model, x = MODELS[name]()
    # timm starts some branches at zero, and then their layers would go untested.
    for weights in model.eval().parameters():
        weights += 0.02 * torch.randn_like(weights)
    for mode in programs.MODES:
        exact = run(model, x, mode, "cuda", wide=True)
        gpu, plain, ours = (
            programs.distance(run(model, x, mode, *how), exact)
            for how in (("cuda",), ("cpu",), ("cpu", pl.pytorch.emulate))
        )
        print(
            f"{name:<10}{mode:<9}GPU's error {gpu:.1e}; over it: CPU {plain / gpu:.2g}, ours {ours / gpu:.2f}"
        )


def compare_bits() -> None:
    shares = []
    for seed in range(100, 120):
        model, x = programs.seeded(programs.decoder()), programs.normal(2, 64, 256, seed=seed)
        gpu, ours = run(model, x, "bf16", "cuda"), run(model, x, "bf16", "cpu", pl.pytorch.emulate)
        shares.append(np.mean(ours == gpu))
    print("The bf16 decoder's equal bits, on 20 inputs:", *(f"{share:.1%}" for share in sorted(shares)))


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    with torch.no_grad():
        for name in sys.argv[1:] or (*MODELS, "bits"):
            compare_bits() if name == "bits" else compare_errors(name)
