"""What a finished run has trained, opened without training or writing anything."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TypeVar

from uq_jax.data import Dataset
from uq_jax.errors import InputError
from uq_jax.methods.catalogue import Catalogue
from uq_jax.methods.method import Method
from uq_jax.methods.networks import network_of
from uq_jax.models import ModelConfig
from uq_jax.store.workdir import StoredConfig, read_record
from uq_jax.training import Cost, DeviceConfig, Recipe, Trainer
from uq_jax.training.fingerprints import has_same_outputs, is_same_data, model_fingerprint
from uq_jax.training.network import MakeModel, Network
from uq_jax.training.trial import Trial
from uq_jax.training.weights import Arrays
from uq_jax.training.workdir import for_reading

T = TypeVar("T")


class _FinishedTrainer(Trainer):
    """Refuses whatever is not stored, where a trainer would make it."""

    def once(self, name: str, index: int, compute: Callable[[], Arrays]) -> tuple[Arrays, Cost]:
        return super().once(name, index, self._compile)

    def _compile(self, *_: object) -> NoReturn:  # pyright: ignore[reportIncompatibleMethodOverride]
        raise InputError(
            f"{self.workdir} lacks checkpoints of {self.name}. Finish its run, or ask for less."
        )


def finished_trainer(
    path: Path,
    stored: StoredConfig,
    data: Dataset,
    make_model: MakeModel | None,
    devices: DeviceConfig | None,
) -> Trainer:
    """The run's trainer, which only reads. Without `make_model` it has the stored network."""
    check_same_data(path, stored, data)
    make_model, _ = network_of(section(stored, "model", ModelConfig), data, make_model)
    recipe = for_reading(section(stored, "train", Recipe))
    trainer = _FinishedTrainer(
        make_model, data, recipe, seed=stored["seed"], devices=devices, workdir=path
    )
    check_same_network(path, stored, trainer.network, trainer.data)
    return trainer


def stored_method(name: str, stored: StoredConfig) -> Method | None:
    """A built-in method with its stored settings. None for a user's own."""
    kind = stored.get(f"method.{name}.based_on", name)
    if not isinstance(default := getattr(Catalogue(), kind, None), Method):
        return None
    method = section(stored, f"method.{name}", type(default))
    for setting, value in vars(method).items():
        # A recipe is stored as a list of one dictionary.
        if isinstance(value, tuple) and value and isinstance(value[0], dict):
            setattr(method, setting, for_reading(Recipe(**value[0])))
    return method if kind == name else method.named(name)


def read_config(path: Path, field: str, studies: tuple[str, ...]) -> StoredConfig:
    """The flat config of the run that `field` points at."""
    record = read_record(path)
    if record["study"] not in studies:
        raise InputError(f"{field}={path} belongs to {record['study']}. Give compare's.")
    if record["config"].get("fingerprint.members") == "given":
        raise InputError(
            f"{field}={path} was given trained networks, and holds no copy. Give another run."
        )
    return record["config"]


def data_settings(path: Path, field: str, studies: tuple[str, ...]) -> dict[str, object]:
    """The run's `data.*` settings, as defaults for a study that uses its networks."""
    stored = read_config(path, field, studies)
    return {name: value for name, value in stored.items() if name.startswith("data.")}


def check_same_data(path: Path, stored: StoredConfig, data: Dataset) -> None:
    # With other splits, its networks may have been trained on what is held out here.
    if not is_same_data(stored, data):
        raise InputError(
            f"The ensemble in {path} saw other data, splits, preprocessing or augmentation. "
            "Give the data settings of its config.json."
        )


def check_same_network(path: Path, stored: StoredConfig, network: Network, data: Dataset) -> None:
    has_same_arrays = stored["fingerprint.model"] == model_fingerprint(network)
    if not has_same_arrays or has_same_outputs(stored, Trial(network, data)) is False:
        raise InputError(f"The ensemble in {path} is of another network. Give the same one.")


def section(stored: StoredConfig, name: str, kind: type[T]) -> T:
    """The dataclass whose fields are stored as `name.FIELD`. One that is not has its default."""
    fields = dataclasses.fields(kind)  # pyright: ignore[reportArgumentType]
    keys = {entry.name: f"{name}.{entry.name}" for entry in fields}
    values = {attribute: stored[key] for attribute, key in keys.items() if key in stored}
    return kind(
        **{x: tuple(value) if isinstance(value, list) else value for x, value in values.items()}
    )
