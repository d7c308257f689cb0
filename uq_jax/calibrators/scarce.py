"""Classes with too few examples to get parameters of their own.

A fit that is free to treat each class differently learns that a class without examples never
occurs, and nearly so from one or two. Such a class is scarce. The fit then sees only the other
classes, which is the right likelihood for their examples whatever the scarce class's share is.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.metrics.weights import is_kept, is_weighted

ALWAYS_SCARCE_BELOW = 3
NEVER_SCARCE_FROM = 10


@jax.jit
def is_scarce(counts: ArrayLike) -> Array:
    """Bool `[..., C]`, from the number of examples of each class.

    A class is scarce with fewer than three examples. With fewer than ten, it is scarce if it also
    has under half of an even share, so that a small balanced sample is still fitted.
    """
    counts = jnp.asarray(counts, jnp.float32)
    half_share = counts.mean(-1, keepdims=True) / 2
    return counts < jnp.clip(half_share, ALWAYS_SCARCE_BELOW, NEVER_SCARCE_FROM)


@functools.partial(jax.jit, static_argnames="num_classes")
def class_counts(labels: ArrayLike, where: Array, num_classes: int) -> Array:
    """`[C]` examples. Rows of little weight count whole, since each is still an observation."""
    counts = jnp.where(is_kept(where), jnp.maximum(where, 1), 0) if is_weighted(where) else where
    return jax.ops.segment_sum(counts.astype(jnp.float32), labels, num_classes)


def find_scarce(
    labels: ArrayLike, where: Array, num_classes: int, named: Sequence[int] | None
) -> Array:
    """Bool `[C]`: the classes that are `named` or have no example; by default, by `is_scarce`."""
    counts = class_counts(labels, where, num_classes)
    if named is None:
        return is_scarce(counts)
    if not all(0 <= index < num_classes for index in named):
        raise InputError(f"scarce_classes must lie in [0, {num_classes}), but is {named}.")
    return (counts == 0) | np.isin(np.arange(num_classes), named)
