"""From each model's predictions on every set, read one at a time, to the study's table."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from jax import Array

from uq_jax.calibrators import fit_temperature
from uq_jax.errors import InputError
from uq_jax.evaluation import ood
from uq_jax.evaluation.catalogue import find_metrics
from uq_jax.evaluation.examples import Examples, make_examples, to_fit_on
from uq_jax.evaluation.metric import Kernel, Metric, View, ranks
from uq_jax.evaluation.plan import make_plan
from uq_jax.evaluation.results import Entry, ScoreTable, all_pairs, entries_of, sizes_of
from uq_jax.evaluation.scoring import score
from uq_jax.evaluation.selective import AXES, SELECTIVE
from uq_jax.evaluation.table_operations import averaged, dee_entries, merged
from uq_jax.predictions import Predictions
from uq_jax.studies.question import Question
from uq_jax.studies.shift.config import Config
from uq_jax.studies.shift.sets import CALIBRATION, CLEAN, OOD, SetNames, set_name
from uq_jax.training.progress import progress_bar

SCORES = ("accuracy", "nll", "cll", "brier", "calibrated_brier", "ece", "calibrated_ece")
CONFORMAL = ("set_coverage", "set_size")


def _fit_temperature(view: View) -> Array:
    weights = view.where.astype(np.float32)
    return fit_temperature(view.logits, view.labels, weights=weights).temperature


# Unlike the built-in `temperature`, it is fitted anew to each resample of the examples.
_TEMPERATURE = Metric(
    "refitted_temperature", Kernel(overall=_fit_temperature, needs=("logits",)), per_example=False
)


@dataclasses.dataclass(frozen=True)
class ShiftedPredictions:
    """All models on all sets, whether they were trained here or saved elsewhere.

    Attributes:
        read: Maps a set's name to each model's predictions on it.
        sets: The sets that there are.
        families: Each model's family.
        parameters: The number in one member of each model, where that is known.
        calibration_labels: Those of the examples that temperatures are fitted on.
        labels: Those of the scored examples.
        groups: Each scored example's group.
        reference: The ensemble that DEE is counted in.
    """

    read: Callable[[str], Mapping[str, Predictions]]
    sets: SetNames
    families: Mapping[str, str]
    parameters: Mapping[str, float]
    calibration_labels: np.ndarray
    labels: np.ndarray
    groups: np.ndarray | None = None
    reference: str | None = None


def check_names(names: Sequence[str], config: Config, question: Question) -> None:
    """Refuses names that clash, and settings that name no model."""
    folded = [name.casefold() for name in names]  # Some file systems ignore case.
    for name in names:
        if folded.count(name.casefold()) > 1:
            raise InputError(f"Two models are named {name}. Drop one, or give it another name.")
    pair = tuple(config.pair)
    if pair and not (len(set(pair)) == len(pair) == 2 and set(pair) <= set(names)):
        raise InputError(f"pair={pair} cannot be used. Name two of {', '.join(names)}.")
    question.check(names, [metric.name for metric in _metrics(config) if ranks(metric)])


def score_study(
    predictions: ShiftedPredictions, config: Config, workdir: Path, fits: Sequence[Entry] = ()
) -> ScoreTable:
    """The study's table. Its context holds what the page must know of the models and sets."""
    families, sets = predictions.families, predictions.sets
    fit = _score_calibration_set(predictions, config, workdir)
    table = _score_sets(predictions, config, workdir)
    entries = [
        entry._replace(metric="temperature")
        for entry in fit.entries
        if entry.metric == _TEMPERATURE.name
    ]
    for name, count in predictions.parameters.items():
        entries += entries_of(name, {"parameters": count}, {"size": sizes_of(table, name)[-1]})
    order = list(families)
    entries = sorted([*entries, *table.entries, *fits], key=lambda each: order.index(each.model))
    severities = [0, *sets.severities] if sets.corruptions else [0]
    names = [metric.name for metric in _metrics(config)]
    context = {
        "families": dict(families),
        "parameters": {name: predictions.parameters.get(name, math.nan) for name in families},
        "corruptions": sets.corruptions,
        "severities": severities,
        "ood": sets.ood,
        "pair": tuple(config.pair) or _pair_to_compare(fit),
        "pair_was_given": bool(config.pair),
        "extra": names[len(SCORES) :],
    }
    return dataclasses.replace(
        table,
        entries=[each._replace(at={**each.at, "family": families[each.model]}) for each in entries],
        comparisons=[pair for x in severities for pair in all_pairs(families, names, severity=x)],
        reference=predictions.reference,
        study="shift",
        context=context,
    )


def _metrics(config: Config) -> tuple[Metric, ...]:
    """The usual scores, and then the user's. Some are always there, at the full size."""
    always = (*CONFORMAL, "converged", "temperature")
    return find_metrics([*SCORES, *(metric for metric in config.metrics if metric not in always)])


def _score_calibration_set(
    predictions: ShiftedPredictions, config: Config, workdir: Path
) -> ScoreTable:
    plan = make_plan(("accuracy", "ece"), [_TEMPERATURE], config.num_bins, config.binning)
    examples = make_examples(predictions.calibration_labels)
    plan = dataclasses.replace(plan, every_size=False, is_small=True)
    return score(predictions.read(CALIBRATION), examples, plan, workdir, {"split": CALIBRATION})


def _pair_to_compare(fit: ScoreTable) -> tuple[str, ...]:
    """It is chosen on the calibration set, so that a comparison is not chosen by its result."""
    if len(fit.models) < 2:
        return ()
    accurate = max(fit.models, key=lambda name: float(fit.get(name, "accuracy")))
    others = (name for name in fit.models if name != accurate)
    return accurate, min(others, key=lambda name: float(fit.get(name, "ece")))


def _score_sets(predictions: ShiftedPredictions, config: Config, workdir: Path) -> ScoreTable:
    read, sets, reference = predictions.read, predictions.sets, predictions.reference
    validation = to_fit_on(predictions.calibration_labels)
    examples = make_examples(predictions.labels, groups=predictions.groups, validation=validation)
    metrics = _metrics(config)
    plan = make_plan(
        metrics, (*SELECTIVE, *CONFORMAL, "converged"), config.num_bins, config.binning
    )
    plan = dataclasses.replace(plan, diagram_bins=15)
    fitted_on, names = read(CALIBRATION), {metric.name for metric in metrics}

    with progress_bar("Scoring", len(fitted_on) * (1 + len(sets.pairs))) as bar:

        def of_set(name: str, corruption: str, severity: int) -> ScoreTable:
            models = {key: model.concatenate(fitted_on[key]) for key, model in read(name).items()}
            at = {"corruption": corruption, "severity": severity}
            return score(models, examples, plan, workdir, at, bar.update)

        by_severity, by_corruption = [of_set(CLEAN, "none", 0)], []
        for severity in sets.severities if sets.corruptions else ():
            each = [of_set(set_name(name, severity), name, severity) for name in sets.corruptions]
            by_severity.append(averaged(each, corruption="mean"))
            by_corruption += (_at_full_size(x) for x in merged(*each).entries if x.metric in names)

    # Whether a temperature converged is a fact of the calibration set, and the same in every set.
    entries = [
        entry._replace(at={"size": entry.at["size"], "split": CALIBRATION})
        for entry in by_severity[0].entries
        if entry.metric == "converged"
    ]
    for table in by_severity:
        entries += (_with_its_axis(x) for x in table.entries if x.metric != "converged")
        if reference is not None:
            entries += dee_entries(table.entries, table.curve(reference, "cll"))
    entries += by_corruption
    for split in (OOD + name for name in sets.ood):
        entries += _detection(read(CLEAN), read(split), examples, split)
    return dataclasses.replace(merged(*by_severity), entries=entries)


def _detection(
    clean: Mapping[str, Predictions],
    other: Mapping[str, Predictions],
    examples: Examples,
    split: str,
) -> list[Entry]:
    """Mutual information needs an ensemble, so a single network's runs are scored as one too."""
    repeated = [
        name for name, model in clean.items() if model.shape.members == 1 < model.shape.runs
    ]
    pooled = [
        {name: models[name].runs_as_members() for name in repeated} for models in (clean, other)
    ]
    entries = []
    for inside, outside in [(clean, other), pooled] if repeated else [(clean, other)]:
        both = ood.uncertainties(inside), ood.uncertainties(outside)
        entries += ood.detection_table(*both, examples, split).entries
    return entries


def _at_full_size(entry: Entry) -> Entry:
    sizes = entry.at["size"]
    if not isinstance(sizes, tuple):
        return entry
    return entry._replace(estimate=entry.estimate[-1], at={**entry.at, "size": sizes[-1]})


def _with_its_axis(entry: Entry) -> Entry:
    """Only CLL is listed at every size. A selective score has an axis of its own."""
    entry = entry if entry.metric == "cll" else _at_full_size(entry)
    return entry._replace(at={**entry.at, **AXES.get(entry.metric.removeprefix("calibrated_"), {})})
