"""`Ensemble.load`: one method's members, from the work directory of a finished run."""

import os
from pathlib import Path
from typing import Any

from uq_jax.data import DataConfig, Dataset, from_arrays, load
from uq_jax.data.sources import preprocessed_for
from uq_jax.errors import InputError, require_counts, require_from_zero
from uq_jax.methods.catalogue import Catalogue
from uq_jax.methods.ensemble import Ensemble
from uq_jax.methods.finished import finished_trainer, read_config, section, stored_method
from uq_jax.methods.fitting import fit_ensemble, gives_logits, is_built_in
from uq_jax.methods.method import Method
from uq_jax.methods.networks import pretrained_of
from uq_jax.models import ModelConfig
from uq_jax.store.member_logits import REFERENCE, TTA, load_if_whole
from uq_jax.store.paths import local_path
from uq_jax.store.workdir import StoredConfig, as_stored
from uq_jax.training import DeviceConfig, Trainer
from uq_jax.training.network import MakeModel
from uq_jax.training.workdir import method_settings, stored_methods


def load_ensemble(
    workdir: str | os.PathLike[str],
    method: str | Method,
    make_model: MakeModel | None,
    data: Dataset | tuple[Any, Any] | None,
    num_members: int | None,
    repeat: int,
    devices: DeviceConfig | None,
) -> Ensemble:
    path = local_path(workdir).resolve()
    stored = read_config(path, "workdir", ("compare", "train_ensemble"))
    method = _find_method(method, path, stored)
    if make_model is None and "model.name" not in stored:
        raise InputError(f"The ensemble in {path} is of your own network. Give make_model=.")
    if data is None and "data.name" not in stored:
        raise InputError(f"The ensemble in {path} was trained on your own data. Give data=.")
    if data is None:
        data = load(section(stored, "data", DataConfig))
    data = data if isinstance(data, Dataset) else from_arrays(data)
    if pretrained := pretrained_of(section(stored, "model", ModelConfig), make_model):
        data = preprocessed_for(pretrained, data)
    trainer = finished_trainer(path, stored, data, make_model, devices)
    _check_same_settings(method, trainer, stored)

    # A single network is stored only with augmentation.
    plain, augmented = (load_if_whole(path, "test", method.name + end) for end in ("", TTA))
    logits, tta = (plain, 0) if plain.runs else (augmented, stored.get("tta_draws", 1))
    require_from_zero("", repeat=repeat)
    if repeat >= (count := len(logits.runs) or 1):
        raise InputError(f"repeat={repeat} is too high: {path} has {count} of {method.name}.")
    if num_members is None:
        num_members = logits.num_members if logits.runs else _size(method, path, stored)
    require_counts(num_members=num_members)
    ensemble = fit_ensemble(trainer, method, num_members, repeat)

    is_ours = is_built_in(method) and trainer.network.framework.is_built_in
    if not is_ours and logits.runs:
        is_comparable = method.sampling.has_smaller_ensembles or num_members == logits.num_members
        first = logits.runs[repeat][0]
        if is_comparable and not gives_logits(ensemble, 0, first, "test", tta, logits.platform):
            raise InputError(
                f"{method.name} no longer gives the predictions that {path} holds. Give the model "
                "and the method that it ran with."
            )
    return ensemble


def _find_method(method: str | Method, path: Path, stored: StoredConfig) -> Method:
    name = method if isinstance(method, str) else Catalogue().find(method).name
    # A method that only draws from a trained network has no checkpoints of its own.
    names = stored_methods(path) | {x.split(".")[1] for x in stored if x.startswith("starts_from.")}
    if name not in names and name.removesuffix(TTA) in names:
        raise InputError(
            f"Load {name.removesuffix(TTA)} in place of {name}, and predict with tta=."
        )
    if name not in names:
        raise InputError(f"{path} has no {name}, only {', '.join(sorted(names)) or 'settings'}.")
    found = stored_method(name, stored) if isinstance(method, str) else method
    if found is None:
        raise InputError(f"{name} is a method of your own. Give the object in place of its name.")
    return found


def _check_same_settings(method: Method, trainer: Trainer, stored: StoredConfig) -> None:
    for name, value in as_stored(
        {f"method.{method.name}": method_settings(trainer, method)}
    ).items():
        is_plain = ".fingerprint." not in name and not isinstance(value, list)
        if is_plain and stored.get(name, value) != value:
            raise InputError(f"{name} is {value}, but the run had {stored[name]}. Give that.")


def _size(method: Method, path: Path, stored: StoredConfig) -> int:
    """For a run without predictions, such as one of `train_ensemble`."""
    size = stored.get(f"size.{method.name}") or method.fixed_size or stored.get("num_members")
    if size is None and method.name == REFERENCE:
        size = len(list(path.glob(f"checkpoints/{REFERENCE}/train/[0-9]*")))
    if not size:
        raise InputError(f"{path} does not say how large {method.name} is. Give num_members=.")
    return size
