"""What the studies that train do first: get their data and networks, and say what they are."""

import functools
from collections.abc import Mapping

import numpy as np

from uq_jax import models
from uq_jax.data import DataConfig, Dataset, load
from uq_jax.data.inputs import is_pytree
from uq_jax.data.sources import EMBEDDED_SAMPLE
from uq_jax.errors import InputError
from uq_jax.training import hosts
from uq_jax.training.devices import describe_devices
from uq_jax.training.network import MakeModel


def uses_sample(config: DataConfig, own: Dataset | None) -> bool:
    return own is None and config.name == EMBEDDED_SAMPLE


def sample_defaults(config: DataConfig, own: Dataset | None) -> dict[str, str]:
    """For `resumed`: a study trains on part of the embedded sample, and on all of other data."""
    return {} if uses_sample(config, own) else {"data.train_split": "train"}


def data_of(config: DataConfig, own: Dataset | None) -> Dataset:
    data = load(config) if own is None else own
    if not isinstance(data, Dataset) or len(data.test) == 0:
        raise InputError("The study needs a test set. Make data with from_arrays(train, test).")
    return data


def network_of(
    config: models.ModelConfig, data: Dataset, own: MakeModel | None
) -> tuple[MakeModel, str]:
    """How to build a network, and what to call it."""
    if own is not None:
        return own, "your own"
    if is_pytree(next(data.train.batches([np.arange(1)]))):
        raise InputError(f"{config.name} takes one array of images. Give a network of your own.")
    name = config.name if config.width == 1 else f"{config.name} at width {config.width:g}"
    return functools.partial(models.build, config, data.input_shape, data.num_classes), name


def describe_data(data: Dataset) -> str:
    return (
        f"{data.name}, {len(data.train):,} training, {len(data.validation):,} validation and "
        f"{len(data.test):,} test examples"
    )


def announce(about: Mapping[str, str]) -> dict[str, str]:
    """Adds the device to what the report will say of the run, and prints it all."""
    about = {**about, "Device": describe_devices()}
    if hosts.is_first():
        print("\n".join(f"{label}: {text}" for label, text in about.items()), flush=True)
    return about
