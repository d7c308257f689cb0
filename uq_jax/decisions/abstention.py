"""A threshold for abstaining, which keeps the error among the accepted under a stated rate."""

import warnings

import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array
from jax.typing import ArrayLike

from uq_jax.calibrators.base import Fitted, calibrator, kept_examples
from uq_jax.decisions.sets import check_share
from uq_jax.metrics.inputs import compiled
from uq_jax.metrics.logistic import positive_log_odds
from uq_jax.metrics.outcomes import MAX_MARGIN, as_outcomes

# Each is one more test to pay for, and fewer would leave wider gaps between them.
_CANDIDATES = 40


@calibrator
class Abstention(Fitted):
    """Accepts a prediction whose log-odds are above `threshold`.

    Attributes:
        threshold: Infinite if no threshold passed its test, so that nothing is accepted.
        max_error: The error rate among the accepted that it keeps under.
        confidence: The probability, over the examples that it was fitted on, that it does.
    """

    kind = "abstention"
    threshold: Array
    max_error: Array
    confidence: Array

    @compiled
    def __call__(self, logits: ArrayLike) -> Array:
        """Bool `[...]`: whether to accept each prediction."""
        logits = self.prepared(logits)
        odds, _ = self.ranked(logits, jnp.zeros(logits.shape[:-1], int))
        return odds.reshape(logits.shape[:-1]) > self.threshold

    @staticmethod
    @compiled
    def ranked(logits: ArrayLike, labels: ArrayLike) -> tuple[Array, Array]:
        """Each prediction's log-odds, and whether it is right."""
        outcomes, _ = as_outcomes(logits, labels, None)
        return outcomes.log_odds, outcomes.correct


@calibrator
class AnswerAbstention(Abstention):
    """For `Answers`, whose logits are those of being wrong and of being right."""

    kind = "answer_abstention"

    @staticmethod
    @compiled
    def ranked(logits: ArrayLike, labels: ArrayLike) -> tuple[Array, Array]:
        odds = positive_log_odds(jnp.asarray(logits, jnp.float32), jnp.asarray(labels))
        return jnp.clip(odds, -MAX_MARGIN, MAX_MARGIN).ravel(), jnp.ravel(labels)


def fit_abstention(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    max_error: float = 0.05,
    confidence: float = 0.95,
    answers: bool = False,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Abstention:
    """The lowest threshold of confidence that is safe by these examples. Fit it outside `jit`.

    With the probability `confidence`, at most `max_error` of the accepted predictions are wrong,
    among new examples drawn like these. That is over all classes: most of a rare class may still be
    accepted and wrong, which `uq.calibrate` reports. Forty thresholds, at equal steps of rank,
    each get an exact binomial test at a fortieth of the risk. If none passes, it accepts nothing
    and warns.

    Args:
        logits: `[..., C]`, of examples that neither the model nor a calibrator was fitted on.
        labels: `[...]` integers in `[0, C)`.
        max_error: Between 0 and 1.
        confidence: Between 0 and 1.
        answers: Whether `logits` and `labels` are the `logits` and `correct` of `uq.Answers`.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows. With others, the error
            is a weighted one, and its bound only approximate.

    Returns:
        A pytree from logits `[..., C]` to bool `[...]`, which is True for an accepted prediction.

    Example:
        >>> logits = np.repeat([[5.0, 0], [1, 0]], 500, axis=0)
        >>> accepts = uq.decisions.fit_abstention(logits, np.arange(1000) >= 850)
        >>> accepts(np.array([[5.0, 0], [1, 0]])).tolist()
        [True, False]

    Reference:
        Geifman and El-Yaniv (2017), arXiv:1705.08500; Angelopoulos et al. (2021), arXiv:2110.01052.
    """
    check_share("max_error", max_error)
    check_share("confidence", confidence)
    logits, labels, counts = kept_examples(logits, labels, where, weights)
    kind = AnswerAbstention if answers else Abstention
    odds, correct = (np.asarray(part, np.float64) for part in kind.ranked(logits, labels))
    threshold = _lowest_safe(odds, correct, counts.astype(np.float64), max_error, confidence)
    settings = map(jnp.float32, (threshold, max_error, confidence))
    fitted = kind(*settings, num_classes=logits.shape[-1])
    if note := shortfall(fitted):
        warnings.warn(note, stacklevel=2)
    return fitted


def shortfall(fitted: Abstention) -> str:
    """Says why nothing is accepted. It is empty if something is."""
    if not np.isposinf(fitted.threshold):
        return ""
    max_error, confidence = float(fitted.max_error), float(fitted.confidence)
    least = np.log((1 - confidence) / _CANDIDATES) / np.log1p(-max_error)
    return (
        f"No threshold keeps the error under {max_error:.6g} at a confidence of {confidence:.6g}, "
        f"so nothing is accepted. Even without a mistake, that takes {np.ceil(least):.0f} examples."
    )


def _lowest_safe(
    odds: np.ndarray, correct: np.ndarray, counts: np.ndarray, max_error: float, confidence: float
) -> float:
    """Given a candidate, the examples above it are a random sample of all that it would accept."""
    order = np.argsort(odds)
    odds, seen = odds[order], counts[order].cumsum()
    wrong = (counts * (1 - correct))[order].cumsum()
    ranked = odds[np.searchsorted(seen, seen[-1] * np.arange(1, _CANDIDATES) / _CANDIDATES)]
    # A tie with a candidate stays below it, however the same row is rounded later.
    candidates = np.append(-np.inf, ranked + 1e-5 * (1 + np.abs(ranked)))
    first = np.searchsorted(odds, candidates, "right")
    accepted, errors = (x[-1] - np.append(0, x)[first] for x in (seen, wrong))
    p_values = scipy.special.betainc(accepted - errors, errors + 1, 1 - max_error)
    is_safe = (accepted > errors) & (p_values <= (1 - confidence) / _CANDIDATES)
    return float(candidates[is_safe].min(initial=np.inf))
