"""What each example contributes to a score, at any temperature."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from uq_jax.metrics import row_sums
from uq_jax.metrics.inputs import as_examples, logits_dtype
from uq_jax.metrics.row_sums import MAX_MARGIN as MAX_MARGIN
from uq_jax.metrics.row_sums import pick as pick
from uq_jax.metrics.weights import is_kept, is_weighted


class Rows(NamedTuple):
    """The logits, and what is known of each row at every temperature."""

    logits: Array  # [N, C]
    prediction: Array
    offset: Array  # the best other logit, from which the others are measured
    margin: Array  # the top logit minus the best other
    label_gap: Array  # the top logit minus the label's: inf if impossible, NaN if out of range
    correct: Array  # 1 or 0; NaN for a row that cannot be scored


class Outcomes(NamedTuple):
    """One value for each example. Under `jit`, a field that no score reads is not computed."""

    correct: Array
    confidence: Array
    log_odds: Array
    log_likelihood: Array
    brier: Array


class OtherSums(NamedTuple):
    """All that the outcomes need of the class axis, at one inverse temperature `beta`."""

    log_total: Array  # of the weights exp(beta * (other - best other))
    log_squares: Array  # of their squares


class Survey(NamedTuple):
    """What one read of the logits gives."""

    rows: Rows
    raw: Outcomes
    entropy: Array


def split_at_prediction(logits: Array, labels: Array) -> Rows:
    return survey(logits, labels).rows


def survey(logits: Array, labels: Array) -> Survey:
    logits, labels = jnp.asarray(logits, logits_dtype(logits)), jnp.asarray(labels, jnp.int32)
    return read_survey(row_sums.survey(logits, labels), labels, logits.shape[-1], logits)


def read_survey(fields: Sequence[Array], labels: Array, classes: int, logits: Array) -> Survey:
    """From the results of `row_sums.survey`."""
    prediction, first, second, at_label, total, squares, gap_sum = fields
    is_valid = (prediction >= 0) & (labels >= 0) & (labels < classes)
    rows = Rows(
        logits,
        prediction.astype(jnp.int32),
        row_sums.offset_of(first, second),
        margin=jnp.where(first - second < MAX_MARGIN, first - second, MAX_MARGIN),
        label_gap=jnp.where(is_valid, first - at_label, jnp.nan),
        correct=jnp.where(is_valid, prediction == labels, jnp.nan).astype(jnp.float32),
    )
    sums = _logs(total, squares)
    raw = outcomes_at(rows, 1.0, sums)
    # The entropy of "the prediction or not", and then that among the other classes.
    odds = raw.log_odds
    among = sums.log_total - gap_sum / at_least_one(total) - jax.nn.log_sigmoid(-odds)
    entropy = jax.nn.sigmoid(-odds) * among - raw.confidence * jax.nn.log_sigmoid(odds)
    return Survey(rows, raw, entropy)


def other_moments(rows: Rows, beta: ArrayLike, squares: bool) -> tuple[Array, ...]:
    """`row_sums.moments`, at one `beta` or one for each row."""
    betas = jnp.broadcast_to(jnp.asarray(beta, jnp.float32), rows.offset.shape)
    return row_sums.moments(rows.logits, rows.prediction, rows.offset, betas, squares=squares)


def other_sums(rows: Rows, beta: ArrayLike) -> OtherSums:
    moments = other_moments(rows, beta, squares=True)
    return _logs(moments[0], moments[5])


def _logs(total: Array, squares: Array) -> OtherSums:
    return OtherSums(jnp.log(at_least_one(total)), jnp.log(at_least_one(squares)))


def at_least_one(total: Array) -> Array:
    """The best other class weighs 1, so only a row with one possible class has a total of 0."""
    return jnp.where(total == 0, 1, total)


def outcomes_at(rows: Rows, beta: ArrayLike, sums: OtherSums) -> Outcomes:
    log_odds = jnp.where(jnp.isnan(rows.label_gap), jnp.nan, beta * rows.margin - sums.log_total)
    confidence, complement = jax.nn.sigmoid(log_odds), jax.nn.sigmoid(-log_odds)
    impossible = jnp.isinf(rows.label_gap)
    log_likelihood = jax.nn.log_sigmoid(log_odds) - beta * jnp.where(impossible, 0, rows.label_gap)
    log_likelihood = jnp.where(impossible, -jnp.inf, log_likelihood)
    other_squares = complement**2 * jnp.exp(sums.log_squares - 2 * sums.log_total)
    brier = other_squares + jnp.where(
        rows.correct == 1, complement**2, 1 + confidence**2 - 2 * jnp.exp(log_likelihood)
    )
    correct = jnp.broadcast_to(rows.correct, log_odds.shape)
    return Outcomes(correct, confidence, log_odds, log_likelihood, brier)


def row_outcomes(rows: Rows, beta: ArrayLike = 1.0) -> Outcomes:
    return outcomes_at(rows, beta, other_sums(rows, beta))


def as_outcomes(
    logits: ArrayLike, labels: ArrayLike, where: ArrayLike | None, weights: ArrayLike | None = None
) -> tuple[Outcomes, Array]:
    """The outcomes of a public function's arguments, and their flat mask or weights."""
    logits, labels, where = as_examples(logits, labels, where, weights)
    return survey(logits, labels).raw, where


def floored(log_likelihood: Array, floor: float | None) -> Array:
    """Scores an impossible label at probability `floor`, and changes no other value."""
    if floor is None:
        return log_likelihood
    return jnp.where(jnp.isneginf(log_likelihood), jnp.log(floor), log_likelihood)


def unless_spoiled(score: Array, values: Array, where: Array) -> Array:
    """NaN if a kept value or weight is NaN, or none is kept. Sorting and `max` would hide that."""
    if is_weighted(where):
        values, where = values + where, is_kept(where)
    return jnp.where(where.any() & ~(jnp.isnan(values) & where).any(), score, jnp.nan)
