"""How well uncertainty detects mistakes, or out-of-distribution (OOD) examples.

The positive class is the mistake, or the OOD example.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from uq_jax.metrics.inputs import as_mask, compiled
from uq_jax.metrics.outcomes import Outcomes, as_outcomes, unless_spoiled
from uq_jax.metrics.ranking import Ranking, rank
from uq_jax.metrics.weights import is_kept, quantile_rank, running_totals


@compiled
def misclassification_auroc(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The chance that a mistake is less confident than a right prediction; a tie counts half.

    It describes one model. Never rank models by it: each has its own mistakes to detect.

    Args:
        logits: `[..., C]`. Convert probabilities with `from_probs`.
        labels: `[...]` integers in `[0, C)`.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A scalar in `[0, 1]`, or NaN unless both kinds of example occur.

    Example:
        >>> logits = uq.from_probs(np.array([[0.9, 0.1], [0.7, 0.3]]))
        >>> round(float(uq.metrics.misclassification_auroc(logits, np.array([0, 1]))), 3)
        1.0

    Reference:
        Hendrycks and Gimpel (2017), arXiv:1610.02136.
    """
    return detect_mistakes(auroc, *as_outcomes(logits, labels, where, weights))


@compiled
def misclassification_aupr(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """Average precision of finding the mistakes by low confidence. Never rank models by it.

    The mean over the mistakes of the share of mistakes among the examples at most as confident.

    Args:
        logits: `[..., C]`. Convert probabilities with `from_probs`.
        labels: `[...]` integers in `[0, C)`.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A scalar in `[0, 1]`, or NaN unless both kinds of example occur.

    Reference:
        Hendrycks and Gimpel (2017), arXiv:1610.02136.
    """
    return detect_mistakes(aupr, *as_outcomes(logits, labels, where, weights))


@compiled
def ood_auroc(
    uncertainty: ArrayLike,
    is_ood: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The chance that an OOD example is the more uncertain of a pair; a tie counts half.

    Args:
        uncertainty: `[...]`, higher where OOD is likelier: an entropy, or minus a confidence.
        is_ood: `[...]` bool, True for an out-of-distribution (OOD) example.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A scalar in `[0, 1]`, or NaN unless both kinds of example occur.

    Example:
        >>> float(uq.metrics.ood_auroc([0.1, 0.4, 0.3, 0.9], [False, False, True, True]))
        0.75

    Reference:
        Hendrycks and Gimpel (2017), arXiv:1610.02136.
    """
    return _detect_ood(auroc, uncertainty, is_ood, where, weights)


@compiled
def ood_aupr(
    uncertainty: ArrayLike,
    is_ood: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """Average precision of finding the OOD examples. Higher is better.

    The mean over them of the share that is OOD among the examples at least as uncertain.

    Args:
        uncertainty: `[...]`, higher where OOD is likelier: an entropy, or minus a confidence.
        is_ood: `[...]` bool, True for an out-of-distribution (OOD) example.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A scalar in `[0, 1]`, or NaN unless both kinds of example occur.

    Example:
        >>> uncertainty, is_ood = [0.1, 0.4, 0.3, 0.9], [False, False, True, True]
        >>> round(float(uq.metrics.ood_aupr(uncertainty, is_ood)), 3)
        0.833

    Reference:
        Hendrycks and Gimpel (2017), arXiv:1610.02136.
    """
    return _detect_ood(aupr, uncertainty, is_ood, where, weights)


@compiled
def ood_fpr_at_95_tpr(
    uncertainty: ArrayLike,
    is_ood: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The share of in-distribution examples flagged on catching 95% of the OOD ones.

    Args:
        uncertainty: `[...]`, higher where OOD is likelier: an entropy, or minus a confidence.
        is_ood: `[...]` bool, True for an out-of-distribution (OOD) example.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A scalar in `[0, 1]`, or NaN unless both kinds of example occur.

    Example:
        >>> uncertainty, is_ood = [0.1, 0.4, 0.3, 0.9], [False, False, True, True]
        >>> round(float(uq.metrics.ood_fpr_at_95_tpr(uncertainty, is_ood)), 3)
        0.5
    """
    return _detect_ood(fpr_at_95_tpr, uncertainty, is_ood, where, weights)


def auroc(ranking: Ranking) -> Array:
    negatives = ranking.size - ranking.hits
    true_positive_rate = (jnp.cumsum(ranking.hits) - ranking.hits / 2) / ranking.hits.sum()
    return (negatives * true_positive_rate).sum() / negatives.sum()


def aupr(ranking: Ranking) -> Array:
    precision = jnp.cumsum(ranking.hits) / jnp.cumsum(ranking.size)
    return (ranking.hits * precision).sum() / ranking.hits.sum()


def fpr_at_95_tpr(ranking: Ranking) -> Array:
    negatives = ranking.size - ranking.hits
    still_short = running_totals(ranking.hits)[:-1] < quantile_rank(ranking.hits, 19, 20)
    return (negatives * still_short).sum() / negatives.sum()


def detect(
    score: Callable[[Ranking], Array], uncertainty: Array, positive: Array, where: Array
) -> Array:
    kept = is_kept(where)
    both_occur = (positive & kept).any() & (~positive & kept).any()
    value = jnp.where(both_occur, score(rank(uncertainty, positive, where)), jnp.nan)
    return unless_spoiled(value, uncertainty, where)


def detect_mistakes(score: Callable[[Ranking], Array], outcomes: Outcomes, where: Array) -> Array:
    return detect(score, -outcomes.log_odds, outcomes.correct == 0, where)


def _detect_ood(
    score: Callable[[Ranking], Array],
    uncertainty: ArrayLike,
    is_ood: ArrayLike,
    where: ArrayLike | None,
    weights: ArrayLike | None,
) -> Array:
    mask = as_mask(where, jnp.size(uncertainty), weights)
    return detect(score, jnp.ravel(uncertainty), jnp.ravel(is_ood), mask)
