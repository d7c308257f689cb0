"""The choice of a calibrator, from a config to the work directory."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from absl import logging

from uq_jax.calibrators import Calibrator
from uq_jax.calibrators.origin import Origin
from uq_jax.decisions.abstention import AnswerAbstention
from uq_jax.errors import InputError
from uq_jax.evaluation.results import Entry
from uq_jax.evaluation.selection import FITTERS, Fitter, fitters_for
from uq_jax.metrics.binning import check_num_bins
from uq_jax.metrics.inputs import check_choice
from uq_jax.predictions.flags import paired_with, sources_from_flags
from uq_jax.predictions.read import Inputs, check_partners, read
from uq_jax.store.calibrators import read_calibrator, write_calibrator
from uq_jax.store.paths import local_path
from uq_jax.store.workdir import open_workdir
from uq_jax.studies.calibrate import apply, decisions
from uq_jax.studies.calibrate.config import Config
from uq_jax.studies.calibrate.contest import Contest
from uq_jax.studies.calibrate.page.decisions import Promises
from uq_jax.studies.calibrate.samples import sample_of
from uq_jax.studies.results import Results, publish

_FREE = ("calibrator", "apply", "apply_as", "num_folds", "num_bins", "prior")
_FREE += ("sets", "coverage", "by_class", "max_error", "confidence")
# Beyond this, Dirichlet's C x C matrix takes hours to cross-validate.
_MAX_DIRICHLET_CLASSES = 200


def run(
    config: Config,
    workdir: str | os.PathLike[str],
    *,
    calibrators: Mapping[str, Fitter] | None = None,
) -> Results | None:
    """Compares calibrators by cross-validation, saves one, and applies it.

    Args:
        config: The files, and what to save.
        workdir: Gets `calibrator.safetensors`, `results.csv` and `report.html`; and on request
            `sets.safetensors`, `abstention.safetensors` and `calibrated/`.
        calibrators: Your own, to compete with the others, as `fit(logits, labels, *, where)` by
            name. With `config.weights`, it gets `weights` too.

    Returns:
        The scores of each `calibrator`, or None if a saved one was only applied.
    """
    check_num_bins(config.num_bins)
    if config.calibrator is not None and config.calibrator.endswith(".safetensors"):
        return _apply_saved(config, local_path(config.calibrator), workdir, bool(calibrators))
    if taken := sorted({*FITTERS, "chosen"} & set(calibrators or {})):
        raise InputError(f"The name {taken[0]} is taken. Give your calibrator another.")
    test, validation = _read_inputs(config)
    ((name, model),) = test.models.items()
    kind, classes = model.noun, model.shape.classes
    fitters = {**fitters_for(kind, classes), **(calibrators or {})}
    if config.calibrator is not None:
        check_choice("--calibrator", config.calibrator, [*fitters, "FILE.safetensors"])
    deciders = decisions.asked_for(config, kind)
    is_mixed = kind == "classes" and (model.shape.members > 1 or config.probs or config.val_probs)
    read_as = kind if kind == "answers" else "probs" if config.probs else "logits"
    origin = Origin(read_as, bool(is_mixed), test.class_names)
    axes = config.axes or ("nl" if test.labels.ndim > 1 else None)
    if not axes and len(test.example_shape) > 1:
        axes = "n" * len(test.example_shape) + "c"
    new = apply.read_new(config, origin, classes, axes)
    apply.check_applies(config.calibrator or "", origin, new)
    notes = [*test.warnings, *(validation.warnings if validation else [])]
    is_too_slow = classes > _MAX_DIRICHLET_CLASSES and config.calibrator != "dirichlet"
    if is_too_slow and fitters.pop("dirichlet", None):
        notes.append(f"Above {_MAX_DIRICHLET_CLASSES} classes, dirichlet runs only if it is named.")
    if not apply.applies("vector", origin, new) and fitters.pop("vector", None):
        notes.append("vector is left out: it needs raw logits, and --apply has none.")
    held_out = validation and sample_of(validation, origin.normalised)
    samples = sample_of(test, origin.normalised), held_out
    contest = Contest(
        name, model.shape.members, fitters, *samples, config.num_folds, config.num_bins
    )
    metadata = origin.as_metadata() | _class_shares(contest)
    apply.check_prior(config, metadata)

    with open_workdir(workdir, "calibrate", config, free=_FREE) as path:
        results, chosen = contest.run(path, config.calibrator)
        decided, scores, shortfalls = decisions.decide(deciders, contest)
        saved = {"calibrator": contest.fit(chosen), **decided}
        for title, fitted in saved.items():
            write_calibrator(fitted, path / f"{title}.safetensors", metadata)
        context = {
            "title": "Which calibrator?",
            "about": _describe(config, contest),
            "warnings": [*notes, *shortfalls],
            "kinds": list(fitters),
            "metrics": contest.metrics,
            "chosen": chosen,
            "was_named": config.calibrator is not None,
            "converged": bool(getattr(saved["calibrator"], "converged", True)),
            "promises": Promises(
                config.sets, config.coverage, config.by_class, config.max_error, config.confidence
            )._asdict(),
        }
        entries = [Entry(name, *score, {"size": contest.size}) for score in scores.items()]
        results = dataclasses.replace(
            results, entries=[*results.entries, *entries], study="calibrate", context=context
        )
        results = publish(results, path)
        for title, fitted in saved.items():
            print(f"{title.capitalize()}: {path / f'{title}.safetensors'}")
            if new is not None:
                apply.write(path, fitted, metadata, new, config.prior)
    return results


def _class_shares(contest: Contest) -> dict[str, str]:
    """What a later `--apply` needs: the shares that `--prior` corrects from, if any."""
    fitted = contest.validation or contest.test
    if fitted.kind != "classes":
        return {apply.PER_LABEL: "true"} if fitted.kind == "labels" else {}
    counts = np.bincount(fitted.labels, fitted.examples.scored, fitted.logits.shape[1])
    return {apply.SHARES: json.dumps((counts / counts.sum()).tolist())}


def _read_inputs(config: Config) -> tuple[Inputs, Inputs | None]:
    sources = sources_from_flags(config.logits, config.probs, config.answers, axes=config.axes)
    if len(sources) > 1 or "r" in (config.axes or ""):
        raise InputError(
            "calibrate takes one model. Give one file of one run, as --logits or as --probs."
        )
    test = read(sources, config.labels, groups=config.groups, weights=config.weights)
    print(test.describe())
    paths = config.val_logits, config.val_probs, config.val_answers
    if not any((*paths, config.val_labels, config.val_groups, config.val_weights)):
        return test, None
    validation = read(
        paired_with(test, sources_from_flags(*paths, prefix="--val_", split="validation")),
        config.val_labels,
        groups=config.val_groups,
        weights=config.val_weights,
        class_names=test.class_names,
    )
    print(validation.describe("validation"))
    check_partners(test, validation)
    return test, validation


def _apply_saved(config: Config, file: Path, workdir: str | os.PathLike[str], fits: bool) -> None:
    data = config.logits, config.probs, config.answers, config.groups, config.weights
    others = config.val_groups, config.val_weights, config.val_answers
    if (
        config.apply is None
        or fits
        or any((*data, *others))
        or decisions.asked_for(config, "classes")
    ):
        raise InputError(
            "A saved calibrator is only applied. Give --apply=PATH, and no other data."
        )
    if any((config.labels, config.val_logits, config.val_probs, config.val_labels)):
        logging.warning("A saved calibrator is only applied, so labels and --val_ have no use.")
    fitted, metadata = read_calibrator(file)
    if config.prior and not isinstance(fitted, Calibrator):
        raise InputError("--prior corrects probabilities, and this file holds a decision. Drop it.")
    origin = Origin.from_metadata(metadata)
    origin = origin._replace(kind="answers") if fitted.kind == AnswerAbstention.kind else origin
    axes = config.axes or ("nl" if apply.is_per_label(fitted, metadata) else None)
    new = apply.read_new(config, origin, fitted.num_classes, axes)
    assert new is not None
    apply.check_applies(fitted.kind, origin, new)
    apply.check_prior(config, metadata)
    with open_workdir(workdir, "calibrate", {}) as path:
        apply.write(path, fitted, metadata, new, config.prior)


def _describe(config: Config, contest: Contest) -> dict[str, str]:
    (examples, classes), members, validation = (
        contest.test.logits.shape,
        contest.size,
        contest.validation,
    )
    data = {
        "classes": f"examples of {classes:,} classes",
        "labels": f"examples with {classes:,} labels, which are scored as one pool",
        "answers": "answers, each with its confidence",
    }
    folds = f"{config.num_folds}-fold cross-validation"
    if validation is None:
        protocol = f"{folds}; the saved calibrator is refitted on all examples"
    else:
        protocol = (
            f"chosen by {folds} on {len(validation.labels):,} validation examples, "
            "refitted on all of them, and scored once on test"
        )
    return {
        "Model": contest.name + f", the mean of {members} members" * (members > 1),
        "Data": f"{examples:,} {data[contest.test.kind]}",
        "Protocol": protocol,
    }
