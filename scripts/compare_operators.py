"""Give each operator of a model the GPU's own inputs, emulate it alone, and count the entries that differ.

python scripts/compare_operators.py                                   # Llama, GPT-2 and BERT, in a minute
python scripts/compare_operators.py --model distilbert/distilgpt2 --tokens 48 --dtype fp16

It needs a CUDA GPU and transformers. It fails if any entry differs.
"""

import argparse
import collections
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

os.environ["JAX_PLATFORMS"] = "cpu"
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import torch
import torch_bits
from torch.utils._pytree import tree_leaves, tree_map

import precisionlab as pl


def _on_the_cpu(x: object) -> object:
    """With its place in memory, on which a kernel's order may depend."""
    if isinstance(x, torch.Tensor):
        storage = x.untyped_storage().cpu()
        return torch.empty(0, dtype=x.dtype).set_(storage, x.storage_offset(), x.shape, x.stride())
    return torch.device("cpu") if isinstance(x, torch.device) else x


def _floats(tree: object) -> list[torch.Tensor]:
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor) and x.is_floating_point()]


class SideBySide(torch.overrides.TorchFunctionMode):
    def __init__(self, orders: Path | None = None) -> None:
        super().__init__()
        self.orders = orders
        self.entries = collections.Counter[tuple[str, str]]()
        self.different = collections.Counter[tuple[str, str]]()

    def __torch_function__(
        self, function: Callable[..., Any], _: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        given = _floats((args, kwargs))
        name = function.__name__
        if not any(x.is_cuda for x in given) or name in ("__get__", "size", "dim", "new_empty", "empty_like"):
            return function(*args, **kwargs or {})
        copies, named_copies = tree_map(_on_the_cpu, (args, kwargs or {}))
        result = function(*args, **kwargs or {})
        with pl.pytorch.emulate(orders=self.orders):
            ours = function(*copies, **named_copies)
        key = name, " ".join(f"{list(x.shape)}" for x in given)
        for x, y in zip(_floats(ours), _floats(result), strict=True):
            self.entries[key] += x.numel()
            self.different[key] += int((~x.isclose(y.cpu(), 0, 0, equal_nan=True)).sum())
        return result


@torch.no_grad()
def compare(title: str, model: torch.nn.Module, tokens: torch.Tensor, orders: Path | None = None) -> bool:
    plain = model(tokens, use_cache=False)[0]
    with pl.pytorch.emulate(orders=orders):
        ours = model(tokens, use_cache=False)[0]
    model, tokens = model.cuda(), tokens.cuda()
    with SideBySide(orders) as found:
        real = model(tokens, use_cache=False)[0]
    print(f"{title}: singly, {found.different.total():,} of {found.entries.total():,} entries differ")
    for key, count in (+found.different).items():
        print(f"  {' '.join(key)}: {count:,} of {found.entries[key]:,}")
    is_equal = ours == real.cpu()
    shares = is_equal.double().mean(), (plain == real.cpu()).double().mean()
    print("  As a whole, {:.3%} of the result is equal; on the plain CPU, {:.1%}".format(*shares))
    if not is_equal.all():
        print(f"  The two part at token {int((~is_equal.all(-1)).nonzero()[0, 1])}")
    return bool(is_equal.all()) and not found.different.total()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", help="a language model's name or folder")
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--dtype", choices=torch_bits.DTYPES, default="bf16")
    parser.add_argument("--orders", type=Path, help="a file by pl.probe_products")
    options = parser.parse_args()
    dtype = torch_bits.DTYPES[options.dtype]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    if options.model:
        loaded, text = torch_bits.real_model(options.model, dtype)
        models = {options.model: (loaded, text[:, : options.tokens])}
    else:
        runs = (torch_bits.Run(name, 12, 64, options.tokens, 0) for name in ("llama", "gpt2", "bert"))
        models = {str(run): run.build(dtype) for run in runs}
    agreements = [compare(title, *built, options.orders) for title, built in models.items()]
    sys.exit(not all(agreements))
