"""From a config to a data set."""

import dataclasses
from pathlib import Path

import numpy as np

from uq_jax.data.archives import FASHION_MNIST_CLASSES
from uq_jax.data.arrays import from_arrays
from uq_jax.data.dataset import Dataset
from uq_jax.data.transforms import PadCropFlip
from uq_jax.errors import InputError

EMBEDDED = "fashion_mnist_sample"


@dataclasses.dataclass
class DataConfig:
    """Which data, and how it is augmented."""

    name: str = EMBEDDED
    padding: int = 1
    flip: bool = True


def load(config: DataConfig) -> Dataset:
    """Loads the data set that `config` names."""
    if config.name != EMBEDDED:
        raise InputError(f"data.name={config.name!r} is unknown. Use {EMBEDDED!r}.")
    with np.load(Path(__file__).parent / "embedded/fashion_mnist.npz") as file:
        train, validation, test = (
            (file[f"{split}_images"], file[f"{split}_labels"])
            for split in ("train", "validation", "test")
        )
    return from_arrays(
        train,
        test,
        validation=validation,
        augment=PadCropFlip(config.padding, config.flip),
        class_names=FASHION_MNIST_CLASSES,
        name=EMBEDDED,
    )
