"""From `Predictions` to a table of scores, under every study."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import jax
import numpy as np

from uq_jax.evaluation import assessment
from uq_jax.evaluation.assessment import Arrays, Assessment
from uq_jax.evaluation.estimate import Estimate, constant
from uq_jax.evaluation.examples import Examples
from uq_jax.evaluation.metric import Kernel
from uq_jax.evaluation.metric_info import describe
from uq_jax.evaluation.plan import DIAGRAMS, ScoringPlan
from uq_jax.evaluation.predictions import Predictions
from uq_jax.evaluation.results import Entry, Place, ScoreTable
from uq_jax.evaluation.table_operations import averaged, merged
from uq_jax.evaluation.threads import map_in_threads
from uq_jax.store.cache import cached, digest


def score(
    models: Mapping[str, Predictions],
    examples: Examples,
    plan: ScoringPlan,
    workdir: Path | None = None,
    at: Place | None = None,
    on_model: Callable[[], object] = object,
) -> ScoreTable:
    """Each model's estimates, tagged with the columns `at`. With a `workdir`, they are cached."""
    results = []
    for name, model in models.items():
        pool = pool_of(models, name)
        parts = [
            _score_model(name, pool, part, own, plan, workdir, {**(at or {}), **columns})
            for columns, part, own in model.components(examples)
        ]
        if len(parts) > 1:
            results.append(averaged(parts, label=None))
        results += parts
        on_model()
    return merged(*results)


def _score_model(
    name: str,
    pool: str,
    model: Predictions,
    examples: Examples,
    plan: ScoringPlan,
    workdir: Path | None,
    at: Place,
) -> ScoreTable:
    runs = [_run(model, run, examples, plan, workdir) for run in range(model.shape.runs)]
    found = assessment.combine(runs, name, pool, model, examples, plan)
    for metric in set(DIAGRAMS) & set(plan.metrics.values()):
        found.diagrams[metric.name] = found.final.pop(metric.name)
    place = {"size": model.shape.members, **at}
    diagrams = [Entry(name, *diagram, place) for diagram in found.diagrams.items()]
    entries = list(_entries(name, model, found, examples, plan, place))
    metrics = {key: describe(metric) for key, metric in plan.metrics.items()}
    return ScoreTable(entries, diagrams, metrics, sampling={name: model.sampling})


def _run(
    model: Predictions, run: int, examples: Examples, plan: ScoringPlan, workdir: Path | None
) -> Arrays:
    compute = functools.partial(assessment.score_run, model, run, examples, plan)
    # Nothing tells whether a user's formula has changed.
    if workdir is None or not all(isinstance(m.formula, Kernel) for m in plan.metrics.values()):
        return compute()
    settings = repr(
        (
            plan.cache_key(),
            type(model).__qualname__,
            model.sampling.kind,
            model.shape.runs == 1,
            run == 0,
        )
    )
    groups = np.zeros(0) if examples.groups is None else examples.groups
    members = ([model.read(run, member)] for member in range(model.shape.members))
    logits = [model.identity] if model.identity else map_in_threads(digest, members)
    return cached(
        workdir,
        itertools.chain([settings, groups], jax.tree.leaves(examples.task), logits),
        compute,
    )


def pool_of(models: Mapping[str, Predictions], name: str) -> str:
    """The first of the models that start from one another. In a circle, any one."""
    line = [name]
    while line[-1] in models and (start := models[line[-1]].sampling.starts_from) is not None:
        if start in line:
            return min(line[line.index(start) :])
        line.append(start)
    return line[-1]


def _entries(
    name: str,
    model: Predictions,
    found: Assessment,
    examples: Examples,
    plan: ScoringPlan,
    at: Place,
) -> Iterator[Entry]:
    sizes = plan.sizes(model)
    curves: dict[str, Estimate] = dict(found.curve)
    # Relative weights count as the examples that they are worth, whatever their sum.
    rows = curves["zero_probability"].value * np.asarray(examples.task.where, np.float64).sum()
    if curves["zero_probability"].deviations is None:  # It was not asked for.
        del curves["zero_probability"]
    curves["zero_probability_rows"] = constant(np.round(rows, 2))
    if examples.subgroup is None:
        curves |= {cost: constant(totals[-len(sizes) :]) for cost, totals in model.costs.items()}
    for metric, curve in curves.items():
        if plan.every_size:
            yield Entry(name, metric, curve, {**at, "size": tuple(sizes)})
        else:
            yield Entry(name, metric, curve[-1], at)
    yield from (Entry(name, metric, estimate, at) for metric, estimate in found.final.items())
