"""From checked inputs to a `Calibration`, for both the command and `uq.calibrate`."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from uq_jax.calibrators.origin import Origin
from uq_jax.calibrators.prior import ScoreHistogram
from uq_jax.errors import InputError
from uq_jax.evaluation import by_class
from uq_jax.evaluation.catalogue import find_metrics
from uq_jax.evaluation.plan import ScoringPlan, make_plan
from uq_jax.evaluation.selection import BUILT_IN_KINDS, Fitter, fitters_for
from uq_jax.evaluation.table_operations import merged
from uq_jax.metrics.inputs import check_choice
from uq_jax.predictions.read import Inputs, check_partners
from uq_jax.predictions.source import Source
from uq_jax.store.calibrators import as_record
from uq_jax.studies.calibrate import apply, guarantees
from uq_jax.studies.calibrate.config import CalibrationOptions
from uq_jax.studies.calibrate.model_selection import ModelSelection
from uq_jax.studies.calibrate.results import Calibration
from uq_jax.studies.calibrate.samples import Sample, sample_of
from uq_jax.studies.evaluate.screening import positive_class
from uq_jax.studies.options import Options

# Beyond this, Dirichlet's C x C matrix takes hours to cross-validate.
_MAX_DIRICHLET_CLASSES = 200


@dataclasses.dataclass(frozen=True)
class Procedure:
    """All that `calibrate` is to do. `prepare` has checked it, and nothing is fitted yet."""

    options: CalibrationOptions
    selection: ModelSelection
    origin: Origin
    new: apply.NewPredictions | None
    warnings: list[str]

    def run(self, cache: Path | None = None) -> Calibration:
        options, selection = self.options, self.selection
        scores, chosen = selection.run(options.calibrator, cache)
        found = guarantees.fit_guarantees(options, selection)
        fitted = {
            role: dataclasses.replace(each, origin=self.origin)
            for role, each in {"calibrator": selection.refit(chosen), **found.fitted}.items()
        }
        outputs, notes = apply.apply_all(fitted, self.new, options.prior) if self.new else ({}, [])
        page = {
            "title": "Which calibrator?",
            "about": self._about(),
            "warnings": [*self.warnings, *found.warnings, *notes],
            "noun": selection.test.model.noun,
            "kinds": list(selection.fitters),
            "metrics": selection.test.metrics,
            "own_metrics": [metric.name for metric in find_metrics(options.metrics)],
            "chosen": chosen,
            "was_named": options.calibrator is not None,
            "converged": bool(getattr(fitted["calibrator"], "converged", True)),
            "class_names": list(selection.class_names),
            "positive": selection.plan.final.settings.positive,
            "guarantees": {
                name: getattr(options, name)
                for name in ("sets", "coverage", "by_class", "max_error", "confidence")
            },
        }
        context = {
            "page": page,
            "fitted": {role: as_record(each) for role, each in fitted.items()},
            "applied": {role: tuple(output) for role, output in outputs.items()},
        }
        table = merged(scores, *found.scores)
        return Calibration.of(dataclasses.replace(table, study="calibrate", context=context))

    def _about(self) -> dict[str, str]:
        selection, model = self.selection, self.selection.test.model
        _, members, examples, classes = model.shape
        data = {
            "classes": f"examples of {classes:,} classes",
            "labels": f"examples with {classes:,} labels; a score is the mean over the labels",
            "answers": "answers, each with its confidence",
        }
        folds = f"{selection.num_folds}-fold cross-validation"
        if selection.validation is None:
            protocol = f"{folds}; the chosen calibrator is refitted on all examples"
        else:
            protocol = (
                f"chosen by {folds} on {len(selection.validation.targets):,} validation examples, "
                "refitted on all of them, and scored once on test"
            )
        name = selection.name
        return {
            "Model": f"{name}, the mean of {members} members" if members > 1 else name,
            "Data": f"{examples:,} {data[model.noun]}",
            "Protocol": protocol,
        }


def prepare(
    test: Inputs,
    validation: Inputs | None,
    new_source: Source | None,
    options: CalibrationOptions,
    calibrators: Mapping[str, Fitter] | None,
) -> Procedure:
    """Checks the inputs and the options against each other, and reads the new predictions."""
    Options(num_bins=options.num_bins, metrics=options.metrics).check()
    if taken := sorted({*BUILT_IN_KINDS, "chosen"} & set(calibrators or {})):
        raise InputError(f"The name {taken[0]} is taken. Give your calibrator another.")
    (name, model), *others = test.models.items()
    if others or model.shape.runs > 1:
        raise InputError("calibrate takes one model, and one run of it.")
    if validation is not None:
        check_partners(test, validation)
    guarantees.check_options(options, model.noun)

    has_probs = any(inputs.sources[name].probs for inputs in (test, validation or test))
    normalised = model.noun == "classes" and (has_probs or model.shape.members > 1)
    tested = sample_of(test, normalised)
    if options.sets is not None:  # The sets bring these two themselves.
        own = tuple(x for x in options.metrics if x not in ("set_size", "set_coverage"))
        options = dataclasses.replace(options, metrics=own)
    validated = None if validation is None else sample_of(validation, normalised)
    fitted, classes = validated or tested, model.shape.classes
    origin = _origin(test, fitted, normalised)
    new = new_source and apply.read_new(new_source, options.apply_as, origin, classes)
    apply.check_prior(options.prior, origin, new)

    names, scarce = test.class_names or test.label_names, fitted.scarce_classes()
    fitters = {**fitters_for(model.noun, classes, scarce), **(calibrators or {})}
    if options.calibrator is not None:
        check_choice("calibrator", options.calibrator, fitters)
        apply.check_applies(options.calibrator, origin, new)
    warnings = list(test.warnings)
    if validation is not None:
        warnings += [f"On the validation set, {text}" for text in validation.warnings]
    if scarce:
        warnings.append(_describe_scarce(fitted, names))
    if classes > _MAX_DIRICHLET_CLASSES and "dirichlet" in fitters.keys() - {options.calibrator}:
        del fitters["dirichlet"]
        warnings.append(f"Above {_MAX_DIRICHLET_CLASSES} classes, dirichlet runs only if named.")
    if "vector" in fitters and not apply.applies("vector", origin, new):
        del fitters["vector"]
        warnings.append("vector is left out: it needs raw logits, and the new predictions are not.")
    plan = _plan(test, tested, options)
    selection = ModelSelection(name, fitters, tested, validated, plan, names, options.num_folds)
    return Procedure(options, selection, origin, new, warnings)


def _origin(test: Inputs, fitted: Sample, normalised: bool) -> Origin:
    (source,), noun = test.sources.values(), fitted.model.noun
    kind = "answers" if noun == "answers" else source.holds
    origin = Origin(kind, normalised, test.class_names, per_label=noun == "labels")
    if noun != "classes":
        return origin
    _, logits, labels, examples = fitted
    counts = np.bincount(labels, examples.scored, logits.shape[1])
    return origin._replace(
        class_shares=tuple((counts / counts.sum()).tolist()),
        score_histogram=tuple(ScoreHistogram.of(logits, labels, examples.weights)),
    )


def _plan(test: Inputs, sample: Sample, options: CalibrationOptions) -> ScoringPlan:
    model, final, positive = sample.model, [], None
    if model.noun == "classes":
        positive = positive_class(options.positive, test.labels, test.label_names, test.class_names)
        final += by_class.of_predictions(model.shape.classes)
    elif options.positive is not None:
        raise InputError(f"positive names a class, which {model.noun} do not have. Drop it.")
    if positive is not None:
        final += ["sensitivity", "specificity", "ppv"]
    for metric in find_metrics(options.metrics):
        if reason := model.why_not(metric):
            raise InputError(f"{metric.name} cannot be scored: {reason}")
    curve = [*sample.metrics, "ece", *options.metrics]
    plan = make_plan(curve, final, options.num_bins, positive=positive)
    return dataclasses.replace(
        plan, every_size=False, keeps_predictions=True, is_small=sample.is_small
    )


def _describe_scarce(sample: Sample, names: tuple[str, ...]) -> str:
    scarce, counts = sample.scarce_classes(), sample.counts()
    noun = "Class" if counts.ndim == 1 else "Label"

    def describe(index: int) -> str:
        count = round(counts[index].min())
        amount = f"only {count}" if count else "no"
        examples = "examples" if count > 1 else "example"
        if counts.ndim > 1 and counts[index].argmin() == 0:
            examples += " without it"
        return f"{noun} {names[index]} has {amount} {examples} to fit on."

    sentences = [describe(index) for index in scarce[:5]]
    if len(scarce) > len(sentences):
        sentences.append(f"{len(scarce) - len(sentences):,} more have too few.")
    return (
        f"{' '.join(sentences)} The built-in calibrators give such a {noun.lower()} no parameters "
        "of its own, so that it is not removed."
    )
