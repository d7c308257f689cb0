"""How well three kinds of uncertainty tell out-of-distribution (OOD) examples from the others.

The OOD example is the positive class. Each interval resamples both sets, to first order.
"""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uq_jax.evaluation.catalogue import BUILT_IN
from uq_jax.evaluation.estimate import Estimate, independent_sum, mean_over_runs
from uq_jax.evaluation.examples import Examples
from uq_jax.evaluation.metric_info import describe
from uq_jax.evaluation.predictions import Predictions
from uq_jax.evaluation.resamples import Resamples
from uq_jax.evaluation.results import Entry, ScoreTable, all_pairs
from uq_jax.evaluation.scoring import pool_of
from uq_jax.metrics.outcomes import row_outcomes, split_at_prediction
from uq_jax.metrics.uncertainty import row_entropy

DETECTORS = ("confidence", "entropy", "mutual_information")
DETECTION_SCORES = ("ood_auroc", "ood_aupr", "ood_fpr_at_95_tpr")
# Maps one network's logits `[N, C]` to its own estimate of mutual information.
Information = Callable[[np.ndarray], Array]
_entropy = jax.jit(row_entropy)


class Uncertainty(NamedTuple):
    """One model's on one set. A run has `[N]` values for each of `DETECTORS` that it can give."""

    runs: list[dict[str, np.ndarray]]
    size: int
    pool: str


class _Ranked:
    """One detector's values on one set. The weights have a mean of 1."""

    def __init__(
        self, values: np.ndarray, resamples: Resamples, weights: np.ndarray | None = None
    ) -> None:
        self.values, self._resamples = values, resamples
        self.weights = np.ones(len(values)) if weights is None else weights / weights.mean()
        self._order = np.argsort(values)
        self.sorted = values[self._order]

    def total_below(
        self, thresholds: np.ndarray, *, ties: bool, of: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """The weighted sum `of` something over the examples below each threshold."""
        totals = np.append(0, np.cumsum((self.weights * of)[self._order]))
        return totals[np.searchsorted(self.sorted, thresholds, "right" if ties else "left")]

    def total_from(self, thresholds: np.ndarray) -> np.ndarray:
        everything = self.total_below(np.array(np.inf), ties=True)
        return everything - self.total_below(thresholds, ties=False)

    def share_below(self, thresholds: np.ndarray) -> np.ndarray:
        """A tie counts half."""
        both = self.total_below(thresholds, ties=False) + self.total_below(thresholds, ties=True)
        return both / (2 * len(self.values))

    def mean(self, values: np.ndarray) -> Estimate:
        return self._resamples.means({"": values}, self.weights)[""]


def uncertainties(
    models: Mapping[str, Predictions], information: Mapping[str, Information] | None = None
) -> dict[str, Uncertainty]:
    """From the raw logits. One network has mutual information only if `information` gives it."""
    return {
        name: Uncertainty(
            [_of_run(model, run, (information or {}).get(name)) for run in range(model.shape.runs)],
            model.shape.members,
            pool_of(models, name),
        )
        for name, model in models.items()
    }


def mean_entries(
    models: Mapping[str, Uncertainty], resamples: Resamples, split: str
) -> Iterator[Entry]:
    """Each model's mean entropy, and its mean mutual information if it has any."""
    metrics = {"entropy": "predictive_entropy", "mutual_information": "mutual_information"}
    for name, (runs, size, pool) in models.items():
        means = [resamples.means({metrics[x]: run[x] for x in metrics if x in run}) for run in runs]
        for metric in means[0]:
            mean = mean_over_runs([run[metric] for run in means], name, pool)
            yield Entry(name, metric, mean, {"size": size, "split": split})


def detection_table(
    inside: Mapping[str, Uncertainty],
    outside: Mapping[str, Uncertainty],
    examples: Examples,
    split: str,
    groups: np.ndarray | None = None,
) -> ScoreTable:
    """Each model's scores by each detector that it has. The models are compared by each.

    Args:
        inside: The models' uncertainty on the in-distribution `examples`.
        outside: The same models' on OOD examples.
        examples: Their weights and resamples.
        split: What the entries call the OOD set.
        groups: Each OOD example's group, as a number from 0.
    """
    entries, pairs = [], []
    resamples = Resamples(len(next(iter(outside.values())).runs[0]["entropy"]), groups, key=1)
    for detector in DETECTORS:
        at = {"split": split, "detector": detector}
        having = {name: model for name, model in inside.items() if detector in model.runs[0]}
        pairs += all_pairs(having, DETECTION_SCORES, **at)
        for name, (runs, size, pool) in having.items():
            ours = [_Ranked(run[detector], examples.resamples, examples.weights) for run in runs]
            theirs = [_Ranked(run[detector], resamples) for run in outside[name].runs]
            for metric, score in zip(DETECTION_SCORES, (_auroc, _aupr, _fpr), strict=True):
                mean = mean_over_runs(list(map(score, ours, theirs)), name, pool)
                entries.append(Entry(name, metric, mean, {"size": size, **at}))
    metrics = {x: dataclasses.replace(describe(BUILT_IN[x]), ranks=True) for x in DETECTION_SCORES}
    return ScoreTable(entries, metrics=metrics, comparisons=pairs)


def _of_run(model: Predictions, run: int, information: Information | None) -> dict[str, np.ndarray]:
    logits, size = model.mean_logits(run), model.shape.members
    found = {"confidence": _odds_against(logits), "entropy": _entropy(logits)}
    if size > 1:
        expected = sum(_entropy(model.read(run, member)) for member in range(size)) / size
        found["mutual_information"] = np.maximum(found["entropy"] - expected, 0)
    elif information is not None:
        found["mutual_information"] = information(model.read(run))
    return {detector: np.asarray(values) for detector, values in found.items()}


@jax.jit
def _odds_against(logits: Array) -> Array:
    """Log-odds against the prediction, which do not saturate as a confidence does."""
    return -row_outcomes(split_at_prediction(logits, jnp.zeros(len(logits), int))).log_odds


def _auroc(inside: _Ranked, outside: _Ranked) -> Estimate:
    """It is the mean share of wins of either set's examples (DeLong et al., 1988)."""
    ours = inside.mean(1 - outside.share_below(inside.values))
    theirs = outside.mean(inside.share_below(outside.values))
    return dataclasses.replace(independent_sum(ours, theirs), value=ours.value)


def _aupr(inside: _Ranked, outside: _Ranked) -> Estimate:
    """An example also moves the precision at every OOD example that is no more uncertain."""
    hits, false_alarms = outside.total_from(outside.values), inside.total_from(outside.values)
    flagged = hits + false_alarms
    gains = outside.total_below(outside.values, ties=True, of=false_alarms / flagged**2)
    losses = outside.total_below(inside.values, ties=True, of=hits / flagged**2)
    ours = inside.mean(-losses * len(inside.values) / len(outside.values))
    total = independent_sum(ours, outside.mean(hits / flagged + gains))
    return dataclasses.replace(total, value=np.mean(hits / flagged))


def _fpr(inside: _Ranked, outside: _Ranked) -> Estimate:
    """A resample's threshold is as many ranks away as it has more below it (Woodruff, 1952)."""
    count = len(outside.values)
    rank = count // 20
    ours = inside.mean(inside.values >= outside.sorted[rank])
    missed = outside.mean(np.argsort(np.argsort(outside.values)) <= rank)
    assert missed.deviations is not None
    ranks = np.clip(np.round(rank - count * missed.deviations).astype(int), 0, count - 1)
    rates = inside.total_from(outside.sorted[ranks]) / len(inside.values)
    moved = dataclasses.replace(missed, deviations=np.float32(rates - ours.value))
    return dataclasses.replace(independent_sum(ours, moved), value=ours.value)
