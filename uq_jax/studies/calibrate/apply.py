"""New predictions through a fitted calibrator, conformal sets or a threshold for abstaining."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from uq_jax.calibrators import Calibrator, change_prior
from uq_jax.calibrators.base import Fitted
from uq_jax.calibrators.origin import Origin
from uq_jax.calibrators.prior import ScoreHistogram, likeliest_prior
from uq_jax.calibrators.scarce import is_scarce
from uq_jax.decisions.abstention import Abstention
from uq_jax.errors import InputError, error_context
from uq_jax.metrics.inputs import check_choice
from uq_jax.predictions import Predictions
from uq_jax.predictions.locations import locate
from uq_jax.predictions.read import Inputs, read
from uq_jax.predictions.source import Source
from uq_jax.store.cache import digest
from uq_jax.studies.calibrate.outputs import Output
from uq_jax.studies.calibrate.samples import logits_of

ESTIMATE = "estimate"


class NewPredictions(NamedTuple):
    """Unlabelled predictions.

    Attributes:
        path: The file that they came from with its key, or nothing for an array.
        normalised: Whether they are probabilities or an ensemble, and so have lost their offset.
    """

    name: str
    path: str
    inputs: Inputs
    normalised: bool

    @property
    def model(self) -> Predictions:
        return self.inputs.models[self.name]


def read_new(source: Source, apply_as: str | None, origin: Origin, classes: int) -> NewPredictions:
    """By default they are read as those were that the calibrator was fitted on."""
    if apply_as is not None:
        kinds = ("answers",) if origin.kind == "answers" else ("logits", "probs", "answers")
        check_choice("apply_as", apply_as, kinds)
    # A plain array says nothing of itself, and a Source has no default but logits.
    holds: Any = apply_as or (origin.kind if source.holds == "logits" else source.holds)
    axes = source.axes or ("nl" if origin.per_label else None)
    name, path = "new", ""
    if isinstance(source.data, str | os.PathLike):
        location = locate(os.fspath(source.data))
        name, path = location.name, f"{location.path.resolve()}:{location.key or ''}"
    source = dataclasses.replace(source, holds=holds, axes=axes)
    inputs = read({name: source}, class_names=origin.class_names, labelled=False)
    runs, members, _, own_classes = inputs.models[name].shape
    if own_classes != classes:
        raise InputError(f"{name} has {own_classes} classes, but the calibrator {classes}.")
    if runs > 1:
        raise InputError(f"{name} has {runs} runs. Apply a calibrator to one at a time.")
    return NewPredictions(name, path, inputs, inputs.sources[name].probs or members > 1)


def applies(kind: str, origin: Origin, new: NewPredictions | None) -> bool:
    """Vector scaling of raw logits depends on their offset, which probabilities have lost."""
    return not (kind == "vector" and new and new.normalised and not origin.normalised)


def check_applies(kind: str, origin: Origin, new: NewPredictions | None) -> None:
    if not applies(kind, origin, new):
        raise InputError(
            "This vector scaling is fitted on one network's raw logits, and would give wrong "
            "numbers for probabilities or an ensemble. Apply it to raw logits."
        )


def check_prior(prior: str | None, origin: Origin, new: NewPredictions | None) -> None:
    if prior is None:
        return
    if new is None or origin.class_shares is None:
        raise InputError(
            "prior needs new predictions to apply to, and a calibrator of classes that calibrate "
            "has fitted, whose file records their shares."
        )
    is_unknown = np.equal(origin.class_shares, 0)
    if origin.score_histogram is not None:
        counts = np.sum(ScoreHistogram(*origin.score_histogram).counts, axis=1)
        is_unknown |= np.asarray(is_scarce(counts))
    with error_context(f"prior={prior}"):
        if is_unknown.any():
            index = int(is_unknown.argmax())
            name = origin.class_names[index] if origin.class_names else index
            raise InputError(f"class {name} had too few examples to tell its old share.")
        if prior != ESTIMATE:
            change_prior(origin.class_shares, _parse_shares(prior))


def apply_all(
    fitted: Mapping[str, Fitted], new: NewPredictions, prior: str | None
) -> tuple[dict[str, Output], list[str]]:
    """What each makes of the new predictions, and any note on the prior."""
    logits, noun = logits_of(new.model, new.normalised), new.model.noun
    ids = None if new.inputs.ids is None else np.asarray(new.inputs.ids, str)
    identity = digest([logits, "" if ids is None else ids])
    outputs, notes = {}, []
    for role, each in fitted.items():
        values, columns = each(logits), new.inputs.class_names
        has_table = len(new.inputs.example_shape) == 1 and (columns is not None or ids is not None)
        if isinstance(each, Abstention):
            columns = ("accepted",)
        elif isinstance(each, Calibrator):
            if prior is not None:
                shares = _new_shares(prior, each.origin, logits, values)
                values = change_prior(each.origin.class_shares or (), shares)(values)
                if prior == ESTIMATE:
                    listed = ", ".join(f"{share:.4g}" for share in shares)
                    notes.append(f"Estimated shares of the classes: {listed}.")
            values = jax.nn.sigmoid(values) if noun == "labels" else jax.nn.softmax(values)
            if noun == "answers":
                values, columns = values[:, 1], ("confidence",)
        values = np.asarray(values).reshape(*new.inputs.example_shape, *values.shape[1:])
        header = (columns or tuple(map(str, range(logits.shape[1])))) if has_table else None
        outputs[role] = Output(new.name, new.path, identity, values, header, ids)
    return outputs, notes


def _new_shares(prior: str, origin: Origin, raw: jax.Array, calibrated: jax.Array) -> list[float]:
    if prior != ESTIMATE:
        return _parse_shares(prior)
    histogram, old = origin.score_histogram, origin.class_shares or ()
    shares = likeliest_prior(calibrated, old, has_reference=histogram is not None)
    if histogram is not None:
        ScoreHistogram(*histogram).check_mixture(raw, shares)
    return shares.tolist()


def _parse_shares(prior: str) -> list[float]:
    try:
        return [float(share) for share in prior.split(",")]
    except ValueError:
        raise InputError("give a share for each class, as in 0.98,0.02, or estimate.") from None
