"""One model's estimates: each run is scored into plain arrays, and the runs are then combined."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from uq_jax.evaluation import class_sweeps, diagnostics, miscalibration, subsets
from uq_jax.evaluation import estimate as estimates
from uq_jax.evaluation.catalogue import BUILT_IN
from uq_jax.evaluation.compilation import briefly
from uq_jax.evaluation.diagnostics import Binned
from uq_jax.evaluation.estimate import CONFIDENCE, NOISE, SPREAD, Estimate
from uq_jax.evaluation.examples import Examples, numbered
from uq_jax.evaluation.held_out import Task
from uq_jax.evaluation.kernel import Request
from uq_jax.evaluation.plan import ScoringPlan
from uq_jax.evaluation.predictions import Predictions
from uq_jax.evaluation.resamples import RESAMPLES
from uq_jax.evaluation.training_runs import FOLLOWED, imbalance, member_terms
from uq_jax.metrics.outcomes import Outcomes
from uq_jax.sampling import Sampling

_SQUARED = "squared_calibration_error"
_BY_TEST = "interval by inverting a test, over {}"
# One run's arrays, by part (such as "curve", "final" or "deviations") and then by name.
Arrays = dict[str, dict[str, np.ndarray]]


class Assessment(NamedTuple):
    """Estimates by name: `[sizes]` in `curve`, and of the full size in the others."""

    curve: dict[str, Estimate]
    final: dict[str, Estimate]
    diagrams: dict[str, Estimate]


def score_run(predictions: Predictions, run: int, examples: Examples, plan: ScoringPlan) -> Arrays:
    """`predictions` has any validation examples after its own."""
    runs, members, _, _ = predictions.shape
    orders = subsets.member_orders(
        predictions, plan.num_orders if plan.every_size else 1, plan.seed
    )
    jackknife = predictions.sampling.has_member_variance and runs == 1 and members > 1
    sizes, task = plan.sizes(predictions), examples.task
    walk = predictions.curve(run, orders, sizes, task, plan.curve, jackknife)

    def means(values: dict[str, np.ndarray], count: int | None = None) -> dict[str, Estimate]:
        own = {name: array[..., : len(examples)] for name, array in values.items()}
        return examples.resamples.means(own, examples.scored, count)

    def add(part: str, overall: dict[str, np.ndarray], by_example: dict[str, np.ndarray]) -> None:
        found = means(by_example)
        arrays[part] = overall | {name: each.value for name, each in found.items()}
        arrays["deviations"] |= {name: np.asarray(each.deviations) for name, each in found.items()}

    arrays: Arrays = {"deviations": {}, "terms": {}, "bounds": {}}
    add("curve", walk.overall, walk.by_example)
    while walk.ends:  # One at a time, since together they can be larger than a member.
        name, ends = walk.ends.popitem()
        alone, without = estimates.followed(means({name: ends}, FOLLOWED)[name])
        arrays["terms"][name] = member_terms(alone, without)[sizes[0] - 1 :]
        arrays["orders"] = {"imbalance": imbalance(orders)[sizes[0] - 1 :]}
    if not (plan.final.overall or plan.final.by_example or "ece" in plan.metrics):
        return arrays
    at_full_size, settings = _at_full_size(plan)
    last = at_full_size(walk.raw, walk.logits, task, walk.fit, *settings)
    final, binned, diagrams = jax.device_get(last)
    add("final", final.overall, final.by_example)
    arrays["diagrams"] = diagrams
    _add_ece(arrays, binned, examples)
    if plan.tested:
        _add_tests(arrays, jax.device_get(walk.raw), examples, plan)
    if plan.drawn and not predictions.why_not(BUILT_IN["sce"]):
        _add_sweeps(arrays, walk, task, plan.diagram_bins, plan.final.settings.positive)
    return arrays


def combine(
    runs: Sequence[Arrays], name: str, pool: str, examples: Examples, sampling: Sampling
) -> Assessment:
    """The mean over the runs of the model `name`, which are the first of the series `pool`."""
    units = examples.resamples.units(examples.scored)

    def of_run(run: Arrays, part: str, metric: str) -> Estimate:
        value, deviations = np.asarray(run[part][metric], np.float64), run["deviations"].get(metric)
        if (
            deviations is not None and deviations.ndim <= value.ndim
        ):  # Only the full size was resampled.
            deviations = np.vstack(
                [np.full((len(value) - 1, RESAMPLES), np.nan, np.float32), deviations]
            )
        kind = NOISE if metric in _FLOORS else SPREAD if metric in _ECES else CONFIDENCE
        return Estimate(value[()], deviations, units, kind=kind)

    def of_all(part: str, metric: str) -> Estimate:
        each = [of_run(run, part, metric) for run in runs]
        mean = estimates.mean_of(each)
        if metric == "miscalibration_p_value" and len(runs) > 1:
            # Twice the mean of p-values is one too, however they depend (Rüschendorf 1982).
            return estimates.constant(min(2 * float(mean), 1))
        if metric in runs[0].get("bounds", {}):
            bounds = np.mean([run["bounds"][metric] for run in runs], axis=0)
            if part == "curve":  # Only the full size has them.
                bounds = np.c_[np.full((2, len(mean.value) - 1), np.nan), bounds]
            lower, upper = bounds
            mean = dataclasses.replace(
                estimates.bounded(mean.value, lower, upper, _BY_TEST.format(units.noun)),
                units=units,
            )
        elif mean.kind == NOISE or (mean.deviations is None and metric != "temperature"):
            return mean
        elif varies and len(runs) > 1:
            return estimates.over_runs(each, pool)
        elif varies and metric in runs[0].get("terms", {}):
            terms, uneven = runs[0]["terms"][metric], runs[0]["orders"]["imbalance"]
            return estimates.over_members(mean, terms, pool, uneven, sampling.kind == "independent")
        return estimates.conditional(mean, name)

    # Copies of one network show nothing of how another would differ.
    loss = "nll" if "nll" in runs[0]["curve"] else "confidence_nll"
    nll, terms = [run["curve"][loss][-1] for run in runs], runs[0].get("terms", {}).get(loss, 0)
    varies = max(np.ptp(nll), np.abs(terms).max()) > 1e-7 * abs(nll[0])
    curve = {metric: of_all("curve", metric) for metric in runs[0]["curve"]}
    final = {
        metric: of_all("final", metric)
        for metric in runs[0].get("final", {})
        if metric not in curve
    }
    diagrams = {
        key: estimates.constant(
            np.mean([run["diagrams"][key] for run in runs], 0) if "_by_" in key else first
        )
        for key, first in runs[0].get("diagrams", {}).items()
    }
    return Assessment(curve, final, diagrams)


_ECES = {"ece": slice(1), "calibrated_ece": slice(1, None)}
_FLOORS = {f"{name}_noise_floor" for name in _ECES}


def _add_ece(arrays: Arrays, binned: Binned, examples: Examples) -> None:
    for name in _ECES.keys() & arrays["curve"].keys():
        views = range(len(binned.bin))[_ECES[name]]
        draws = [
            diagnostics.resampled_ece(binned, v, examples.scored, examples.resamples) for v in views
        ]
        # Resampling adds noise to every bin and so inflates ECE. Its spread lies about the value.
        arrays["deviations"][name] = np.mean(draws, 0) - np.mean(draws)
        floors = np.asarray(binned.floors)[_ECES[name]].mean(0)
        arrays["final"][f"{name}_noise_floor"] = floors.mean()
        arrays["deviations"][f"{name}_noise_floor"] = floors - floors.mean()


def _add_sweeps(
    arrays: Arrays, walk: subsets.Walk, task: Task, num_bins: int, positive: int | None
) -> None:
    logits, raw, labels, where = jax.device_get((walk.logits, walk.raw, task.labels, task.where))
    found = class_sweeps.class_sweeps(logits, raw.log_odds, labels, where, num_bins, positive)
    arrays["final"] |= {name: found.pop(name) for name in ("sce", "ace", "tace")}
    found["ece_by_bins"] = class_sweeps.ece_by_bins(raw.log_odds, raw.correct, where)
    arrays["diagrams"] |= found


def _add_tests(arrays: Arrays, outcomes: Outcomes, examples: Examples, plan: ScoringPlan) -> None:
    kept = np.flatnonzero(examples.scored)
    raw = {x: getattr(outcomes, x)[kept] for x in ("confidence", "correct", "log_odds")}
    weights = None if examples.weights is None else examples.weights[kept]
    groups = None if examples.groups is None else numbered(examples.groups[kept], "groups")[0]
    count, hits, confidence = arrays["diagrams"]["raw"]
    arrays["final"]["mce_bin_count"] = count[
        np.argmax(abs(hits - confidence) / np.where(count, count, np.inf))
    ]
    if not examples.resamples.units(examples.scored).are_enough:
        return
    p_value = miscalibration.miscalibration_p_value(
        **raw, seed=plan.seed, weights=weights, groups=groups
    )
    arrays["final"]["miscalibration_p_value"] = np.array(p_value)
    if (bins := plan.diagram_bins) <= miscalibration.MAX_INTERVAL_BINS:
        own, lower, upper = miscalibration.squared_error_interval(
            **raw, num_bins=bins, weights=weights, groups=groups
        )
        # A group's errors go together, which only the interval's own estimate takes out.
        value = arrays["final"][_SQUARED] = (
            arrays["final"][_SQUARED] if groups is None else np.array(own)
        )
        arrays["bounds"][_SQUARED] = np.array([np.minimum(lower, value), np.maximum(upper, value)])
        if _SQUARED in arrays["curve"]:
            arrays["curve"][_SQUARED][-1] = value


def _at_full_size(plan: ScoringPlan) -> tuple[Any, tuple[Request, int, bool]]:
    static = "request", "diagram_bins", "drawn"
    program = briefly(diagnostics.at_full_size, *static, optimised=not plan.is_brief)
    return program, (plan.final, plan.diagram_bins, plan.drawn)
