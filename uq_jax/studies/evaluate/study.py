"""Scores saved predictions, whatever made them."""

import os

import numpy as np

from uq_jax.errors import InputError
from uq_jax.predictions import (
    Predictions,
)
from uq_jax.predictions.arrays import choose_array, open_arrays
from uq_jax.predictions.locations import blaming, is_table, locate
from uq_jax.sampling import Sampling
from uq_jax.store.member_logits import REFERENCE
from uq_jax.store.workdir import open_workdir
from uq_jax.studies.evaluate.arrays import compare_arrays, describe
from uq_jax.studies.evaluate.comparison import check_among
from uq_jax.studies.evaluate.config import Config
from uq_jax.studies.kept import Kept
from uq_jax.studies.question import NO_QUESTION, Question
from uq_jax.studies.results import Results, publish
from uq_jax.studies.user_inputs import Flags, Inputs, read_test, read_validation


def run(
    config: Config,
    workdir: str | os.PathLike[str],
    *,
    question: Question = NO_QUESTION,
) -> Results:
    """Scores saved predictions, which are not copied.

    Args:
        config: The files, and what their members and rows are.
        workdir: Gets the CSVs, `table.tex`, the figures and `report.html`.
        question: The model to focus on, and the checks that may fail.

    Returns:
        The same as `uq.evaluate`.
    """
    config.report.check()
    columns = {"groups": config.groups, "weights": config.weights, "by": config.by}
    flags = Flags(config.logits, config.probs, config.labels, columns, config.runs)
    test = read_test(flags._replace(answers=config.answers, axes=config.axes))
    flags = Flags(
        config.val_logits,
        config.val_probs,
        config.val_labels,
        {"weights": config.val_weights},
        config.runs,
        config.val_answers,
        config.axes,
    )
    validation = read_validation(test, config.logits, flags)
    has_reference = REFERENCE in test.sources and test.sources[REFERENCE].stored
    reference = config.reference or (REFERENCE if has_reference else None)
    comparison, warnings = compare_arrays(
        _kept(config, test),
        validation and _kept(config, validation),
        config.report,
        groups=test.columns.get("groups"),
        by=test.columns.get("by"),
        splits=None if config.splits is None else _read_splits(config.splits, len(test.labels)),
        reference=reference,
        class_names=config.class_names or test.like.class_names,
    )
    comparison.check(question)
    about = describe(comparison)
    if validation is not None:
        pairs = (f"{source.file.name} for {name}" for name, source in validation.sources.items())
        about["Validation predictions"] = "; ".join(pairs)
    # Only scores are stored, and they are made anew, so every field may change.
    record = vars(config) | {"reference": reference}
    with open_workdir(workdir, "evaluate", record, free=record) as path:
        return publish(comparison.run(path, about=about, warnings=warnings), path, question)


def _kept(config: Config, inputs: Inputs) -> Kept:
    starts = {
        name: other for name, _, other in (spec.partition("=") for spec in config.starts_from)
    }
    kinds = {name: getattr(config, name) for name in ("chain", "seeds", "samples", "joint")}
    check_among(inputs.models, runs=config.runs, starts_from=[*starts, *starts.values()], **kinds)

    def described(name: str, model: Predictions) -> Predictions:
        said = [kind for kind, names in kinds.items() if name in names]
        if len(said) > 1 or (said == ["seeds"] and model.shape.runs > 1):
            other = f"--{said[0]}" if said[1:] else "several runs"
            raise InputError(f"{name} cannot have both {other} and --{said[-1]}. Drop one.")
        if name in config.runs and model.shape.runs == 1:
            raise InputError(f"--runs={name} needs --logits={name}=PATH for each of several runs.")
        model = model.starting_from(starts.get(name, model.sampling.starts_from))
        if said == ["seeds"]:
            return model.members_as_runs()
        return model.with_sampling(Sampling(said[0], model.sampling.starts_from)) if said else model

    return inputs.kept({name: described(name, model) for name, model in inputs.models.items()})


def _read_splits(spec: str, examples: int) -> np.ndarray:
    with blaming(f"--splits={spec}"):
        location = locate(spec)
        if is_table(location.path):
            raise InputError("save the splits as an array, with np.save.")
        arrays = open_arrays(location.path)
        splits = np.atleast_2d(arrays[choose_array(arrays, list(arrays), location.key)].read())
        if splits.shape[1:] != (examples,) or not np.isin(splits, (0, 1)).all():
            raise InputError(
                f"it is {splits.dtype} {splits.shape}, not bool (repeats, {examples})."
            )
        return splits.astype(bool)
