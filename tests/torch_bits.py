"""PyTorch calls and Hugging Face models whose very bits were recorded on a GPU.

Every number is drawn by NumPy, since PyTorch's own random numbers change with the processor.
"""

import functools
import hashlib
import itertools
import json
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

RECORDING = Path(__file__).parent / "data" / "pytorch_bits_hopper.json"
ORDERS = RECORDING.with_name("pytorch_orders_hopper.json")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def recorded():
    return json.loads(RECORDING.read_text())


def digest(results):
    """All NaNs count alike."""
    found = hashlib.sha256()
    for x in [results] if torch.is_tensor(results) else results:
        x = x.detach().cpu().float()
        found.update(x.masked_fill(x.isnan(), math.nan).contiguous().numpy().tobytes())
    return found.hexdigest()[:12]


def drawing(seed, dtype, device):
    random = np.random.default_rng(list(str(seed).encode()))

    def draw(*shape, scale=1.0, mean=0.0):
        return torch.tensor(random.standard_normal(shape) * scale + mean, dtype=torch.float32).to(
            device, dtype
        )

    return draw


def _every_number(draw):
    """All of a 16-bit format, or some of every size."""
    like = draw(1)
    if like.itemsize == 2:
        return torch.arange(-(2**15), 2**15).short().view(like.dtype).to(like.device)
    anywhere = torch.arange(-(2**31), 2**31, 65521).int().view(like.dtype).to(like.device)
    return torch.cat([anywhere, draw(2**15, scale=3)])


def _rows(function, rows, length, start, draw):
    x = draw(rows * length + start, scale=2, mean=0.3)[start:].view(rows, length)
    return function(x, draw)


def _layer_norm(x, draw):
    length = x.shape[-1]
    return torch.native_layer_norm(
        x, [length], draw(length, scale=0.2, mean=1), draw(length, scale=0.2), 1e-5
    )


def _rms_norm(x, draw):
    shape = x.shape[-1:]
    return functional.rms_norm(x, shape, draw(*shape, scale=0.2, mean=1), 1e-5), functional.rms_norm(
        x / 64, shape
    )


def _mask(kind, draw, queries, keys):
    random = draw(2, 1, queries, keys)
    # The first batch's keys are padded on the left by more than a block, and one of its queries has none.
    padding = torch.ones_like(random, dtype=torch.bool)
    padding[0, ..., : keys // 2] = False
    padding[0, :, queries // 2] = False
    masks = {
        "bool": random > -0.5,
        "bias": random,
        "padding": padding,
        "-inf": random.masked_fill(~padding, -math.inf),
        "lowest": torch.zeros_like(random).masked_fill(~padding, torch.finfo(random.dtype).min),
    }
    return masks.get(kind)


def _attention(heads, shared_heads, queries, keys, width, kind, draw):
    sizes = (queries, heads), (keys, shared_heads), (keys, shared_heads)
    query, key, value = (draw(2, *size, width, scale=1.5).transpose(1, 2) for size in sizes)
    return functional.scaled_dot_product_attention(
        query,
        key,
        value[..., :24] if kind == "narrow values" else value,
        _mask(kind, draw, queries, keys),
        is_causal=kind == "causal",
        scale=0.3 if kind == "scaled" else None,
        enable_gqa=heads != shared_heads,
    )


def _linear(rows, depth, columns, kind, draw):
    x = draw(rows, depth)
    bias = draw(columns, scale=8)
    if kind == "addmm":
        return torch.addmm(bias, x, draw(depth, columns))
    return functional.linear(x, draw(columns, depth), bias if kind == "linear" else None)


_FUNCTIONS = {
    **{
        name: getattr(torch, name)
        for name in ["exp", "exp2", "log", "rsqrt", "tanh", "erf", "sin", "cos", "sigmoid"]
    },
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu by tanh": functools.partial(functional.gelu, approximate="tanh"),
    "pow -0.5": lambda x: x**-0.5,
}
_OF_ROWS = {
    "sum": lambda x, _: (x.sum(-1), x.sum(-1, dtype=torch.float32)),
    "mean": lambda x, _: (x.mean(-1), x.mean(-1, dtype=torch.float32), x[:, 1:].mean(-1)),
    "softmax": lambda x, _: (x.softmax(-1), x.log_softmax(-1)),
    "layer_norm": _layer_norm,
}
# The rows, their length, and how far into its storage the tensor starts.
# The lengths lie on both sides of each kernel's limits.
_ROWS = [
    *((40, length, 0) for length in (2, 7, 33, 127, 128, 130, 768, 777, 1025, 2048, 2049, 4100)),
    *((9, length, 0) for length in (9216, 9217, 12252, 12256, 24504, 24512, 50257)),
    *((1, 200_000, 0), (3, 5000, 0), (700, 576, 0), (5, 768, 1), (5, 12000, 2), (5, 12000, 4)),
]
_MASKS = "none", "causal", "scaled", "bool", "bias", "padding", "-inf", "lowest"
_ATTENTION = [
    *((2, 2, 150, 300, width, kind) for width in (64, 128) for kind in _MASKS),
    *((4, 4, 200, 200, width, "causal") for width in (8, 32, 80, 256)),
    *((8, 2, 257, 257, 64, "causal"), (8, 8, 2, 1100, 96, "none"), (16, 16, 16, 16, 64, "causal")),
    *((8, 8, 1, keys, width, "none") for keys in (2, 128, 200, 256) for width in (64, 128)),
    *((8, 2, 1, 100, 96, kind) for kind in _MASKS[1:]),
    *((64, 64, 1, 256, 32, "none"), (128, 128, 1, 128, 128, "none")),
    (2, 2, 40, 130, 64, "narrow values"),
]
_PRODUCTS = [
    (1, 768, 768),
    (48, 3072, 768),
    (20, 4096, 1024),
    (50, 3072, 768),
    (33, 1000, 200),
    (300, 768, 50257),
]


def _drawn_sizes(count=40):
    """More rows, attentions and products, at sizes that nobody chose."""
    random = np.random.default_rng(30)

    def size(least, most):
        return round(least * (most / least) ** random.random())

    rows, attentions, products = [], [], []
    for _ in range(count):
        length = size(2, 60_000)
        rows.append((size(1, 400_000 // length), length, int(random.choice([0, 0, 1, 4, 6]))))
        shared_heads = size(1, 4)
        heads = shared_heads * size(1, 3)
        kind = str(random.choice(_MASKS))
        attentions.append((heads, shared_heads, size(2, 600), size(2, 600), 8 * size(1, 32), kind))
    for _ in range(count // 4):
        products.append((size(1, 600), 8 * size(1, 288), 8 * size(1, 200)))
        products.append((size(1, 512), 64 * size(41, 64), 64 * size(4, 16)))
    return rows, attentions, products


_MORE_ROWS, _MORE_ATTENTION, _MORE_PRODUCTS = _drawn_sizes()
# Each takes a function that draws tensors.
OPERATORS = {
    **{name: lambda draw, each=each: each(_every_number(draw)) for name, each in _FUNCTIONS.items()},
    **{
        f"{name} {rows}": functools.partial(_rows, function, *rows)
        for (name, function), rows in itertools.product(_OF_ROWS.items(), _ROWS + _MORE_ROWS)
    },
    **{
        f"rms_norm {rows}": functools.partial(_rows, _rms_norm, *rows)
        for rows in _ROWS + _MORE_ROWS
        if rows[1] % 4 == rows[2] % 4 == 0
    },
    **{f"attention {sizes}": functools.partial(_attention, *sizes) for sizes in _ATTENTION + _MORE_ATTENTION},
    **{
        f"{kind} {sizes}": functools.partial(_linear, *sizes, kind)
        for sizes, kind in itertools.product(_PRODUCTS + _MORE_PRODUCTS, ("linear", "no bias", "addmm"))
    },
}
_HAVE_PRODUCTS = "attention", "linear", "no bias", "addmm"
CASES = [
    f"{name}/{fmt}"
    for name, fmt in itertools.product(OPERATORS, DTYPES)
    if fmt != "fp32" or not name.startswith(_HAVE_PRODUCTS)
]


def run_operator(case, device="cpu", around=lambda function: function):
    name, fmt = case.split("/")
    return around(OPERATORS[name])(drawing(case, DTYPES[fmt], device))


class Run(NamedTuple):
    """One of Hugging Face's models, unchanged, with two layers and random weights."""

    model: str
    heads: int
    head_width: int
    tokens: int
    seed: int

    def __str__(self):
        return f"{self.model} {self.heads}x{self.head_width}, {self.tokens} tokens, seed {self.seed}"

    def build(self, dtype=torch.bfloat16):
        import transformers

        width = self.heads * self.head_width
        sizes = {"hidden_size": width, "num_attention_heads": self.heads, "num_hidden_layers": 2}
        inner = {"bert": 4 * width, "llama": math.ceil(8 * width / 3 / 256) * 256}  # as their makers chose it
        if self.model in inner:
            sizes["intermediate_size"] = inner[self.model]
        config = transformers.AutoConfig.for_model(
            self.model, vocab_size=1000, bos_token_id=1, eos_token_id=2, **sizes
        )
        model = transformers.AutoModel.from_config(config, dtype=dtype).eval().requires_grad_(False)
        draw = drawing(self.seed, dtype, "cpu")
        for name, x in sorted(model.named_parameters()):
            is_gain = x.ndim == 1 and name.endswith("weight")
            x.copy_(draw(*x.shape, scale=0.1 if x.ndim == 1 else width**-0.5, mean=float(is_gain)))
        return model, torch.tensor(np.random.default_rng(self.seed).integers(1000, size=(1, self.tokens)))


def draw_runs(seed, count=30):
    """Widths from 256 to 1,024, and 16 to 512 tokens. Short inputs are as likely as long ones."""
    random = np.random.default_rng(seed)
    for index in range(count):
        head_width = int(random.choice([32, 64, 64, 80, 96, 128]))
        heads = int(random.integers(math.ceil(256 / head_width), 1024 // head_width + 1))
        tokens = round(16 * 32 ** random.random())
        yield Run(("llama", "gpt2", "bert")[index % 3], heads, head_width, tokens, 100 * seed + index)


RUNS = [*draw_runs(1), *draw_runs(2)]


@torch.no_grad()
def run_model(run, device="cpu", around=lambda model: model):
    model, tokens = run.build()
    return around(model.to(device))(tokens.to(device), use_cache=False).last_hidden_state


def unrecorded(run):
    import precisionlab as pl

    model, tokens = run.build()
    return pl.pytorch.blame(lambda: model(tokens, use_cache=False)[0], progress=False)().unrecorded


REAL_MODEL = "distilbert/distilgpt2"
REAL_LENGTHS = 16, 48, 100, 200


@functools.cache
def real_model(source=REAL_MODEL, dtype=torch.bfloat16):
    """With its real weights, and the tokens of our licence's terms."""
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=dtype).eval()
    licence = (Path(__file__).parents[1] / "LICENSE").read_text("utf-8")
    terms = " ".join(licence[licence.index("Permission") :].split())
    return model, transformers.AutoTokenizer.from_pretrained(source)(terms * 3, return_tensors="pt").input_ids


@torch.no_grad()
def real_logits(length, source=REAL_MODEL, device="cpu", around=lambda model: model):
    model, tokens = real_model(source)
    return around(model.to(device))(tokens[:, :length].to(device), use_cache=False).logits.cpu()
