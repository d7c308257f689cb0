"""`uq-jax calibrate`: from a config's files to the work directory."""

import dataclasses
import os
from collections.abc import Mapping

from absl import logging

from uq_jax.calibrators import Calibrator
from uq_jax.decisions.abstention import Abstention
from uq_jax.errors import InputError
from uq_jax.evaluation.selection import Fitter
from uq_jax.predictions.flags import paired_with, sources_from_flags
from uq_jax.predictions.read import Inputs, read
from uq_jax.predictions.source import Source
from uq_jax.store.calibrators import load_calibrator
from uq_jax.store.workdir import open_workdir
from uq_jax.studies.calibrate import apply, guarantees
from uq_jax.studies.calibrate.config import CalibrationOptions, Config
from uq_jax.studies.calibrate.outputs import OutputFolder
from uq_jax.studies.calibrate.procedure import prepare
from uq_jax.studies.calibrate.results import Calibration
from uq_jax.studies.results import publish

# A work directory is bound to its labelled files, and to nothing else.
_FREE = (*(field.name for field in dataclasses.fields(CalibrationOptions)), "apply", "trust")


def run(
    config: Config,
    workdir: str | os.PathLike[str],
    *,
    calibrators: Mapping[str, Fitter] | None = None,
) -> Calibration | None:
    """Compares calibrators by cross-validation, saves one, and applies it.

    Args:
        config: The files, and what to save.
        workdir: Gets `calibrator.safetensors`, `results.csv` and `report.html`; and on request
            `sets.safetensors`, `abstention.safetensors` and `calibrated/`.
        calibrators: Your own, to compete with the others, as `fit(logits, labels, *, where)` by
            name. With `config.weights`, it gets `weights` too.

    Returns:
        The same as `uq.calibrate`, or None if a saved calibrator was only applied.
    """
    if config.calibrator is not None and config.calibrator.endswith(".safetensors"):
        if calibrators:
            raise InputError("A saved calibrator is only applied, so no others compete with it.")
        return _apply_saved(config.calibrator, config, workdir)
    test, validation = _read_labelled(config)
    # Each example of tokens or pixels has several axes, and then the new ones have as many.
    ndim = len(test.example_shape)
    axes = config.axes or ("n" * ndim + "c" if ndim > 1 else None)
    new = None if config.apply is None else Source(config.apply, axes=axes, flag="--apply")
    procedure = prepare(test, validation, new, config, calibrators)
    if procedure.new is not None:
        print(procedure.new.inputs.describe())
    record = vars(config) | {"metrics": [getattr(each, "name", each) for each in config.metrics]}
    with open_workdir(workdir, "calibrate", record, free=_FREE) as path:
        return Calibration.of(publish(procedure.run(path), path))


def _read_labelled(config: Config) -> tuple[Inputs, Inputs | None]:
    if sum(path is not None for path in (config.logits, config.probs, config.answers)) > 1:
        raise InputError("calibrate takes one model. Give --logits, --probs or --answers.")
    test = read(
        sources_from_flags(config.logits, config.probs, config.answers, axes=config.axes),
        config.labels,
        weights=config.weights,
        groups=config.groups,
        class_names=config.class_names or None,
        trust=config.trust,
    )
    print(test.describe())
    paths = config.val_logits, config.val_probs, config.val_answers
    if not any((*paths, config.val_labels, config.val_weights, config.val_groups)):
        return test, None
    validation = read(
        paired_with(test, sources_from_flags(*paths, prefix="--val_", split="validation")),
        config.val_labels,
        weights=config.val_weights,
        groups=config.val_groups,
        class_names=test.class_names,
    )
    print(validation.describe("validation"))
    return test, validation


def _apply_saved(file: str, config: Config, workdir: str | os.PathLike[str]) -> None:
    for_fitting = (
        *(config.logits, config.probs, config.answers, config.groups, config.weights),
        *(config.val_groups, config.val_weights, config.val_answers),
        *(config.sets, config.max_error, config.metrics, config.positive, config.class_names),
    )
    if config.apply is None or any(for_fitting):
        raise InputError(
            "A saved calibrator is only applied. Give --apply=PATH, and no other data."
        )
    guarantees.check_options(config, "classes")
    if any((config.labels, config.val_logits, config.val_probs, config.val_labels)):
        logging.warning("A saved calibrator is only applied, so labels and --val_ have no use.")
    fitted = load_calibrator(file)
    if isinstance(fitted, Calibrator):
        role = "calibrator"
    elif config.prior:
        raise InputError("--prior corrects probabilities, and this file holds a decision. Drop it.")
    else:
        role = guarantees.ABSTENTION if isinstance(fitted, Abstention) else guarantees.SETS
    # The files of `fit_per_label` and `fit_abstention` say by their kind alone what they read.
    origin = fitted.origin._replace(
        kind="answers" if fitted.kind.startswith("answer") else fitted.origin.kind,
        per_label=fitted.origin.per_label or fitted.kind.startswith("per_label"),
    )
    source = Source(config.apply, axes=config.axes, flag="--apply")
    new = apply.read_new(source, config.apply_as, origin, fitted.num_classes)
    print(new.inputs.describe())
    apply.check_applies(fitted.kind, origin, new)
    apply.check_prior(config.prior, origin, new)
    outputs, notes = apply.apply_all({role: fitted}, new, config.prior)
    with open_workdir(workdir, "calibrate", {}) as path:
        folder = OutputFolder(path)
        folder.save_output(role, fitted, outputs[role])
    print(*notes, *folder.messages, sep="\n")
