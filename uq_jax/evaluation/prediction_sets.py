"""Conformal sets as scores: their coverage and size, at thresholds fitted on other examples."""

import functools
import re

import jax
import jax.numpy as jnp
from jax import Array

from uq_jax.decisions import draws
from uq_jax.decisions.sets import PredictionSets, conformal_quantile, unfitted
from uq_jax.evaluation.held_out import Validation
from uq_jax.evaluation.metric import Kernel, Metric, View
from uq_jax.metrics.blocks import map_rows
from uq_jax.metrics.inputs import average

_NAME = re.compile(r"(?:(r?aps)_)?set_(coverage|size)(?:_([1-9]\d(?:\.\d{1,2})?))?")


@functools.cache
def set_metric(name: str) -> Metric | None:
    """`set_coverage` and `set_size` are of LAC at 90%, and `aps_set_size_95` of APS at 95%."""
    if not (match := _NAME.fullmatch(name)):
        return None
    score, level = match[1] or "lac", match[3] or "90"
    settings, of = {"score": score, "coverage": float(level) / 100}, f"{score.upper()} {level}%"
    if match[2] == "size":
        kernel = Kernel(functools.partial(_sizes, **settings), needs=("logits", "classes"))
        label = f"Set size, {of}"
        return Metric(name, kernel, higher_is_better=False, label=label, limits=(0, float("inf")))
    kernel = Kernel(functools.partial(_covered, **settings), needs=("logits", "classes"))
    return Metric(name, kernel, label=f"Coverage, {of}", percent=True, limits=(0, 1))


def _fitted(view: View, score: str, coverage: float) -> tuple[PredictionSets, Array, Array]:
    """The sets, the labels' scores `[N]`, and each split's thresholds `[R, N]`."""
    sets, task = unfitted(view.logits.shape[-1], score, coverage), view.task
    uniform = draws.from_positions(len(view.labels))
    scores = map_rows(sets.label_scores, jax.lax.stop_gradient(view.logits), view.labels, uniform)
    fit = jax.vmap(jax.vmap(lambda subset: conformal_quantile(scores, subset, coverage)[0]))
    thresholds = sets.loosened(fit(task.protocol.subsets(task.fitted)))
    return sets, scores, task.protocol.by_example(thresholds)


def _covered(view: View, score: str, coverage: float) -> Array:
    _, scores, thresholds = _fitted(view, score, coverage)
    return (scores[None] <= thresholds).mean(0) + 0 * view.outcomes.log_odds.clip(0, 1)


def _sizes(view: View, score: str, coverage: float) -> Array:
    """Their mean is the mean size. Their bootstrap also holds the threshold's own error."""
    sets, scores, thresholds = _fitted(view, score, coverage)
    fitted, splits = view.task.fitted, len(thresholds)
    bandwidth = round(min(coverage, 1 - coverage) * min(0.5, 4 * scores.size ** (-1 / 3)), 4)
    levels = coverage - bandwidth, coverage + bandwidth
    near = [jnp.full(scores.shape, conformal_quantile(scores, fitted, x)[0]) for x in levels]

    def count(logits: Array, thresholds: Array, uniform: Array) -> Array:
        is_in = sets.scores(logits, uniform)[:, None] <= thresholds[..., None]
        return is_in.sum(-1, jnp.float32)

    uniform = draws.from_positions(len(scores))
    counts = map_rows(count, view.logits, jnp.vstack([thresholds, *near]).T, uniform).T
    sizes = counts[:splits].mean(0) + 0 * view.outcomes.log_odds.clip(0, 1)
    if isinstance(view.task.protocol, Validation):
        return sizes
    # Each example that a set misses raises the threshold, and with it every other set.
    growth = average(counts[-1] - counts[-2], fitted) / (2 * max(bandwidth, 1e-4))
    misses = (scores[None] > thresholds).mean(0)
    share = view.where.sum() / fitted.sum()
    return sizes + share * growth * (misses - average(misses, view.where))
