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
from uq_jax.errors import InputError, error_context
from uq_jax.metrics.inputs import check_choice
from uq_jax.predictions import (
    Predictions,
)
from uq_jax.predictions.flags import sources_from_flags
from uq_jax.predictions.read import Inputs, read
from uq_jax.store.atomic import atomic_path
from uq_jax.store.csv_files import write_csv
from uq_jax.studies.calibrate.config import Config
from uq_jax.studies.calibrate.samples import mean_logits

# Keys of a saved file's metadata.
SHARES, PER_LABEL = "class_shares", "per_label"


class New(NamedTuple):
    predictions: Predictions
    file: Inputs
    normalised: bool


def is_per_label(fitted: Fitted, metadata: Mapping[str, str]) -> bool:
    return PER_LABEL in metadata or fitted.kind.startswith(PER_LABEL)


def read_new(config: Config, origin: Origin, classes: int, axes: str | None) -> New | None:
    if (spec := config.apply) is None:
        return None
    kind = config.apply_as or origin.kind
    kinds = ("answers",) if origin.kind == "answers" else ("logits", "probs", "answers")
    check_choice("--apply_as", kind, kinds)
    (source,) = sources_from_flags(**{kind: spec}, axes=axes).values()
    source = dataclasses.replace(source, flag="--apply")
    file = read({source.name: source}, class_names=origin.class_names, labelled=False)
    print(file.describe())
    (model,) = file.models.values()
    if model.shape.classes != classes:
        raise InputError(
            f"--apply={spec} has {model.shape.classes} classes, but the calibrator {classes}."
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
    with error_context(f"--prior={config.prior}"):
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
    path = workdir / "calibrated" / f"{next(iter(new.file.models)).replace('/', '_')}{suffix}.npy"
    with atomic_path(path) as partial:
        np.save(partial, output.reshape(*shape, *output.shape[1:]))
    if (own_names is not None or new.file.ids is not None) and len(shape) == 1:
        table = pd.DataFrame(output, columns=list(names or map(str, range(output.shape[1]))))
        if new.file.ids is not None:
            table.insert(0, "id", new.file.ids, allow_duplicates=True)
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
