"""Conformal sets as scores: their coverage and size, at thresholds fitted on other examples."""

import functools
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from uq_jax.decisions import draws
from uq_jax.decisions.sets import PredictionSets, conformal_quantile, unfitted
from uq_jax.evaluation.by_class import class_totals, share_of_each_class
from uq_jax.evaluation.held_out import Validation
from uq_jax.evaluation.metric import Kernel, Metric, View
from uq_jax.metrics.blocks import map_rows
from uq_jax.metrics.inputs import average
from uq_jax.metrics.weights import nonzero

_NAME = re.compile(r"(?:(r?aps)_)?set_(coverage|size)(?:_([1-9]\d(?:\.\d{1,2})?))?")
_NEEDS = ("logits", "classes")


class _Rule(NamedTuple):
    """The arguments of `fit_sets`."""

    score: str
    coverage: float
    by_class: bool = False


class _Fits(NamedTuple):
    """The thresholds of every split, each fitted on one half for the examples of the other."""

    sets: PredictionSets
    uniform: Array  # [N] the draws of randomised sets
    scores: Array  # [N] of the labels
    thresholds: Array  # [R, halves, C]
    halves: Array  # [R, N] whose threshold each example gets


@functools.cache
def set_metric(name: str) -> Metric | None:
    """`set_coverage` and `set_size` are of LAC at 90%, and `aps_set_size_95` of APS at 95%."""
    if not (match := _NAME.fullmatch(name)):
        return None
    rule = _Rule(match[1] or "lac", float(match[3] or 90) / 100)
    return _size(name, rule) if match[2] == "size" else _coverage(name, rule)


@functools.cache
def metrics_of_sets(
    score: str, coverage: float, by_class: bool, classes: int
) -> tuple[list[Metric], list[Metric]]:
    """What `calibrate` reports: the size and the coverage, and then what those two hide."""
    rule = _Rule(score, coverage, by_class)
    covered = functools.partial(_covered, rule=rule)

    def is_empty(view: View) -> Array:
        return (_sizes_by_split(view, _fit(view, rule)) == 0).mean(0)

    def least_coverage(view: View) -> Array:
        hits, counts = (_by_label(values, view.where, view) for values in (covered(view), 1.0))
        return jnp.nanmin(hits / counts)

    share = {"percent": True, "limits": (0, 1)}
    least = Kernel(overall=least_coverage, needs=_NEEDS)
    return [_size("set_size", rule), _coverage("set_coverage", rule)], [
        Metric("empty_sets", Kernel(is_empty, needs=_NEEDS), label="Empty sets", **share),
        Metric("least_class_coverage", least, label="Worst class", interval="none", **share),
        share_of_each_class("class_coverage", "Coverage", covered, classes),
    ]


def _size(name: str, rule: _Rule) -> Metric:
    kernel = Kernel(functools.partial(_sizes, rule=rule), needs=_NEEDS)
    label = f"Set size, {_title(rule)}"
    return Metric(name, kernel, higher_is_better=False, label=label, limits=(0, float("inf")))


def _coverage(name: str, rule: _Rule) -> Metric:
    kernel = Kernel(functools.partial(_covered, rule=rule), needs=_NEEDS)
    return Metric(name, kernel, label=f"Coverage, {_title(rule)}", percent=True, limits=(0, 1))


def _title(rule: _Rule) -> str:
    return f"{rule.score.upper()} {100 * rule.coverage:.4g}%"


def _fit(view: View, rule: _Rule) -> _Fits:
    sets, protocol = unfitted(view.logits.shape[-1], rule.score, rule.coverage), view.task.protocol
    uniform = draws.from_positions(len(view.labels))
    scores = map_rows(sets.label_scores, lax.stop_gradient(view.logits), view.labels, uniform)
    subsets = protocol.subsets(view.task.fitted)
    fit = jax.vmap(jax.vmap(lambda subset: _thresholds(scores, subset, view, rule)))
    halves = protocol.by_example(jnp.broadcast_to(jnp.arange(subsets.shape[1]), subsets.shape[:2]))
    return _Fits(sets, uniform, scores, sets.loosened(fit(subsets)), halves)


def _thresholds(scores: Array, where: Array, view: View, rule: _Rule) -> Array:
    classes, labels = view.logits.shape[-1], view.labels if rule.by_class else None
    found, _ = conformal_quantile(scores, where, rule.coverage, labels, classes)
    return jnp.broadcast_to(found, (classes,))


def _covered(view: View, rule: _Rule) -> Array:
    fits = _fit(view, rule)
    splits = jnp.arange(len(fits.halves))[:, None]
    thresholds = fits.thresholds[splits, fits.halves, view.labels[None]]
    return _unless_nan((fits.scores[None] <= thresholds).mean(0), view)


def _sizes_by_split(view: View, fits: _Fits) -> Array:
    """`[R, N]`."""

    def count(logits: Array, uniform: Array, halves: Array) -> Array:
        scores = fits.sets.scores(logits, uniform)

        def of_split(split: tuple[Array, Array]) -> Array:
            thresholds, own_half = split
            return (scores <= thresholds[own_half]).sum(-1, jnp.float32)

        return lax.map(of_split, (fits.thresholds, halves.T)).T

    return map_rows(count, view.logits, fits.uniform, fits.halves.T).T


def _sizes(view: View, rule: _Rule) -> Array:
    """Their mean is the mean size. Their bootstrap also holds the threshold's own error."""
    fits, fitted = _fit(view, rule), view.task.fitted
    sizes = _unless_nan(_sizes_by_split(view, fits).mean(0), view)
    if isinstance(view.task.protocol, Validation):
        return sizes

    # Each example that a set misses raises the threshold, and with it every other set. How fast
    # each class enters the sets as the coverage rises is measured between two nearby coverages.
    coverage = rule.coverage
    bandwidth = round(min(coverage, 1 - coverage) * min(0.5, 4 * len(sizes) ** (-1 / 3)), 4)
    lower, upper = (
        _thresholds(fits.scores, fitted, view, rule._replace(coverage=coverage + offset))[None]
        for offset in (-bandwidth, bandwidth)
    )
    scores = map_rows(fits.sets.scores, view.logits, fits.uniform)
    growth = average(((scores > lower) & (scores <= upper)).T, fitted) / (2 * max(bandwidth, 1e-4))
    misses = 1 - _covered(view, rule)
    if not rule.by_class:
        share = view.where.sum() / fitted.sum()
        return sizes + share * growth.sum() * (misses - average(misses, view.where))
    counts = nonzero(_by_label(1.0, view.where, view))
    mean_misses = _by_label(misses, view.where, view) / counts
    pull = growth * view.where.sum() / nonzero(_by_label(1.0, fitted, view))
    return sizes + pull[view.labels] * (misses - mean_misses[view.labels])


def _by_label(values: Array | float, where: Array, view: View) -> Array:
    return class_totals(values, view.labels, where, view.logits.shape[-1])


def _unless_nan(values: Array, view: View) -> Array:
    """A comparison with a threshold would hide a row that holds a NaN."""
    return jnp.where(jnp.isnan(view.outcomes.log_odds), jnp.nan, values)
