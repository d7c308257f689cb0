"""Accuracy when the least confident predictions are rejected."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.metrics.binning import EDGE_TOLERANCE
from uq_jax.metrics.inputs import average, compiled
from uq_jax.metrics.outcomes import Outcomes, as_outcomes, unless_spoiled
from uq_jax.metrics.ranking import Ranking, group_ties, rank_quickly, sort_keys, sort_with_order
from uq_jax.metrics.weights import (
    as_counts,
    is_kept,
    is_weighted,
    nonzero,
    restrict,
    running_totals,
)

# This many terms of a harmonic sum are added one by one. Its series then holds to float32.
_EXACT_TERMS = 4


@compiled
def au_arc(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """Area under the accuracy-rejection curve. Higher is better.

    The mean over k = 1..n of the accuracy of the k most confident examples. They are ranked by
    log-odds, which do not saturate, and tied examples share their mean correctness.

    Args:
        logits: `[..., C]`. Convert probabilities with `from_probs`.
        labels: `[...]` integers in `[0, C)`.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A scalar in `[0, 1]`, or NaN if no example is left.

    Example:
        >>> logits = np.array([[3.0, 0.0], [1.0, 0.0]])
        >>> float(uq.metrics.au_arc(logits, np.array([0, 1])))
        0.75

    Reference:
        Nadeem et al. (2009), Accuracy-rejection curves, PMLR 8.
    """
    return rejection_area(*as_outcomes(logits, labels, where, weights))


@compiled
def accuracy_rejection_curve(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array]:
    """The share rejected and the accuracy of the rest, on keeping the k = 1..N most confident.

    Args:
        logits: `[..., C]`. Convert probabilities with `from_probs`.
        labels: `[...]` integers in `[0, C)`.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Both results are then by weight, with a point for each row.

    Returns:
        The share rejected and the accuracy, both `[N]`. They are NaN past the rows that count.

    Example:
        >>> logits = uq.from_probs(np.array([[0.9, 0.1], [0.7, 0.3]]))
        >>> [x.tolist() for x in uq.metrics.accuracy_rejection_curve(logits, np.array([0, 1]))]
        [[0.5, 0.0], [1.0, 0.5]]

    Reference:
        Nadeem et al. (2009), Accuracy-rejection curves, PMLR 8.
    """
    return rejection_curve(*as_outcomes(logits, labels, where, weights))


@compiled
def accuracy_confidence_curve(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    num_points: int = 101,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array, Array]:
    """Thresholds from 0 to 1, with the accuracy and count of the examples at least that confident.

    The curve moves with the temperature, so compare models by `accuracy_rejection_curve`.

    Args:
        logits: `[..., C]`. Convert probabilities with `from_probs`.
        labels: `[...]` integers in `[0, C)`.
        num_points: Number of equally spaced thresholds.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        The thresholds, accuracies and counts, each `[num_points]`. An accuracy of no examples is
        NaN.
    """
    return confidence_curve(*as_outcomes(logits, labels, where, weights), num_points)


def confidence_curve(
    outcomes: Outcomes, where: Array, num_points: int = 101
) -> tuple[Array, Array, Array]:
    def above(threshold: Array) -> tuple[Array, Array]:
        kept = restrict(where, ~(outcomes.confidence < threshold * (1 - EDGE_TOLERANCE)))
        return average(outcomes.correct, kept), kept.sum()

    thresholds = jnp.linspace(0, 1, num_points, dtype=jnp.float32)
    return thresholds, *lax.map(above, thresholds)


def rejection_curve(outcomes: Outcomes, where: Array) -> tuple[Array, Array]:
    """A point for each kept row. The rows of a tie take equal steps, so their order is nothing."""
    ranking = rank_quickly(outcomes.log_odds, outcomes.correct == 1, where)
    rows = jnp.arange(1, where.size + 1)
    in_use = rows <= is_kept(where).sum()
    kept, hits = rows, ranking.shared_hits
    if is_weighted(where):
        tied = jnp.zeros_like(rows).at[ranking.group].add(in_use)
        steps = (ranking.size / nonzero(tied))[ranking.group]
        kept, hits = jnp.cumsum(steps), hits * steps
    kept = jnp.where(in_use, kept, jnp.nan)
    accuracy = unless_spoiled(jnp.cumsum(hits) / kept, outcomes.correct, where)
    return jnp.maximum(1 - kept / where.sum(), 0), accuracy


def rejection_area(outcomes: Outcomes, where: Array) -> Array:
    where = as_counts(where)
    ranking = rank_quickly(outcomes.log_odds, outcomes.correct == 1, where)
    if is_weighted(where):
        ties = _ties(ranking)
        areas = ranking.hits + ties.surplus * ranking.size * ties.inverse_rank
    else:
        # The example at rank i counts 1/k towards each accuracy at k >= i.
        areas = ranking.shared_hits * lax.cumsum(_inverse_ranks(where), reverse=True)
    return unless_spoiled(areas.sum() / where.sum(), outcomes.correct, where)


def rejection_area_influence(outcomes: Outcomes, where: Array) -> Array:
    """A value for each example whose mean is `au_arc`, and whose bootstrap is its to first order.

    Weighing an example more repeats the accuracy at its own rank, and pulls the accuracy at each
    later rank k towards its correctness by 1/k. With weights, their mean is a weighted one.
    """
    where = as_counts(where)
    keys, order = sort_with_order(sort_keys(outcomes.log_odds, where) >> 1)
    correct = jnp.where(is_kept(where), outcomes.correct, 0)[order]
    if is_weighted(where):
        slope, baseline = _influence_of_ties(group_ties(keys, correct == 1, where[order]))
    else:
        slope, baseline = _influence_of_ranks(group_ties(keys, correct == 1, where), where)
    influence = jnp.zeros_like(correct).at[order].set(correct * slope + baseline)
    return unless_spoiled(influence, outcomes.correct, where)


def _influence_of_ranks(ranking: Ranking, where: Array) -> tuple[Array, Array]:
    inverse_ranks = _inverse_ranks(where)
    accuracy = jnp.cumsum(ranking.shared_hits) * inverse_ranks

    def over_ties(values: Array) -> Array:
        totals = jnp.zeros_like(values).at[ranking.group].add(values)
        return (totals / nonzero(ranking.size))[ranking.group]

    slope = over_ties(lax.cumsum(inverse_ranks, reverse=True))
    return slope, over_ties(accuracy - lax.cumsum(accuracy * inverse_ranks, reverse=True))


def _influence_of_ties(ranking: Ranking) -> tuple[Array, Array]:
    """`_influence_of_ranks` in closed form, where a row spans any number of ranks."""
    ties = _ties(ranking)

    def pull(per_rank: Array) -> Array:
        """The mean over a tie's ranks i of `sum_{k >= i} value_k - i * value_i`."""
        later = lax.cumsum(jnp.pad(per_rank * ranking.size, (0, 1)), reverse=True)[1:]
        return (later - ties.before * per_rank)[ranking.group]

    accuracy_by_rank = ties.accuracy * ties.inverse_rank + ties.surplus * ties.inverse_square
    return 1 + pull(ties.inverse_rank), -pull(accuracy_by_rank)


class _Ties(NamedTuple):
    """At a rank k within a tie, the accuracy of the first k is `accuracy + surplus / k`."""

    before: Array  # the examples that are more confident
    accuracy: Array
    surplus: Array
    inverse_rank: Array  # the mean of 1 / k over its ranks
    inverse_square: Array  # of 1 / k^2


def _ties(ranking: Ranking) -> _Ties:
    size, hits = ranking.size, ranking.hits
    before, accuracy = running_totals(size)[:-1], hits / nonzero(size)
    inverse_rank, slope = jax.jvp(
        lambda start: _mean_inverse_rank(start, nonzero(size)), (before,), (jnp.ones_like(before),)
    )
    surplus = running_totals(hits)[:-1] - accuracy * before
    return _Ties(before, accuracy, surplus, inverse_rank, -slope)


def _mean_inverse_rank(before: Array, size: Array) -> Array:
    """The mean of `1 / k` for k from `before + 1` to `before + size`, which need not be whole.

    It is a difference of digammas, written so that nothing cancels.
    """
    first = sum(1 / (before + k) / (before + size + k) for k in range(1, _EXACT_TERMS + 1))
    start = before + _EXACT_TERMS + 0.5
    near, far = 1 / start, 1 / (start + size)
    series = near * far * (near + far) * (1 / 24 - 7 / 960 * (near**2 + far**2))
    ratio = jnp.maximum(size * near, 1e-10)
    return first + near * jnp.log1p(ratio) / ratio - series


def _inverse_ranks(where: Array) -> Array:
    ranks = jnp.arange(1, where.size + 1)
    return jnp.where(ranks <= where.sum(), 1 / ranks.astype(jnp.float32), 0)
