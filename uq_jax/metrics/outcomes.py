"""What each example contributes to a score, at any temperature.

A row of logits is split into its top class and the rest, its rivals. Measured from the best
rival, nothing overflows or saturates, however confident the row is.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.metrics.inputs import as_examples

# The lead of a class with no possible rival. It is finite, so that it can be multiplied by zero.
UNRIVALLED = 1e30


class Rows(NamedTuple):
    """Logits, in the form that does not depend on the temperature."""

    rivals: Array  # [N, C] logits less the best rival's, with the top class at -inf
    lead: Array  # [N] the top logit less the best rival's
    deficit: Array  # [N] the top logit less the label's; inf for an impossible label
    correct: Array  # [N] 1 or 0; NaN for a row that cannot be scored


class Outcomes(NamedTuple):
    """One value for each example. Under `jit`, a field that no score reads is not computed."""

    correct: Array
    confidence: Array
    log_odds: Array
    log_likelihood: Array
    brier: Array


class RivalSums(NamedTuple):
    """All that the outcomes need of the class axis, at one inverse temperature `beta`."""

    log_total: Array  # log sum exp(beta * rivals)
    log_squares: Array  # log sum exp(2 * beta * rivals)


def predict(logits: Array) -> tuple[Array, Array]:
    """Each row's largest logit and its first index, which is -1 if the row has no softmax."""
    classes = logits.shape[-1]
    top = lax.stop_gradient(logits).max(-1)
    # `argmax` is several times slower on the CPU, and there `max` can pass over a NaN.
    index = jnp.arange(classes, dtype=jnp.float32)
    others = jnp.where(jnp.isnan(logits), -1.0, classes)
    first = jnp.where(logits == top[..., None], index, others).min(-1)
    return top, jnp.where(jnp.isfinite(top), first, -1).astype(jnp.int32)


def split_rows(logits: Array, labels: Array) -> Rows:
    classes = logits.shape[-1]
    _, prediction = predict(logits)
    valid = (prediction >= 0) & (labels >= 0) & (labels < classes)
    top = pick(logits, prediction)
    rivals = jnp.where(jnp.arange(classes) == prediction[:, None], -jnp.inf, logits)
    best_rival = lax.stop_gradient(rivals).max(-1)
    rivalled = top - best_rival < UNRIVALLED
    return Rows(
        rivals=rivals - jnp.where(rivalled, best_rival, top)[:, None],
        lead=jnp.where(rivalled, top - best_rival, UNRIVALLED),
        deficit=jnp.where(valid, top - pick(logits, labels), jnp.nan),
        correct=jnp.where(valid, prediction == labels, jnp.nan).astype(jnp.float32),
    )


def pick(values: Array, index: Array) -> Array:
    return jnp.take_along_axis(values, index[..., None], -1, mode="clip")[..., 0]


def scaled_rivals(rows: Rows, beta: ArrayLike) -> Array:
    """`beta * rivals`, held where its exponential is 0 so that powers of it stay finite."""
    beta = jnp.expand_dims(beta, -1)
    return jnp.maximum(beta * jnp.maximum(rows.rivals, -UNRIVALLED), -128.0)


def rival_sums(rows: Rows, beta: ArrayLike) -> RivalSums:
    weights = jnp.exp(scaled_rivals(rows, beta))
    return RivalSums(*(jnp.log(at_least_one(w.sum(-1))) for w in (weights, weights * weights)))


def at_least_one(total: Array) -> Array:
    """The best rival weighs 1, so only an unrivalled row has a total of 0."""
    return jnp.where(total == 0, 1, total)


def outcomes_at(rows: Rows, beta: ArrayLike, sums: RivalSums) -> Outcomes:
    log_odds = jnp.where(jnp.isnan(rows.correct), jnp.nan, beta * rows.lead - sums.log_total)
    confidence, doubt = jax.nn.sigmoid(log_odds), jax.nn.sigmoid(-log_odds)
    impossible = jnp.isinf(rows.deficit)
    log_likelihood = jax.nn.log_sigmoid(log_odds) - beta * jnp.where(impossible, 0, rows.deficit)
    log_likelihood = jnp.where(impossible, -jnp.inf, log_likelihood)
    rival_squares = doubt**2 * jnp.exp(sums.log_squares - 2 * sums.log_total)
    brier = rival_squares + jnp.where(
        rows.correct == 1, doubt**2, 1 + confidence**2 - 2 * jnp.exp(log_likelihood)
    )
    correct = jnp.broadcast_to(rows.correct, log_odds.shape)
    return Outcomes(correct, confidence, log_odds, log_likelihood, brier)


def row_outcomes(rows: Rows, beta: ArrayLike = 1.0) -> Outcomes:
    return outcomes_at(rows, beta, rival_sums(rows, beta))


def as_outcomes(
    logits: ArrayLike, labels: ArrayLike, where: ArrayLike | None
) -> tuple[Outcomes, Array]:
    """The outcomes of a public function's arguments, and their flat mask."""
    logits, labels, where = as_examples(logits, labels, where)
    return row_outcomes(split_rows(logits, labels)), where


def floored(log_likelihood: Array, floor: float | None) -> Array:
    """Scores an impossible label at probability `floor`, and changes no other value."""
    if floor is None:
        return log_likelihood
    return jnp.where(jnp.isneginf(log_likelihood), jnp.log(floor), log_likelihood)


def unless_spoiled(score: Array, values: Array, where: Array) -> Array:
    """NaN if a kept value is NaN or none is kept. Sorting and `max` would hide that."""
    return jnp.where(where.any() & ~(jnp.isnan(values) & where).any(), score, jnp.nan)
