"""What a finished `compare` run trained, opened by another study, which only reads it."""

import dataclasses
from pathlib import Path
from typing import TypeVar

from uq_jax.data import Dataset
from uq_jax.errors import InputError
from uq_jax.store.workdir import StoredConfig, read_record
from uq_jax.training.fingerprints import has_same_outputs, is_same_data, model_fingerprint
from uq_jax.training.network import Network
from uq_jax.training.trial import Trial

T = TypeVar("T")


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
    return kind(**{attribute: stored[key] for attribute, key in keys.items() if key in stored})
