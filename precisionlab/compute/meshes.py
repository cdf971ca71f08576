"""Run a product's loops on arrays that are sharded over a mesh with explicit axes."""

from collections.abc import Callable
from typing import Any

import jax


def sharded_by_rows(function: Callable[..., Any], rows: Any, *others: Any) -> Any:
    """`function(rows, *others)`, sharded as `rows` is, except along its last axis.

    With explicit axes, JAX would want the sharding of every value in the loops. Here it chooses them itself.
    Every array that `function` uses must be among the arguments.
    """
    shardings = [jax.typeof(x).sharding for x in jax.tree.leaves((rows, others)) if isinstance(x, jax.Array)]
    mesh = next((each.mesh for each in shardings if each.mesh.explicit_axes), None)
    if mesh is None:
        return function(rows, *others)
    result = jax.P(*tuple(shardings[0].spec)[:-1])
    with jax.sharding.use_abstract_mesh(mesh):
        return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=result)(rows, *others)
