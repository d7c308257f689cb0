"""A folder of images with a subfolder for each class."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from uq_jax.data.splits import DataSource, Wanted
from uq_jax.data.streaming import Sizing, stream
from uq_jax.errors import InputError

IMAGE_SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")


def read_folder(root: Path, side: Sizing, wanted: Wanted, has_splits: bool) -> DataSource:
    """Reads `root/SPLIT/CLASS/*` if there is a `root/train` or `has_splits`, or `root/CLASS/*`."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Correct the path in data.name.")
    has_splits = has_splits or (root / "train").is_dir()
    folders = {path.name: path for path in _subfolders(root)} if has_splits else {"train": root}
    splits = {name: _images_by_class(folders[name]) for name in wanted(folders)}
    first = folders.get("train") or folders[next(iter(splits))]
    class_names = tuple(path.name for path in _subfolders(first) if any(image_files(path)))
    if len(class_names) < 2:
        raise InputError(
            f"{first} has images in {len(class_names)} subfolders. "
            "Give it a subfolder for each class, at least two."
        )

    paths: list[Path] = []
    labels: list[int] = []
    order, sizes = [], {}
    for split, images in splits.items():
        start = len(paths)
        for name, files in images.items():
            if name not in class_names:
                raise InputError(
                    f"{folders[split] / name} is a class that {first} lacks. Rename or remove it."
                )
            paths += files
            labels += [class_names.index(name)] * len(files)
        sizes[split] = len(paths) - start
        # Shuffled as TFDS's are, so that a slice like `train[:10%]` holds every class.
        order.append(start + np.random.RandomState(1).permutation(sizes[split]))
    if not paths:
        raise InputError(f"{folders[next(iter(splits))]} has no images in subfolders. Add them.")
    ranks = np.concatenate(order)
    examples = stream(lambda i: (paths[i], str(paths[i])), np.array(labels), channels=3, side=side)
    return DataSource(examples.subset(ranks), sizes, class_names, ranks)


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and path.name[0] != ".")


def _images_by_class(folder: Path) -> dict[str, list[Path]]:
    found = {subfolder.name: sorted(image_files(subfolder)) for subfolder in _subfolders(folder)}
    return {name: files for name, files in found.items() if files}


def image_files(folder: Path) -> Iterator[Path]:
    return (
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not any(part[0] == "." for part in path.relative_to(folder).parts)
    )
