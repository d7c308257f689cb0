"""The shift study of predictions that were saved elsewhere: a folder for each model."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from uq_jax.errors import InputError, error_context
from uq_jax.predictions import (
    Predictions,
)
from uq_jax.predictions.locations import locate
from uq_jax.predictions.read import Inputs, read, read_like
from uq_jax.predictions.shifted_files import ShiftedFiles, find_shifted_files
from uq_jax.predictions.source import Holds, Source
from uq_jax.sampling import Sampling
from uq_jax.store.workdir import flatten, open_workdir
from uq_jax.studies.evaluate.comparison import check_among
from uq_jax.studies.question import Question
from uq_jax.studies.results import Results
from uq_jax.studies.shift.config import Config
from uq_jax.studies.shift.ending import check_names, score_and_publish
from uq_jax.studies.shift.layout import CALIBRATION, CLEAN, OOD, Layout, calibration_rows, set_name
from uq_jax.studies.shift.model import family_of
from uq_jax.studies.shift.page.lineup import Architecture

_USED_FIELDS = ("calibration_share", "num_bins", "binning", "pair")


class Flags(NamedTuple):
    logits: Sequence[str]
    probs: Sequence[str]
    labels: str | None
    parameters: Sequence[str]
    reference: str | None
    chain: Sequence[str]


@dataclasses.dataclass(frozen=True)
class _Saved:
    """One model's files. Each is read when it is asked for, so that none has to be kept."""

    name: str
    kind: Holds
    files: ShiftedFiles
    key: str | None

    def source(self, path: Path) -> Source:
        spec = f"{path}:{self.key}" if self.key else str(path)
        return Source(spec, self.kind, flag=f"--{self.kind}", name=self.name)

    def open(self, path: Path, clean: Inputs) -> Predictions:
        if path in self.files.ood.values():
            source = self.source(path)
            return read(source, class_names=clean.class_names, labelled=False).models["model"]
        blocks = [block for own, block in self.files.corrupted.values() if own == path]
        return read_like(clean, self.source(path), max(blocks, default=0) + 1)


def run(config: Config, flags: Flags, workdir: Path, question: Question) -> Results:
    _check_unused(config)
    models = [_find(kind, spec) for kind in ("logits", "probs") for spec in getattr(flags, kind)]
    names = [model.name for model in models]
    check_names(names, config.pair, question)
    found = (model.files.labels for model in models if model.files.labels)
    sources = {model.name: model.source(model.files.clean) for model in models}
    clean = read(sources, flags.labels or next(map(str, found), None))
    print(clean.describe())
    if clean.example_shape != clean.labels.shape or clean.models[names[0]].noun != "classes":
        raise InputError(
            "shift needs every class's score and one label for each row. Use evaluate."
        )
    parameters = dict(map(_parameter_count, flags.parameters))
    check_among(names, reference=[flags.reference], chain=flags.chain, parameters=list(parameters))
    layout = _common_layout(models)
    for model in models:
        _check_files(model, clean)
    scored, fitted = calibration_rows(len(clean.labels), config.calibration_share)
    warnings = clean.warnings

    def of_set(model: _Saved, name: str) -> Predictions:
        places = {
            CALIBRATION: (model.files.clean, 0, fitted),
            CLEAN: (model.files.clean, 0, scored),
        }
        places |= {set_name(*pair): (*at, scored) for pair, at in model.files.corrupted.items()}
        places |= {OOD + key: (path, 0, None) for key, path in model.files.ood.items()}
        path, block, rows = places[name]
        whole, is_chain = model.open(path, clean), model.name in flags.chain
        part = whole if rows is None else whole.take(rows + block * len(clean.labels))
        return part.with_sampling(Sampling("chain" if is_chain else "independent"))

    _, _, examples, classes = clean.models[names[0]].shape
    about = {"Data": f"Saved predictions for {examples:,} examples of {classes:,} classes"}
    # Only scores are stored, and they are made anew, so every field may change.
    record = flags._asdict() | {name: getattr(config, name) for name in _USED_FIELDS}
    with open_workdir(workdir, "shift --logits", record, free=record):
        return score_and_publish(
            workdir,
            config,
            {name: Architecture(family_of(name), parameters.get(name, math.nan)) for name in names},
            lambda name: {model.name: of_set(model, name) for model in models},
            layout,
            [clean.labels[fitted], clean.labels[scored]],
            title="Calibration under shift",
            about=about,
            question=question,
            reference=flags.reference,
            pictures={},
            warnings=warnings,
        )


def _check_unused(config: Config) -> None:
    defaults = flatten(Config())
    for name, value in flatten(config).items():
        if name not in _USED_FIELDS and value != defaults.get(name):
            raise InputError(f"config.{name} has no use beside saved predictions. Drop it.")


def _find(kind: Holds, spec: str) -> _Saved:
    with error_context(f"--{kind}={spec}"):
        location = locate(spec)
        return _Saved(location.name, kind, find_shifted_files(location.path), location.key)


def _parameter_count(spec: str) -> tuple[str, float]:
    name, _, count = spec.rpartition("=")
    try:
        if 1 <= float(count) < math.inf:
            return name, float(count)
    except ValueError:
        pass
    raise InputError(f"--parameters={spec} is no size. Write it like resnet50=25.6e6.")


def _common_layout(models: Sequence[_Saved]) -> Layout:
    """Means over corruptions compare only if every model has every corruption at every severity."""
    pairs = {pair for model in models for pair in model.files.corrupted}
    corruptions, severities = (tuple(sorted({pair[part] for pair in pairs})) for part in (0, 1))
    ood = tuple(sorted({name for model in models for name in model.files.ood}))
    layout = Layout(corruptions, severities, ood)  # pyright: ignore[reportArgumentType]
    for model in models:
        missing = [
            f"{c} at severity {s}" for c, s in layout.pairs if (c, s) not in model.files.corrupted
        ]
        missing += [OOD + name for name in ood if name not in model.files.ood]
        if missing:
            raise InputError(
                f"--{model.kind}: {model.name} has no predictions for {missing[0]}. "
                "Give every model every corruption at every severity, and the same other sets."
            )
    return layout


def _check_files(model: _Saved, clean: Inputs) -> None:
    own = clean.models[model.name].shape
    paths = [path for path, _ in model.files.corrupted.values()] + [*model.files.ood.values()]
    for path in dict.fromkeys(paths):
        shape = model.open(path, clean).shape
        if shape._replace(examples=own.examples) != own:
            raise InputError(
                f"--{model.kind}={path}: its [members, rows, classes] are {list(shape[1:])}, but "
                f"the clean set has {list(own[1:])}."
            )
