"""Calibration of every class's probability, not only the largest."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.metrics.binning import EDGE_TOLERANCE, Bins, absolute_gap, bin_sums, expected_error
from uq_jax.metrics.inputs import as_examples, as_mask, check_choice, compiled
from uq_jax.metrics.outcomes import pick, survey
from uq_jax.metrics.probabilities import lesser_log_odds
from uq_jax.metrics.weights import restrict

TACE_THRESHOLD = 1e-3


@compiled
def class_reliability_bins(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 15,
    binning: str = "width",
    threshold: ArrayLike | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Bins:
    """The bins of each class's probability against `label == class`.

    Args:
        logits: `[..., C]`. Convert probabilities with `from_probs`.
        labels: `[...]` integers in `[0, C)`.
        num_bins: Number of right-closed bins.
        binning: "width" for equal intervals, "mass" for equal counts.
        threshold: If given, only the probabilities above it are binned.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        `Bins`, whose sums are `[C, num_bins]`.
    """
    return class_bins(*as_examples(logits, labels, where, weights), num_bins, binning, threshold)


def class_bins(
    logits: Array,
    labels: Array,
    where: Array,
    num_bins: int,
    binning: str,
    threshold: ArrayLike | None = None,
) -> Bins:
    classes = logits.shape[-1]
    rows, raw, _ = survey(logits, labels)
    top = pick(logits, rows.prediction)

    def one_class(index: Array, column: Array) -> Bins:
        gap, kept = column - top, where
        probs = jnp.exp(gap) * raw.confidence
        is_top = rows.prediction == index
        log_odds = jnp.where(is_top, raw.log_odds, lesser_log_odds(gap, raw.log_odds))
        if threshold is not None:
            # Written so that a NaN is kept, and spoils the sums.
            kept = restrict(where, ~(probs * (1 - EDGE_TOLERANCE) <= threshold))
        return bin_sums(probs, labels == index, kept, num_bins, binning, log_odds)

    if jax.default_backend() != "cpu":
        return jax.vmap(one_class)(jnp.arange(classes), logits.T)
    # A few classes at a time need no second array of the logits' size, and share their cache lines.
    width = min(max(classes // 8, 1), 16)
    starts = np.minimum(np.arange(0, classes, width), classes - width)

    def of_group(start: Array) -> Bins:
        columns = lax.dynamic_slice_in_dim(logits, start, width, axis=1).T
        return lax.map(lambda each: one_class(*each), (start + jnp.arange(width), columns))

    group = np.arange(classes) // width
    places = group, np.arange(classes) - starts[group]
    return jax.tree.map(lambda sums: sums[places], lax.map(of_group, jnp.asarray(starts)))


@compiled
def sce(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 15,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """Static calibration error: each class's ECE in equal-width bins, averaged over classes.

    `mean_c sum_b n_cb / n * |frequency_cb - probability_cb|`. Lower is better.

    Args:
        logits: `[..., C]`. Convert probabilities with `from_probs`.
        labels: `[...]` integers in `[0, C)`.
        num_bins: Number of right-closed bins.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A scalar in `[0, 1]`, or NaN if no example is left.

    Example:
        >>> logits = uq.from_probs(np.array([[0.9, 0.1], [0.7, 0.3]]))
        >>> round(float(uq.metrics.sce(logits, np.array([0, 1]))), 3)
        0.4

    Reference:
        Nixon et al. (2019), arXiv:1904.01685.
    """
    bins = class_reliability_bins(logits, labels, num_bins=num_bins, where=where, weights=weights)
    return expected_error(bins).mean()


@compiled
def ace(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 15,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """Adaptive calibration error: `sce` with equal-mass bins. Lower is better.

    Args:
        logits: `[..., C]`. Convert probabilities with `from_probs`.
        labels: `[...]` integers in `[0, C)`.
        num_bins: Number of right-closed bins.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A scalar in `[0, 1]`, or NaN if no example is left.

    Example:
        >>> logits = uq.from_probs(np.array([[0.9, 0.1], [0.7, 0.3]]))
        >>> round(float(uq.metrics.ace(logits, np.array([0, 1]))), 3)
        0.4

    Reference:
        Nixon et al. (2019), arXiv:1904.01685.
    """
    bins = class_reliability_bins(
        logits, labels, num_bins=num_bins, binning="mass", where=where, weights=weights
    )
    return expected_error(bins).mean()


@compiled
def tace(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 15,
    threshold: ArrayLike = TACE_THRESHOLD,
    convention: str = "ashukha_paper",
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """Thresholded adaptive calibration error, over the probabilities above `threshold`.

    For each class, `sum_b n_b |frequency_b - confidence_b|` in equal-mass bins is divided by what
    `convention` names, and the classes are averaged:

    - "ashukha_paper": all `n` examples times `num_bins`, as Ashukha et al. print it;
    - "ashukha_code": `n`, as their code has it;
    - "nixon": the number of probabilities kept. A class that keeps none adds 0.

    Args:
        logits: `[..., C]`. Convert probabilities with `from_probs`.
        labels: `[...]` integers in `[0, C)`.
        num_bins: Number of right-closed bins.
        threshold: Probabilities up to this are left out.
        convention: One of the three above.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A scalar in `[0, 1]`, or NaN if no example is left.

    Example:
        >>> logits = uq.from_probs(np.array([[0.9, 0.1], [0.7, 0.3]]))
        >>> round(float(uq.metrics.tace(logits, np.array([0, 1]), convention="nixon")), 3)
        0.4

    Reference:
        Nixon et al. (2019), arXiv:1904.01685; Ashukha et al. (2020), arXiv:2002.06470.
    """
    bins = class_reliability_bins(
        logits,
        labels,
        num_bins=num_bins,
        binning="mass",
        threshold=threshold,
        where=where,
        weights=weights,
    )
    examples = as_mask(where, jnp.size(labels), weights).sum().astype(jnp.float32)
    kept = bins.count.sum(-1)
    divisors = {
        "ashukha_paper": examples * num_bins,
        "ashukha_code": examples,
        "nixon": jnp.where(kept > 0, kept, examples),
    }
    check_choice("convention", convention, divisors)
    return (absolute_gap(bins) / divisors[convention]).mean()
