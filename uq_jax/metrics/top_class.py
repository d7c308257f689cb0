"""Each row's prediction."""

import jax.numpy as jnp
from jax import Array, lax

_RECOMPUTED = 1e-5


def predict(logits: Array) -> Array:
    """The first index of each row's largest logit, or -1 if the row has no softmax."""
    classes = logits.shape[-1]
    top = lax.stop_gradient(logits).max(-1)
    # `argmax` is several times slower on the CPU, and there `max` can pass over a NaN.
    index = jnp.arange(classes, dtype=jnp.float32)
    fallback = jnp.where(jnp.isnan(logits), -1.0, jnp.inf)
    # The compiler may compute a caller's logits twice, and round them differently for `top`.
    near = top - _RECOMPUTED * (1 + jnp.abs(top))
    fallback = jnp.where(logits >= near[..., None], (classes + index), fallback)
    first = jnp.where(logits >= top[..., None], index, fallback).min(-1)
    first = jnp.where(first >= classes, first - classes, first)
    return jnp.where(jnp.isfinite(top) & jnp.isfinite(first), first, -1).astype(jnp.int32)
