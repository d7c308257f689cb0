"""Predictions under shift that were saved elsewhere: a folder for each model."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uq_jax.errors import InputError, error_context
from uq_jax.evaluation.examples import numbered
from uq_jax.predictions import Predictions
from uq_jax.predictions.flags import sources_from_flags
from uq_jax.predictions.locations import locate
from uq_jax.predictions.read import Inputs, read, read_like
from uq_jax.predictions.source import Source
from uq_jax.report.wording import listing
from uq_jax.sampling import MemberFlags, Sampling
from uq_jax.studies.evaluate.comparison import check_among
from uq_jax.studies.shift.files import ShiftedFiles, find_shifted_files
from uq_jax.studies.shift.model import family_of
from uq_jax.studies.shift.scores import ShiftedPredictions
from uq_jax.studies.shift.sets import CALIBRATION, CLEAN, OOD, SetNames, calibration_rows, set_name


@dataclasses.dataclass(frozen=True)
class SavedFlags:
    """What the user says of the saved predictions. `shift.run` describes each field."""

    logits: Sequence[str]
    probs: Sequence[str]
    labels: str | None
    groups: str | None
    class_names: tuple[str, ...]
    axes: Sequence[str]
    trust: Sequence[str]
    parameters: Sequence[str]
    reference: str | None
    members: MemberFlags


class _Folder(NamedTuple):
    """One `--logits` or `--probs`: a model, or one run of it."""

    name: str
    holds: str
    files: ShiftedFiles
    key: str | None


def open_saved(flags: SavedFlags, calibration_share: float) -> tuple[ShiftedPredictions, Inputs]:
    """Reads and checks every file, and keeps none. The `Inputs` are those of the clean set."""
    folders = [
        _find(holds, spec) for holds in ("logits", "probs") for spec in getattr(flags, holds)
    ]

    def sources(path_of: Callable[[ShiftedFiles], Path]) -> dict[str, Source]:
        specs = {"logits": [], "probs": []}
        for name, holds, files, key in folders:
            specs[holds].append(
                f"{name}={path_of(files)}:{key}" if key else f"{name}={path_of(files)}"
            )
        found = sources_from_flags(*specs.values(), axes=flags.axes, members=flags.members)
        return {
            name: dataclasses.replace(source, trusted=name in flags.trust)
            for name, source in found.items()
        }

    clean = _read_clean(sources(lambda files: files.clean), folders, flags)
    parameters = dict(map(_parameter_count, flags.parameters))
    check_among(clean.models, reference=[flags.reference], parameters=list(parameters))
    samplings = {name: _sampling(name, x, flags.reference) for name, x in clean.models.items()}
    sets = _common_sets(folders)
    scored, fitted = _split(clean, calibration_share)
    first_files = {folder.name: folder.files for folder in reversed(folders)}

    def corrupted(pair: tuple[str, int]) -> dict[str, Predictions]:
        models = {}
        for name, source in sources(lambda files: files.corrupted[pair][0]).items():
            files = first_files[name]
            path, block = files.corrupted[pair]
            copies = sum(other == path for other, _ in files.corrupted.values())
            models[name] = read_like(clean, source, copies).take(scored + block * len(clean.labels))
        return models

    def out_of_distribution(domain: str) -> dict[str, Predictions]:
        found = sources(lambda files: files.ood[domain])
        return read(found, class_names=clean.class_names, labelled=False).models

    def of_set(name: str) -> dict[str, Predictions]:
        if name in (CALIBRATION, CLEAN):
            rows = fitted if name == CALIBRATION else scored
            models = {key: model.take(rows) for key, model in clean.models.items()}
        elif name in pairs:
            models = corrupted(pairs[name])
        else:
            models = out_of_distribution(name.removeprefix(OOD))
        _check_like_clean(models, clean, name)
        return {key: model.with_sampling(samplings[key]) for key, model in models.items()}

    pairs = {set_name(*pair): pair for pair in sets.pairs}
    for name in sets.names:
        of_set(name)
    predictions = ShiftedPredictions(
        of_set,
        sets,
        {name: family_of(name) for name in clean.models},
        parameters,
        clean.labels[fitted],
        clean.labels[scored],
        None if clean.groups is None else clean.groups[scored],
        flags.reference,
    )
    return predictions, clean


def describe_sets(sets: SetNames) -> str:
    """One line on how the files beside the clean ones were taken."""
    parts = []
    if sets.corruptions:
        severities = listing(map(str, sets.severities))
        parts.append(f"{listing(sets.corruptions)} at severity {severities}, as the clean examples")
    if sets.ood:
        parts.append(f"{listing(sets.ood)} as out of distribution")
    return f"Read the other sets: {'; '.join(parts) or 'there are none'}."


def _find(holds: str, spec: str) -> _Folder:
    with error_context(f"--{holds}={spec}"):
        location = locate(spec)
        return _Folder(location.name, holds, find_shifted_files(location.path), location.key)


def _read_clean(
    sources: dict[str, Source], folders: Sequence[_Folder], flags: SavedFlags
) -> Inputs:
    beside = (str(folder.files.labels) for folder in folders if folder.files.labels)
    labels, names = flags.labels or next(beside, None), flags.class_names or None
    clean = read(sources, labels, groups=flags.groups, class_names=names, trust=flags.trust)
    if any(model.noun != "classes" for model in clean.models.values()):
        raise InputError("shift needs every class's score and one label a row. Use evaluate.")
    return clean


def _sampling(name: str, model: Predictions, reference: str | None) -> Sampling:
    """Naming a reference says that its members were trained independently."""
    if name != reference:
        return model.sampling
    if not model.sampling.has_smaller_ensembles:
        raise InputError("The members of the reference must stand alone. Name a deep ensemble.")
    if model.sampling.kind == "unknown":
        return dataclasses.replace(model.sampling, kind="independent")
    return model.sampling


def _split(clean: Inputs, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows to score, and those to fit on. No group has rows in both."""
    if clean.groups is None:
        return calibration_rows(len(clean.labels), share)
    numbers, groups = numbered(clean.groups, "groups")
    is_fitted = np.isin(numbers, calibration_rows(len(groups), share, "groups")[1])
    return np.flatnonzero(~is_fitted), np.flatnonzero(is_fitted)


def _parameter_count(spec: str) -> tuple[str, float]:
    name, _, count = spec.rpartition("=")
    try:
        if 1 <= float(count) < math.inf:
            return name, float(count)
    except ValueError:
        pass
    raise InputError(f"--parameters={spec} is no size. Write it like resnet50=25.6e6.")


def _common_sets(folders: Sequence[_Folder]) -> SetNames:
    """Means over corruptions compare only if every model has every corruption at every severity."""
    pairs = {pair for folder in folders for pair in folder.files.corrupted}
    sets = SetNames(
        corruptions=tuple(sorted({corruption for corruption, _ in pairs})),
        severities=tuple(sorted({severity for _, severity in pairs})),
        ood=tuple(sorted({name for folder in folders for name in folder.files.ood})),
    )
    for name, holds, files, _ in folders:
        missing = [f"{c} at severity {s}" for c, s in sets.pairs if (c, s) not in files.corrupted]
        missing += [OOD + domain for domain in sets.ood if domain not in files.ood]
        if missing:
            raise InputError(
                f"--{holds}: {name} has no predictions for {missing[0]}. "
                "Give every model every corruption at every severity, and the same other sets."
            )
    return sets


def _check_like_clean(models: dict[str, Predictions], clean: Inputs, set_name: str) -> None:
    for name, model in models.items():
        own, usual = model.shape, clean.models[name].shape
        if own._replace(examples=usual.examples) != usual:
            found, wanted = ([x.runs, x.members, x.classes] for x in (own, usual))
            raise InputError(
                f"On {set_name}, the [runs, members, classes] of {name} are {found}, but on the "
                f"clean set they are {wanted}. Save the same members on every set."
            )
