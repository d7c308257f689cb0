"""A work directory that trains: what its checkpoints depend on, and its sharing between hosts."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import optax

from uq_jax.store import migrations
from uq_jax.store.atomic import atomic_path
from uq_jax.store.member_logits import TTA, files_of
from uq_jax.store.workdir import (
    BACKBONE,
    OWN,
    ChangedSettingsError,
    binding_config,
    flatten,
    open_workdir,
    read_record,
)
from uq_jax.training import hosts
from uq_jax.training.devices import describe_devices
from uq_jax.training.fingerprints import (
    MODEL_OUTPUTS,
    data_record,
    model_fingerprint,
    objective_record,
    outputs_record,
    recipe_sketches,
    with_stored_sketches,
)
from uq_jax.training.recipe import Recipe
from uq_jax.training.trainer import Trainer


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
        "method": {name: method_settings(trainer, method) for name, method in methods.items()},
        "starts_from": starts_from,
        "fingerprint": {
            "model": model_fingerprint(trainer.network),
            **data_record(trainer.data),
            **recipe_sketches(trainer, trainer.recipe),
            **objective_record(trainer),
        },
    }
    held = stored_methods(path)
    discarded = {
        name for name in held if {name, stored.get(f"starts_from.{name}")} & {*(redo or ())}
    }
    starts_over = bool(discarded) and discarded == held
    # Stored predictions that no sketch vouches for are checked against the model instead.
    has_predictions = bool(stored) and (path / "predictions").exists() and not starts_over
    if MODEL_OUTPUTS in stored or not has_predictions:
        fields["fingerprint"] |= outputs_record(trainer)
    unbound = [f"method.{name}" for name in methods if name not in held - discarded]
    with contextlib.ExitStack() as stack:
        opened = open_shared_workdir(
            path,
            study,
            fields,
            [*free, *unbound, "starts_from"],
            assumed=migrations.unrecorded_priors(stored, len(trainer.data.train)),
            discard=[file for name in sorted(discarded) for file in files_of_method(path, name)],
            starts_over=starts_over,
        )
        try:
            stack.enter_context(opened)
        except ChangedSettingsError as error:
            cure = _cure(error.changes, () if redo is None else held)
            raise ChangedSettingsError(path, error.changes, cure) from None
        if (start := trainer.network.framework.start) and (starts_over or not stored):
            hosts.on_first(lambda: _save_backbone(path / BACKBONE, start))
        yield


@contextlib.contextmanager
def open_shared_workdir(
    path: Path, study: str, fields: Mapping[str, Any], free: Collection[str], **options: Any
) -> Iterator[None]:
    """`open_workdir` by the first process, on behalf of all."""
    with contextlib.ExitStack() as stack:

        def enter() -> None:
            stored = read_record(path)["config"] if (path / "config.json").exists() else {}
            own = with_stored_sketches(flatten(fields), stored)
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


def _save_backbone(path: Path, arrays: Mapping[str, Any]) -> None:
    """Checkpoints leave the frozen arrays out, so the directory keeps one copy for all."""
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)


def _cure(changed: Collection[str], can_be_redone: Collection[str]) -> str:
    cause = ""
    if MODEL_OUTPUTS in changed and len(changed) == 1:
        cause = "The model's code has changed: it gives other outputs for the same weights. "
    if can_be_redone and all(name.startswith("method.") for name in changed):
        return redo_advice({name.split(".")[1] for name in changed})
    return cause + redo_advice(can_be_redone)


def stored_methods(path: Path) -> set[str]:
    names = {folder.name for folder in path.glob("checkpoints/[!.]*")}
    names |= {file.stem.removesuffix(TTA) for file in path.glob("predictions/*/[!.]*.npy")}
    return names - {"labels"}


def files_of_method(path: Path, method: str) -> list[Path]:
    """Predictions come first, so that an interruption leaves none without their checkpoints."""
    predictions = [*files_of(path, method), *files_of(path, method + TTA)]
    folders = [path / "checkpoints" / method, path / "tensorboard" / method]
    return [*predictions, *folders, fingerprints_path(path, method)]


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


def method_settings(trainer: Trainer, method: Any) -> dict[str, Any]:
    settings = {name: value for name, value in vars(method).items() if not name.startswith("_")}
    settings.pop("shown_as", None)  # Nothing stored depends on a title.
    recipes = {name: value for name, value in settings.items() if isinstance(value, Recipe)}
    settings |= {name: _as_recorded(trainer, recipe) for name, recipe in recipes.items()}
    sketches = {name: recipe_sketches(trainer, recipe) for name, recipe in recipes.items()}
    if hasattr(method, "fingerprints"):
        sketches |= method.fingerprints(trainer)
    # A nested dataclass stays one value, so that replacing it with None counts as a change.
    return flatten(sketches, "fingerprint") | {
        name: [value] if flatten(value, name).keys() != {name} else value
        for name, value in settings.items()
    }
