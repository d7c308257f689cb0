"""The models and labels that a command's flags name, checked against each other."""

import dataclasses
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uq_jax.errors import InputError
from uq_jax.io import predictions
from uq_jax.io.locations import Location, blaming, locate
from uq_jax.io.predictions import REFERENCE, Model
from uq_jax.io.user_labels import read_labels
from uq_jax.io.user_predictions import Members, Predictions, check_same_row_order, read_predictions
from uq_jax.io.workdir import read_record


class Source(NamedTuple):
    """One model as it was read."""

    model: Model
    predictions: Predictions
    stored: bool  # whether it is from a `compare` work directory


class Inputs(NamedTuple):
    sources: list[Source]
    labels: np.ndarray

    @property
    def models(self) -> list[Model]:
        return [source.model for source in self.sources]

    @property
    def like(self) -> Predictions:
        """The predictions whose order of classes all others follow."""
        return _leader(self.sources) or self.sources[0].predictions


def read_test(logits: Sequence[str], probs: Sequence[str], labels: str | None) -> Inputs:
    if not (logits or probs):
        raise InputError("There are no predictions. Give --logits=PATH or --probs=PATH.")
    sources = _read_models(logits, probs, "--", "test", None)
    return Inputs(sources, _common_labels(sources, labels, "--labels"))


def read_validation(
    test: Inputs,
    test_logits: Sequence[str],
    logits: Sequence[str],
    probs: Sequence[str],
    labels: str | None,
) -> Inputs | None:
    """The test's models, in its order, on the validation set. None if no flag names one."""
    if not (logits or probs or labels):
        return None
    given = _read_models(logits, probs, "--val_", "validation", test.like)
    stored = {source.model.name: source for source in given if source.stored}
    for spec in test_logits:  # A work directory brings its own validation split.
        stored = {s.model.name: s for s in _stored(spec, "--logits", "validation")} | stored
    own = [source for source in test.sources if not source.stored]
    partners = _partners(own, [source for source in given if not source.stored]) | stored
    sources = [partners[source.model.name] for source in test.sources]
    for ours, theirs in zip(test.models, (source.model for source in sources), strict=True):
        shapes = ours.runs[0].shape, theirs.runs[0].shape
        if shapes[0][::2] != shapes[1][::2]:
            raise InputError(
                f"{ours.name} is {shapes[0]} on test but {shapes[1]} on validation. "
                "Give the same members and classes for both."
            )
    return Inputs(sources, _common_labels(sources, labels, "--val_labels"))


def warn_of_chance(test: Inputs, validation: Inputs | None = None) -> list[str]:
    """Prints the warnings, and returns them for the report."""
    warnings = _at_chance(test, "") + (_at_chance(validation, "validation ") if validation else [])
    for warning in warnings:
        print(warning, file=sys.stderr)
    return warnings


def _at_chance(inputs: Inputs, split: str) -> list[str]:
    """Names the models whose first member does no better than with its rows shuffled."""
    warnings, labels = [], inputs.labels
    for model in inputs.models:
        logits = np.asarray(model.runs[0][0], np.float32)
        predicted, classes = logits.argmax(-1), logits.shape[-1]
        shares = [
            np.bincount(values, minlength=classes) / len(labels) for values in (predicted, labels)
        ]
        accuracy, chance = np.mean(predicted == labels), shares[0] @ shares[1]
        if accuracy <= chance + 3 * np.sqrt(chance * (1 - chance) / len(labels)):
            warnings.append(
                f"Warning: {model.name} is right on {accuracy:.1%} of the {split}examples, "
                f"and chance gives {chance:.1%}. "
                "Its rows or classes may be misaligned with the labels."
            )
    return warnings


def _read_models(
    logits: Sequence[str], probs: Sequence[str], prefix: str, split: str, like: Predictions | None
) -> list[Source]:
    sources: list[Source] = []
    for kind, specs in (("logits", logits), ("probs", probs)):
        for spec in specs:
            flag = prefix + kind
            stored = list(_stored(spec, flag, split)) if kind == "logits" else []
            if not stored:
                read = read_predictions(
                    spec, probs=kind == "probs", flag=flag, like=like or _leader(sources)
                )
                stored = [Source(Model(read.name, [read.members]), read, stored=False)]
            sources += stored
    names = [source.model.name for source in sources]
    for source in sources:
        if names.count(source.model.name) > 1:
            raise InputError(f"Two models are named {source.model.name}. Name one, as NAME=PATH.")
        _check_same_examples(source.predictions, sources[0].predictions)
    return sources


def _leader(sources: Sequence[Source]) -> Predictions | None:
    return next((s.predictions for s in sources if s.predictions.class_names), None)


def _stored(spec: str, flag: str, split: str) -> Iterator[Source]:
    """The models of a `compare` work directory, of its `predictions/test`, or one of them."""
    with blaming(f"{flag}={spec}"):
        location = locate(spec)
        workdir, names = _find_stored(location, split)
        for name, title in names.items():
            model = predictions.load_model(workdir, split, name)
            members = Members(model.runs[0].shape, ())
            read = Predictions(title, members, labels=predictions.load_labels(workdir, split))
            yield Source(dataclasses.replace(model, name=title), read, stored=True)


def _find_stored(location: Location, split: str) -> tuple[Path, dict[str, str]]:
    """The work directory, and what to call each model that the location means in it."""
    path = location.path.resolve()
    folder = path if path.is_dir() else path.parent
    in_split = folder.name in ("test", split) and folder.parent.name == "predictions"
    workdir = folder.parents[1] if in_split else path
    if not ((workdir / "config.json").is_file() and (workdir / "predictions").is_dir()):
        return workdir, {}
    read_record(workdir)
    names = predictions.stored_names(workdir, split)
    if path.is_file():
        return workdir, {path.stem: location.name} if path.stem in names else {}
    if not names:
        raise InputError(f"it has no {split} predictions. Run compare there to the end first.")
    prefix = "" if location.name == path.name else f"{location.name}/"
    names.sort(key=lambda name: not name.startswith(REFERENCE))
    return workdir, {name: prefix + name for name in names}


def _check_same_examples(model: Predictions, first: Predictions) -> None:
    if model.members.shape[1:] != first.members.shape[1:]:
        raise InputError(
            f"{model.name} has {model.members.shape[1:]} examples and classes, but {first.name} "
            f"has {first.members.shape[1:]}. Compare models on the same examples."
        )
    with blaming(model.name):
        check_same_row_order(model.row_ids, first.row_ids, first.name)


def _common_labels(sources: Sequence[Source], spec: str | None, flag: str) -> np.ndarray:
    """Without `spec`, they are the labels saved with any of the models."""
    named = _leader(sources)
    read = [
        dataclasses.replace(source.predictions, class_names=named.class_names)
        if named and not source.predictions.class_names
        else source.predictions
        for source in sources
    ]
    if spec is None:
        read = [model for model in read if model.labels is not None] or read
    labels = [read_labels(spec, model, flag=flag) for model in read]
    for model, own in zip(read, labels, strict=True):
        if (own != labels[0]).any():
            raise InputError(
                f"The labels of {model.name} and {read[0].name} differ, first in row "
                f"{(own != labels[0]).argmax()}. Compare models on the same examples and classes."
            )
    return labels[0]


def _partners(test: Sequence[Source], validation: Sequence[Source]) -> dict[str, Source]:
    """By name if the names are the same, and otherwise in the order of the flags."""
    names, given = ([source.model.name for source in sources] for sources in (test, validation))
    if sorted(names) == sorted(given):
        return dict(zip(given, validation, strict=True))
    if len(names) != len(given) or any(
        b in names and a != b for a, b in zip(names, given, strict=True)
    ):
        raise InputError(
            f"Cannot pair the models {names} with the validation files {given}. "
            "Give each model one --val_logits or --val_probs, named like it as NAME=PATH."
        )
    return dict(zip(names, validation, strict=True))
