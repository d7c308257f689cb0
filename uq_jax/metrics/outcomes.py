"""What each example contributes to a score, at any temperature.

A row of logits is split into one class, its pivot, and the others. Measured from the best of
the others, nothing overflows or saturates, however confident the row is.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.metrics.blocks import is_tall_and_narrow, map_rows
from uq_jax.metrics.exponential import decay
from uq_jax.metrics.inputs import as_examples
from uq_jax.metrics.top_class import predict
from uq_jax.metrics.weights import is_kept, is_weighted

# The margin of the only possible class. It is finite, so that it can be multiplied by zero.
MAX_MARGIN = 1e30
_ABSENT = -1e37

T = TypeVar("T")


class Rows(NamedTuple):
    """The logits, and what is known of each row at every temperature."""

    logits: Array  # [N, C]
    pivot: Array
    offset: Array  # the best other logit, from which the others are measured
    margin: Array  # the pivot's logit minus the best other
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


def split_at_prediction(logits: Array, labels: Array) -> Rows:
    return survey(logits, labels)[0]


def survey(logits: Array, labels: Array) -> tuple[Rows, Outcomes, Array]:
    """The rows, their raw outcomes and their entropies, from one read of the logits."""

    def of_block(logits: Array, labels: Array) -> tuple[Rows, OtherSums, Array]:
        pivot = predict(logits)
        best_other = _without_pivot(logits, pivot).max(-1)
        rows = _rows(logits, best_other, pivot, pick(logits, pivot), labels, pick(logits, labels))
        gaps = _held(others_of(logits, pivot, rows.offset))
        weights = decay(gaps)
        return rows._replace(logits=None), _sums(weights), (weights * gaps).sum(-1)

    rows, sums, moment = map_rows(of_block, logits, labels)
    rows = rows._replace(logits=logits)
    raw = outcomes_at(rows, 1.0, sums)
    # The entropy of "pivot or not", and then that among the others.
    doubt, odds = jax.nn.sigmoid(-raw.log_odds), raw.log_odds
    among = sums.log_total - moment * jnp.exp(-sums.log_total) - jax.nn.log_sigmoid(-odds)
    return rows, raw, doubt * among - raw.confidence * jax.nn.log_sigmoid(odds)


def others_of(logits: Array, pivot: Array, offset: Array) -> Array:
    """`[N, C]`, at most 0. The pivot and impossible classes are far below that."""
    return _without_pivot(logits, pivot) - offset[:, None]


def map_others(function: Callable[..., T], rows: Rows, *more: Array) -> T:
    """`function(others, *more)`. They are made a block at a time, and never stored."""

    def of_block(logits: Array, pivot: Array, offset: Array, *more: Array) -> T:
        return function(others_of(logits, pivot, offset), *more)

    return map_rows(of_block, rows.logits, rows.pivot, rows.offset, *more)


def _without_pivot(logits: Array, pivot: Array) -> Array:
    return _as_others(logits, jnp.arange(logits.shape[-1]) == pivot[:, None])


def _as_others(logits: Array, is_pivot: Array) -> Array:
    others = jnp.where(is_pivot | (logits < _ABSENT), _ABSENT, logits)
    return jnp.where(jnp.isnan(logits), jnp.inf, others)


def _rows(
    logits: Array, best_other: Array, pivot: Array, own: Array, labels: Array, at_label: Array
) -> Rows:
    top = jnp.where(own >= best_other, own, best_other)
    has_softmax = (top > _ABSENT) & (top < jnp.inf) & (pivot >= 0)
    valid = has_softmax & (labels >= 0) & (labels < logits.shape[-1])
    has_others = own - best_other < MAX_MARGIN
    return Rows(
        logits,
        pivot,
        offset=jnp.where(has_others, best_other, lax.stop_gradient(own)),
        margin=jnp.where(has_others, jnp.maximum(own - best_other, -MAX_MARGIN), MAX_MARGIN),
        label_gap=jnp.where(valid, top - at_label, jnp.nan),
        correct=jnp.where(valid, pivot == labels, jnp.nan).astype(jnp.float32),
    )


def pick(values: Array, index: Array) -> Array:
    return jnp.take_along_axis(values, index[..., None], -1, mode="clip")[..., 0]


def other_sums(rows: Rows, beta: ArrayLike) -> OtherSums:
    def of_block(others: Array, beta: Array) -> OtherSums:
        return _sums(decay(_held(beta[:, None] * others)))

    return map_others(of_block, rows, jnp.full_like(rows.margin, beta))


def _held(gaps: Array) -> Array:
    """Where the weight is 0 anyway, so that an absent class has no infinite derivative."""
    return jnp.where(gaps < -128, -128, gaps)


def _sums(weights: Array) -> OtherSums:
    return OtherSums(*(jnp.log(at_least_one(w.sum(-1))) for w in (weights, weights * weights)))


def at_least_one(total: Array) -> Array:
    """The best other class weighs 1, so only a row with one possible class has a total of 0."""
    return jnp.where(total == 0, 1, total)


def outcomes_at(rows: Rows, beta: ArrayLike, sums: OtherSums) -> Outcomes:
    log_odds = jnp.where(jnp.isnan(rows.label_gap), jnp.nan, beta * rows.margin - sums.log_total)
    confidence, doubt = jax.nn.sigmoid(log_odds), jax.nn.sigmoid(-log_odds)
    # The log-probability of the top class, whether that is the pivot or the best other.
    log_top = jax.nn.log_sigmoid(jnp.where(rows.margin >= 0, log_odds, -log_odds))
    log_top -= jnp.where(rows.margin >= 0, 0, sums.log_total)
    impossible = jnp.isinf(rows.label_gap)
    log_likelihood = log_top - beta * jnp.where(impossible, 0, rows.label_gap)
    log_likelihood = jnp.where(impossible, -jnp.inf, log_likelihood)
    other_squares = doubt**2 * jnp.exp(sums.log_squares - 2 * sums.log_total)
    brier = other_squares + jnp.where(
        rows.correct == 1, doubt**2, 1 + confidence**2 - 2 * jnp.exp(log_likelihood)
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
    if is_tall_and_narrow(logits):
        return _outcomes_by_column(logits, labels), where
    return survey(logits, labels)[1], where


def _outcomes_by_column(logits: Array, labels: Array) -> Outcomes:
    """Each reduction over the classes is written out, so that all of it fuses into one loop."""
    columns = [logits[:, index] for index in range(logits.shape[-1])]
    top = reduce(jnp.maximum, lax.stop_gradient(columns))
    pivot, own, at_label = jnp.full(top.shape, -1), top, top
    for index, column in reversed(list(enumerate(columns))):
        pivot, own = jnp.where(column == top, index, pivot), jnp.where(column == top, column, own)
        at_label = jnp.where(labels == index, column, at_label)
    others = [_as_others(column, pivot == index) for index, column in enumerate(columns)]
    best_other = reduce(jnp.maximum, lax.stop_gradient(others))
    rows = _rows(logits, best_other, pivot, own, labels, at_label)
    weights = [decay(other - best_other) for other in others]
    sums = OtherSums(jnp.log(sum(weights)), jnp.log(sum(weight * weight for weight in weights)))
    return outcomes_at(rows, 1.0, sums)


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
