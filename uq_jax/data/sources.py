"""From a config to a data set."""

import dataclasses
import functools
import math
import os
from pathlib import Path

import numpy as np
from absl import logging

from uq_jax.data import archives, splits
from uq_jax.data.arrays import is_pixels
from uq_jax.data.dataset import ArraySplit, Augment, Dataset, Split
from uq_jax.data.folders import read_folder
from uq_jax.data.streaming import Resize, StreamedSplit, resized
from uq_jax.data.transforms import CentreCrop, PadCropFlip, ResizedCropFlip, Standardise
from uq_jax.errors import InputError
from uq_jax.models import preprocessing
from uq_jax.models.pretrained import Description, describe
from uq_jax.settings import Settings
from uq_jax.store.paths import local_path

# A split that is larger than this when decoded stays on disk. Results are the same either way.
MAX_BYTES_IN_MEMORY = 2**31
# The channel statistics of a large training set come from about this many of its pixels.
_PIXELS_FOR_STATISTICS = 2**26

EMBEDDED_SAMPLE = "fashion_mnist_sample"
_BUILT_IN = {
    EMBEDDED_SAMPLE: lambda _: archives.embedded_sample(),
    "fashion_mnist": lambda data_dir: archives.fashion_mnist(data_folder(data_dir)),
    "cifar10": lambda data_dir: archives.cifar10(data_folder(data_dir)),
    "cifar100": lambda data_dir: archives.cifar100(data_folder(data_dir)),
}


@dataclasses.dataclass
class DataConfig(Settings):
    """Which data, how it is split, and how it is augmented.

    Attributes:
        name: `fashion_mnist_sample`, which ships in the package, `fashion_mnist`, `cifar10`,
            `cifar100`, any other TFDS name, or `folder:PATH`.
        data_dir: Where archives and prepared TFDS data lie. Empty means `$TFDS_DATA_DIR`, or else
            `~/tensorflow_datasets`.
        train_split: A split in TFDS's notation, such as `train[:10%]`.
        validation_split: Likewise. Empty means the source's own, or else a fixed share of train.
        test_split: Likewise. Empty means the source's own, or else a fixed fifth of train.
        validation_share: The size of that share.
        image_size: 0 keeps the images as they are. Otherwise they are cropped to this side as
            ImageNet's are: centrally for testing, and to a random resized box for training.
        padding: Where `image_size` is 0, augmentation shifts an image by up to this many pixels.
        flip: Whether augmentation mirrors images. Turn it off for digits and text.
        crop: Whether augmentation crops or shifts images. Without that, a frozen prefix of the
            network is computed only once for each image and its mirror image.
        pretrained: Images are resized and standardised as this pretrained network expects, to
            `image_size` if that is set. `compare` takes it from a pretrained `model.name`.
    """

    name: str = EMBEDDED_SAMPLE
    data_dir: str = ""
    train_split: str = "train"
    validation_split: str = ""
    test_split: str = ""
    validation_share: float = 0.1
    image_size: int = 0
    padding: int = 1
    flip: bool = True
    crop: bool = True
    pretrained: str = ""


def load(config: DataConfig) -> Dataset:
    """Loads the data set that `config` names, and downloads it first if it has to.

    Args:
        config: Which data, how it is split, and how it is augmented.

    Returns:
        Its three splits, which stay on disk if they are large. Images are standardised by the
        training set's channel means and deviations.

    Example:
        >>> from uq_jax.data import DataConfig, load
        >>> data = load(DataConfig())
        >>> len(data.train), len(data.validation), len(data.test), data.input_shape
        (10000, 2000, 5000, (28, 28, 1))
    """
    network, resize = _pretrained(config)
    source = _open(config, resize)
    specs = config.train_split, config.validation_split, config.test_split
    chosen = splits.choose(source, *specs, config.validation_share)
    train, validation, test = (
        _in_memory_if_small(source.examples.subset(chosen[role]))
        for role in ("train", "validation", "test")
    )
    if config.image_size and config.padding not in (0, DataConfig.padding):
        logging.warning("data.padding does nothing, since data.image_size sets the crops.")
    preprocess = network.preprocess if network else _statistics(train)
    if config.image_size and not network:
        preprocess = CentreCrop(config.image_size, preprocess)
    return Dataset(
        name=config.name,
        train=train,
        validation=validation,
        test=test,
        class_names=source.class_names,
        preprocess=preprocess,
        augment=_augmentation(config, resize.size if resize else config.image_size),
    )


def preprocessed_for(network: Description, data: Dataset) -> Dataset:
    """`data` with a pretrained network's preprocessing, where it has the usual one for pixels."""
    if not is_pixels(next(data.train.batches([np.arange(1)]))):
        return data
    if isinstance(crop := data.preprocess, CentreCrop):
        preprocess = CentreCrop(crop.size, network.with_image_size(crop.size).preprocess)
        return dataclasses.replace(data, preprocess=preprocess)
    if type(data.preprocess) is Standardise:
        return dataclasses.replace(data, preprocess=network.preprocess)
    return data


def load_test(config: DataConfig, resize: Resize | None = None) -> tuple[Split, tuple[str, ...]]:
    """The test split of `load(config)` and the class names, without reading the other splits.

    A folder needs no `train` here: `test_split` names the subfolder, whose classes are then used.

    Args:
        config: Which data.
        resize: Maps each original image, grey or RGB, to a uint8 array of one shape. It takes the
            place of `config.image_size`, and is applied whenever an image is read.
    """
    specs = {"train": config.train_split, "test": config.test_split}
    source = _open(config, resize, functools.partial(splits.holding_test, **specs))
    test = source.examples.subset(splits.choose_test(source, **specs))
    if resize is None:
        return _in_memory_if_small(test), source.class_names
    return resized(test, resize) if isinstance(test, ArraySplit) else test, source.class_names


def data_folder(data_dir: str) -> Path:
    """The folder that `DataConfig.data_dir` means."""
    return local_path(data_dir or os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets"))


def _open(
    config: DataConfig, resize: Resize | None = None, only: splits.Wanted | None = None
) -> splits.DataSource:
    for field in ("image_size", "padding"):
        if getattr(config, field) < 0:
            raise InputError(f"data.{field}={getattr(config, field)} is negative. Use 0 or more.")
    # ImageNet's networks see the central 224 of 256 pixels.
    side = resize or round(config.image_size * 256 / 224) or None
    if config.name in _BUILT_IN:
        if isinstance(side, int) and not config.pretrained:
            raise InputError(f"{config.name} is used at its own size. Set data.image_size=0.")
        return _BUILT_IN[config.name](config.data_dir)
    if config.name.startswith("folder:"):
        root = local_path(config.name.removeprefix("folder:"))
        has_splits = only is not None and _has_test_folder(root, config.test_split)
        return read_folder(root, side, only or list, has_splits)
    from uq_jax.data.catalogue import read_tfds  # It imports TFDS, which is slow.

    return read_tfds(config.name, data_folder(config.data_dir), side, only or list)


def _pretrained(config: DataConfig) -> tuple[Description | None, preprocessing.Resize | None]:
    """The network whose preprocessing is used, and how images are resized as they are read."""
    if not config.pretrained:
        return None, None
    # Its own head, which it may lack, does not matter here.
    network = describe(config.pretrained, num_classes=2)
    network = network.with_image_size(config.image_size or network.image_size)
    # The small built-in images grow only on the device.
    return network, None if config.name in _BUILT_IN else network.resize


def _has_test_folder(root: Path, spec: str) -> bool:
    """Whether `spec` names a subfolder that has subfolders of its own, for the classes."""
    return any(any((root / name).glob("[!.]*/")) for name in splits.names_in(spec or "test"))


def _in_memory_if_small(split: ArraySplit | StreamedSplit) -> Split:
    size = len(split) * math.prod(split.input_shape)
    if isinstance(split, ArraySplit) or size > MAX_BYTES_IN_MEMORY:
        return split
    return ArraySplit(next(split.batches([np.arange(len(split))])), split.labels)


def _statistics(train: Split) -> Standardise:
    stride = math.ceil(len(train) * math.prod(train.input_shape[:2]) / _PIXELS_FOR_STATISTICS)
    return Standardise.fit(next(train.batches([np.arange(0, len(train), stride)])))


def _augmentation(config: DataConfig, size: int) -> Augment | None:
    if config.crop and size and config.name not in _BUILT_IN:
        return ResizedCropFlip(size, config.flip)
    padding = config.padding if config.crop else 0
    return PadCropFlip(padding, config.flip) if padding or config.flip else None
