"""The correction for classes that have become more or less frequent."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array, lax
from numpy.typing import ArrayLike

from uq_jax.calibrators.base import Calibrator, calibrator, kept_examples
from uq_jax.errors import InputError
from uq_jax.metrics.inputs import are_concrete, as_examples, average, compiled
from uq_jax.metrics.probabilities import class_log_odds

_MAX_STEPS = 10_000
_CONFIDENCE_BINS = 10
_MAX_CLASSES_APART = 20  # With more, the histogram does not tell the predicted classes apart.
# Scores fit no prior if the test says so at this level, and this share of them is out of place.
_LEVEL, _MISPLACED = 1e-3, 0.05
_NO_PRIOR = (
    "The new scores do not fit any prior: {}. More than the frequencies of the classes has "
    "changed. Calibrate on labelled examples from the new source, or give the shares yourself."
)


@calibrator
class ChangedPrior(Calibrator):
    """`logits + log_ratio`, the log of each class's new share over its old one."""

    kind = "changed_prior"
    log_ratio: Array

    def map_logits(self, logits: Array) -> Array:
        return logits + self.log_ratio


def change_prior(old: ArrayLike, new: ArrayLike) -> ChangedPrior:
    """Moves calibrated predictions to other class frequencies, by Bayes' rule.

    It holds where only the frequencies have changed, and not what each class looks like.

    Args:
        old: `[C]` shares or counts of the classes where the predictions are calibrated.
        new: Likewise, where they will be used.

    Returns:
        A calibrator.

    Example:
        >>> rarer = uq.calibrators.change_prior([0.5, 0.5], [0.98, 0.02])
        >>> round(float(jax.nn.softmax(rarer(uq.from_probs([0.1, 0.9])))[1]), 3)
        0.155

    Reference:
        Saerens et al. (2002), Neural Computation 14(1), eq. 4.
    """
    before, after = _shares(old, "old"), _shares(new, "new", may_be_zero=True)
    if before.shape != after.shape:
        raise InputError(f"old has {len(before)} classes, but new has {len(after)}.")
    return ChangedPrior(jnp.log(after) - jnp.log(before), num_classes=len(before))


class ScoreHistogram(NamedTuple):
    """How each true class's predictions were distributed. A change of prior only remixes these.

    Attributes:
        edges: Of the bins of the predicted class's log-odds.
        counts: For each true class, its examples in each cell: a predicted class and a bin.
    """

    edges: tuple[float, ...]
    counts: tuple[tuple[float, ...], ...]

    @classmethod
    def of(cls, logits: Any, labels: Any, weights: np.ndarray | None = None) -> Self:
        logits, labels, counts = kept_examples(logits, labels, None, weights)
        levels = np.arange(1, _CONFIDENCE_BINS) / _CONFIDENCE_BINS
        edges = np.quantile(_top_log_odds(logits), levels, method="lower").astype(float)
        # Rows that tie with an edge stay below it, however they are rounded later.
        edges = tuple((edges + 1e-4 * (1 + np.abs(edges))).tolist())
        cells, num_cells = _cells(logits, edges)
        table = np.zeros((logits.shape[1], num_cells))
        np.add.at(table, (labels, cells), counts)
        return cls(edges, tuple(map(tuple, table.round(3).tolist())))

    def check_mixture(self, logits: ArrayLike, shares: ArrayLike) -> None:
        """Refuses `logits` `[N, C]` that are not distributed as the classes in these `shares`."""
        cells, num_cells = _cells(np.asarray(logits), self.edges)
        observed = np.bincount(cells, minlength=num_cells) / len(cells)
        counts = np.array(self.counts)
        weights = np.asarray(shares, float) / np.maximum(counts.sum(1), 1)
        expected = weights @ counts
        # Both the new examples and the old ones are samples.
        variance = (observed + expected) / (2 * len(cells)) + weights**2 @ (counts + 0.5)
        statistic = ((observed - expected) ** 2 / variance).sum()
        p_value = scipy.special.chdtrc(np.count_nonzero(observed + expected), statistic)
        misplaced = np.abs(observed - expected).sum() / 2
        if p_value < _LEVEL and misplaced > _MISPLACED:
            reason = f"at the likeliest one, {misplaced:.0%} of them are out of place"
            raise InputError(_NO_PRIOR.format(reason))


def _top_log_odds(logits: np.ndarray) -> np.ndarray:
    return np.minimum(np.asarray(jax.jit(class_log_odds)(logits)).max(-1), 1e30)


def _cells(logits: np.ndarray, edges: tuple[float, ...]) -> tuple[np.ndarray, int]:
    """Each row's cell of the histogram, and the number of cells."""
    bins, classes = np.searchsorted(edges, _top_log_odds(logits)), logits.shape[1]
    if classes > _MAX_CLASSES_APART:
        return bins, _CONFIDENCE_BINS
    return logits.argmax(-1) * _CONFIDENCE_BINS + bins, classes * _CONFIDENCE_BINS


def estimate_prior(
    logits: ArrayLike,
    old: ArrayLike,
    *,
    where: ArrayLike | None = None,
    reference: tuple[ArrayLike, ArrayLike] | None = None,
) -> Array:
    """The class frequencies of new, unlabelled examples, by maximum likelihood.

    Calibrate first: the estimate is only as good as the probabilities. No class is ruled out: one
    that seems absent keeps half an example, or its old share if that is less.

    Args:
        logits: `[..., C]` of the new examples.
        old: `[C]` shares or counts of the classes where the model is calibrated.
        where: `[...]` bool. False leaves an example out.
        reference: Logits and labels from where the model is calibrated, to check the new scores
            against, outside `jit`. Without them, only scores that have fallen too low are noticed.

    Returns:
        `[C]` shares, for `change_prior`. Under `jit` they are NaN where a plain call would raise.

    Raises:
        InputError: If the scores fit no prior, because more than the frequencies has changed.

    Reference:
        Saerens et al. (2002), Neural Computation 14(1), eq. 9.
    """
    shares = likeliest_prior(logits, old, where=where, has_reference=reference is not None)
    if reference is not None:
        rows = np.asarray(logits, np.float32)
        rows = rows.reshape(-1, len(shares)) if where is None else rows[np.asarray(where)]
        ScoreHistogram.of(*reference).check_mixture(rows, shares)
    return shares


def likeliest_prior(
    logits: ArrayLike, old: ArrayLike, *, where: ArrayLike | None = None, has_reference: bool
) -> Array:
    """`estimate_prior`, but for the check against a reference, which is left to the caller."""
    shares, is_too_low = _maximise_expectation(
        logits, _shares(old, "old"), where=where, has_reference=has_reference
    )
    if are_concrete(is_too_low) and is_too_low.any():
        reason = f"those of class {is_too_low.argmax()} are too low even for a share of 0"
        raise InputError(_NO_PRIOR.format(reason))
    return jnp.where(is_too_low.any(), jnp.nan, shares)


@compiled
def _maximise_expectation(
    logits: Any, old: Array, *, where: Any, has_reference: bool
) -> tuple[Array, Array]:
    """The shares, and for each class whether its scores are lower than any share explains."""
    logits, _, where = as_examples(logits, jnp.zeros(jnp.shape(logits)[:-1], int), where)
    if old.shape != logits.shape[1:]:
        raise InputError(f"old has {len(old)} classes, but the logits have {logits.shape[1]}.")
    likelihoods, count = jax.nn.softmax(logits).T / old[:, None], where.sum()
    least = jnp.minimum(old, 0.5 / count)

    def ratios_to_mixture(shares: Array) -> Array:
        return likelihoods / (shares[:, None] * likelihoods).sum(0, keepdims=True)

    def step(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        shares, _, steps = state
        updated = jnp.maximum(shares * average(ratios_to_mixture(shares), where), least)
        return updated / updated.sum(), shares, steps + 1

    def is_moving(state: tuple[Array, Array, int]) -> Array:
        return (jnp.abs(state[0] - state[1]).max() > 1e-7) & (state[2] < _MAX_STEPS)

    shares = lax.while_loop(is_moving, step, (old, 0 * old, 0))[0]

    # Under any prior, each class's likelihood ratio to the mixture has a mean of 1.
    ratios = ratios_to_mixture(shares)
    mean, mean_square = average(ratios, where), average(ratios**2, where)
    is_too_low = (1 - mean > 0.1) & ((1 - mean) ** 2 > 16 * mean_square / count)
    # A class that is easy to recognise and truly absent has a low mean too, but a few rows carry
    # it. With two classes the estimate would then flag no row, so it needs a reference.
    if has_reference or len(old) > 2:
        is_too_low &= count * mean**2 > 20 * mean_square
    return shares, is_too_low & (count * old >= 5)


def _shares(values: ArrayLike, name: str, may_be_zero: bool = False) -> Array:
    shares = jnp.asarray(values, jnp.float32)
    is_usable = shares.ndim == 1 and len(shares) > 1
    if is_usable and are_concrete(shares):
        known = np.asarray(shares)
        is_usable = 0 < known.sum() < np.inf and (known >= 0 if may_be_zero else known > 0).all()
    if not is_usable:
        least = "from 0" if may_be_zero else "above 0"
        raise InputError(f"{name} needs a share or a count for each class, {least}, not {values}.")
    return shares / shares.sum()
