"""Intervals for the scores that are no mean over examples, at an ensemble's full size."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from uq_jax.evaluation import miscalibration
from uq_jax.evaluation.compilation import quick_jit
from uq_jax.evaluation.examples import Examples
from uq_jax.evaluation.metric import Metric, View, overall
from uq_jax.metrics.binning import assign_bins

# A formula is given the weights of several resamples at once, within about this many numbers.
_BATCH_ELEMENTS, _LEAST_BATCH = 2**25, 10


class Resampled(NamedTuple):
    """What is known of one score's uncertainty.

    Attributes:
        deviations: `[B]`, how far each resample of the examples moves the score.
        noise: Its values for a calibrated model with the same confidences.
        bounds: A value with its lower and upper bound, where the bootstrap alone gives none.
    """

    deviations: np.ndarray
    noise: np.ndarray | None = None
    bounds: np.ndarray | None = None


class _Binned(NamedTuple):
    """Arrays `[V, N]`, with a row for each split if the score is a calibrated one."""

    confidence: np.ndarray
    correct: np.ndarray
    log_odds: np.ndarray
    bins: np.ndarray


def resample_formula(
    metric: Metric, value: float, view: View, examples: Examples, seed: int
) -> Resampled:
    """Scores each resample anew, as weights of the examples. This serves any formula."""
    resamples = examples.resamples
    cells = np.pad(resamples.cells, (0, len(view.labels) - len(examples)))
    program = quick_jit(_in_each_resample, "metric")
    draws = np.asarray(program(view, cells, resamples.counts.T, metric))
    # In some resamples of a small set a score may not exist, such as a ratio with no cases.
    draws = np.where(np.isnan(draws) & (np.isnan(draws).mean() < 0.025), value, draws)
    return Resampled(draws - (draws.mean() if metric.interval == "spread" else value))


def resample_binned_error(
    metric: Metric, value: float, view: View, examples: Examples, seed: int
) -> Resampled:
    """ECE in each resample, with the bins held as they are, and its noise floor."""
    binned = _binned(metric, view, view.settings.binning)
    errors = [
        np.abs(_totals_by_bin(gaps, index, examples)).sum(0)
        for gaps, index in zip(binned.correct - binned.confidence, binned.bins, strict=True)
    ]
    with np.errstate(invalid="ignore"):
        draws = np.mean(errors, 0) / examples.resamples.totals(examples.scored[None])[0]
    # The splits have nearly the same confidences, so the first one's noise stands for all.
    kept, rng = np.flatnonzero(examples.scored), np.random.default_rng(seed)
    confidence, index = binned.confidence[0, kept].astype(np.float64), binned.bins[0, kept]
    weights = examples.scored[kept].astype(np.float64)
    noise = sum(
        np.abs(miscalibration.draw_gap(confidence[index == b], weights[index == b], rng))
        for b in np.flatnonzero(np.bincount(index))
    )
    # Resampling adds noise to every bin and so inflates ECE. Its spread lies about the value.
    return Resampled(draws - draws.mean(), noise=noise / weights.sum())


def resample_squared_error(
    metric: Metric, value: float, view: View, examples: Examples, seed: int
) -> Resampled:
    """Bounds from a test, which hold near 0 too, and deviations that pair a difference.

    The observed gaps include their own noise, so near an error of 0 the deviations are too wide,
    and never too narrow.
    """
    num_bins, kept = view.settings.num_bins, np.flatnonzero(examples.scored)
    binned = _binned(metric, view, "mass")

    def resampled(gaps: np.ndarray, index: np.ndarray) -> np.ndarray:
        sums, sizes = (_totals_by_bin(x, index, examples) for x in (gaps, np.ones_like(gaps)))
        with np.errstate(invalid="ignore"):
            return (sums**2 / np.where(sizes > 0, sizes, 1)).sum(0) / sizes.sum(0)

    draws = np.mean(list(map(resampled, binned.correct - binned.confidence, binned.bins)), 0)
    units = examples.resamples.units(examples.scored)
    if num_bins > miscalibration.MAX_INTERVAL_BINS or not units.are_enough:
        return Resampled(draws - draws.mean())
    own, lower, upper = miscalibration.squared_error_interval(
        binned.confidence[0, kept],
        binned.correct[0, kept],
        log_odds=binned.log_odds[0, kept],
        num_bins=num_bins,
        weights=None if examples.weights is None else examples.weights[kept],
        groups=None if examples.groups is None else examples.groups[kept],
    )
    # A group's errors go together, which only the interval's own estimate takes out.
    value = value if examples.groups is None else float(own)
    bounds = np.array([value, np.minimum(lower, value), np.maximum(upper, value)])
    return Resampled(draws - draws.mean(), bounds=bounds)


def _in_each_resample(view: View, cells: Array, counts: Array, metric: Metric) -> Array:
    def score(counts: Array) -> Array:
        task = view.task._replace(where=view.where * counts[cells])
        return overall(metric, view._replace(task=task))

    most = max(_BATCH_ELEMENTS // max(view.logits.size, len(cells)), _LEAST_BATCH)
    # A batch that divides the count leaves no remainder to compile apart.
    batch = max(size for size in range(1, most + 1)[: len(counts)] if len(counts) % size == 0)
    return lax.map(score, counts, batch_size=batch)


def _binned(metric: Metric, view: View, binning: str) -> _Binned:
    fit = view.fit if metric.calibrated else None
    outcomes = view.outcomes if fit is None else fit.outcomes
    columns = outcomes.confidence, outcomes.correct, outcomes.log_odds
    confidence, correct, log_odds = (np.atleast_2d(np.asarray(column)) for column in columns)
    program = quick_jit(_bins, "num_bins", "binning")
    bins = [
        program(*one, view.where, view.settings.num_bins, binning)
        for one in zip(confidence, log_odds, strict=True)
    ]
    return _Binned(confidence, correct, log_odds, np.stack(bins))


def _bins(confidence: Array, log_odds: Array, where: Array, num_bins: int, binning: str) -> Array:
    return jnp.asarray(assign_bins(confidence, where, num_bins, binning, log_odds)[0])


def _totals_by_bin(values: np.ndarray, bins: np.ndarray, examples: Examples) -> np.ndarray:
    """`[bins, B]`: the weighted sum of `values` `[N]` over each bin, in every resample."""
    size, counts = len(examples), examples.resamples.counts
    places = bins[:size] * len(counts) + examples.resamples.cells
    sums = np.bincount(places, values[:size] * examples.scored, (bins.max() + 1) * len(counts))
    return sums.reshape(-1, len(counts)).astype(np.float32) @ counts
