"""The sums over a row's classes, as formulas. On the CPU the native kernel computes them.

A row is split into its predicted class and the others. Measured from the best of the others,
nothing overflows or saturates, however confident the row is. Each function takes logits `[N, C]`
in float32, float16 or bfloat16, int32 classes and float32 numbers, and returns float32 `[N]`.
"""

import jax.numpy as jnp
from jax import Array

from uq_jax.metrics.top_class import predict
from uq_jax.native.call import native

# The margin of the only possible class. It is finite, so that it can be multiplied by zero.
MAX_MARGIN = 1e30
# `octave_totals` doubles each inverse temperature to this many values.
OCTAVES = 5


@native("top_class")
def top_class(logits: Array) -> tuple[Array, Array]:
    """The prediction and its probability. A row without a softmax gets -1 and NaN."""
    logits = logits.astype(jnp.float32)
    total = jnp.exp(logits - logits.max(-1, keepdims=True)).sum(-1)
    return predict(logits).astype(jnp.float32), 1 / total


@native("survey")
def survey(logits: Array, labels: Array) -> tuple[Array, ...]:
    """The prediction; its logit, the second best and the label's; and three sums.

    They are of `w`, `w^2` and `w * gap` over the other classes, where `w = exp(gap)`.
    """
    logits = logits.astype(jnp.float32)
    prediction = predict(logits)
    first = pick(logits, prediction)
    second = jnp.where(_is_class(logits, prediction), -jnp.inf, logits).max(-1)
    gaps = _scaled_gaps(logits, prediction, offset_of(first, second), 1.0)
    weights = jnp.exp(gaps)
    sums = weights.sum(-1), (weights**2).sum(-1), (weights * gaps).sum(-1)
    return prediction.astype(jnp.float32), first, second, pick(logits, labels), *sums


@native("moments")
def moments(
    logits: Array, prediction: Array, offset: Array, beta: Array, *, squares: bool
) -> tuple[Array, ...]:
    """The sums of `w t^k` for k = 0..4, and with `squares` those of `w^2 t^k` after them.

    Here `t = beta * gap` and `w = exp(t)`, and each row has its own `beta`.
    """
    t = _scaled_gaps(logits, prediction, offset, beta[:, None])
    weights = [jnp.exp(t), jnp.exp(t) ** 2] if squares else [jnp.exp(t)]
    return tuple((w * t**k).sum(-1) for w in weights for k in range(5))


@native("octave_totals")
def octave_totals(
    logits: Array, prediction: Array, offset: Array, betas: Array
) -> tuple[Array, ...]:
    """The sums of `exp(beta * gap)` at each of `betas`, then at twice each, and so on."""
    weights = [jnp.exp(_scaled_gaps(logits, prediction, offset, beta)) for beta in betas]
    return tuple((w ** (2**octave)).sum(-1) for octave in range(OCTAVES) for w in weights)


def offset_of(first: Array, second: Array) -> Array:
    """The logit that the other classes are measured from: the best of them, if any is possible."""
    return jnp.where(first - second < MAX_MARGIN, second, first)


def pick(values: Array, index: Array) -> Array:
    return jnp.take_along_axis(values, index[..., None], -1, mode="clip")[..., 0]


def _is_class(logits: Array, index: Array) -> Array:
    return jnp.arange(logits.shape[-1]) == index[:, None]


def _scaled_gaps(logits: Array, prediction: Array, offset: Array, beta: Array | float) -> Array:
    """At most 0. The prediction and impossible classes get a finite gap whose weight is 0."""
    gaps = logits.astype(jnp.float32) - offset[:, None]
    gaps = beta * jnp.where(_is_class(logits, prediction) | (gaps < -1e37), -1e37, gaps)
    return jnp.where(gaps < -128, -128, gaps)
