"""Error bars under `jit`, over the examples alone, by the rule and the resamples of `Results`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.evaluation.equivalent import crossing, deep_ensemble_equivalent, neighbours
from uq_jax.evaluation.estimate import Interval
from uq_jax.evaluation.half_widths import (
    MIN_EFFECTIVE,
    MIN_UNITS,
    bootstrap_half_widths,
    check_level,
    expanded_quantile,
    percentile_rank,
    quantile,
)
from uq_jax.evaluation.resamples import CELLS, cells_of, draw_cells, seed_of
from uq_jax.metrics.calibration import ece
from uq_jax.metrics.inputs import (
    as_examples,
    as_keywords,
    as_mask,
    average,
    check_mask,
    check_weights,
    compiled,
)
from uq_jax.metrics.probabilities import log_softmax
from uq_jax.metrics.weights import is_kept, weighted

# Draws are made in batches of about this many numbers, which bounds the memory.
_BATCH_ELEMENTS = 2**20


@compiled
def interval(
    values: ArrayLike,
    *,
    level: float = 0.95,
    num_resamples: int = 1000,
    key: Array | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Interval:
    """The mean over the last axis, with its bootstrap interval. Under five examples give NaN.

    Args:
        values: `[..., N]`, from `example_scores` or `example_curve`. Leading axes, such as models
            or sizes, share their resamples. For pixels, give one mean for each image.
        level: The confidence level.
        num_resamples: How many to draw.
        key: The default is a fixed one.
        where: `[N]` bool. False leaves an example out.
        weights: `[N]`, for a weighted mean. A row is drawn as one, whatever its weight.

    Returns:
        The mean `[...]` and its bounds.

    Example:
        >>> accuracy = uq.interval(np.arange(1000) < 900)
        >>> [round(float(x), 2) for x in accuracy]
        [0.9, 0.88, 0.92]
    """
    mean, below, above = _mean_and_half_widths(values, level, num_resamples, key, where, weights)
    return Interval(mean, mean - below, mean + above)


@compiled
def paired_difference(
    values: ArrayLike,
    baseline: ArrayLike,
    *,
    level: float = 0.95,
    num_resamples: int = 1000,
    key: Array | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Interval:
    """The mean of `values - baseline`, two models' `[..., N]` scores on the same examples.

    If the interval holds 0, these examples cannot tell the models apart. Overlap of the models'
    own intervals says much less, since both find the same examples hard.

    Args:
        values: `[..., N]`, from `example_scores` or `example_curve`.
        baseline: The other model's.
        level: The confidence level.
        num_resamples: How many to draw.
        key: The default is a fixed one.
        where: `[N]` bool. False leaves an example out.
        weights: `[N]`, for a weighted mean. A row is drawn as one, whatever its weight.

    Returns:
        The mean difference `[...]` and its bounds.
    """
    _check_paired(values, baseline)
    difference = jnp.asarray(values, jnp.float32) - jnp.asarray(baseline, jnp.float32)
    return interval(
        difference, level=level, num_resamples=num_resamples, key=key, where=where, weights=weights
    )


@compiled
def dee_interval(
    method: ArrayLike,
    reference: ArrayLike,
    *,
    level: float = 0.95,
    num_resamples: int = 1000,
    key: Array | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Interval:
    """The deep ensemble equivalent `[K]` with its paired interval. A bound may be `inf`.

    Args:
        method: `[K, N]` held-out log-likelihoods, from `example_curve`.
        reference: `[L, N]`, the deep ensemble's, with the same splits and a mean over orders.
        level: The confidence level.
        num_resamples: How many to draw.
        key: The default is a fixed one.
        where: `[N]` bool. False leaves an example out.
        weights: `[N]`, for a weighted mean. A row is drawn as one, whatever its weight.

    Returns:
        DEE `[K]` and its bounds.
    """
    _check_paired(method, reference)
    method, reference = jnp.asarray(method, jnp.float32), jnp.asarray(reference, jnp.float32)
    mask = _mask_of(method, where, weights)
    cll, curve = average(method, mask), average(reference, mask)
    size = deep_ensemble_equivalent(cll, curve)
    smaller, larger, share = neighbours(size, len(reference), jnp)
    there = reference[smaller] * (1 - share[..., None]) + reference[larger] * share[..., None]
    _, below, above = _mean_and_half_widths(
        method - there, level, num_resamples, key, where, weights
    )
    return Interval(size, crossing(cll - below, curve, jnp), crossing(cll + above, curve, jnp))


@compiled
def noise_floor(
    logits: ArrayLike,
    *,
    score: Callable[..., Array] = ece,
    level: float = 0.95,
    num_draws: int = 200,
    key: Array | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Interval:
    """What a perfectly calibrated model with these probabilities scores, from noise alone.

    Labels are drawn from the probabilities themselves. An error that is not above `upper` is no
    evidence of miscalibration.

    Args:
        logits: `[..., C]`.
        score: Any `score(logits, labels, where=...)`. Set its options with `functools.partial`.
        level: The share of draws between the bounds.
        num_draws: How many sets of labels to draw.
        key: The default is a fixed one.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, passed on to `score`. A row gets one label, whatever its weight.

    Returns:
        The mean over the draws, and the range that holds `level` of them.
    """
    logits, _, mask = as_examples(logits, jnp.zeros(jnp.shape(logits)[:-1], int), where, weights)
    cumulative = jnp.cumsum(jnp.exp(log_softmax(logits)), axis=-1)

    def draw(key: Array) -> Array:
        heights = (1 - jax.random.uniform(key, mask.shape, jnp.float32)) * cumulative[:, -1]
        labels = jax.vmap(jnp.searchsorted)(cumulative, heights)
        given = {"where": None} if where is None and weights is None else as_keywords(mask)
        return score(logits, labels, **given)

    draws, rank = map_draws(draw, key, num_draws, mask.size), percentile_rank(num_draws, level)
    ordered = jnp.where(jnp.isnan(draws).any(0), jnp.nan, jnp.sort(draws, axis=0))
    return Interval(draws.mean(0), ordered[rank], ordered[-1 - rank])


def _mask_of(values: Array, where: ArrayLike | None, weights: ArrayLike | None) -> Array:
    if values.ndim == 0:
        raise InputError("An interval needs a value for each example: see uq.example_scores.")
    size = values.shape[-1]
    if where is not None:
        check_mask("where", where, (size,))
    if weights is not None:
        check_weights(jnp.asarray(weights), (size,))
    return as_mask(where, size, weights)


def _mean_and_half_widths(
    values: ArrayLike,
    level: float,
    num_resamples: int,
    key: Array | None,
    where: ArrayLike | None,
    weights: ArrayLike | None,
) -> tuple[Array, Array, Array]:
    """What `Resamples.means` and `Estimate` give, for values and masks that are traced."""
    check_level(level)
    values = jnp.asarray(values, jnp.float32)
    mask = _mask_of(values, where, weights)
    mean, kept, seed = average(values, mask), is_kept(mask), seed_of(key)
    slots, num_cells = min(mask.size, CELLS), jnp.minimum(kept.sum(), CELLS)
    cells = cells_of(jnp.cumsum(kept) - 1, kept.sum(), seed, jnp).astype(jnp.int32)
    drawn = draw_cells(num_resamples, slots, num_cells, seed, jnp).astype(jnp.int32)
    is_drawn = (jnp.arange(slots) < num_cells).astype(jnp.float32)
    counts = jax.vmap(lambda row: jax.ops.segment_sum(is_drawn, row, slots))(drawn)

    def totals(by_example: Array) -> Array:
        by_cell = jax.ops.segment_sum(jnp.moveaxis(by_example, -1, 0), cells, slots)
        return jnp.einsum("c...,bc->...b", by_cell, counts, precision="highest")

    sizes = mask.astype(jnp.float32) / mask.max()
    sums = totals(weighted(values - mean[..., None], sizes))
    deviations = sums / jnp.broadcast_to(totals(sizes), sums.shape)
    below, above = bootstrap_half_widths(deviations, _standard_errors(sizes, level), jnp)
    return mean, below, above


def _standard_errors(sizes: Array, level: float) -> Array:
    """`Units.quantile`. JAX lacks Student's quantile, so it is interpolated in a table."""
    is_plain = ((sizes == 0) | (sizes == 1)).all()
    effective = sizes.sum() ** 2 / (sizes**2).sum()
    inverses = np.linspace(1e-9, 1 / MIN_EFFECTIVE, 256)
    expanded = jnp.interp(1 / effective, inverses, expanded_quantile(level, 1 / inverses))
    are_enough = (jnp.count_nonzero(sizes) >= MIN_UNITS) & (effective >= MIN_EFFECTIVE)
    errors = jnp.where(is_plain, float(quantile(level)), expanded)
    return jnp.where(are_enough, errors, jnp.nan).astype(jnp.float32)


def map_draws(draw: Callable[[Array], Array], key: Array | None, count: int, size: int) -> Array:
    if count < 1:
        raise InputError(f"An interval needs at least one draw, not {count}.")
    keys = jax.random.split(jax.random.key(0) if key is None else key, count)
    # A batch that divides the count leaves no remainder to compile apart.
    largest = max(_BATCH_ELEMENTS // max(size, 1), 1)
    batch = max(b for b in range(1, min(count, largest) + 1) if count % b == 0)
    return lax.map(draw, keys, batch_size=batch)


def _check_paired(a: ArrayLike, b: ArrayLike) -> None:
    if jnp.shape(a)[-1:] != jnp.shape(b)[-1:]:
        raise InputError(
            f"Shapes {jnp.shape(a)} and {jnp.shape(b)} differ in their last axis, "
            "but a paired interval needs the same examples in both."
        )
