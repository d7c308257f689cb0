"""Accuracy when the least confident predictions are rejected."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.metrics.binning import EDGE_TOLERANCE
from uq_jax.metrics.inputs import average, compiled
from uq_jax.metrics.outcomes import Outcomes, as_outcomes, unless_spoiled
from uq_jax.metrics.ranking import group_ties, rank_quickly, sort_keys


@compiled
def au_arc(logits: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None) -> Array:
    """Area under the accuracy-rejection curve. Higher is better.

    The mean over k = 1..n of the accuracy of the k most confident examples. They are ranked by
    log-odds, which do not saturate, and tied examples share their mean correctness.

    Example:
        >>> logits = np.array([[3.0, 0.0], [1.0, 0.0]])
        >>> float(uq.metrics.au_arc(logits, np.array([0, 1])))
        0.75

    Reference:
        Nadeem et al. (2009), Accuracy-rejection curves, PMLR 8.
    """
    return rejection_area(*as_outcomes(logits, labels, where))


@compiled
def accuracy_rejection_curve(
    logits: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None
) -> tuple[Array, Array]:
    """The share rejected and the accuracy of the rest, on keeping k = 1..N examples.

    Both are `[N]`, and NaN past the number of examples that `where` keeps.
    """
    outcomes, where = as_outcomes(logits, labels, where)
    shared = rank_quickly(outcomes.log_odds, outcomes.correct == 1, where).shared_hits
    kept = jnp.arange(1, where.size + 1)
    kept = jnp.where(kept <= where.sum(), kept, jnp.nan)
    accuracy = unless_spoiled(jnp.cumsum(shared) / kept, outcomes.correct, where)
    return 1 - kept / where.sum(), accuracy


@compiled
def accuracy_confidence_curve(
    logits: ArrayLike, labels: ArrayLike, *, num_points: int = 101, where: ArrayLike | None = None
) -> tuple[Array, Array, Array]:
    """Thresholds from 0 to 1, with the accuracy and count of the examples at least that confident.

    The curve moves with the temperature, so compare models by `accuracy_rejection_curve`.
    """
    outcomes, where = as_outcomes(logits, labels, where)

    def above(threshold: Array) -> tuple[Array, Array]:
        kept = where & ~(outcomes.confidence < threshold * (1 - EDGE_TOLERANCE))
        return average(outcomes.correct, kept), kept.sum()

    thresholds = jnp.linspace(0, 1, num_points, dtype=jnp.float32)
    return thresholds, *lax.map(above, thresholds)


def rejection_area(outcomes: Outcomes, where: Array) -> Array:
    shared = rank_quickly(outcomes.log_odds, outcomes.correct == 1, where).shared_hits
    # The example at rank i counts 1/k towards each accuracy at k >= i.
    weights = lax.cumsum(_inverse_ranks(where), reverse=True)
    return unless_spoiled((shared * weights).sum() / where.sum(), outcomes.correct, where)


def rejection_area_influence(outcomes: Outcomes, where: Array) -> Array:
    """A value for each example whose mean is `au_arc`, and whose bootstrap is its to first order.

    Weighing an example more repeats the accuracy at its own rank, and pulls the accuracy at each
    later rank k towards its correctness by 1/k.
    """
    keys, order = lax.sort_key_val(sort_keys(outcomes.log_odds, where) >> 1, jnp.arange(where.size))
    correct = jnp.where(where, outcomes.correct, 0)[order]
    ranking = group_ties(keys, correct == 1, where)
    inverse_ranks = _inverse_ranks(where)
    accuracy = jnp.cumsum(ranking.shared_hits) * inverse_ranks

    def over_ties(values: Array) -> Array:
        totals = jnp.zeros_like(values).at[ranking.group].add(values)
        return (totals / jnp.maximum(ranking.size, 1))[ranking.group]

    weights = over_ties(lax.cumsum(inverse_ranks, reverse=True))
    baseline = over_ties(accuracy - lax.cumsum(accuracy * inverse_ranks, reverse=True))
    influence = jnp.zeros_like(correct).at[order].set(correct * weights + baseline)
    return unless_spoiled(influence, outcomes.correct, where)


def _inverse_ranks(where: Array) -> Array:
    ranks = jnp.arange(1, where.size + 1)
    return jnp.where(ranks <= where.sum(), 1 / ranks.astype(jnp.float32), 0)
