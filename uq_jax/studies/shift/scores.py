"""From each model's predictions on every set, read one at a time, to the study's `Results`."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from uq_jax import metrics
from uq_jax.calibrators import fit_temperature
from uq_jax.evaluation import estimate, ood
from uq_jax.evaluation.bootstrap import map_draws, resample_counts
from uq_jax.evaluation.catalogue import BUILT_IN
from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.examples import Examples, make_examples, to_fit_on
from uq_jax.evaluation.metric_info import describe
from uq_jax.evaluation.plan import make_plan
from uq_jax.evaluation.resamples import Resamples
from uq_jax.evaluation.results import Entry, ScoreTable, averaged, dee_entries, merged
from uq_jax.evaluation.scoring import pool_of, score
from uq_jax.evaluation.selective import AXES, SELECTIVE
from uq_jax.predictions import (
    Predictions,
)
from uq_jax.store.cache import cached
from uq_jax.studies.shift.layout import CALIBRATION, CLEAN, OOD, Layout, set_name
from uq_jax.studies.shift.page.lineup import SCORES, SETS
from uq_jax.training.progress import progress_bar

# A set's name -> each model's predictions on it
Read = Callable[[str], Mapping[str, Predictions]]
_TEMPERATURE_DRAWS = 200


class Binning(NamedTuple):
    num_bins: int
    binning: str


def score_sets(
    workdir: Path,
    read: Read,
    layout: Layout,
    labels: Sequence[np.ndarray],
    bins: Binning,
    reference: str | None,
) -> ScoreTable:
    """`labels` are those of the calibration share, and those of the scored examples."""
    examples = make_examples(labels[1], validation=to_fit_on(labels[0]))
    plan = dataclasses.replace(make_plan(SCORES, (*SELECTIVE, *SETS), *bins), diagram_bins=15)
    fitted_on = read(CALIBRATION)

    with progress_bar("Scoring", len(fitted_on) * (1 + len(layout.pairs))) as bar:

        def of_set(name: str, corruption: str, severity: int) -> ScoreTable:
            models = {key: model.concatenate(fitted_on[key]) for key, model in read(name).items()}
            at = {"corruption": corruption, "severity": severity}
            return score(models, examples, plan, workdir, at, bar.update)

        levels, singly = [of_set(CLEAN, "none", 0)], []
        for severity in layout.severities if layout.corruptions else ():
            sets = [of_set(set_name(name, severity), name, severity) for name in layout.corruptions]
            levels.append(averaged(sets, corruption="mean"))
            singly += (
                _last(entry) for each in sets for entry in each.entries if entry.metric in SCORES
            )

    entries = [
        entry for name in fitted_on for entry in _fit(fitted_on, name, examples, bins, workdir)
    ]
    for level in levels:
        entries += map(_shaped, level.entries)
        entries += dee_entries(level.entries, level.curve(reference, "cll")) if reference else ()
    entries += (*singly, *_detection(read, layout, examples))
    detection = {"ood_auroc": BUILT_IN["ood_auroc"]}
    hidden = [entry for entry in entries if entry.metric.startswith("fit_")]
    listed = [entry for entry in entries if not entry.metric.startswith("fit_")]
    known = {name: describe(metric) for name, metric in (plan.metrics | detection).items()}
    return ScoreTable(
        listed, [*merged(*levels).diagrams, *hidden], known, sampling=levels[0].sampling
    )


def _last(entry: Entry) -> Entry:
    sizes = entry.at["size"]
    if not isinstance(sizes, tuple):
        return entry
    return entry._replace(estimate=entry.estimate[-1], at={**entry.at, "size": sizes[-1]})


def _shaped(entry: Entry) -> Entry:
    """Only CLL is listed at every size. A selective score has an axis of its own."""
    entry = entry if entry.metric == "cll" else _last(entry)
    return entry._replace(at={**entry.at, **AXES.get(entry.metric.removeprefix("calibrated_"), {})})


def _fit(
    models: Mapping[str, Predictions], name: str, examples: Examples, bins: Binning, workdir: Path
) -> Iterator[Entry]:
    """What the full size gives on the calibration share. The pair to compare is chosen by it."""
    assert examples.validation is not None
    model, labels, runs = models[name], examples.validation.labels, []
    for logits in (model.mean_logits(run) for run in range(model.shape.runs)):
        compute = functools.partial(_fit_and_resample, logits, labels, bins)
        runs.append(cached(workdir, [logits, labels, *bins], compute)["fit"])
    units, at = (
        examples.validation.resamples.units(),
        {"size": model.shape.members, "split": CALIBRATION},
    )
    each = [
        estimate.from_draws(r["temperature"], r["draws"], units, estimate.CONFIDENCE) for r in runs
    ]
    yield Entry(name, "temperature", _of_runs(each, models, name), at)
    for metric in ("converged", "fit_accuracy", "fit_ece"):
        yield Entry(name, metric, estimate.constant(np.mean([run[metric] for run in runs])), at)


@jax.jit(static_argnames="bins")
def _fit_and_resample(logits: jax.Array, labels: np.ndarray, bins: Binning) -> dict[str, dict]:
    def draw(key: jax.Array) -> jax.Array:
        counts = resample_counts(key, jax.numpy.ones(len(labels), bool))
        return fit_temperature(logits, labels, weights=counts).temperature

    scale = fit_temperature(logits, labels)
    found = {
        "temperature": scale.temperature,
        "draws": map_draws(draw, None, _TEMPERATURE_DRAWS, logits.size),
        "converged": scale.converged,
        "fit_accuracy": metrics.accuracy(logits, labels),
        "fit_ece": metrics.ece(logits, labels, **bins._asdict()),
    }
    return {"fit": found}


def _of_runs(runs: Sequence[Estimate], models: Mapping[str, Predictions], name: str) -> Estimate:
    return (
        estimate.over_runs(runs, pool_of(models, name))
        if runs[1:]
        else estimate.conditional(runs[0], name)
    )


def _detection(read: Read, layout: Layout, examples: Examples) -> Iterator[Entry]:
    def doubts(models: Mapping[str, Predictions]) -> dict[tuple[str, int], list[np.ndarray]]:
        # A network's runs are an ensemble too, which mutual information needs.
        pooled = [
            (n, m.runs_as_members())
            for n, m in models.items()
            if m.shape.members == 1 < m.shape.runs
        ]
        return {
            (name, model.shape.members): [
                ood.uncertainties(model, r) for r in range(model.shape.runs)
            ]
            for name, model in (*models.items(), *pooled)
        }

    clean = read(CLEAN) if layout.ood else {}
    familiar = doubts(clean)
    for split in (OOD + name for name in layout.ood):
        foreign = doubts(read(split))
        resamples = examples.resamples, Resamples(next(iter(foreign.values()))[0].shape[1], key=1)
        for (name, size), ours in familiar.items():
            runs = [
                ood.detection(*two, resamples)
                for two in zip(ours, foreign[name, size], strict=True)
            ]
            detectors = ood.DETECTORS[: 3 if size > 1 else 2]
            for metric in runs[0]:
                each = [run[metric][: len(detectors)] for run in runs]
                mean = (
                    _of_runs(each, clean, name) if metric == "ood_auroc" else estimate.mean_of(each)
                )
                yield Entry(
                    name, metric, mean, {"size": size, "split": split, "detector": detectors}
                )
