"""New predictions through a fitted calibrator, conformal sets or a threshold for abstaining."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from uq_jax.calibrators import Calibrator, change_prior, estimate_prior
from uq_jax.calibrators.base import Fitted
from uq_jax.calibrators.origin import Origin
from uq_jax.decisions.abstention import Abstention
from uq_jax.errors import InputError
from uq_jax.metrics.inputs import check_choice
from uq_jax.predictions import (
    Answers,
    Predictions,
)
from uq_jax.predictions.locations import blaming
from uq_jax.predictions.user_answers import read_answers
from uq_jax.predictions.user_layouts import read_whole
from uq_jax.predictions.user_predictions import Members, UserFile, read_predictions
from uq_jax.store.atomic import atomic_path
from uq_jax.store.csv_files import write_csv
from uq_jax.studies import layouts
from uq_jax.studies.calibrate.config import Config
from uq_jax.studies.calibrate.samples import mean_logits
from uq_jax.studies.kept import check_usable
from uq_jax.studies.user_inputs import from_file

# Keys of a saved file's metadata.
SHARES, PER_LABEL = "class_shares", "per_label"


class New(NamedTuple):
    predictions: Predictions
    file: UserFile
    normalised: bool


def is_per_label(fitted: Fitted, metadata: Mapping[str, str]) -> bool:
    return PER_LABEL in metadata or fitted.kind.startswith(PER_LABEL)


def read_new(config: Config, origin: Origin, classes: int, axes: str | None) -> New | None:
    if (spec := config.apply) is None:
        return None
    kind = config.apply_as or origin.kind
    kinds = ("answers",) if origin.kind == "answers" else ("logits", "probs", "answers")
    check_choice("--apply_as", kind, kinds)
    like = UserFile("", Members((0, 0, classes), ()), origin.class_names)
    if kind == "answers":
        file, *columns = read_answers(spec, "--apply", needs_correct=False)
        with blaming(f"--apply={spec}"):
            model = Answers(*columns)
    elif axes:
        whole = read_whole(spec, "--apply")._replace(labels=None)
        with blaming(f"--apply={spec}"):
            whole = layouts.in_order_of(whole, like)
            model = layouts.laid_out(whole, axes, kind == "probs")
            check_usable(whole.name, model, np.ones(model.shape.examples, bool))
        file = layouts.file_of(model, whole)
    else:
        file = read_predictions(spec, probs=kind == "probs", flag="--apply", like=like)
        model = from_file(file)
    if model.shape.classes != classes:
        raise InputError(
            f"--apply={spec} has {model.shape.classes} classes, but the calibrator {classes}."
        )
    if file.class_names and origin.class_names and file.class_names != origin.class_names:
        raise InputError(
            f"--apply={spec} has the columns {file.class_names}, but the calibrator was fitted on "
            f"{origin.class_names}. Rename them to match."
        )
    if file.has_gaps and file.row_ids is None:
        raise InputError(
            f"--apply={spec} has empty rows, so the output's rows would not line up with its own. "
            "Remove them, or add an id column."
        )
    return New(model, file, kind == "probs" or model.shape.members > 1)


def applies(kind: str, origin: Origin, new: New | None) -> bool:
    """Vector scaling of raw logits depends on their offset, which probabilities have lost."""
    return not (kind == "vector" and new and new.normalised and not origin.normalised)


def check_applies(kind: str, origin: Origin, new: New | None) -> None:
    if not applies(kind, origin, new):
        raise InputError(
            "This vector scaling is fitted on one network's raw logits, and would give wrong "
            "numbers for probabilities or an ensemble. Apply it to raw logits."
        )


def check_prior(config: Config, metadata: Mapping[str, str]) -> None:
    if config.prior is None:
        return
    if config.apply is None or SHARES not in metadata:
        raise InputError(
            "--prior needs --apply, and a calibrator of classes that this command has fitted, "
            "whose file records their shares."
        )
    old = json.loads(metadata[SHARES])
    with blaming(f"--prior={config.prior}"):
        if not all(old):
            raise InputError(f"class {old.index(0)} is not among the examples that were fitted on.")
        change_prior(old, _shares(config.prior) or old)


def write(
    workdir: Path, fitted: Fitted, metadata: Mapping[str, str], new: New, prior: str | None
) -> None:
    """As npy, and as CSV too where there are class names or row ids to keep."""
    origin, kind = Origin.from_metadata(metadata), new.predictions.noun
    output = dataclasses.replace(fitted, origin=origin)(
        mean_logits(new.predictions, new.normalised)
    )
    names = own_names = new.file.class_names or origin.class_names
    if isinstance(fitted, Abstention):
        title, suffix, names = "Accepted predictions", ".accepted", ["accepted"]
    elif not isinstance(fitted, Calibrator):
        title, suffix = "Prediction sets", ".sets"
    else:
        title, suffix = "Calibrated probabilities", ""
        output = _under_prior(output, json.loads(metadata[SHARES]), prior) if prior else output
        output = jax.nn.sigmoid(output) if kind == "labels" else jax.nn.softmax(output)
        output, names = (output[:, 1], ["confidence"]) if kind == "answers" else (output, names)
    output, shape = np.asarray(output), new.predictions.example_shape
    path = workdir / "calibrated" / f"{new.file.name.replace('/', '_')}{suffix}.npy"
    with atomic_path(path) as partial:
        np.save(partial, output.reshape(*shape, *output.shape[1:]))
    if (own_names is not None or new.file.row_ids is not None) and len(shape) == 1:
        table = pd.DataFrame(output, columns=list(names or map(str, range(output.shape[1]))))
        if new.file.row_ids is not None:
            table.insert(0, "id", new.file.row_ids, allow_duplicates=True)
        write_csv(path.with_suffix(".csv"), table)
    print(f"{title}: {path}")


def _shares(prior: str) -> list[float]:
    """Empty where they are to be estimated."""
    try:
        return [] if prior == "estimate" else [float(share) for share in prior.split(",")]
    except ValueError:
        raise InputError("give a share for each class, as in 0.98,0.02, or estimate.") from None


def _under_prior(logits: jax.Array, old: list[float], prior: str) -> jax.Array:
    if not (shares := _shares(prior)):
        shares = estimate_prior(logits, old).tolist()
        print(f"Estimated shares of the classes: {', '.join(f'{x:.4g}' for x in shares)}")
    return change_prior(old, shares)(logits)
