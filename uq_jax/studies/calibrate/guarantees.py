"""Conformal sets and abstention in `calibrate`, each scored on examples that it was not fitted on.

They read the model's own logits. A calibrator has seen the same labels, which would void their
guarantees.
"""

import dataclasses
import functools
import warnings
from collections.abc import Callable

import numpy as np

from uq_jax.calibrators.base import Fitted
from uq_jax.decisions import abstention, fit_abstention, fit_sets, sets
from uq_jax.errors import InputError
from uq_jax.evaluation import by_class
from uq_jax.evaluation.examples import make_examples, to_fit_on
from uq_jax.evaluation.metric import Metric
from uq_jax.evaluation.plan import ScoringPlan, make_plan
from uq_jax.evaluation.prediction_sets import metrics_of_sets
from uq_jax.evaluation.results import ScoreTable
from uq_jax.evaluation.scoring import score
from uq_jax.evaluation.selection import out_of_fold
from uq_jax.metrics.inputs import check_choice
from uq_jax.predictions import Logits
from uq_jax.studies.calibrate.config import CalibrationOptions
from uq_jax.studies.calibrate.model_selection import ModelSelection
from uq_jax.studies.calibrate.samples import Sample

SETS, ABSTENTION = "sets", "abstention"
_APPROXIMATE = (
    "The guarantees count each row, or each whole weight, as an independent example. With groups "
    "or other weights they are only approximate."
)


@dataclasses.dataclass
class Guarantees:
    """What was fitted, by the name of its file, with its scores and what the user must be told."""

    fitted: dict[str, Fitted] = dataclasses.field(default_factory=dict)
    scores: list[ScoreTable] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)


def check_options(options: CalibrationOptions, noun: str) -> None:
    """Refuses options that have no use, or whose guarantee would not hold."""
    has_sets, abstains = options.sets is not None, options.max_error is not None
    if has_sets:
        check_choice("sets", options.sets, sets.SCORES)
        sets.check_share("coverage", options.coverage)
    elif options.by_class or options.coverage != CalibrationOptions.coverage:
        raise InputError("coverage and by_class are for conformal sets. Give sets=lac too.")
    if options.max_error is not None:
        sets.check_share("max_error", options.max_error)
        sets.check_share("confidence", options.confidence)
    elif options.confidence != CalibrationOptions.confidence:
        raise InputError("confidence is for abstention. Give max_error too.")
    if (has_sets and noun != "classes") or (abstains and noun == "labels"):
        option = "sets" if has_sets else "max_error"
        raise InputError(f"{option} needs one distribution over the classes, which {noun} lack.")
    if options.prior and (abstains or (has_sets and not options.by_class)):
        raise InputError(
            "Under another prior, only the guarantee of sets with by_class still holds. Give "
            "that, or fit on examples that have the new shares."
        )


def fit_guarantees(options: CalibrationOptions, selection: ModelSelection) -> Guarantees:
    found, (model, logits, targets, examples) = Guarantees(), selection.fitted
    data = {"logits": logits, "labels": targets, "weights": examples.weights}
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # The page gives them.
        if options.sets is not None:
            settings = {"coverage": options.coverage, "by_class": options.by_class}
            found.fitted[SETS] = fitted = fit_sets(**data, score=options.sets, **settings)
            found.scores.append(_score_sets(options.sets, options, selection))
            found.warnings.append(sets.shortfall(fitted, selection.class_names))
        if options.max_error is not None:
            settings = {"max_error": options.max_error, "confidence": options.confidence}
            fit = functools.partial(
                fit_abstention, **data, **settings, answers=model.noun == "answers"
            )
            found.fitted[ABSTENTION] = fitted = fit()
            found.scores.append(_score_abstention(fitted, fit, selection))
            found.warnings.append(abstention.shortfall(fitted))
    if found.fitted and (examples.groups is not None or examples.weights is not None):
        found.warnings.append(_APPROXIMATE)
    found.warnings = list(filter(None, found.warnings))
    return found


def _score_sets(kind: str, options: CalibrationOptions, selection: ModelSelection) -> ScoreTable:
    """As `evaluate` does, so that both give one size with one interval."""
    model, _, labels, examples = selection.test
    if (validation := selection.validation) is not None:
        model = model.concatenate(validation.model)
        fitted_on = to_fit_on(validation.targets, validation.examples.weights)
        examples = make_examples(
            labels, weights=examples.weights, groups=examples.groups, validation=fitted_on
        )
    overall, others = metrics_of_sets(kind, options.coverage, options.by_class, model.shape.classes)
    table = score({selection.name: model}, examples, _at_full_size(overall, others, selection.test))
    return _only(table, [*overall, *others], selection)


def _score_abstention(
    fitted: Fitted, fit: Callable[..., Fitted], selection: ModelSelection
) -> ScoreTable:
    model, logits, targets, examples = selection.test
    if selection.validation:
        is_accepted = np.asarray(fitted(logits))
    else:
        is_accepted = out_of_fold(
            lambda where: fit(where=where), logits, selection.num_folds, examples.groups
        )
    # To abstain is to predict one more class. To accept an answer is to predict that it is right.
    classes, of_answers = logits.shape[1], model.noun == "answers"
    predicted = 1 if of_answers else np.asarray(logits).argmax(-1)
    is_decision = np.where(is_accepted, predicted, classes)[:, None] == np.arange(classes + 1)
    decisions = Logits(is_decision.astype(np.float32))
    metrics = [*by_class.OF_ABSTENTION, *([] if of_answers else by_class.of_abstention(classes))]
    table = score(
        {selection.name: decisions},
        dataclasses.replace(examples, labels=targets),
        _at_full_size([], metrics, selection.test),
        at={"size": model.shape.members},
    )
    return _only(table, metrics, selection)


def _at_full_size(means: list[Metric], final: list[Metric], sample: Sample) -> ScoringPlan:
    """`means` may take the names of built-in scores, as the sets' size does at any coverage."""
    plan = make_plan(["nll"], final)
    curve = dataclasses.replace(plan.curve, by_example=(*plan.curve.by_example, *means))
    return dataclasses.replace(plan, curve=curve, every_size=False, is_small=sample.is_small)


def _only(table: ScoreTable, metrics: list[Metric], selection: ModelSelection) -> ScoreTable:
    """Without the scores that every plan has, which the calibrators' table gives already."""
    names = [metric.name for metric in metrics]
    entries = [entry for entry in table.entries if entry.metric in names]
    kept = ScoreTable(entries, metrics={name: table.metrics[name] for name in names})
    return selection.with_class_column(kept)
