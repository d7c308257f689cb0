"""Calibrators of log-odds: of a model of two classes, or of each label of a multi-label one."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from uq_jax.calibrators.base import Calibrator, calibrator, kept_rows
from uq_jax.calibrators.one_vs_rest import column_knots, smoothed, through_knots
from uq_jax.calibrators.scarce import find_scarce, is_scarce
from uq_jax.errors import InputError
from uq_jax.metrics.inputs import as_examples, average, check_choice, compiled
from uq_jax.metrics.logistic import newton, positive_log_odds
from uq_jax.metrics.outcomes import unless_spoiled
from uq_jax.metrics.probabilities import binary_logits
from uq_jax.metrics.weights import is_kept, weighted


@calibrator
class Platt(Calibrator):
    """`slope * log-odds + intercept`. A probability of 0 or 1 enters as a log-odds of `±limit`."""

    kind = "platt"
    slope: Array
    intercept: Array
    limit: Array

    def map_logits(self, logits: Array) -> Array:
        return binary_logits(self._line(logits[..., 1] - logits[..., 0]))

    def _line(self, odds: Array) -> Array:
        return self.slope * _limited(odds, self.limit) + self.intercept


@calibrator
class PerLabelPlatt(Platt):
    """From each label's log-odds to its own, with arrays `[L]`."""

    kind = "per_label_platt"

    def map_logits(self, logits: Array) -> Array:
        return self._line(logits)


@calibrator
class PerLabelIsotonic(Calibrator):
    """From each label's log-odds to its own, through the knots `log_odds` and `outputs`.

    The labels that are `scarce` `[L]` keep their log-odds.
    """

    kind = "per_label_isotonic"
    log_odds: Array
    outputs: Array
    scarce: Array

    def map_logits(self, logits: Array) -> Array:
        probs = through_knots(logits, self.log_odds, self.outputs)
        mapped = jax.scipy.special.logit(jnp.clip(probs, 0, 1))
        return jnp.where(jnp.broadcast_to(self.scarce, logits.shape), logits, mapped)


@compiled
def fit_platt(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    scarce_classes: Sequence[int] | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Platt:
    """Platt scaling of two classes. Unlike a temperature, it can move a rare class's mean risk.

    The labels are smoothed by one example of each class, which keeps the fit finite.

    Args:
        logits: `[..., 2]`, of examples that the model never trained on.
        labels: `[...]` integers, 1 for the positive class.
        scarce_classes: Classes with too few examples to fit on; by default, those with very few.
            If there is one, the slope is 1 and the intercept 0, so that it is not removed.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A calibrator with a `slope` and an `intercept`. They are NaN if no example is left, or one
        cannot be scored.

    Example:
        >>> logits, labels = np.tile([0.0, 0.0], (998, 1)), np.arange(998) < 19
        >>> round(float(jax.nn.softmax(uq.calibrators.fit_platt(logits, labels)(logits))[0, 1]), 3)
        0.019

    Reference:
        Platt (1999), Probabilistic outputs for support vector machines.
    """
    logits, labels, where = as_examples(logits, labels, where, weights)
    odds = positive_log_odds(logits, labels)
    has_scarce = find_scarce(labels, where, 2, scarce_classes).any()
    return Platt(*_fit_line(odds, labels, where, has_scarce), num_classes=2)


def _fit_line(
    odds: Array, labels: Array, where: Array, is_unchanged: Array
) -> tuple[Array, Array, Array]:
    """The slope, the intercept and the limit."""
    # One beyond the largest, so that a stated 100% stays above a stated 99%.
    limit = 1 + jnp.abs(odds).max(initial=0, where=jnp.isfinite(odds) & is_kept(where))
    count = jnp.where(labels == 1, *(weighted(labels == side, where).sum() for side in (1, 0)))
    targets = (count * labels + 1) / (count + 2)
    line, moves = newton(_limited(odds, limit), targets, where, free_slope=True)
    slope = jnp.where(is_unchanged, 1, line.slope + average(moves.slope, where))
    intercept = jnp.where(is_unchanged, 0, line.intercept + average(moves.intercept, where))
    return unless_spoiled(slope, odds, where), unless_spoiled(intercept, odds, where), limit


def fit_per_label(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    method: str = "platt",
    smooth: bool = False,
    scarce_classes: Sequence[int] | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Calibrator:
    """Calibrates each sigmoid of a multi-label model on its own. Fit it outside `jit`.

    Args:
        logits: `[N, L]` log-odds, of examples that the model never trained on.
        labels: `[N, L]`, each 0 or 1.
        method: "platt" or "isotonic".
        smooth: For "isotonic": whether to add half an example of each outcome, so that no
            probability becomes 0 or 1. Platt scaling always smooths.
        scarce_classes: Labels that keep their log-odds, so that a lack of examples does not remove
            them. By default, those that very few examples have, or very few lack.
        where: `[N]` bool. False leaves an example out.
        weights: `[N]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A calibrator from log-odds `[..., L]` to log-odds, whose sigmoids are the probabilities.

    Example:
        >>> logits, labels = np.zeros((100, 2)), np.arange(100)[:, None] < [80, 50]
        >>> fitted = uq.calibrators.fit_per_label(logits, labels, method="isotonic")
        >>> [round(float(p), 2) for p in jax.nn.sigmoid(fitted(logits[0]))]
        [0.8, 0.5]
    """
    check_choice("method", method, ("platt", "isotonic"))
    odds, labels = np.asarray(logits, np.float32), np.asarray(labels)
    if odds.ndim != 2 or labels.shape != odds.shape or odds.shape[1] < 2:
        raise InputError(
            f"logits {odds.shape} and labels {labels.shape} must both be [N, L], with two labels "
            "or more. For one, use fit_platt."
        )
    kept, counts = kept_rows(odds.shape[:1], where, weights)
    odds, labels = odds[kept], labels[kept]
    if not len(odds) or np.isnan(odds).any() or not np.isin(labels, (0, 1)).all():
        raise InputError(
            "Cannot fit: no example is left, a logit is NaN, or a label is neither 0 nor 1."
        )
    num_labels, outcomes = odds.shape[1], outcome_counts(labels, counts)
    if scarce_classes is None:
        scarce = is_scarce(outcomes).any(-1)
    else:
        scarce = jnp.asarray(np.isin(range(num_labels), scarce_classes) | (outcomes == 0).any(-1))
    if method == "platt":
        lines = _fit_lines(odds.T, labels.T.astype(np.int32), counts, scarce)
        return PerLabelPlatt(*lines, num_classes=num_labels)
    knots, outputs = column_knots(odds, labels, counts)
    if smooth:
        outputs = smoothed(outputs, float(counts.sum()), 2)
    return PerLabelIsotonic(*jax.device_put((knots, outputs, scarce)), num_classes=num_labels)


def outcome_counts(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`[L, 2]`: how many examples lack each label, and how many have it."""
    examples = np.where(weights > 0, np.maximum(weights, 1.0), 0)
    return np.stack([examples @ (labels == 0), examples @ (labels == 1)], -1)


@jax.jit
def _fit_lines(odds: Array, labels: Array, where: Array, scarce: Array) -> tuple[Array, ...]:
    def fit_label(own: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        odds, labels, is_unchanged = own
        return _fit_line(odds, labels, where, is_unchanged)

    return jax.lax.map(fit_label, (odds, labels, scarce))


def _limited(odds: Array, limit: Array) -> Array:
    return jnp.where(jnp.isinf(odds), jnp.sign(odds) * limit, odds)
