"""The models and labels that a command's flags name, checked against each other."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uq_jax.errors import InputError
from uq_jax.predictions import (
    Answers,
    Logits,
    Predictions,
    stack_runs,
)
from uq_jax.predictions.locations import Location, blaming, locate
from uq_jax.predictions.user_answers import holds_answers, read_answers
from uq_jax.predictions.user_columns import column_names, read_column
from uq_jax.predictions.user_labels import read_labels
from uq_jax.predictions.user_layouts import Whole
from uq_jax.predictions.user_predictions import (
    Members,
    UserFile,
    check_same_row_order,
    read_predictions,
)
from uq_jax.store import member_logits as predictions
from uq_jax.store.member_logits import REFERENCE
from uq_jax.store.workdir import read_record
from uq_jax.studies import layouts
from uq_jax.studies.kept import Kept, kept_examples
from uq_jax.studies.stored import as_predictions


class Flags(NamedTuple):
    """Those of the test set, or with the prefix `--val_` those of the validation set.

    Attributes:
        columns: By flag, those such as `groups` that give a value for each example.
        runs: The names that several paths may share, as independent runs.
        axes: `[NAME=]AXES`, for every model or for one.
    """

    logits: Sequence[str]
    probs: Sequence[str]
    labels: str | None
    columns: dict[str, str | None] = {}  # noqa: RUF012
    runs: Collection[str] = ()
    answers: Sequence[str] = ()
    axes: Sequence[str] = ()


class Source(NamedTuple):
    """One model as it was read."""

    predictions: Predictions
    file: UserFile
    stored: bool  # whether it is from a `compare` work directory
    whole: Whole | None = None  # if `--axes` was given. Its logits are then not yet checked


class Inputs(NamedTuple):
    sources: dict[str, Source]
    labels: np.ndarray
    columns: dict[str, np.ndarray]

    @property
    def models(self) -> dict[str, Predictions]:
        return {name: source.predictions for name, source in self.sources.items()}

    def kept(self, models: dict[str, Predictions] | None = None) -> Kept:
        is_unchecked = any(source.whole for source in self.sources.values())
        weights = self.columns.get("weights")
        models = models or self.models
        labels = self.labels if next(iter(models.values())).labels is None else None
        return kept_examples(models, labels, None, weights, check_logits=is_unchecked)

    @property
    def like(self) -> UserFile:
        """The file whose order of classes all others follow."""
        sources = list(self.sources.values())
        return _leader(sources) or sources[0].file


def read_test(flags: Flags) -> Inputs:
    if not (flags.logits or flags.probs or flags.answers):
        raise InputError("There are no predictions. Give --logits=PATH or --probs=PATH.")
    try:
        return _inputs(_read_models(flags, "--", "test", None), flags, "--")
    except InputError:
        if flags.axes or not (axes := layouts.axes_of_tokens(flags[:3])):
            raise
    return read_test(flags._replace(axes=[axes]))


def read_validation(test: Inputs, test_logits: Sequence[str], flags: Flags) -> Inputs | None:
    """The test's models, by its names, on the validation set. None if no flag names one."""
    if not any([flags.logits, flags.probs, flags.answers, flags.labels, *flags.columns.values()]):
        return None
    if not flags.axes and test.labels.ndim > 1:
        flags = flags._replace(axes=["n" * test.labels.ndim + "c"])
    given = _read_models(flags, "--val_", "validation", test.like)
    stored = [source for spec in test_logits for source in _stored(spec, "--logits", "validation")]
    # A work directory brings its own validation split.
    partners = {source.file.name: source for source in (*stored, *given) if source.stored}
    own = [name for name, source in test.sources.items() if not source.stored]
    others = [source for source in given if not source.stored]
    names = _partners(own, list(dict.fromkeys(source.file.name for source in others)))
    found = _inputs([*partners.values(), *others], flags, "--val_")
    return found._replace(
        sources={name: found.sources[names.get(name, name)] for name in test.sources}
    )


def from_file(file: UserFile) -> Predictions:
    return Logits.lazy(lambda _, member: file.members[member], (1, *file.members.shape))


def _inputs(sources: Sequence[Source], flags: Flags, prefix: str) -> Inputs:
    merged: dict[str, Source] = {}
    for name in dict.fromkeys(source.file.name for source in sources):
        first, *others = runs = [source for source in sources if source.file.name == name]
        if others and name not in flags.runs:
            raise InputError(
                f"Two models are named {name}. Name one, as NAME=PATH, or if they are independent "
                f"runs of one method, give evaluate --runs={name}."
            )
        merged[name] = first._replace(predictions=_as_runs(name, runs)) if others else first
    for source in sources:
        _check_same_examples(source.file, sources[0].file)
    first, flag = sources[0], f"{prefix}labels"
    if first.whole:
        labels = layouts.common_labels([each.whole for each in sources], flags.labels, flag)
    else:
        are_answers = first.predictions.noun == "answers"
        labels = _common_labels(sources, None if are_answers else flags.labels, flag)
    beside = [*flags.logits, *flags.probs, *flags.answers, *filter(None, [flags.labels])]
    columns = {
        name: read_column(spec, prefix + name, beside, first.file, first.predictions.example_shape)
        for name, spec in flags.columns.items()
        if spec is not None
    }
    return Inputs(merged, labels, columns)


def _as_runs(name: str, sources: Sequence[Source]) -> Predictions:
    runs = [source.predictions for source in sources]
    if len({run.shape for run in runs}) > 1 or runs[0].shape.runs > 1:
        raise InputError(f"Each path of {name} must hold one run, and all of the same size.")
    return stack_runs(runs)


def _read_models(flags: Flags, prefix: str, split: str, like: UserFile | None) -> list[Source]:
    sources, reserved = [], column_names(flags.columns.values())
    pairs = [*flags.answers, *(s for s in flags.probs if holds_answers(s, flags.labels))]
    if pairs:
        return list(_answers(pairs, flags, prefix, reserved))
    if flags.axes:
        found = layouts.read_models(flags[:3], flags.axes, prefix, reserved, like)
        return [Source(model, file, False, whole) for model, file, whole in found]
    for kind, specs in (("logits", flags.logits), ("probs", flags.probs)):
        for spec in specs:
            if kind == "logits" and (stored := list(_stored(spec, prefix + kind, split))):
                sources += stored
                continue
            like = like or _leader(sources)
            file = read_predictions(
                spec, probs=kind == "probs", flag=prefix + kind, like=like, reserved=reserved
            )
            sources.append(Source(from_file(file), file, stored=False))
    return sources


def _answers(
    specs: Sequence[str], flags: Flags, prefix: str, reserved: Collection[str]
) -> Iterator[Source]:
    if flags.logits or flags.axes or set(flags.probs) - set(specs):
        raise InputError(
            f"{specs[0]} holds answers with their confidence, which have no axes and compare only "
            "with other answers. Give those alone."
        )
    if flags.labels and specs[1:]:
        raise InputError("Each model is right on its own answers. Give each file a column correct.")
    for spec in specs:
        flag = prefix + ("answers" if spec in flags.answers else "probs")
        file, *columns = read_answers(spec, flag, flags.labels, reserved)
        with blaming(f"{flag}={spec}"):
            yield Source(Answers(*columns), file, stored=False)


def _leader(sources: Sequence[Source]) -> UserFile | None:
    return next((source.file for source in sources if source.file.class_names), None)


def _stored(spec: str, flag: str, split: str) -> Iterator[Source]:
    """The models of a `compare` work directory, of its `predictions/test`, or one of them."""
    with blaming(f"{flag}={spec}"):
        workdir, names = _find_stored(locate(spec), split)
        if not names:
            return
        labels = predictions.load_labels(workdir, split)
        for name, title in names.items():
            model = as_predictions(predictions.load_model(workdir, split, name))
            if len(model.example_shape) > 1:
                raise InputError(
                    "it has a label for each token or pixel. Load its arrays, and give them to "
                    "uq.evaluate with their axes."
                )
            start = model.sampling.starts_from
            start = start and names.get(start, f"{workdir.name}/{start}")
            file = UserFile(title, Members(model.shape[1:], ()), labels=labels)
            yield Source(model.starting_from(start), file, stored=True)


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


def _check_same_examples(model: UserFile, first: UserFile) -> None:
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
        dataclasses.replace(source.file, class_names=named.class_names)
        if named and not source.file.class_names
        else source.file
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


def _partners(names: list[str], given: list[str]) -> dict[str, str]:
    """By name if the names are the same, and otherwise in the order of the flags."""
    if sorted(names) == sorted(given):
        return {}
    if len(names) != len(given) or any(
        b in names and a != b for a, b in zip(names, given, strict=True)
    ):
        raise InputError(
            f"Cannot pair the models {names} with the validation files {given}. "
            "Give each model one --val_logits or --val_probs, named like it as NAME=PATH."
        )
    return dict(zip(names, given, strict=True))
