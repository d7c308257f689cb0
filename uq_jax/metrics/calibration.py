"""Calibration of the top class: is a prediction made at confidence p right p of the time?"""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from uq_jax.metrics.binning import (
    Bins,
    bin_sums,
    expected_error,
    maximum_error,
    squared_error,
    top_bins,
)
from uq_jax.metrics.inputs import as_examples, compiled
from uq_jax.metrics.outcomes import as_outcomes
from uq_jax.metrics.row_sums import top_class


@compiled
def reliability_bins(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 15,
    binning: str = "width",
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Bins:
    """The bins of a reliability diagram, with their `count`, `accuracy` and `confidence`.

    Args:
        logits: `[..., C]`. Convert probabilities with `from_probs`.
        labels: `[...]` integers in `[0, C)`.
        num_bins: Number of right-closed bins.
        binning: "width" for equal intervals, "mass" for equal counts.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        `Bins`, whose sums are `[num_bins]`.

    Example:
        >>> logits = uq.from_probs(np.array([[0.6, 0.4], [0.6, 0.4], [0.9, 0.1]]))
        >>> bins = uq.metrics.reliability_bins(logits, np.array([0, 1, 0]), num_bins=4)
        >>> bins.count.tolist(), bins.accuracy.tolist()
        ([0, 0, 2, 1], [nan, nan, 0.5, 1.0])
    """
    if binning == "width":
        logits, labels, where = as_examples(logits, labels, where, weights)
        prediction, confidence = top_class(logits)
        is_valid = (prediction >= 0) & (labels >= 0) & (labels < logits.shape[-1])
        confidence = jnp.where(is_valid, confidence, jnp.nan)
        return bin_sums(confidence, prediction == labels, where, num_bins, binning)
    outcomes, where = as_outcomes(logits, labels, where, weights)
    return top_bins(outcomes, where, num_bins, binning)


@compiled
def ece(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 15,
    binning: str = "width",
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """Expected calibration error, `sum_b n_b / n * |accuracy_b - confidence_b|`.

    Lower is better, but its bias differs between models: rank them by calibrated log-likelihood.
    It cannot be averaged over batches; use an `Accumulator`.

    Args:
        logits: `[..., C]`. Convert probabilities with `from_probs`.
        labels: `[...]` integers in `[0, C)`.
        num_bins: Number of right-closed confidence bins.
        binning: "width" for equal intervals, "mass" for equal counts.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A scalar in `[0, 1]`, or NaN if no example is left.

    Example:
        >>> logits = uq.from_probs(np.array([[0.9, 0.1], [0.7, 0.3]]))
        >>> round(float(uq.metrics.ece(logits, np.array([0, 1]))), 3)
        0.4

    Reference:
        Guo et al. (2017), arXiv:1706.04599, eq. 3.
    """
    bins = reliability_bins(
        logits, labels, num_bins=num_bins, binning=binning, where=where, weights=weights
    )
    return expected_error(bins)


@compiled
def mce(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 15,
    binning: str = "width",
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """Maximum calibration error: the largest `|accuracy_b - confidence_b|` of a filled bin.

    A bin of one example can decide it, so read it beside the counts of `reliability_bins`.

    Args:
        logits: `[..., C]`. Convert probabilities with `from_probs`.
        labels: `[...]` integers in `[0, C)`.
        num_bins: Number of right-closed bins.
        binning: "width" for equal intervals, "mass" for equal counts.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A scalar in `[0, 1]`, or NaN if no example is left.

    Example:
        >>> logits = uq.from_probs(np.array([[0.9, 0.1], [0.7, 0.3]]))
        >>> round(float(uq.metrics.mce(logits, np.array([0, 1]))), 3)
        0.7

    Reference:
        Guo et al. (2017), arXiv:1706.04599, eq. 5.
    """
    bins = reliability_bins(
        logits, labels, num_bins=num_bins, binning=binning, where=where, weights=weights
    )
    return maximum_error(bins)


@compiled
def squared_calibration_error(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 15,
    binning: str = "mass",
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """Debiased squared calibration error: near 0, on either side, for a calibrated model.

    `sum_b n_b / n * ((accuracy_b - confidence_b)^2 - accuracy_b (1 - accuracy_b) / (n_b - 1))`
    over the bins that hold at least two examples.
    `uq.squared_calibration_error_interval` gives it a confidence interval.

    Args:
        logits: `[..., C]`. Convert probabilities with `from_probs`.
        labels: `[...]` integers in `[0, C)`.
        num_bins: Number of right-closed bins.
        binning: "width" for equal intervals, "mass" for equal counts.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows, each sampled on its own.
            Under any other weights a row was sampled once.

    Returns:
        A scalar that can be negative, or NaN if no example is left.

    Example:
        >>> logits = uq.from_probs(np.array([[0.9, 0.1], [0.7, 0.3]]))
        >>> error = uq.metrics.squared_calibration_error(logits, np.array([0, 1]), num_bins=1)
        >>> round(float(error), 3)
        -0.16

    Reference:
        Kumar et al. (2019), arXiv:1909.10155.
    """
    outcomes, where = as_outcomes(logits, labels, where, weights)
    return squared_error(outcomes, where, num_bins, binning)
