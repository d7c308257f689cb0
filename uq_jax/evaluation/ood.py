"""How well three kinds of uncertainty tell out-of-distribution (OOD) examples from the others."""

import dataclasses
from collections.abc import Iterator, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uq_jax.evaluation.estimate import Estimate, constant, independent_sum, mean_of, mean_over_runs
from uq_jax.evaluation.predictions import Predictions
from uq_jax.evaluation.resamples import Resamples
from uq_jax.evaluation.results import Entry, entries_of
from uq_jax.evaluation.scoring import pool_of
from uq_jax.metrics import ood_aupr, ood_fpr_at_95_tpr
from uq_jax.metrics.outcomes import row_outcomes, split_at_prediction
from uq_jax.metrics.uncertainty import row_entropy

DETECTORS = ("confidence", "entropy", "mutual_information")
_entropy = jax.jit(row_entropy)


def detection_entries(
    inside: Mapping[str, Predictions],
    outside: Mapping[str, Predictions],
    resamples: Resamples,
    split: str,
) -> Iterator[Entry]:
    """Each model's scores by each detector that it has.

    Mutual information needs an ensemble, so the runs of a single network are scored as one too.

    Args:
        inside: The models' predictions on in-distribution examples.
        outside: The same models' on OOD examples.
        resamples: Those of the in-distribution examples.
        split: What the entries call the OOD set.
    """
    both = resamples, Resamples(next(iter(outside.values())).shape.examples, key=1)
    for name, model in inside.items():
        pairs = [(model, outside[name])]
        if model.shape.members == 1 < model.shape.runs:
            pairs.append((model.runs_as_members(), outside[name].runs_as_members()))
        for own, other in pairs:
            runs = [
                detection(uncertainties(own, run), uncertainties(other, run), both)
                for run in range(own.shape.runs)
            ]
            detectors = DETECTORS if own.shape.members > 1 else DETECTORS[:2]
            each = {metric: [run[metric][: len(detectors)] for run in runs] for metric in runs[0]}
            scores = {metric: mean_of(estimates) for metric, estimates in each.items()}
            scores["ood_auroc"] = mean_over_runs(each["ood_auroc"], name, pool_of(inside, name))
            at = {"size": own.shape.members, "split": split, "detector": detectors}
            yield from entries_of(name, scores, at)


def uncertainties(predictions: Predictions, run: int) -> np.ndarray:
    """`[3, N]`, by each of `DETECTORS`, from the raw logits."""
    logits, members = predictions.mean_logits(run), range(predictions.shape.members)
    entropy = _entropy(logits)
    expected = sum(_entropy(predictions.read(run, member)) for member in members) / len(members)
    return np.stack([_odds_against(logits), entropy, np.maximum(entropy - expected, 0)])


def detection(
    inside: np.ndarray, outside: np.ndarray, resamples: tuple[Resamples, Resamples]
) -> dict[str, Estimate]:
    """Each score `[3]`, from one run's `uncertainties` of both sets.

    AUROC is the mean of each in-distribution example's share of wins, and also of each
    OOD one's. Resampling both sets of shares is its bootstrap to first order (DeLong et al., 1988).
    """
    pairs = list(zip(inside, outside, strict=True))
    wins = [[1 - _share_below(a, b) for a, b in pairs], [_share_below(b, a) for a, b in pairs]]
    ours, theirs = (r.means({"": np.array(x)})[""] for r, x in zip(resamples, wins, strict=True))
    is_ood = np.arange(inside.shape[1] + outside.shape[1]) >= inside.shape[1]
    others = {"ood_aupr": ood_aupr, "ood_fpr_at_95_tpr": ood_fpr_at_95_tpr}
    return {"ood_auroc": dataclasses.replace(independent_sum(ours, theirs), value=ours.value)} | {
        name: constant([score(np.append(*pair), is_ood) for pair in pairs])
        for name, score in others.items()
    }


def _share_below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Of `others`, for each of `values`. A tie counts half."""
    others = np.sort(others)
    ranks = np.searchsorted(others, values, "left") + np.searchsorted(others, values, "right")
    return ranks / (2 * len(others))


@jax.jit
def _odds_against(logits: Array) -> Array:
    """Log-odds against the prediction, which do not saturate as a confidence does."""
    return -row_outcomes(split_at_prediction(logits, jnp.zeros(len(logits), int))).log_odds
