"""How well three kinds of uncertainty tell out-of-distribution examples from familiar ones."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uq_jax.evaluation.estimate import Estimate, constant, independent_sum
from uq_jax.evaluation.predictions import Predictions
from uq_jax.evaluation.resamples import Resamples
from uq_jax.metrics import ood_aupr, ood_fpr_at_95_tpr
from uq_jax.metrics.outcomes import row_outcomes, split_at_prediction
from uq_jax.metrics.uncertainty import row_entropy

DETECTORS = ("confidence", "entropy", "mutual_information")
_entropy = jax.jit(row_entropy)


def uncertainties(predictions: Predictions, run: int) -> np.ndarray:
    """`[3, N]`, by each of `DETECTORS`, from the raw logits."""
    logits, members = predictions.mean_logits(run), range(predictions.shape.members)
    entropy = _entropy(logits)
    expected = sum(_entropy(predictions.read(run, member)) for member in members) / len(members)
    return np.stack([_doubt(logits), entropy, np.maximum(entropy - expected, 0)])


def detection(
    familiar: np.ndarray, foreign: np.ndarray, resamples: tuple[Resamples, Resamples]
) -> dict[str, Estimate]:
    """Each score `[3]`, from one run's `uncertainties` of both sets.

    AUROC is the mean of each familiar example's share of wins, and also of each foreign one's.
    Resampling both sets of shares is its bootstrap to first order (DeLong et al., 1988).
    """
    pairs = list(zip(familiar, foreign, strict=True))
    wins = [[1 - _share_below(a, b) for a, b in pairs], [_share_below(b, a) for a, b in pairs]]
    ours, theirs = (r.means({"": np.array(x)})[""] for r, x in zip(resamples, wins, strict=True))
    is_ood = np.arange(familiar.shape[1] + foreign.shape[1]) >= familiar.shape[1]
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
def _doubt(logits: Array) -> Array:
    """Log-odds against the prediction, which do not saturate as a confidence does."""
    return -row_outcomes(split_at_prediction(logits, jnp.zeros(len(logits), int))).log_odds
