"""Every model's logits on every set, one set at a time, and only where they are not yet stored."""

import functools
import itertools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from uq_jax.data import Dataset, Split
from uq_jax.data.dataset import ArraySplit
from uq_jax.data.sources import MAX_BYTES_IN_MEMORY
from uq_jax.errors import InputError
from uq_jax.predictions import Predictions
from uq_jax.predictions.stored import as_predictions
from uq_jax.sampling import Sampling
from uq_jax.store import member_logits as predictions
from uq_jax.store.atomic import atomic_path
from uq_jax.store.member_logits import StoredLogits
from uq_jax.studies.shift.images import ImageSets
from uq_jax.studies.shift.model import Predict, StudyModel
from uq_jax.studies.shift.sets import CLEAN, OOD, SetNames, set_name
from uq_jax.studies.training_fit import TRAIN, training_sample
from uq_jax.training import hosts
from uq_jax.training.progress import progress_bar

_VALUES_IN_A_BATCH = 2**19
_ONE_NETWORK = Sampling("independent")


def predict_all(
    models: Sequence[StudyModel], images: ImageSets, data: Dataset | None, workdir: Path
) -> None:
    """Models that see the same pixels share each set, which is then corrupted once."""
    for resize in dict.fromkeys(model.resize for model in models):
        group = [model for model in models if model.resize == resize]
        started = _predict(group, images.resized(resize) if resize else images, workdir)
        for model in group:
            if data is not None and model.is_trained_here and model.name in started:
                _store(model, started[model.name], training_sample(data), workdir, TRAIN)


def read_set(workdir: Path, models: Sequence[StudyModel], name: str) -> dict[str, Predictions]:
    def read(model: StudyModel) -> Predictions:
        runs = _stored_runs(workdir, model, name)
        return as_predictions(StoredLogits(model.name, runs, model.sampling or _ONE_NETWORK))

    return {model.name: read(model) for model in models}


def _stored_runs(workdir: Path, model: StudyModel, name: str) -> list[np.ndarray]:
    """The runs and members that were asked for, as far as they are stored."""
    runs = predictions.load_if_whole(workdir, name, model.name).runs
    return [run[: model.members] for run in runs[: model.repeats]]


def contact_sheet(workdir: Path, sets: SetNames) -> dict[str, list[np.ndarray]]:
    """For each corruption, the first scored image from clean to the highest severity."""
    names = {
        corruption: [CLEAN, *(set_name(corruption, severity) for severity in sets.severities)]
        for corruption in sets.corruptions
    }
    return {key: [np.load(_picture(workdir, name)) for name in row] for key, row in names.items()}


def _picture(workdir: Path, name: str) -> Path:
    return workdir / "predictions" / name / "pictures" / "first.npy"


def _predict(models: Sequence[StudyModel], images: ImageSets, workdir: Path) -> dict[str, Predict]:
    """Returns the models that had to be started."""

    def is_missing(name: str, model: StudyModel) -> bool:
        sizes = [len(run) for run in _stored_runs(workdir, model, name)]
        return sizes != [model.members] * model.repeats

    missing = {
        name: [model for model in models if is_missing(name, model)] for name in images.sets.names
    }
    needed = {model.name: model for waiting in missing.values() for model in waiting}
    if not needed:
        return {}
    started = {name: model.start() for name, model in needed.items()}
    with progress_bar("Predicting", sum(map(len, missing.values()))) as bar:
        for name, waiting in missing.items():
            if not waiting:
                continue
            split = _in_memory_if_small(images.open(name))
            first = next(split.batches([np.arange(1)]))[0]
            hosts.on_first(functools.partial(_describe_set, workdir, name, split.labels, first))
            for model in waiting:
                _store(model, started[model.name], split, workdir, name)
                bar.update()
    return started


def _describe_set(workdir: Path, name: str, labels: np.ndarray, first: np.ndarray) -> None:
    if not name.startswith(OOD):
        predictions.save_labels(workdir, name, labels)
        with atomic_path(_picture(workdir, name)) as partial:
            np.save(partial, first)


def _store(model: StudyModel, predict: Predict, split: Split, workdir: Path, name: str) -> None:
    stored = _stored_runs(workdir, model, name)

    def logits_of(repeat: int, member: int) -> np.ndarray:
        is_stored = repeat < len(stored) and member < len(stored[repeat])
        logits = stored[repeat][member] if is_stored else predict(repeat, member, split)
        if not np.isfinite(logits.max(axis=-1)).all():
            raise InputError(
                f"{model.name} predicts NaN or infinity on {name}. Check it, or leave it out."
            )
        return logits

    shape = model.repeats, model.members
    members = itertools.starmap(logits_of, np.ndindex(shape))
    with predictions.joined(members, (*shape, len(split)), workdir) as runs:
        saved = StoredLogits(model.name, runs, model.sampling or _ONE_NETWORK)
        hosts.on_first(lambda: predictions.save_model(workdir, name, saved))


def _in_memory_if_small(split: Split) -> Split:
    size = math.prod(split.input_shape)
    if len(split) * size > MAX_BYTES_IN_MEMORY:
        return split
    # The last batch repeats a row to be as large as the others, and so needs no compilation.
    count = math.ceil(len(split) * size / _VALUES_IN_A_BATCH)
    rows = np.minimum(np.arange(count * math.ceil(len(split) / count)), len(split) - 1)
    inputs = np.concatenate(list(split.batches(rows.reshape(count, -1))))
    return ArraySplit(inputs[: len(split)], split.labels)
