"""Speed on a GPU: python benchmarks/gpu.py"""

import jax
import jax.numpy as jnp
from timing import median_seconds, report

import precisionlab as pl


def main() -> None:
    print(jax.devices()[0].device_kind, "with JAX", jax.__version__)
    a, b = jax.random.uniform(jax.random.key(0), (2, 8192, 8192))
    work = {
        "sliced bracket": lambda: pl.bracket(a, b, "sliced"),
        "two fp32 products": lambda: [jnp.matmul(a, b, precision="highest") for _ in range(2)],
    }
    report("8192 x 8192 x 8192", median_seconds(work, 10))
    interval = pl.bracket(a, b, "sliced")
    print(f"  widest entry: {jnp.max(interval.width / jnp.spacing(interval.lo)):.0f} ulp")

    a, b = a[:2048, :2048], b[:2048, :2048]
    on_cpu = jax.device_put((a, b), jax.devices("cpu")[0])
    work = {
        "native TF32": lambda: jnp.matmul(a, b),
        "emulated on the GPU": lambda: pl.matmul(a, b, precision="tf32"),
    }
    seconds = median_seconds(work, 10)
    seconds |= median_seconds({"emulated on the CPU": lambda: pl.matmul(*on_cpu, precision="tf32")}, 1)
    report("H100 TF32 product, 2048 x 2048 x 2048", seconds)
    chains = {"fp32 chain": lambda: pl.matmul(a, b), "directed bracket": lambda: pl.bracket(a, b)}
    report("Other products of that size, on the GPU", median_seconds(chains, 10))


if __name__ == "__main__":
    main()
