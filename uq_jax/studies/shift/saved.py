"""The shift study of predictions that were saved elsewhere: a folder for each model."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uq_jax.errors import InputError
from uq_jax.predictions import (
    Predictions,
)
from uq_jax.predictions.locations import blaming, locate
from uq_jax.predictions.shifted_files import ShiftedFiles, find_shifted_files
from uq_jax.predictions.user_labels import read_labels
from uq_jax.predictions.user_predictions import (
    UserFile,
    check_same_row_order,
    read_predictions,
)
from uq_jax.sampling import Sampling
from uq_jax.store.workdir import flatten, open_workdir
from uq_jax.studies import user_inputs
from uq_jax.studies.evaluate.comparison import at_chance, check_among
from uq_jax.studies.question import Question
from uq_jax.studies.results import Results
from uq_jax.studies.shift.config import Config
from uq_jax.studies.shift.ending import check_names, score_and_publish
from uq_jax.studies.shift.layout import CALIBRATION, CLEAN, OOD, Layout, calibration_rows, set_name
from uq_jax.studies.shift.model import family_of
from uq_jax.studies.shift.page.lineup import Architecture
from uq_jax.studies.user_inputs import Inputs, Source, from_file, read_test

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
    kind: str
    files: ShiftedFiles
    key: str | None

    def spec(self, path: Path) -> str:
        return f"{self.name}={path}" + (f":{self.key}" if self.key else "")

    def open(self, path: Path, like: UserFile) -> UserFile:
        is_probs, flag = self.kind == "probs", f"--{self.kind}"
        return read_predictions(self.spec(path), probs=is_probs, flag=flag, like=like)


def run(config: Config, flags: Flags, workdir: Path, question: Question) -> Results:
    _check_unused(config)
    models = [_find(kind, spec) for kind in ("logits", "probs") for spec in getattr(flags, kind)]
    names = [model.name for model in models]
    check_names(names, config.pair, question)
    specs = [[m.spec(m.files.clean) for m in models if m.kind == k] for k in ("logits", "probs")]
    found = (model.files.labels for model in models if model.files.labels)
    clean = read_test(
        user_inputs.Flags(specs[0], specs[1], flags.labels or next(map(str, found), None))
    )
    if (
        clean.labels.ndim > 1
        or clean.labels.min() < 0
        or clean.kept().models[names[0]].noun != "classes"
    ):
        raise InputError(
            "shift needs every class's score and one label for each row. Use evaluate."
        )
    parameters = dict(map(_parameter_count, flags.parameters))
    check_among(names, reference=[flags.reference], chain=flags.chain, parameters=list(parameters))
    layout = _common_layout(models)
    for model, source in zip(models, clean.sources.values(), strict=True):
        _check_files(model, source, clean)
    scored, fitted = calibration_rows(len(clean.labels), config.calibration_share)
    warnings = at_chance(clean.models, clean.labels)

    def read(model: _Saved, name: str) -> Predictions:
        places = {
            CALIBRATION: (model.files.clean, 0, fitted),
            CLEAN: (model.files.clean, 0, scored),
        }
        places |= {set_name(*pair): (*at, scored) for pair, at in model.files.corrupted.items()}
        places |= {OOD + key: (path, 0, None) for key, path in model.files.ood.items()}
        path, block, rows = places[name]
        whole, is_chain = from_file(model.open(path, clean.like)), model.name in flags.chain
        part = whole if rows is None else whole.take(rows + block * len(clean.labels))
        return part.with_sampling(Sampling("chain" if is_chain else "independent"))

    _, examples, classes = clean.like.members.shape
    about = {"Data": f"Saved predictions for {examples:,} examples of {classes:,} classes"}
    # Only scores are stored, and they are made anew, so every field may change.
    record = flags._asdict() | {name: getattr(config, name) for name in _USED_FIELDS}
    with open_workdir(workdir, "shift --logits", record, free=record):
        return score_and_publish(
            workdir,
            config,
            {name: Architecture(family_of(name), parameters.get(name, math.nan)) for name in names},
            lambda name: {model.name: read(model, name) for model in models},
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


def _find(kind: str, spec: str) -> _Saved:
    with blaming(f"--{kind}={spec}"):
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


def _check_files(model: _Saved, own_clean: Source, clean: Inputs) -> None:
    size, examples, classes = own_clean.file.members.shape
    blocks = {path: block + 1 for _, (path, block) in sorted(model.files.corrupted.items())}
    for path, count in (blocks | dict.fromkeys(model.files.ood.values(), 0)).items():
        read = model.open(path, clean.like)
        wanted = size, count * examples or read.members.shape[1], classes
        with blaming(f"--{model.kind}={path}"):
            if read.members.shape != wanted:
                why = " A file whose name has no severity holds all five, one after another."
                raise InputError(
                    f"its [members, rows, classes] are {list(read.members.shape)}, but the clean "
                    f"set needs {list(wanted)}.{why * (count > 1)}"
                )
            if count:
                check_same_row_order(read.row_ids, own_clean.file.row_ids, "the clean set")
            if count and read.labels is not None:
                labels = read_labels(None, read, flag="--labels")
                if (labels != np.tile(clean.labels, count)).any():
                    raise InputError(
                        "its labels differ from those of the clean set. Save the same examples in "
                        "the same order, or the temperature is tested on what it was fitted on."
                    )
