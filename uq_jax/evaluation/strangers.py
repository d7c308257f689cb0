"""How well three kinds of uncertainty tell examples of another domain from familiar ones."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uq_jax.evaluation.growth import grown
from uq_jax.evaluation.resamples import Resamples, make_resamples
from uq_jax.metrics import ood_aupr, ood_fpr_at_95_tpr
from uq_jax.metrics.outcomes import row_outcomes, split_at_prediction
from uq_jax.metrics.uncertainty import row_entropy

DETECTORS = ("confidence", "entropy", "mutual_information")

_entropy = jax.jit(row_entropy)


def uncertainties(members: Any) -> np.ndarray:
    """`[3, N]`, by each of `DETECTORS`, from raw member logits. Higher is stranger."""
    size, expected, logits = members.shape[0], 0, jnp.zeros(0)
    for index, logits in enumerate(grown(members, range(size))):  # noqa: B007
        expected += _entropy(np.asarray(members[index])) / size
    entropy = _entropy(logits)
    return np.stack([_doubt(logits), entropy, np.maximum(entropy - expected, 0)])


def detection(
    familiar: Sequence[np.ndarray], strange: Sequence[np.ndarray], resamples: Resamples
) -> dict[str, np.ndarray]:
    """Means over runs of `uncertainties`: `ood_auroc` as estimates `[3, 1 + B]`, the others `[3]`.

    AUROC is the mean of each familiar example's share of wins, and also of each strange one's.
    Resampling both sets of shares is its bootstrap to first order (DeLong et al., 1988).
    """
    pairs = [
        list(zip(inside, outside, strict=True))
        for inside, outside in zip(familiar, strange, strict=True)
    ]

    def mean(function: Any) -> Any:
        return np.mean([[function(*pair) for pair in run] for run in pairs], 0, dtype=np.float32)

    def of_both(score: Any) -> np.ndarray:
        return mean(lambda a, b: score(np.append(a, b), np.arange(len(a) + len(b)) >= len(a)))

    of_familiar = resamples.means(mean(lambda a, b: 1 - _share_below(a, b)))
    others = make_resamples(strange[0].shape[-1], seed=1)
    of_strange = others.means(mean(lambda a, b: _share_below(b, a)))
    return {
        "ood_auroc": np.clip(of_familiar + of_strange - of_strange[:, :1], 0, 1),
        "ood_aupr": of_both(ood_aupr),
        "ood_fpr_at_95_tpr": of_both(ood_fpr_at_95_tpr),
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
