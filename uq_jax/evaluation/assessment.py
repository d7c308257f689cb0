"""One model's estimates: each run is scored into plain arrays, and the runs are then combined."""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from uq_jax.evaluation import diagnostics
from uq_jax.evaluation import estimate as estimates
from uq_jax.evaluation.class_bands import class_bands
from uq_jax.evaluation.compilation import bounded_jit, quick_jit
from uq_jax.evaluation.design import make_design
from uq_jax.evaluation.estimate import CONFIDENCE, NOISE, SPREAD, Bounds, Estimate
from uq_jax.evaluation.examples import Examples
from uq_jax.evaluation.kernel import Request, Scores, score_view
from uq_jax.evaluation.metric import Metric, View, is_mean, kernel_of
from uq_jax.evaluation.plan import ScoringPlan
from uq_jax.evaluation.predictions import Predictions
from uq_jax.evaluation.subset_means import average_subsets
from uq_jax.evaluation.training_runs import FOLLOWED, member_terms
from uq_jax.evaluation.whole_set import resample_formula
from uq_jax.metrics.top_class import predict

# From this many logits, the scores of the full size take longer to run than to optimise.
_MANY_LOGITS = 5 * 10**6
# One run's arrays, by part and then by name. The parts are:
#   curve       scores `[sizes]`
#   final       scores of the full size alone
#   deviations  `[..., B]`, how far each resample of the examples moves a score
#   terms       what each member adds to a score of the curve; and `orders`, how evenly they serve
#   bounds      `[2]`, for a score whose own interval is not the bootstrap's
#   noise       a score's values for a calibrated model
#   counts      plain numbers, and `p_values`
#   diagrams    the arrays behind the figures
Arrays = dict[str, dict[str, np.ndarray]]
Values = Mapping[str, Array | np.ndarray]


class Assessment(NamedTuple):
    """Estimates by name: `[sizes]` in `curve`, and of the full size in the others."""

    curve: dict[str, Estimate]
    final: dict[str, Estimate]
    diagrams: dict[str, Estimate]


def score_run(predictions: Predictions, run: int, examples: Examples, plan: ScoringPlan) -> Arrays:
    """`predictions` has any validation examples after its own."""
    arrays: Arrays = collections.defaultdict(dict)
    whole = _add_curve(arrays, predictions, run, examples, plan)
    if plan.needs_full_size:
        _add_full_size(arrays, whole, examples, plan)
        _add_whole_set_intervals(arrays, whole, examples, plan)
    if plan.tested and examples.resamples.units(examples.scored).are_enough:
        p_value = diagnostics.miscalibration_p_value(whole.outcomes, examples, plan.seed)
        arrays["p_values"]["miscalibration_p_value"] = np.array(p_value)
    if plan.drawn and run == 0 and "classes" not in predictions.lacks:
        logits, labels, where = jax.device_get((whole.logits, whole.labels, whole.where))
        arrays["diagrams"]["classes"] = class_bands(logits, labels, where.astype(np.float32))
    return dict(arrays)


def _add_curve(
    arrays: Arrays, predictions: Predictions, run: int, examples: Examples, plan: ScoringPlan
) -> View:
    """Scores every size, and returns what scores can read of the whole ensemble."""
    runs, members, _, _ = predictions.shape
    jackknife = predictions.sampling.has_member_variance and runs == 1 and members > 1
    sizes, task = plan.sizes(predictions), examples.task
    has_order = predictions.sampling.keeps_order or not plan.every_size
    num_orders = 1 if has_order else plan.num_orders
    pairs = functools.partial(predictions.pair_statistics, run, task)
    design = make_design(members, sizes, num_orders, plan.seed, jackknife, pairs)

    def followed(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        means = _means(values, examples, FOLLOWED)
        return {name: estimates.followed(mean) for name, mean in means.items()}

    curve = average_subsets(design, predictions.curve(run, design, task, plan.curve), followed)
    _add_scores(arrays, "curve", curve.overall, curve.by_example, examples)
    for name, (alone, without) in curve.jackknife.items():
        arrays["terms"][name] = member_terms(alone, without)[sizes[0] - 1 :]
        arrays["orders"]["imbalance"] = design.imbalance
    return View(curve.raw, curve.logits, task, plan.final.settings, curve.fit)


def _add_full_size(arrays: Arrays, whole: View, examples: Examples, plan: ScoringPlan) -> None:
    static = "request", "diagram_bins", "drawn"
    program = quick_jit(_at_full_size, *static, optimised=not plan.is_small)
    if whole.logits.size >= _MANY_LOGITS:
        program = bounded_jit(_at_full_size, *static)
    scores, diagrams = jax.device_get(program(whole, plan.final, plan.diagram_bins, plan.drawn))
    _add_scores(arrays, "final", scores.overall, scores.by_example, examples)
    arrays["diagrams"] |= diagrams
    if plan.tested:
        arrays["counts"]["mce_bin_count"] = diagnostics.worst_bin_count(diagrams["raw"])
    if plan.keeps_predictions:
        arrays["diagrams"]["prediction"] = np.asarray(jax.jit(predict)(whole.logits))


def _at_full_size(
    view: View, request: Request, diagram_bins: int, drawn: bool
) -> tuple[Scores, dict[str, Array]]:
    diagrams = diagnostics.reliability_diagrams(view, diagram_bins)
    if drawn:
        diagrams |= diagnostics.comparison_diagrams(view)
    return score_view(view, request), diagrams


def _add_whole_set_intervals(
    arrays: Arrays, whole: View, examples: Examples, plan: ScoringPlan
) -> None:
    for name, metric in plan.metrics.items():
        if is_mean(metric) or not metric.is_resampled:
            continue
        part = "curve" if name in arrays["curve"] else "final"
        values = arrays[part][name] = np.array(arrays[part][name])
        resample = kernel_of(metric).resample or resample_formula
        found = resample(metric, float(values.flat[-1]), whole, examples, plan.seed)
        arrays["deviations"][name] = found.deviations.astype(np.float32)
        if found.noise is not None:
            arrays["noise"][f"{name}_noise_floor"] = found.noise
        if found.bounds is not None:
            values.flat[-1], arrays["bounds"][name] = found.bounds[0], found.bounds[1:]


def _add_scores(
    arrays: Arrays, part: str, overall: Values, by_example: Values, examples: Examples
) -> None:
    arrays[part] |= {name: np.asarray(value) for name, value in overall.items()}
    for name, mean in _means(by_example, examples).items():
        arrays[part][name], arrays["deviations"][name] = mean.value, np.asarray(mean.deviations)


def _means(values: Values, examples: Examples, count: int | None = None) -> dict[str, Estimate]:
    own = {name: np.asarray(array)[..., : len(examples)] for name, array in values.items()}
    return examples.resamples.means(own, examples.scored, count)


def combine(
    runs: Sequence[Arrays],
    name: str,
    pool: str,
    model: Predictions,
    examples: Examples,
    plan: ScoringPlan,
) -> Assessment:
    """The mean over the runs of the model `name`, which are the first of the series `pool`."""
    first, units = runs[0], examples.resamples.units(examples.scored)
    # Copies of one network show nothing of how another would differ.
    varies = not _are_copies(model)

    def mean(part: str, key: str) -> np.ndarray:
        return np.mean([run[part][key] for run in runs], axis=0)

    def of_run(run: Arrays, part: str, metric: Metric) -> Estimate:
        value = np.asarray(run[part][metric.name], np.float64)
        deviations = run.get("deviations", {}).get(metric.name)
        if deviations is not None and deviations.ndim <= value.ndim:
            deviations = _at_last_size(deviations, value)
        kind = SPREAD if metric.interval == "spread" else CONFIDENCE
        return Estimate(value[()], deviations, units, kind=kind)

    def over_training(each: Sequence[Estimate], metric: Metric) -> Estimate:
        score = estimates.mean_of(each)
        if score.deviations is None and metric.interval != "runs":
            return score
        if varies and len(runs) > 1:
            return estimates.over_runs(each, pool)
        if varies and metric.name in first.get("terms", {}):
            terms, uneven = first["terms"][metric.name], first["orders"]["imbalance"]
            is_known = model.sampling.kind == "independent"
            return estimates.over_members(score, terms, pool, uneven, is_known)
        return estimates.conditional(score, name)

    def estimate(part: str, metric: Metric) -> Estimate:
        score = over_training([of_run(run, part, metric) for run in runs], metric)
        if metric.name not in first.get("bounds", {}):
            return score
        lower, upper = _at_last_size(mean("bounds", metric.name), score.value).T
        method = f"interval by inverting a test, over {units.noun}"
        return dataclasses.replace(score, bounds=Bounds(lower, upper, method))

    curve = {key: estimate("curve", plan.metrics[key]) for key in first["curve"]}
    # A score of the curve that is resampled at the full size alone is in both parts.
    others = (key for key in first.get("final", {}) if key not in curve)
    final = {key: estimate("final", plan.metrics[key]) for key in others}
    for key in first.get("noise", {}):
        draws = np.concatenate([run["noise"][key] for run in runs])
        final[key] = estimates.from_draws(draws.mean(), draws, units, NOISE)
    for key in first.get("counts", {}):
        final[key] = estimates.constant(mean("counts", key))
    for key in first.get("p_values", {}):
        # Twice the mean of p-values is one too, however they depend (Rüschendorf 1982).
        final[key] = estimates.constant(min(min(len(runs), 2) * mean("p_values", key), 1))
    diagrams = {key: estimates.constant(x) for key, x in first.get("diagrams", {}).items()}
    return Assessment(curve, final, diagrams)


def _at_last_size(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    """`[K]` as it is for a single score, and as the last row of `[sizes, K]` NaN for a curve."""
    if not np.ndim(like):
        return values
    return np.pad(values[None], [(len(like) - 1, 0), (0, 0)], constant_values=np.nan)


def _are_copies(model: Predictions) -> bool:
    """Whether all runs are the same or, of one run, all members."""
    runs, members, _, _ = model.shape

    def repeats_the_first(run: int, member: int, rows: slice) -> bool:
        first = (0, member) if runs > 1 else (0, 0)
        return (run, member) == first or np.array_equal(
            model.read(run, member, rows), model.read(*first, rows)
        )

    # A few rows nearly always settle it.
    return all(
        repeats_the_first(run, member, rows)
        for rows in (slice(64), slice(None))
        for run, member in np.ndindex(runs, members)
    )
