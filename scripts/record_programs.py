"""Record whole JAX programs on a GPU, or measure how close `pl.emulate` comes to the recording.

python scripts/record_programs.py record [FILE]    on a machine with an NVIDIA GPU
python scripts/record_programs.py compare [FILE]   on a CPU; prints the figures in docs/programs.md
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import precisionlab as pl

RECORDING = Path(__file__).parents[1] / "tests" / "data" / "programs.npz"


def mlp_gradient(first: Any, second: Any, x: Any, y: Any) -> Any:
    def loss(first: Any, second: Any) -> Any:
        return jnp.mean((jax.nn.relu(x @ first / 8) @ second / 8 - y) ** 2)

    return jax.grad(loss, (0, 1))(first, second)


def attention(queries: Any, keys: Any, values: Any) -> Any:
    scores = jnp.einsum("hqd,hkd->hqk", queries, keys) / 8
    return jax.nn.softmax(scores) @ values


def convolution(images: Any, kernel: Any) -> Any:
    return lax.conv_general_dilated(
        images, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def recurrent_scan(weights: Any, inputs: Any) -> Any:
    def advance(state: Any, x: Any) -> Any:
        return jnp.tanh(state @ weights / 8 + x), None

    return lax.scan(advance, jnp.zeros_like(inputs[0]), inputs)[0]


def pairwise_distances(x: Any, y: Any) -> Any:
    return jnp.sqrt((x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * x @ y.T)


class Transformer(eqx.Module):
    """One causal block, from Equinox's own layers."""

    embedding: eqx.nn.Embedding
    norms: list[eqx.nn.LayerNorm]
    attention: eqx.nn.MultiheadAttention
    mlp: eqx.nn.MLP
    head: eqx.nn.Linear

    def __init__(self, key: jax.Array, width: int = 32, vocabulary: int = 32) -> None:
        keys = jax.random.split(key, 4)
        self.embedding = eqx.nn.Embedding(vocabulary, width, key=keys[0])
        self.norms = [eqx.nn.LayerNorm(width) for _ in range(2)]
        self.attention = eqx.nn.MultiheadAttention(2, width, key=keys[1])
        self.mlp = eqx.nn.MLP(width, width, 2 * width, 1, jax.nn.gelu, key=keys[2])
        self.head = eqx.nn.Linear(width, vocabulary, key=keys[3])

    def __call__(self, tokens: jax.Array) -> jax.Array:
        x = jax.vmap(self.embedding)(tokens)
        normed = jax.vmap(self.norms[0])(x)
        x = x + self.attention(normed, normed, normed, mask=jnp.tri(len(tokens), dtype=bool))
        x = x + jax.vmap(self.mlp)(jax.vmap(self.norms[1])(x))
        return jax.vmap(self.head)(x)


def next_token_loss(model: Transformer, tokens: jax.Array) -> jax.Array:
    scores = jax.nn.log_softmax(model(tokens[:-1]))
    return -jnp.take_along_axis(scores, tokens[1:, None], 1).mean()


def as_transformer(weights: Any) -> Transformer:
    skeleton = eqx.filter_eval_shape(Transformer, jax.random.key(0))
    shapes, rest = eqx.partition(skeleton, lambda leaf: isinstance(leaf, jax.ShapeDtypeStruct))
    return eqx.combine(jax.tree.unflatten(jax.tree.structure(shapes), weights), rest)


def transformer(tokens: Any, *weights: Any) -> Any:
    return as_transformer(weights)(tokens[:-1])


def transformer_gradient(tokens: Any, *weights: Any) -> Any:
    return eqx.filter_grad(next_token_loss)(as_transformer(weights), tokens)


SHAPES: dict[Callable[..., Any], list[tuple[int, ...]]] = {
    mlp_gradient: [(64, 64), (64, 32), (64, 64), (64, 32)],
    attention: [(2, 32, 64)] * 3,
    convolution: [(2, 8, 8, 32), (3, 3, 32, 32)],
    recurrent_scan: [(64, 64), (8, 16, 64)],
    pairwise_distances: [(64, 64)] * 2,
}
PROGRAMS = [*SHAPES, transformer, transformer_gradient]
# By default XLA may keep a bf16 intermediate in fp32, where the program asks for it to be rounded.
VARIANTS: dict[str, tuple[Any, Any]] = {
    "fp32": (np.float32, None),
    "bf16": (jnp.bfloat16, None),
    "bf16, strict": (jnp.bfloat16, {"xla_allow_excess_precision": False}),
}


def flatten(result: Any) -> np.ndarray:
    return np.concatenate([np.asarray(x, np.float32).ravel() for x in jax.tree.leaves(result)])


def inputs_of(program: Callable[..., Any], recording: Any, dtype: Any = np.float32) -> list[np.ndarray]:
    prefix = f"{program.__name__.removesuffix('_gradient')}/input"
    arrays = [recording[name] for name in sorted(recording) if name.startswith(prefix)]
    return [x.astype(dtype) if x.dtype == np.float32 else x for x in arrays]


def record(file: Path) -> None:
    random = np.random.default_rng(0)
    inputs = {
        program.__name__.removesuffix("_gradient"): [
            random.normal(size=shape).astype(np.float32) for shape in shapes
        ]
        for program, shapes in SHAPES.items()
    }
    weights = jax.tree.leaves(eqx.filter(Transformer(jax.random.key(0)), eqx.is_array))
    inputs["transformer"] = [random.integers(0, 32, 33, np.int32), *map(np.asarray, weights)]
    recording = {f"{name}/input{index:02}": x for name in inputs for index, x in enumerate(inputs[name])}
    for program in PROGRAMS:
        for variant, (dtype, options) in VARIANTS.items():
            result = jax.jit(program, compiler_options=options)(*inputs_of(program, recording, dtype))
            recording[f"{program.__name__}/{variant}"] = flatten(result)

    # Whether a scatter rounds after every update shows in 600 halves: they make 128 if so, else 300.
    halves = jnp.zeros(2, jnp.bfloat16).at[np.zeros(600, int)].add(jnp.full(600, 0.5, jnp.bfloat16))
    recording["scatter_of_halves"] = flatten(halves)
    recording["machine"] = np.array(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}")
    np.savez_compressed(file, **recording)


def distances(
    program: Callable[..., Any], recording: Any, variant: str, **fields: Any
) -> tuple[float, float]:
    """How far plain JAX on the CPU, and then the emulation, lie from the recording, relative to its size."""
    recorded = recording[f"{program.__name__}/{variant}"].astype(np.float64)
    inputs = inputs_of(program, recording, VARIANTS[variant][0])
    with jax.default_device(jax.devices("cpu")[0]):
        plain = jax.jit(program)(*inputs)
    emulated = pl.emulate(program, **fields)(*inputs)
    plain, emulated = (
        np.linalg.norm(flatten(x) - recorded) / np.linalg.norm(recorded) for x in (plain, emulated)
    )
    return float(plain), float(emulated)


def compare(file: Path) -> None:
    recording = np.load(file)
    print(f"Recorded on {recording['machine']}; compared with JAX {jax.__version__}")
    print("| Program | Arguments | Plain CPU | Emulated | Closer by | With ties away |\n" + "|---" * 6 + "|")
    for variant in VARIANTS:
        for program in PROGRAMS:
            plain, emulated = distances(program, recording, variant)
            away = (
                distances(program, recording, variant, operand_rounding="NearestAway")[1]
                if variant == "fp32"
                else None
            )
            ratios = [
                "" if x is None else f"{plain / x:.1f}×" if x else "same bits" for x in (emulated, away)
            ]
            print(
                f"| `{program.__name__}` | {variant} | {plain:.1e} | {emulated:.1e} | {' | '.join(ratios)} |"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("file", type=Path, nargs="?", default=RECORDING)
    arguments = parser.parse_args()
    {"record": record, "compare": compare}[arguments.action](arguments.file)
