"""The shift study of predictions that were saved elsewhere: a folder for each model."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uq_jax.errors import InputError
from uq_jax.io.locations import blaming, locate
from uq_jax.io.predictions import Model
from uq_jax.io.shifted_files import ShiftedFiles, find_shifted_files
from uq_jax.io.user_labels import read_labels
from uq_jax.io.user_predictions import (
    Members,
    Predictions,
    check_same_row_order,
    read_predictions,
)
from uq_jax.io.workdir import flatten, open_workdir
from uq_jax.studies.shift.config import Config
from uq_jax.studies.shift.layout import CALIBRATION, CLEAN, OOD, Layout, calibration_rows, set_name
from uq_jax.studies.shift.publish import Entrant, check_names, publish
from uq_jax.studies.shift.subject import family_of
from uq_jax.studies.user_inputs import Inputs, Source, read_test, warn_of_chance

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

    def open(self, path: Path, like: Predictions) -> Predictions:
        is_probs, flag = self.kind == "probs", f"--{self.kind}"
        return read_predictions(self.spec(path), probs=is_probs, flag=flag, like=like)


def run(config: Config, flags: Flags, workdir: Path) -> None:
    _check_unused(config)
    models = [_find(kind, spec) for kind in ("logits", "probs") for spec in getattr(flags, kind)]
    names = [model.name for model in models]
    check_names(names, config.pair)
    specs = [[m.spec(m.files.clean) for m in models if m.kind == k] for k in ("logits", "probs")]
    found = (model.files.labels for model in models if model.files.labels)
    clean = read_test(specs[0], specs[1], flags.labels or next(map(str, found), None))
    parameters = dict(map(_parameter_count, flags.parameters))
    named = {"reference": [flags.reference], "chain": flags.chain, "parameters": parameters}
    for flag, name in ((flag, name) for flag, given in named.items() for name in given):
        if name is not None and name not in names:
            raise InputError(f"--{flag}={name} is not among the models: {', '.join(names)}.")

    layout = _common_layout(models)
    for model, source in zip(models, clean.sources, strict=True):
        _check_files(model, source, clean)
    scored, fitted = calibration_rows(len(clean.labels), config.calibration_share)
    warnings = warn_of_chance(clean)

    def read(model: _Saved, name: str) -> Model:
        places = {
            CALIBRATION: (model.files.clean, 0, fitted),
            CLEAN: (model.files.clean, 0, scored),
        }
        places |= {set_name(*pair): (*at, scored) for pair, at in model.files.corrupted.items()}
        places |= {OOD + key: (path, 0, None) for key, path in model.files.strangers.items()}
        path, block, rows = places[name]
        members = model.open(path, clean.like).members
        if rows is not None:
            members = _some_rows(members, rows + block * len(clean.labels))
        return Model(model.name, [members], model.name in flags.chain)

    entrants = {
        m.name: Entrant(
            family_of(m.name), parameters.get(m.name, math.nan), functools.partial(read, m)
        )
        for m in models
    }
    _, examples, classes = clean.like.members.shape
    about = {"Data": f"Saved predictions for {examples:,} examples of {classes:,} classes"}
    about |= {"Warnings": " ".join(warnings)} if warnings else {}
    # Only scores are stored, and they are made anew, so every field may change.
    record = flags._asdict() | {name: getattr(config, name) for name in _USED_FIELDS}
    with open_workdir(workdir, "shift --logits", record, free=record):
        publish(
            workdir,
            config,
            entrants,
            layout,
            [clean.labels[fitted], clean.labels[scored]],
            title="Calibration under shift",
            about=about,
            reference=flags.reference,
            pictures={},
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
    strangers = tuple(sorted({name for model in models for name in model.files.strangers}))
    layout = Layout(corruptions, severities, strangers)  # pyright: ignore[reportArgumentType]
    for model in models:
        missing = [
            f"{c} at severity {s}" for c, s in layout.pairs if (c, s) not in model.files.corrupted
        ]
        missing += [OOD + name for name in strangers if name not in model.files.strangers]
        if missing:
            raise InputError(
                f"--{model.kind}: {model.name} has no predictions for {missing[0]}. "
                "Give every model every corruption at every severity, and the same other sets."
            )
    return layout


def _check_files(model: _Saved, own_clean: Source, clean: Inputs) -> None:
    size, examples, classes = own_clean.predictions.members.shape
    blocks = {path: block + 1 for _, (path, block) in sorted(model.files.corrupted.items())}
    for path, count in (blocks | dict.fromkeys(model.files.strangers.values(), 0)).items():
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
                check_same_row_order(read.row_ids, own_clean.predictions.row_ids, "the clean set")
            if count and read.labels is not None:
                labels = read_labels(None, read, flag="--labels")
                if (labels != np.tile(clean.labels, count)).any():
                    raise InputError(
                        "its labels differ from those of the clean set. Save the same examples in "
                        "the same order, or the temperature is tested on what it was fitted on."
                    )


def _some_rows(members: Members, rows: np.ndarray) -> Members:
    readers = [lambda index=index: members[index][rows] for index in range(len(members))]
    return Members((len(members), len(rows), members.shape[2]), readers)
