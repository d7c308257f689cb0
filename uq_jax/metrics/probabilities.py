"""Between probabilities and logits, for one model and for an ensemble."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.metrics.distributions import warn_of_missing_mass
from uq_jax.metrics.inputs import are_concrete, as_array, compiled
from uq_jax.metrics.layouts import both_classes, padded
from uq_jax.metrics.top_class import predict


def from_probs(probs: ArrayLike) -> Array:
    """Logits for probabilities: `log p`, with a zero as `-inf`.

    Every function here takes logits and never guesses from their range. Probabilities passed
    without this conversion are read as logits, and look underconfident.

    Args:
        probs: `[..., C]`, or lists of unequal lengths. Scores renormalise each row, so a plain call
            warns of one that is further from a sum of 1 than rounding explains. In a plain call,
            `[N]` and `[N, 1]` are a binary model's probabilities of class 1, unless that `[N]`
            sums to exactly 1 and so is one example's row.

    Returns:
        Float32 logits of the same shape, or `[N, 2]` for a binary model.

    Example:
        >>> uq.from_probs(np.array([1.0, 0.0])).tolist()
        [0.0, -inf]
    """
    probs = as_array(padded(probs, 0.0))
    if are_concrete(probs):
        if _is_binary(values := np.asarray(probs)):
            probs = both_classes(values if values.ndim == 1 else values[..., 0], probs=True)
        else:
            warn_of_missing_mass(values)
    if isinstance(probs, jax.Array):
        return safe_log(probs.astype(jnp.float32))
    # The log comes first, because float32 would round 1e-60 to an impossible class.
    with np.errstate(divide="ignore", invalid="ignore"):
        return jnp.asarray(np.log(probs, dtype=np.float64), jnp.float32)


def _is_binary(probs: np.ndarray) -> bool:
    if probs.ndim != 1:
        return probs.shape[-1:] == (1,)
    return abs(probs.sum(dtype=np.float64) - 1) > (4e-3 if probs.itemsize == 2 else 1e-5)


@compiled
def ensemble_logits(member_logits: ArrayLike) -> Array:
    """The log of the members' mean probability, `log mean_m softmax(logits_m)`.

    Args:
        member_logits: `[M, ..., C]`.

    Returns:
        Float32 log-probabilities `[..., C]`.

    Example:
        >>> members = uq.from_probs(np.array([[0.98, 0.02], [0.3, 0.7], [0.1, 0.9]]))
        >>> [round(float(p), 2) for p in np.exp(uq.ensemble_logits(members))]
        [0.46, 0.54]
    """
    log_probs = log_softmax(member_logits)
    peak = lax.stop_gradient(log_probs.max(0))
    peak = jnp.where(jnp.isfinite(peak), peak, 0)
    return peak + safe_log(jnp.exp(log_probs - peak).mean(0))


def log_softmax(logits: ArrayLike) -> Array:
    """In float32, since half precision must be widened before the softmax."""
    return jax.nn.log_softmax(jnp.asarray(logits, jnp.float32))


def log_add(a: Array, b: Array) -> Array:
    """`log(exp(a) + exp(b))`, whose gradient is finite where both are `-inf`."""
    # Two impossible classes differ by NaN, and must add nothing.
    difference = jnp.where(jnp.isneginf(b), jnp.inf, a - b)
    is_a_larger = difference > 0
    ratio = jnp.exp(jnp.where(is_a_larger, -difference, difference))
    return jnp.where(is_a_larger, a, b) + jnp.log1p(ratio)


def class_log_odds(logits: ArrayLike) -> Array:
    """`log(p / (1 - p))` of every class. In float32 `p` is 1 from 17 on, but this keeps rising."""
    logits = jnp.asarray(logits, jnp.float32)
    top, first = logits.max(-1, keepdims=True), predict(logits)[..., None]
    others = jnp.where(is_top := jnp.arange(logits.shape[-1]) == first, -jnp.inf, logits)
    second = others.max(-1, keepdims=True)
    second = jnp.where(jnp.isneginf(second), top, second)
    # Measured from the second best, the others cannot underflow.
    of_top = top - second - jnp.log(jnp.exp(others - second).sum(-1, keepdims=True))
    odds = jnp.where(is_top, of_top, lesser_log_odds(others - top, of_top))
    return jnp.where(first < 0, jnp.nan, odds)


def lesser_log_odds(gap: Array, of_top: Array) -> Array:
    """Of a class that lies `gap` from the predicted one, whose log-odds are `of_top`."""
    log_probs = gap + jax.nn.log_sigmoid(of_top)
    return log_probs - jnp.log1p(-jnp.minimum(jnp.exp(log_probs), 0.5))


def binary_logits(log_odds: ArrayLike) -> Array:
    """Logits `[..., 2]` of the log-odds of class 1, which may be infinite."""
    odds = jnp.asarray(log_odds, jnp.float32)
    return jnp.stack([jnp.minimum(-odds, 0), jnp.minimum(odds, 0)], -1)


def safe_log(probs: Array) -> Array:
    """`log`, whose gradient at 0 is 0 and not NaN."""
    zero = probs == 0
    return jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1, probs)))


def divide_logits(logits: Array, temperature: Array) -> Array:
    """`logits / temperature`, where an impossible class sends no NaN to the gradient."""
    impossible = jnp.isneginf(logits)
    return jnp.where(impossible, -jnp.inf, jnp.where(impossible, 0, logits) / temperature)
