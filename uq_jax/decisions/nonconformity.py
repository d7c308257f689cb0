"""How badly each class fits a prediction. A set holds the classes up to a threshold.

The scores rise with the papers', but lie near 0 where those would round to 1 in float32.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from uq_jax.metrics.blocks import map_rows
from uq_jax.metrics.outcomes import pick
from uq_jax.metrics.ranking import sort_keys
from uq_jax.metrics.top_class import predict

# Up to here, comparing all pairs of classes is quicker than sorting each row.
_MAX_COMPARED = 256


def lac(logits: Array) -> Array:
    """`[N, C]`: `-log p`, which is exact near 0 too."""
    gaps, lesser = below_top(logits)
    return jnp.log1p(lesser)[:, None] - gaps


def aps(logits: Array, draws: Array) -> Array:
    """`[N, C]`: the probability of all classes up to each, minus 1. Ties go in index order.

    The share `draws` `[N]` of a class's own probability is left out.
    """
    probs = jax.nn.softmax(logits)
    return -_after(logits, probs) - draws[:, None] * probs


def aps_of_label(logits: Array, labels: Array, draws: Array) -> Array:
    probs = jax.nn.softmax(logits)
    later = jnp.where(_follow_label(logits, labels), probs, 0).sum(-1)
    return -later - draws * pick(probs, labels)


def ranks(logits: Array) -> Array:
    """`[N, C]`, from 1."""
    return logits.shape[-1] - _after(logits, jnp.ones_like(logits))


def rank_of_label(logits: Array, labels: Array) -> Array:
    return logits.shape[-1] - jnp.where(_follow_label(logits, labels), 1.0, 0).sum(-1)


def _follow_label(logits: Array, labels: Array) -> Array:
    own, places = pick(logits, labels)[:, None], jnp.arange(logits.shape[-1]) - labels[:, None]
    return ((places < 0) & (logits < own)) | ((places > 0) & (logits <= own))


def _after(logits: Array, values: Array) -> Array:
    """For each class, the sum of the values of those that rank after it."""
    keys, classes = sort_keys(logits, jnp.ones((), bool)), logits.shape[-1]
    if classes > _MAX_COMPARED or jax.default_backend() != "cpu":
        order = jnp.argsort(keys, stable=True)
        ordered = jnp.pad(jnp.take_along_axis(values, order, -1)[:, 1:], ((0, 0), (0, 1)))
        totals = lax.cumsum(ordered, axis=1, reverse=True)
        return jnp.take_along_axis(totals, jnp.argsort(order), -1)
    return map_rows(_by_comparing, keys, values, size=2**15)


def _by_comparing(keys: Array, values: Array) -> Array:
    keys, values, index = keys.T, values.T, jnp.arange(keys.shape[1])[:, None]

    def add(other: Array, total: Array) -> Array:
        return total + jnp.where(keys[other][None] + (other > index) > keys, values[other][None], 0)

    return lax.fori_loop(0, len(keys), add, jnp.zeros_like(values), unroll=min(len(keys), 20)).T


def below_top(logits: Array) -> tuple[Array, Array]:
    """Each logit minus the top one, and the summed weight of all classes but that."""
    # By its index, since the compiler may round a caller's logits otherwise for `max`.
    is_top = jnp.arange(logits.shape[-1]) == predict(logits)[:, None]
    gaps = logits - logits.max(-1, keepdims=True)
    return jnp.where(is_top, 0, gaps), jnp.where(is_top, 0, jnp.exp(gaps)).sum(-1)
