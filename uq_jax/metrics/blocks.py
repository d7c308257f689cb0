"""Row-wise work on large arrays, a block at a time."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

T = TypeVar("T")

_BLOCK_ELEMENTS = 2**19


def map_rows(
    function: Callable[..., T], matrix: Array, *others: Any, size: int = _BLOCK_ELEMENTS
) -> T:
    """`function(matrix, *others)`, whose arguments and results all have a row for each example.

    The CPU compiler stores the intermediates of a reduction, so that a large input would need
    several copies of its own size. Accelerators fuse them, and need no blocks.
    """
    arguments = (matrix, *others)
    rows, block = len(matrix), max(size // matrix.shape[-1], 1)
    if rows <= 4 * block or jax.default_backend() != "cpu":
        return function(*arguments)

    def fill(index: int, results: T) -> T:
        # Slices are clamped, so the last block overlaps the one before it.
        start = index * block
        part = function(
            *jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, block), arguments)
        )
        return jax.tree.map(
            lambda x, y: lax.dynamic_update_slice_in_dim(x, y, start, 0), results, part
        )

    # Inside `shard_map`, the results must vary over the arguments' devices from the start.
    like = matrix[0, 0]
    shapes = jax.eval_shape(function, *arguments)
    blank = jax.tree.map(lambda leaf: jnp.zeros_like(like, leaf.dtype, leaf.shape), shapes)
    return lax.fori_loop(0, -(-rows // block), fill, blank)
