"""Scores saved predictions, whatever made them."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import field

import numpy as np

from uq_jax.errors import InputError
from uq_jax.io.arrays import choose_array, open_arrays
from uq_jax.io.locations import blaming, is_table, locate
from uq_jax.io.predictions import REFERENCE
from uq_jax.io.workdir import open_workdir
from uq_jax.studies import scoring
from uq_jax.studies.user_inputs import Inputs, read_test, read_validation, warn_of_chance

__all__ = ["Config", "run"]


@dataclasses.dataclass
class Config:
    """The flags of `uq-jax evaluate`. A path is `[NAME=]PATH[:KEY]`.

    Attributes:
        logits: One path for each model, or a `compare` work directory for all of its own.
        probs: One path for each model that is saved as probabilities.
        labels: They may be left out if the predictions come with them.
        val_logits: The same models on a validation set, on which temperatures are then fitted.
        val_probs: Likewise, as probabilities.
        val_labels: The validation set's labels.
        reference: The model of independently trained networks that DEE is counted in.
        chain: The models whose members keep their order, such as snapshots.
        splits: A file of bool `[R, N]` halves, in place of the fixed random ones.
        report: The number of splits, member orders and bins.
    """

    logits: Sequence[str] = ()
    probs: Sequence[str] = ()
    labels: str | None = None
    val_logits: Sequence[str] = ()
    val_probs: Sequence[str] = ()
    val_labels: str | None = None
    reference: str | None = None
    chain: Sequence[str] = ()
    splits: str | None = None
    report: scoring.Options = field(default_factory=scoring.Options)


def run(config: Config, workdir: str | os.PathLike[str]) -> None:
    """Writes `results.csv` and `report.html` to `workdir`. The predictions are not copied."""
    config.report.check()
    test = read_test(config.logits, config.probs, config.labels)
    validation = read_validation(
        test, config.logits, config.val_logits, config.val_probs, config.val_labels
    )
    if validation is None and len(test.labels) < 2:
        raise InputError("One example cannot be split in halves. Give more, or a validation set.")
    if validation is not None and config.splits is not None:
        raise InputError("--splits has no use beside a validation set. Drop one of them.")
    splits = None if config.splits is None else _read_splits(config.splits, len(test.labels))
    reference = _find_reference(config, test)
    models = [
        dataclasses.replace(model, chain=model.chain or model.name in config.chain)
        for model in test.models
    ]
    warnings = warn_of_chance(test, validation)

    _, examples, classes = models[0].runs[0].shape
    about = {"Data": f"{examples:,} examples of {classes:,} classes"}
    if validation is not None:
        pairs = zip(models, validation.models, strict=True)
        about["Validation predictions"] = "; ".join(f"{b.name} for {a.name}" for a, b in pairs)
    # Only scores are stored, and they are made anew, so every field may change.
    record = vars(config) | {"reference": reference}
    with open_workdir(workdir, "evaluate", record, free=record) as path:
        scoring.publish(
            path,
            models,
            test.labels,
            config.report,
            title="Can these predictions be trusted?",
            about=about,
            reference=reference,
            class_names=test.like.class_names,
            splits=splits,
            validation=validation and scoring.ValidationSet(validation.models, validation.labels),
            warnings=warnings,
        )


def _find_reference(config: Config, test: Inputs) -> str | None:
    """A `compare` directory's deep ensemble serves unless another is named."""
    names = [model.name for model in test.models]
    for flag, name in [("--reference", config.reference), *(("--chain", n) for n in config.chain)]:
        if name is not None and name not in names:
            raise InputError(f"{flag}={name} is not among the models: {', '.join(names)}.")
    stored = [source.model.name for source in test.sources if source.stored]
    return config.reference or (REFERENCE if REFERENCE in stored else None)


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
        splits = splits.astype(bool)
        if not len(splits) or (splits.all(1) | ~splits.any(1)).any():
            raise InputError("each split needs examples on both sides, True and False.")
        return splits
