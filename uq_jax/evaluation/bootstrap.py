"""Error bars: a paired bootstrap over examples, which takes the trained networks as given."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.evaluation.equivalent import deep_ensemble_equivalent
from uq_jax.metrics.calibration import ece
from uq_jax.metrics.inputs import as_examples, as_mask, average, check_mask, compiled
from uq_jax.metrics.probabilities import log_softmax

# Of the intervals in reports.
LEVEL = 0.95
# Draws are made in batches of about this many numbers, which bounds the memory.
_BATCH_ELEMENTS = 2**20


class Interval(NamedTuple):
    """An estimate and its bounds."""

    value: Array
    lower: Array
    upper: Array


@compiled
def interval(
    values: ArrayLike,
    *,
    level: float = 0.95,
    num_resamples: int = 1000,
    key: Array | None = None,
    where: ArrayLike | None = None,
) -> Interval:
    """The mean over the last axis, with its percentile bootstrap interval.

    Args:
        values: `[..., N]`, from `example_scores` or `example_curve`. Leading axes, such as models
            or sizes, share their resamples. For pixels, give one mean for each image.
        level: The share of resamples between the bounds.
        num_resamples: How many to draw.
        key: The default is a fixed one.
        where: `[N]` bool. False leaves an example out.

    Example:
        >>> accuracy = uq.interval(np.arange(1000) < 900)
        >>> [round(float(x), 2) for x in accuracy]
        [0.9, 0.88, 0.92]
    """
    return percentiles(*resampled_means(values, num_resamples, key, where), level)


@compiled
def paired_difference(
    values: ArrayLike,
    baseline: ArrayLike,
    *,
    level: float = 0.95,
    num_resamples: int = 1000,
    key: Array | None = None,
    where: ArrayLike | None = None,
) -> Interval:
    """The mean of `values - baseline`, two models' `[..., N]` scores on the same examples.

    If the interval holds 0, these examples cannot tell the models apart. Overlap of the models'
    own intervals says much less, since both find the same examples hard.
    """
    _check_paired(values, baseline)
    difference = jnp.asarray(values, jnp.float32) - jnp.asarray(baseline, jnp.float32)
    return percentiles(*resampled_means(difference, num_resamples, key, where), level)


@compiled
def dee_interval(
    method: ArrayLike,
    reference: ArrayLike,
    *,
    level: float = 0.95,
    num_resamples: int = 1000,
    key: Array | None = None,
    where: ArrayLike | None = None,
) -> Interval:
    """The deep ensemble equivalent `[K]` with its paired interval. A bound may be `inf`.

    Args:
        method: `[K, N]` held-out log-likelihoods, from `example_curve`.
        reference: `[L, N]`, the deep ensemble's, with the same splits and a mean over orders.
    """
    _check_paired(method, reference)
    key = jax.random.key(0) if key is None else key
    means = [resampled_means(values, num_resamples, key, where) for values in (method, reference)]
    return dee_percentiles(*means[0], *means[1], level)


@compiled
def noise_floor(
    logits: ArrayLike,
    *,
    score: Callable[..., Array] = ece,
    level: float = 0.95,
    num_draws: int = 200,
    key: Array | None = None,
    where: ArrayLike | None = None,
) -> Interval:
    """What a perfectly calibrated model with these probabilities scores, from noise alone.

    Labels are drawn from the probabilities themselves. An error that is not above `upper` is no
    evidence of miscalibration.

    Args:
        logits: `[..., C]`.
        score: Any `score(logits, labels, where=...)`. Set its options with `functools.partial`.

    Returns:
        The mean over the draws, and the range that holds `level` of them.
    """
    logits, _, mask = as_examples(logits, jnp.zeros(jnp.shape(logits)[:-1], int), where)
    cumulative = jnp.cumsum(jnp.exp(log_softmax(logits)), axis=-1)

    def draw(key: Array) -> Array:
        heights = (1 - jax.random.uniform(key, mask.shape, jnp.float32)) * cumulative[:, -1]
        labels = jax.vmap(jnp.searchsorted)(cumulative, heights)
        return score(logits, labels, where=None if where is None else mask)

    draws = map_draws(draw, key, num_draws, mask.size)
    return percentiles(draws.mean(0), draws, level)


def sign(difference: Any, rounding: float = 0.0) -> Any:
    """1 or -1 where a value's bounds leave out 0, and 0 where the examples cannot tell.

    Copies of one model differ by `rounding`, and always in the same direction.
    """
    _, lower, upper = difference
    return np.int32(lower > rounding) - np.int32(upper < -rounding)


def resampled_means(
    values: ArrayLike, num_resamples: int, key: Array | None, where: ArrayLike | None
) -> tuple[Array, Array]:
    """The mean `[...]` of `[..., N]` values, and the means `[B, ...]` of their resamples."""
    values = jnp.asarray(values, jnp.float32)
    if values.ndim == 0:
        raise InputError("An interval needs a value for each example: see uq.example_scores.")
    size = values.shape[-1]
    if where is not None:
        check_mask("where", where, (size,))
    mask = as_mask(where, size)
    mean = average(values, mask)
    deviations = jnp.where(mask, values - mean[..., None], 0)

    def resample(key: Array) -> Array:
        drawn, counted = resample_rows(key, mask)
        copies = jnp.zeros(size, jnp.float32).at[drawn].add(counted)
        return mean + jnp.dot(deviations, copies, precision="highest") / mask.sum()

    return mean, map_draws(resample, key, num_resamples, size)


def resample_rows(key: Array, where: Array) -> tuple[Array, Array]:
    """Rows `[N]` drawn from those kept, and a mask for as many of them as are kept."""
    kept, count = jnp.nonzero(where, size=where.size)[0], where.sum()
    return kept[jax.random.randint(key, where.shape, 0, count)], jnp.arange(where.size) < count


def percentile_rank(count: int, level: float) -> int:
    """Bounds are order statistics, since interpolating would make NaN of an infinite DEE."""
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
    return max(math.floor((count + 1) * (1 - level) / 2) - 1, 0)


def percentiles(value: Array, draws: Array, level: float) -> Interval:
    rank = percentile_rank(len(draws), level)
    ordered = jnp.where(jnp.isnan(draws).any(0), jnp.nan, jnp.sort(draws, axis=0))
    return Interval(value, ordered[rank], ordered[-1 - rank])


def dee_percentiles(
    method: Array, method_draws: Array, reference: Array, reference_draws: Array, level: float
) -> Interval:
    draws = jax.vmap(deep_ensemble_equivalent)(method_draws, reference_draws)
    return percentiles(deep_ensemble_equivalent(method, reference), draws, level)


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
