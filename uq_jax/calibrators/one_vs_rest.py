"""Calibrators that map each class's probability on its own, and then renormalise.

Both can change predictions. As published they can give a class probability 0, which makes the NLL
infinite, so `calibrate` fits them with `smooth=True`.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from uq_jax.calibrators.base import Calibrator, calibrator, kept_examples
from uq_jax.calibrators.scarce import find_scarce
from uq_jax.metrics.binning import just_below, width_bin
from uq_jax.metrics.classwise import class_reliability_bins
from uq_jax.metrics.inputs import as_examples, as_keywords, compiled
from uq_jax.metrics.outcomes import MAX_MARGIN
from uq_jax.metrics.probabilities import class_log_odds, log_softmax, safe_log
from uq_jax.metrics.weights import nonzero, restrict


@calibrator
class HistogramBinning(Calibrator):
    """Each probability becomes its bin's `frequency` `[C, B]`, or stays if the bin was empty.

    The classes that are `scarce` `[C]` keep their probability.
    """

    kind = "histogram"
    frequency: Array
    count: Array
    scarce: Array

    def map_logits(self, logits: Array) -> Array:
        def binned(logits: Array) -> Array:
            probs = jnp.exp(log_softmax(logits))
            cell = jnp.arange(self.num_classes), width_bin(probs, self.count.shape[-1])
            return jnp.where(self.count[cell] > 0, self.frequency[cell], probs)

        return _map_each_class(binned, logits, self.scarce)


@calibrator
class Isotonic(Calibrator):
    """For each class, a rising line through the knots `inputs` and `outputs`, both `[C, K]`.

    `log_odds` are the inputs again, which keep apart those that float32 rounds to 0 or 1. The
    classes that are `scarce` `[C]` keep their probability.
    """

    kind = "isotonic"
    inputs: Array
    outputs: Array
    log_odds: Array
    scarce: Array

    def map_logits(self, logits: Array) -> Array:
        def interpolated(logits: Array) -> Array:
            return through_knots(class_log_odds(logits), self.log_odds, self.outputs)

        return _map_each_class(interpolated, logits, self.scarce)


def _map_each_class(to_probs: Callable[[Array], Array], logits: Array, scarce: Array) -> Array:
    """The classes that are not scarce share their total probability in the ratios of `to_probs`."""
    log_probs, scarce = log_softmax(logits), jnp.broadcast_to(scarce, logits.shape)
    others = _without(scarce, logits)
    raw, mapped = jnp.exp(log_softmax(others)), jnp.where(scarce, 0, to_probs(others))
    # A row that was mapped to all zeros keeps its raw probabilities, and a NaN stays one.
    mapped = jnp.where(mapped.sum(-1, keepdims=True) == 0, raw, mapped + 0 * raw)
    total = jnp.where(scarce, 0, jnp.exp(log_probs)).sum(-1, keepdims=True)
    return jnp.where(scarce, log_probs, safe_log(total * mapped / mapped.sum(-1, keepdims=True)))


def _without(scarce: Array, logits: Array) -> Array:
    """Logits in which the scarce classes are impossible, unless a row has no other."""
    others = jnp.where(scarce, -jnp.inf, logits)
    return jnp.where(jnp.isneginf(others).all(-1, keepdims=True), logits, others)


def smoothed(frequencies: Any, count: Array | float, num_classes: int) -> Any:
    """Frequencies from `count` examples, after one more that is spread evenly over the classes."""
    return (count * frequencies + 1 / num_classes) / (count + 1)


@functools.partial(jax.vmap, in_axes=(-1, 0, 0), out_axes=-1)
def through_knots(log_odds: Array, knots: Array, outputs: Array) -> Array:
    """Linear in the probability, though none is ever formed. Each column has its own knots."""
    odds = jnp.clip(log_odds, knots[0], knots[-1])
    right = jnp.clip(jnp.searchsorted(knots, odds), 0, len(knots) - 1)
    left = jnp.maximum(right - 1, 0)
    low, high = knots[left], knots[right]
    share = jnp.exp(jax.nn.log_sigmoid(odds) - jax.nn.log_sigmoid(high)) * jnp.expm1(low - odds)
    share = share / jnp.where(high > low, jnp.expm1(low - high), 1)
    return outputs[left] + share * (outputs[right] - outputs[left])


def column_knots(log_odds: np.ndarray, hits: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`[2, C, K]`: the knots and the outputs of each column of `[N, C]`."""
    columns = np.clip(log_odds, -MAX_MARGIN, MAX_MARGIN).T
    knots = [isotonic_knots(*column, counts) for column in zip(columns, hits.T, strict=True)]
    # A power of two lets the fits of a cross-validation share their compiled code.
    width = 1 << (max(len(inputs) for inputs, _ in knots) - 1).bit_length()
    padded = [np.pad(pair, ((0, 0), (0, width - len(pair[0]))), "edge") for pair in knots]
    return np.stack(padded, axis=1, dtype=np.float32)


@compiled
def fit_histogram(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 15,
    smooth: bool = False,
    scarce_classes: Sequence[int] | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> HistogramBinning:
    """Histogram binning, in equal-width bins. It can change predictions.

    Args:
        logits: `[..., C]`, of examples that the model never trained on.
        labels: `[...]` integers in `[0, C)`.
        num_bins: Number of bins for each class.
        smooth: Whether to add one example that is spread evenly over the classes, so that no
            probability becomes 0.
        scarce_classes: Classes that keep their probability, so that a lack of examples does not
            remove them. By default, those with very few examples.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A calibrator that maps each class's probability to its bin's frequency, and renormalises.

    Example:
        >>> logits, labels = np.tile([4.0, 0], (100, 1)), np.arange(100) // 75
        >>> fitted = uq.calibrators.fit_histogram(logits, labels)
        >>> round(float(jax.nn.softmax(fitted(logits))[0, 0]), 2)
        0.75

    Reference:
        Zadrozny and Elkan (2001), ICML.
    """
    logits, labels, where = as_examples(logits, labels, where, weights)
    classes = logits.shape[-1]
    scarce = find_scarce(labels, where, classes, scarce_classes)
    fitted = as_keywords(restrict(where, ~scarce[labels]))
    bins = class_reliability_bins(
        _without(scarce[None], logits), labels, num_bins=num_bins, **fitted
    )
    frequency = bins.hits / nonzero(bins.count)
    if smooth:
        frequency = smoothed(frequency, bins.count, classes)
    return HistogramBinning(frequency, bins.count, scarce, num_classes=classes)


def fit_isotonic(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    smooth: bool = False,
    scarce_classes: Sequence[int] | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Isotonic:
    """Isotonic regression. The data decide the number of knots, so fit it outside `jit`.

    Args:
        logits: `[..., C]`, of examples that the model never trained on.
        labels: `[...]` integers in `[0, C)`.
        smooth: Whether to add one example that is spread evenly over the classes, so that no
            probability becomes 0.
        scarce_classes: Classes that keep their probability, so that a lack of examples does not
            remove them. By default, those with very few examples.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A calibrator that maps each class's probability by the rising function nearest to its
        labels, and renormalises. It can change predictions.

    Example:
        >>> logits, labels = np.tile([4.0, 0], (100, 1)), np.arange(100) // 75
        >>> fitted = uq.calibrators.fit_isotonic(logits, labels)
        >>> round(float(jax.nn.softmax(fitted(logits))[0, 0]), 2)
        0.75

    Reference:
        Zadrozny and Elkan (2002), KDD.
    """
    logits, labels, counts = kept_examples(logits, labels, where, weights)
    classes = logits.shape[-1]
    scarce = np.asarray(find_scarce(labels, jnp.asarray(counts), classes, scarce_classes))
    # Where every class is scarce, the knots are never read.
    rows = ~scarce[labels] | scarce.all()
    odds = np.asarray(_log_odds_without(scarce[None], logits))[rows]
    knots, outputs = column_knots(odds, labels[rows, None] == np.arange(classes), counts[rows])
    if smooth:
        outputs = smoothed(outputs, float(counts.sum()), classes)
    arrays = np.exp(-np.logaddexp(0, -knots)), outputs, knots, scarce
    return Isotonic(*jax.device_put(arrays), num_classes=classes)


def isotonic_knots(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The ends of each level of the closest rising function, which gives equal x one value."""
    from scipy.optimize import isotonic_regression  # Scoring alone should not pay for this import.

    x, group = np.unique(x, return_inverse=True)
    # Values that only rounding parts are one.
    is_new = np.append(True, just_below(x[1:]) > x[:-1])
    x, group = x[is_new], (np.cumsum(is_new) - 1)[group]
    count = np.bincount(group, weights)
    fit = isotonic_regression(np.bincount(group, y * weights) / count, weights=count)
    ends = np.union1d(fit.blocks[:-1], fit.blocks[1:] - 1)
    return x[ends], fit.x[ends]


@jax.jit
def _log_odds_without(scarce: Array, logits: Array) -> Array:
    return class_log_odds(_without(scarce, logits))
