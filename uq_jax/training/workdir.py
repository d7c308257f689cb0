"""A work directory that trains: what its checkpoints depend on, and its sharing between hosts."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from uq_jax.data import Dataset, Split
from uq_jax.data.dataset import ArraySplit
from uq_jax.data.sources import MAX_BYTES_IN_MEMORY
from uq_jax.store import migrations
from uq_jax.store.member_logits import TTA, files_of
from uq_jax.store.workdir import (
    OWN,
    ChangedSettingsError,
    binding_config,
    flatten,
    open_workdir,
    read_record,
)
from uq_jax.training import hosts
from uq_jax.training.devices import describe_devices
from uq_jax.training.examples import abstract_batch
from uq_jax.training.network import Network, Weights, named_leaves
from uq_jax.training.objective import Batch
from uq_jax.training.randomness import derive_key
from uq_jax.training.recipe import Recipe
from uq_jax.training.sketches import (
    Sketch,
    sketch,
    sketch_objective,
    sketch_optimizer,
    sketch_schedule,
)
from uq_jax.training.trainer import Trainer
from uq_jax.training.trial import Trial

_SAMPLED_INPUTS = 256
# Of large images, fewer go through the preprocessing and the augmentation.
_SKETCHED_VALUES = 2**22
_OUTPUTS = "fingerprint.model_outputs"
_HASHED_BYTES_AT_ONCE = 2**26
_USUAL = {"loss": "cross-entropy", "augment_batch": "none", "members": "trained here"}


@contextlib.contextmanager
def open_training_workdir(
    path: Path,
    study: str,
    trainer: Trainer,
    methods: Mapping[str, Any],
    config: Mapping[str, Any] | None = None,
    free: Collection[str] = (),
    redo: Collection[str] | None = None,
) -> Iterator[None]:
    """`open_workdir` for all processes, with the trainer's and the methods' settings on record.

    A method's settings are free until something of it is stored.

    Args:
        path: The work directory.
        study: The study's name.
        trainer: Its network, data and recipe are recorded.
        methods: Each method's settings, by its name.
        config: The study's other settings.
        free: The dotted names of those that may change.
        redo: The methods to discard first, with those that start from them. None if the study
            does not offer that.
    """
    stored = binding_config(path, study)
    starts_from = {name: getattr(method, "starts_from", None) for name, method in methods.items()}
    fields = {
        **(config or {}),
        "seed": trainer.seed,
        "train": _as_recorded(trainer, trainer.recipe),
        "method": {name: _settings(trainer, method) for name, method in methods.items()},
        "starts_from": starts_from,
        "fingerprint": {
            "model": model_fingerprint(trainer.network),
            **data_record(trainer.data),
            **_recipe_sketches(trainer, trainer.recipe),
            **_own_training(trainer),
        },
    }
    held = stored_methods(path)
    discarded = {
        name for name in held if {name, stored.get(f"starts_from.{name}")} & {*(redo or ())}
    }
    starts_over = bool(discarded) and discarded == held
    # Stored predictions that no sketch vouches for are checked against the model instead.
    has_predictions = bool(stored) and (path / "predictions").exists() and not starts_over
    if _OUTPUTS in stored or not has_predictions:
        fields["fingerprint"] |= outputs_record(trainer)
    unbound = [f"method.{name}" for name in methods if name not in held - discarded]
    with contextlib.ExitStack() as stack:
        opened = open_shared_workdir(
            path,
            study,
            fields,
            [*free, *unbound, "starts_from"],
            assumed=migrations.unrecorded_priors(stored, len(trainer.data.train)),
            discard=[file for name in sorted(discarded) for file in _files_of(path, name)],
            starts_over=starts_over,
        )
        try:
            stack.enter_context(opened)
        except ChangedSettingsError as error:
            cure = _cure(error.changes, () if redo is None else held)
            raise ChangedSettingsError(path, error.changes, cure) from None
        yield


@contextlib.contextmanager
def open_shared_workdir(
    path: Path, study: str, fields: Mapping[str, Any], free: Collection[str], **options: Any
) -> Iterator[None]:
    """`open_workdir` by the first process, on behalf of all."""
    with contextlib.ExitStack() as stack:

        def enter() -> None:
            stored = read_record(path)["config"] if (path / "config.json").exists() else {}
            own = _as_stored(flatten(fields), stored)
            stack.enter_context(
                open_workdir(path, study, own, free=free, device=describe_devices(), **options)
            )

        hosts.on_first(enter)
        yield


def redo_advice(names: Collection[str]) -> str:
    if not names:
        return "Change it back, or use a new work directory."
    flags = " ".join(f"--redo={name}" for name in sorted(names))
    return (
        "Change it back, use a new work directory, or discard what is stored and train it again "
        f"with {flags} (in Python, redo={sorted(names)})."
    )


def fingerprints_path(workdir: Path, method: str) -> Path:
    """Holds what the training of a user's own method depends on."""
    return workdir / "fingerprints" / f"{method}.json"


def outputs_record(trainer: Trainer) -> dict[str, Sketch]:
    """What notices a change in the code of a user's network, under `fingerprint`."""
    is_ours = trainer.network.framework.is_built_in
    return {} if is_ours else {"model_outputs": trainer.trial.sketch()}


def has_same_outputs(stored: Mapping[str, Any], trial: Trial) -> bool | None:
    """Whether a work directory's network computes as this one does. None if it does not say."""
    return trial.sketch().matches(stored[_OUTPUTS]) if _OUTPUTS in stored else None


def _cure(changed: Collection[str], can_be_redone: Collection[str]) -> str:
    cause = ""
    if _OUTPUTS in changed and len(changed) == 1:
        cause = "The model's code has changed: it gives other outputs for the same weights. "
    if can_be_redone and all(name.startswith("method.") for name in changed):
        return redo_advice({name.split(".")[1] for name in changed})
    return cause + redo_advice(can_be_redone)


def stored_methods(path: Path) -> set[str]:
    names = {folder.name for folder in path.glob("checkpoints/[!.]*")}
    names |= {file.stem.removesuffix(TTA) for file in path.glob("predictions/*/[!.]*.npy")}
    return names - {"labels"}


def _files_of(path: Path, method: str) -> list[Path]:
    """Predictions come first, so that an interruption leaves none without their checkpoints."""
    predictions = [*files_of(path, method), *files_of(path, method + TTA)]
    folders = [path / "checkpoints" / method, path / "tensorboard" / method]
    return [*predictions, *folders, fingerprints_path(path, method)]


def _as_stored(fields: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """`fields`, with the stored sketches in place of those that differ only by rounding."""
    same = (
        name
        for name, value in fields.items()
        if isinstance(value, Sketch) and value.matches(stored.get(name))
    )
    return {**fields, **{name: stored[name] for name in same}}


def _own_training(trainer: Trainer) -> dict[str, Any]:
    """The user's loss and trained networks, of which more may be added later."""
    record: dict[str, Any] = dict(_USUAL)
    data, objective = trainer.data, trainer.objective
    if objective.loss or objective.augment_batch:
        rows = np.arange(trainer.batch_size) * len(data.train) // trainer.batch_size
        raw, labels = next(data.train.batches([rows])), jnp.asarray(data.train.labels[rows])
        batch = Batch(data.preprocess(raw), labels)
        record |= sketch_objective(objective, batch, data.num_classes)
    if trainer.trained:
        digests = {run.index: weights_fingerprint(run.weights()) for run in trainer.trained}
        record |= {"members": "given", "trained": digests}
    return record


def _recipe_sketches(trainer: Trainer, recipe: Recipe) -> dict[str, Sketch]:
    plan, sketches = trainer.ordinary_plan(recipe), {}
    steps = plan.epochs * trainer.steps_per_epoch(plan.batch_size)
    if not isinstance(recipe.schedule, str):
        sketches["schedule"] = sketch_schedule(recipe.schedule, steps)
    if not isinstance(recipe.optimizer, str):
        params = trainer.network.shapes.params
        sketches["optimizer"] = sketch_optimizer(plan.optimizer, params, steps)
    return sketches


def _as_recorded(trainer: Trainer, recipe: Recipe) -> Recipe:
    """A function's text changes with Optax's version, so only its sketch is compared."""
    own = [name for name in ("optimizer", "schedule") if not isinstance(getattr(recipe, name), str)]
    peak = recipe.peak_rate(len(trainer.data.train))
    return dataclasses.replace(recipe, learning_rate=peak, **dict.fromkeys(own, OWN))


def for_reading(recorded: Recipe) -> Recipe:
    """A recipe on record, fit to find its finished runs though not to train them."""
    stand_ins = {"optimizer": _no_optimizer, "schedule": Recipe.schedule}
    own = {name: stand_ins[name] for name in stand_ins if getattr(recorded, name) == OWN}
    return dataclasses.replace(recorded, **own)


def _no_optimizer(rate: optax.ScalarOrSchedule) -> optax.GradientTransformation:
    return optax.set_to_zero()


def _settings(trainer: Trainer, method: Any) -> dict[str, Any]:
    settings = {name: value for name, value in vars(method).items() if not name.startswith("_")}
    recipes = {name: value for name, value in settings.items() if isinstance(value, Recipe)}
    settings |= {name: _as_recorded(trainer, recipe) for name, recipe in recipes.items()}
    sketches = {name: _recipe_sketches(trainer, recipe) for name, recipe in recipes.items()}
    # A nested dataclass stays one value, so that replacing it with None counts as a change.
    return flatten(sketches, "fingerprint") | {
        name: [value] if flatten(value, name).keys() != {name} else value
        for name, value in settings.items()
    }


def model_fingerprint(network: Network) -> str:
    """Covers the arrays' names and shapes, and the dropout rates."""
    shapes = sorted((name, leaf.shape) for name, leaf in named_leaves(network.shapes).items())
    rates = sorted((path, float(part.rate)) for path, part in network.parts("dropout").items())
    return _digest([repr((shapes, rates)).encode()])


def weights_fingerprint(weights: Weights) -> str:
    return _digest(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(weights))


def data_record(data: Dataset) -> dict[str, Any]:
    """What a work directory holds fixed of the data, under `fingerprint`."""
    size = sum(leaf.size for leaf in jax.tree.leaves(abstract_batch(data, 1).inputs))
    count = min(max(_SKETCHED_VALUES // size, 8), _SAMPLED_INPUTS)
    raw = next(data.train.batches([np.arange(count) * len(data.train) // count]))
    augmented = data.augment and sketch(data.augment, derive_key(0, "sketch"), raw)
    return {
        "data": _data_digest(data),
        "inputs": {
            role: digest
            for role in ("train", "validation", "test")
            if (digest := _whole_digest(getattr(data, role)))
        },
        "preprocess": sketch(data.preprocess, raw),
        "augment": augmented or "none",
    }


def is_same_data(stored: Mapping[str, Any], data: Dataset) -> bool:
    """Whether a work directory's config was made with this data, as far as it records that."""
    own = _as_stored(flatten(data_record(data), "fingerprint"), stored)
    return all(stored.get(name, value) == value for name, value in own.items())


def _data_digest(data: Dataset) -> str:
    """Covers every label, evenly spaced inputs and the augmentation's plain settings."""
    parts = [part for split in (data.train, data.validation, data.test) for part in _sample(split)]
    settings = flatten(data.augment, "augment").values()
    plain = [value if isinstance(value, int | float | None) else "" for value in settings]
    return _digest([*(part.tobytes() for part in parts), repr(plain).encode()])


def _whole_digest(split: Split) -> str | None:
    """Covers every input, unless the split is so large that it is streamed."""
    if len(split) == 0:
        return None
    example = jax.tree.leaves(next(split.batches([np.arange(1)])))
    size = len(split) * sum(leaf.nbytes for leaf in example)
    if size > MAX_BYTES_IN_MEMORY and not isinstance(split, ArraySplit):
        return None
    parts = np.array_split(
        np.arange(len(split)), min(size // _HASHED_BYTES_AT_ONCE + 1, len(split))
    )
    arrays = (leaf for inputs in split.batches(parts) for leaf in jax.tree.leaves(inputs))
    return _digest(np.asarray(array).tobytes() for array in arrays)


def split_fingerprint(split: Split) -> str:
    return _digest(part.tobytes() for part in _sample(split))


def _sample(split: Split) -> list[np.ndarray]:
    if len(split) == 0:
        return []
    rows = np.unique(np.arange(_SAMPLED_INPUTS) * len(split) // _SAMPLED_INPUTS)
    return list(map(np.asarray, jax.tree.leaves([split.labels, *split.batches([rows])])))


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]
