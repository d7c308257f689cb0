"""Scores of how well a model finds one class, and of what its decisions cost.

AUROC, AUPRC, sensitivity and PPV are no means. Each is given here as a value for each example: the
score plus that example's influence on it. Their mean is the score, and their bootstrap is the
score's to first order, so these scores get paired intervals as any mean does (DeLong et al. 1988).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from uq_jax.calibrators.platt import fit_platt
from uq_jax.errors import InputError
from uq_jax.evaluation import added_variance
from uq_jax.evaluation.by_class import share_among
from uq_jax.evaluation.metric import View
from uq_jax.metrics import detection, logistic
from uq_jax.metrics.inputs import as_keywords
from uq_jax.metrics.outcomes import pick
from uq_jax.metrics.probabilities import binary_logits, log_softmax
from uq_jax.metrics.ranking import Ranking, group_ties, sort_keys
from uq_jax.metrics.weights import weighted

# The risks at which a decision curve is drawn. They are densest where screening works.
THRESHOLDS = (
    *(0.005, 0.01, 0.02, 0.03, 0.04, 0.05, 0.075, 0.1, 0.125, 0.15),
    *(0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5, 0.6, 0.7, 0.8, 0.9),
)


def positive_class(view: View) -> int:
    if view.settings.positive is not None:
        return view.settings.positive
    if (classes := view.logits.shape[-1]) > 2:
        raise InputError(
            f"This score needs two classes, but the logits have {classes}. To score one class "
            "against the rest, give evaluate its name as positive."
        )
    return 1


def is_positive(view: View) -> Array:
    return view.labels == positive_class(view)


def positive_log_odds(view: View) -> Array:
    """Of the positive class against all others."""
    positive = positive_class(view)
    others = jnp.delete(view.logits, positive, axis=-1)
    return view.logits[:, positive] - jax.nn.logsumexp(others, -1)


def auroc(view: View) -> Array:
    """The chance that a positive example gets a higher risk than a negative. A tie counts half."""
    ranking, group = _ranked(view)
    area, negatives = detection.auroc(ranking), ranking.size - ranking.hits
    wins = 1 - (jnp.cumsum(negatives) - negatives / 2) / negatives.sum()
    losses = (jnp.cumsum(ranking.hits) - ranking.hits / 2) / ranking.hits.sum()
    influence = jnp.where(
        is_positive(view),
        (wins[group] - area) / ranking.hits.sum(),
        (losses[group] - area) / negatives.sum(),
    )
    cases = jnp.minimum(ranking.hits.sum(), negatives.sum())
    return area + ranking.size.sum() * influence + _of_few_cases(area, cases, view)


def auprc(view: View) -> Array:
    """Average precision: the mean over the positives of the PPV at each one's own risk."""
    ranking, group = _ranked(view)
    flagged = jnp.cumsum(ranking.size)
    area, precision = detection.aupr(ranking), jnp.cumsum(ranking.hits) / flagged
    # An example is flagged with every positive below it, and so moves each of their precisions.
    moved = ranking.hits / flagged
    gain = precision - area + lax.cumsum(moved, reverse=True)
    dilution = lax.cumsum(moved * precision, reverse=True)
    influence = (is_positive(view) * gain[group] - dilution[group]) / ranking.hits.sum()
    return area + ranking.size.sum() * influence + _of_few_cases(area, ranking.hits.sum(), view)


def sensitivity(view: View) -> Array:
    return _share_among(_predicts_positive(view), is_positive(view), view)


def specificity(view: View) -> Array:
    return _share_among(~_predicts_positive(view), ~is_positive(view), view)


def ppv(view: View) -> Array:
    return _share_among(is_positive(view), _predicts_positive(view), view)


def slope(view: View) -> Array:
    return logistic.slope_influence(*_against_the_rest(view), view.where)


def intercept(view: View) -> Array:
    return logistic.intercept_influence(*_against_the_rest(view), view.where)


def platt_log_likelihood(view: View) -> Array:
    """After Platt scaling that was fitted on other examples, as the temperature of CLL is."""
    if (classes := view.logits.shape[-1]) != 2:
        raise InputError(f"platt_cll needs two classes, not {classes}. Use cll.")
    protocol = view.task.protocol

    def fitted_on(subset: Array) -> Array:
        calibrator = fit_platt(view.logits, view.labels, scarce_classes=(), **as_keywords(subset))
        return pick(log_softmax(calibrator.map_logits(view.logits)), view.labels)

    # [R, halves, N]. Each example is then scored by the half that it is not in.
    scores = lax.map(lambda halves: lax.map(fitted_on, halves), protocol.subsets(view.task.fitted))
    repeats, halves, _ = scores.shape
    other_half = protocol.by_example(jnp.broadcast_to(jnp.arange(halves), (repeats, halves)))
    return pick(scores.swapaxes(1, 2), other_half).mean(0)


def net_benefit(view: View) -> Array:
    """`[T, N]`: the decision curve of Vickers and Elkin (2006), at `THRESHOLDS`."""
    odds = np.array([[risk / (1 - risk)] for risk in THRESHOLDS], np.float32)
    # A risk that was saved as exactly a threshold reaches it, whatever rounding has done.
    is_treated = positive_log_odds(view)[None] >= np.log(odds) - 1e-5
    return is_treated * jnp.where(is_positive(view)[None], 1, -odds)


def expected_cost(view: View) -> Array:
    costs, decisions = _bayes_decisions(view)
    return costs[view.labels, decisions]


def is_referred(view: View) -> Array:
    return jnp.float32(_bayes_decisions(view).decisions == view.logits.shape[-1])


def decision_counts(view: View) -> Array:
    """`[true class, decision]`."""
    costs, decisions = _bayes_decisions(view)
    counts = weighted(jnp.ones(len(decisions)), view.where)
    return jnp.zeros_like(costs).at[view.labels, decisions].add(counts)


class _Decisions(NamedTuple):
    costs: Array
    decisions: Array


def _bayes_decisions(view: View) -> _Decisions:
    """For each example, the decision that costs least under the model's own probabilities."""
    if view.settings.costs is None:
        raise InputError("A score of decisions needs their costs. Give costs to evaluate.")
    costs = jnp.asarray(view.settings.costs, jnp.float32)
    expected = jnp.dot(jnp.exp(log_softmax(view.logits)), costs, precision="highest")
    return _Decisions(costs, expected.argmin(-1))


def _against_the_rest(view: View) -> tuple[Array, Array]:
    return binary_logits(positive_log_odds(view)), is_positive(view).astype(jnp.int32)


def _predicts_positive(view: View) -> Array:
    return view.logits.argmax(-1) == positive_class(view)


def _share_among(event: Array, among: Array, view: View) -> Array:
    return share_among(event, among, _predicts_positive(view), view.where)


def _of_few_cases(share: Array, cases: Array, view: View) -> Array:
    return added_variance.of_few_cases(share, cases, _predicts_positive(view), view.where)


def _ranked(view: View) -> tuple[Ranking, Array]:
    """The groups of tied examples, from the highest risk down, and each example's group."""
    keys, order = lax.sort_key_val(
        sort_keys(positive_log_odds(view), view.where), jnp.arange(len(view.labels))
    )
    ranking = group_ties(keys, is_positive(view)[order], view.where[order].astype(jnp.float32))
    return ranking, jnp.zeros_like(ranking.group).at[order].set(ranking.group)
