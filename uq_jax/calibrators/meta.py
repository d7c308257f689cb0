"""Meta-Cal: temperature scaling for the predictions it trusts, and abstention for the rest."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from uq_jax.calibrators.base import Calibrator, calibrator, kept_examples
from uq_jax.calibrators.one_vs_rest import isotonic_knots
from uq_jax.calibrators.temperature import FLAT, divide_keeping_prediction, fit_temperature
from uq_jax.errors import InputError
from uq_jax.metrics.inputs import as_keywords
from uq_jax.metrics.probabilities import divide_logits, log_softmax
from uq_jax.metrics.uncertainty import entropy

_MAX_HELD_OUT = 500
_ENTROPY_BINS = 20


@calibrator
class MetaCal(Calibrator):
    """Above `max_entropy` the prediction becomes uniform, which costs accuracy."""

    kind = "meta_cal"
    temperature: Array
    max_entropy: Array

    def map_logits(self, logits: Array) -> Array:
        rejected = _entropy(logits) > self.max_entropy
        return jnp.where(rejected[..., None], 0, divide_logits(logits, self.temperature))


@calibrator
class ScaledMetaCal(MetaCal):
    """Rejected rows get a huge temperature, so they keep their prediction (Wang et al., 2023)."""

    kind = "scaled_meta_cal"

    def map_logits(self, logits: Array) -> Array:
        rejected = (_entropy(logits) > self.max_entropy)[..., None]
        return divide_keeping_prediction(logits, jnp.where(rejected, FLAT, self.temperature))


def fit_meta_cal(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    miscoverage: float = 0.05,
    coverage_accuracy: float | None = None,
    seed: int = 0,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> MetaCal:
    """Sets the threshold on a tenth of the examples, at most 500, and the temperature on the rest.

    Fit it outside `jit`.

    Args:
        logits: `[..., C]`, of examples that the model never trained on.
        labels: `[...]` integers in `[0, C)`.
        miscoverage: The share of right predictions that may be rejected.
        coverage_accuracy: In place of `miscoverage`, the accuracy wanted among those accepted.
        seed: Picks the tenth.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. The tenth is one of rows, each with all of its weight, so the
            fit is that of repeated rows only up to which of them are drawn.

    Returns:
        A calibrator that is uniform above its `max_entropy`, and divides by its `temperature`
        below.

    Reference:
        Ma and Blaschko (2021), arXiv:2105.04290.
    """
    if not 0 < miscoverage < 1:
        raise InputError(f"miscoverage must lie between 0 and 1, not {miscoverage}.")
    logits, labels, counts = kept_examples(logits, labels, where, weights)
    entropies, correct = np.asarray(_entropy(logits)), logits.argmax(-1) == labels
    candidates = np.flatnonzero(correct) if coverage_accuracy is None else np.arange(len(labels))
    # RandomState's stream is frozen, so a seed means the same in every NumPy.
    held_out = np.random.RandomState(seed).permutation(candidates)
    held_out = held_out[: min(len(labels) // 10, _MAX_HELD_OUT)]
    held_out = held_out[np.argsort(entropies[held_out], kind="stable")]
    ranked = entropies[held_out], counts[held_out].astype(float)
    if coverage_accuracy is None:
        threshold = _entropy_at_miscoverage(*ranked, miscoverage)
    else:
        threshold = _entropy_at_accuracy(*ranked, correct[held_out], coverage_accuracy)
    # Rows that tie with the threshold stay accepted, however another device rounds their entropy.
    threshold *= 1 + 1e-4
    accepted = entropies <= threshold
    accepted[held_out] = False
    temperature = 1
    if accepted.any():
        temperature = fit_temperature(logits, labels, **as_keywords(counts * accepted)).temperature
    return MetaCal(jnp.float32(temperature), jnp.float32(threshold), num_classes=logits.shape[-1])


def _entropy_at_miscoverage(entropies: np.ndarray, weights: np.ndarray, share: float) -> float:
    """A conformal quantile, in which the next example has a typical weight."""
    total = weights.sum() + (np.average(weights, weights=weights) if len(weights) else 1)
    rank = np.searchsorted(weights.cumsum(), total * (1 - share))
    # With too few examples to promise that share, nothing is rejected.
    return float(np.append(entropies, np.inf)[rank])


def _entropy_at_accuracy(
    entropies: np.ndarray, weights: np.ndarray, correct: np.ndarray, target: float
) -> float:
    if len(entropies) < _ENTROPY_BINS:
        raise InputError(f"coverage_accuracy needs at least {10 * _ENTROPY_BINS} examples.")
    bins = np.array_split(np.arange(len(entropies)), _ENTROPY_BINS)
    accuracy = (np.cumsum(weights * correct) / weights.cumsum())[[rows[-1] for rows in bins]]
    if not accuracy.min() <= target <= accuracy.max():
        raise InputError(
            f"coverage_accuracy {target} is out of reach: rejecting by entropy gives from "
            f"{accuracy.min():.3f} to {accuracy.max():.3f}."
        )
    means = np.array([np.average(entropies[rows], weights=weights[rows]) for rows in bins])
    knots = isotonic_knots(accuracy, -means, np.ones(len(bins)))
    return -float(np.interp(target, *knots))


@jax.jit
def _entropy(logits: Array) -> Array:
    return entropy(log_softmax(logits))
