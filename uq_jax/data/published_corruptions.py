"""The published corrupted test sets (Hendrycks and Dietterich 2019), row for row with the clean."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from uq_jax.data.corruptions.catalogue import check_kind
from uq_jax.data.dataset import ArraySplit, Split
from uq_jax.data.sources import data_folder
from uq_jax.errors import InputError
from uq_jax.store.paths import local_path

_CIFAR, _IMAGENET = "cifar10_corrupted", "imagenet2012_corrupted"
_TFDS_SPLITS = {_CIFAR: "test", _IMAGENET: "validation"}
_CIFAR_NAMES = {"glass_blur": "frosted_glass_blur", "elastic_transform": "elastic"}
_CURES = {
    _CIFAR: "Use data.name=cifar10 and its whole test split.",
    _IMAGENET: "Use data.name=imagenet2012 and data.test_split=validation.",
}
_CURE_FOR_FILES = "Use the whole test set that it was made from: cifar10 for CIFAR-10-C, and so on."


def open_published(
    source: str, name: str, severity: int, clean: Split, data_dir: str = ""
) -> Split:
    """A published set whose row i is the corrupted copy of row i of `clean`. It is read lazily.

    Args:
        source: `cifar10_corrupted` or `imagenet2012_corrupted`, prepared by TFDS, or `folder:PATH`
            for the npy files of CIFAR-10-C or CIFAR-100-C.
        name: One of `CORRUPTIONS`.
        severity: 1 to 5.
        clean: The whole clean test set, in its original order. Every label must agree.
        data_dir: As in `DataConfig`.
    """
    _check_present(source, name, severity, len(clean), data_dir)
    if source in _TFDS_SPLITS:
        corrupted = _from_tfds(source, name, severity, data_folder(data_dir))
    else:
        corrupted = _from_files(source, name, severity)
    if len(rows := np.flatnonzero(corrupted.labels != clean.labels)):
        raise InputError(
            f"{source} is not a copy of the test set in the same order: in {name} at severity "
            f"{severity}, {len(rows)} of {len(clean)} labels differ, first in row {rows[0]}. "
            + _CURES.get(source, _CURE_FOR_FILES)
        )
    return corrupted


def check_published(
    source: str, names: Iterable[str], severities: Iterable[int], clean: Split, data_dir: str = ""
) -> None:
    """Refuses now what `open_published` would later.

    Every set must be there, with as many images as `clean`. Only the first one's labels are
    compared, since in TFDS they take a pass over the records.
    """
    pairs = list(itertools.product(names, severities))
    for name, severity in pairs:
        _check_present(source, name, severity, len(clean), data_dir)
    if pairs:
        open_published(source, *pairs[0], clean, data_dir)


def _check_present(source: str, name: str, severity: int, size: int, data_dir: str) -> None:
    check_kind(name, severity, lowest=1)
    if source in _TFDS_SPLITS:
        found = _prepared_size(source, name, severity, data_folder(data_dir))
    elif source.startswith("folder:"):
        found = len(_from_files(source, name, severity))
    else:
        raise InputError(
            f"{source!r} is no published set of corruptions. "
            f"Use {_CIFAR}, {_IMAGENET}, or folder:PATH for a folder of npy files."
        )
    if found != size:
        raise InputError(
            f"{source} has {found} images for {name} at severity {severity}, but the test set has "
            f"{size}. {_CURES.get(source, _CURE_FOR_FILES)}"
        )


def _tfds_name(source: str, name: str, severity: int) -> str:
    return f"{source}/{_CIFAR_NAMES.get(name, name) if source == _CIFAR else name}_{severity}"


def _prepared_size(source: str, name: str, severity: int, data_dir: Path) -> int:
    import tensorflow_datasets as tfds  # It is slow to import.

    from uq_jax.data.catalogue import find_builder

    full_name = _tfds_name(source, name, severity)
    builder = find_builder(full_name, data_dir)
    if not (
        builder.is_prepared()
        and tfds.core.FileFormat.ARRAY_RECORD in builder.info.available_file_formats()
        and _TFDS_SPLITS[source] in builder.info.splits
    ):
        raise InputError(
            f"The {_TFDS_SPLITS[source]} split of {full_name} is not prepared as array_record in "
            f"{data_dir}. Correct data.data_dir, or install uq_jax[tensorflow] and run "
            f"tfds.builder({full_name!r}, data_dir=..., file_format='array_record')"
            ".download_and_prepare()."
        )
    return builder.info.splits[_TFDS_SPLITS[source]].num_examples


def _from_tfds(source: str, name: str, severity: int, data_dir: Path) -> Split:
    from tensorflow_datasets.core.hashing import Hasher

    from uq_jax.data.catalogue import read_tfds

    split = _TFDS_SPLITS[source]
    stored = read_tfds(_tfds_name(source, name, severity), data_dir, None, lambda _: [split])
    ranks = stored.ranks
    if source == _CIFAR:
        # It has no id. TFDS sorts examples by a salted hash of their keys, here the row numbers.
        ranks = sorted(range(len(stored.examples)), key=Hasher(salt=split).hash_key)
    return stored.examples.subset(np.argsort(np.asarray(ranks)))


def _from_files(source: str, name: str, severity: int) -> ArraySplit:
    folder = local_path(source.removeprefix("folder:"))
    labels, images = (_mapped(folder / f"{stem}.npy") for stem in ("labels", name))
    if labels.ndim != 1 or labels.dtype.kind not in "iu" or len(labels) % 5:
        raise InputError(
            f"{folder / 'labels.npy'} is {labels.dtype} {labels.shape}. "
            "It must hold an integer for each image of each of the five severities."
        )
    is_images = images.dtype == np.uint8 and images.shape[3:] in ((1,), (3,))
    if not is_images or len(images) != len(labels):
        raise InputError(
            f"{folder / name}.npy is {images.dtype} {images.shape}. To go with labels.npy it must "
            f"be uint8 [{len(labels)}, H, W, 1 or 3], one severity after another."
        )
    part = severity - 1
    return ArraySplit(np.split(images, 5)[part], np.split(labels, 5)[part].astype(np.int32))


def _mapped(path: Path) -> np.ndarray:
    if not path.is_file():
        raise InputError(
            f"{path} is missing. Give the folder that holds labels.npy and an npy file for each "
            "corruption, named in lower case."
        )
    try:
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is cut off or no npy file ({error}). Copy it again.") from None
