"""A folder of `SPLIT/images` and `SPLIT/masks`, checked in full before any of it is used."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tqdm import tqdm

from uq_jax.data import scene_files as files
from uq_jax.data.folders import IMAGE_SUFFIXES
from uq_jax.data.scenes import VOID, Scene, SceneConfig, Scenes, SceneSet, evenly_spaced
from uq_jax.data.streaming import decode
from uq_jax.errors import InputError
from uq_jax.progress import is_watched
from uq_jax.store.paths import local_path

# Decoded training scenes are kept for the next epoch if all of them fit in this many pixels.
_CACHED_PIXELS = 2**27
_TWO_TONES = "For masks of black and white, give --config.data.class_values=0,255."


@dataclasses.dataclass(frozen=True)
class SceneFiles:
    """An image and its mask, and what one reading of them showed."""

    image: Path | None
    mask: Path
    size: tuple[int, ...]
    values: tuple[int, ...]
    digest: bytes


# For each split, its pairs by name.
Inventory = dict[str, dict[str, SceneFiles]]


def inspect_folder(root: Path, *, trains: bool = True) -> Inventory:
    """Reads every file once. Without training, `train` is left out, and images may be absent."""
    folders = _split_folders(root, ("train", "val", "test") if trains else ("val", "test"))
    with_images = trains or any("images" in files.subfolders(path) for path in folders.values())
    found = {name: _find_pairs(path, with_images) for name, path in folders.items()}
    inventory = {name: _inspect_all(name, paths) for name, paths in found.items()}
    if with_images:
        pairs = (pair for split in inventory.values() for pair in split.values())
        refuse_overlap(inventory, {pair.mask: pair.digest for pair in pairs})
    return inventory


def refuse_overlap(inventory: Inventory, digests: Mapping[Path, bytes]) -> None:
    """No scene that is learnt from may be scored. `digests` has each one's, by its mask's path."""
    learnt = {
        digests[pair.mask]: pair.mask
        for name in ("train", "val")
        for pair in inventory.get(name, {}).values()
        if len(pair.values) > 1  # Blank tiles repeat by chance.
    }
    for name in sorted(inventory.keys() - {"train", "val"}):
        for pair in inventory[name].values():
            if twin := learnt.get(digests[pair.mask]):
                raise InputError(
                    f"{pair.mask} and {twin} belong to the same scene, so it would be scored on "
                    "what was fitted to it. Give each split its own scenes."
                )


def label_scenes(
    inventory: Inventory, config: SceneConfig, num_classes: int | None = None
) -> SceneSet:
    """Turns the masks' values into classes. `num_classes` is that of a model trained elsewhere."""
    root = local_path(config.folder)
    pairs = {name: list(split.values()) for name, split in inventory.items()}
    values = _class_values(config, num_classes, pairs.get("train", []), root)
    classes = np.full(2**16, VOID, np.uint8)
    classes[list(values)] = range(len(values))
    for name, split in pairs.items():
        _check_values(split, values, config.void, root / name)
    present = {value for split in pairs.values() for pair in split for value in pair.values}
    if len(present & set(values)) < 2:
        raise InputError(f"The masks in {root} hold only one class beside data.void. {_TWO_TONES}")
    if config.num_train:
        inventory = inventory | {"train": _thinned(inventory.get("train", {}), config.num_train)}
        pairs["train"] = list(inventory["train"].values())
    return SceneSet(
        name=root.resolve().name,
        splits={name: _scenes(name, list(inventory[name]), pairs[name], classes) for name in pairs},
        class_names=config.class_names or tuple(map(str, values)),
        fingerprints={name: _digest(split, values) for name, split in pairs.items()},
    )


def _thinned(train: Mapping[str, SceneFiles], count: int) -> dict[str, SceneFiles]:
    if not 0 < count <= len(train):
        raise InputError(
            f"data.num_train={count}, but this run has {len(train)} images to train on. "
            "Give at most that, or 0 for all."
        )
    names = list(train)
    return {names[index]: train[names[index]] for index in evenly_spaced(count, len(names))}


def _split_folders(root: Path, needed: Sequence[str]) -> dict[str, Path]:
    folders = {
        name: path
        for name, path in files.subfolders(root).items()
        # A work directory, or a folder of logits or notes, may lie among the splits.
        if not (path / "config.json").exists() and files.files_by_name(path, IMAGE_SUFFIXES)
    }
    if missing := [name for name in needed if name not in folders]:
        raise InputError(
            f"{root} has no pictures in a folder {missing[0]}. It needs SPLIT/images and "
            f"SPLIT/masks for each of {', '.join(needed)}, and has {', '.join(folders) or 'none'}."
        )
    return {name: path for name, path in folders.items() if name != "train" or name in needed}


def _find_pairs(folder: Path, with_images: bool) -> dict[str, tuple[Path | None, Path]]:
    parts = files.subfolders(folder)
    for part in ("masks", "images")[: 1 + with_images]:
        if part not in parts:
            raise InputError(f"{folder} has no folder {part}. Add it, or move {folder.name} away.")
    masks, images = files.files_by_name(parts["masks"], IMAGE_SUFFIXES), {}
    if with_images:
        images = files.files_by_name(parts["images"], IMAGE_SUFFIXES)
        files.check_partners(masks, images, (parts["masks"], parts["images"]))
    return {name: (images.get(name), mask) for name, mask in masks.items()}


def _inspect_all(
    split: str, paths: Mapping[str, tuple[Path | None, Path]]
) -> dict[str, SceneFiles]:
    with ThreadPoolExecutor() as threads:
        pairs = threads.map(lambda pair: _inspect(*pair), paths.values())
        label = f"Checking {split}"
        shown = tqdm(pairs, label, len(paths), leave=False, delay=2, disable=not is_watched())
        return dict(zip(paths, shown, strict=True))


def _inspect(image: Path | None, mask: Path) -> SceneFiles:
    values = files.read_mask(mask)
    digest = hashlib.sha256(values.tobytes())
    if image is not None:
        height, width, _ = decode(image, str(image), 3, None).shape
        if (height, width) != values.shape:
            raise InputError(
                f"{mask} is {values.shape[1]} × {values.shape[0]} pixels, but {image} is "
                f"{width} × {height}. Save them at one size, and the same way up."
            )
        digest.update(image.read_bytes())
    present = tuple(np.flatnonzero(np.bincount(values.ravel())).tolist())
    return SceneFiles(image, mask, values.shape, present, digest.digest())


def _class_values(
    config: SceneConfig, num_classes: int | None, train: Sequence[SceneFiles], root: Path
) -> Sequence[int]:
    stated = len(config.class_values or config.class_names)
    if stated and num_classes not in (None, stated):
        field = "class_values" if config.class_values else "class_names"
        raise InputError(f"data.{field} lists {stated} classes, but the model has {num_classes}.")
    count = stated or num_classes or _count_classes(train, config.void)
    if not 2 <= count <= VOID:
        raise InputError(
            f"{root} has {count} classes beside data.void, and needs 2 to {VOID}. {_TWO_TONES}"
        )
    if not config.class_values and (both := [value for value in config.void if value < count]):
        raise InputError(
            f"data.void={both[0]} is among the values of the classes, 0 to {count - 1}. "
            "List each class's value in --config.data.class_values."
        )
    return config.class_values or range(count)


def _count_classes(train: Sequence[SceneFiles], void: Sequence[int]) -> int:
    """The length of the unbroken run of values from 0. What lies past a gap may be a mistake."""
    present = {value for pair in train for value in pair.values} - set(void)
    count = min(set(range(len(present) + 1)) - present)
    for pair in train:
        if beyond := [value for value in pair.values if value > count and value in present]:
            raise InputError(
                f"{pair.mask} holds the value {beyond[0]}, but no training mask has a class "
                f"{count}. Add it to --config.data.void, or list the classes' values in "
                "--config.data.class_values."
            )
    return count


def _check_values(
    pairs: Sequence[SceneFiles], values: Sequence[int], void: Sequence[int], folder: Path
) -> None:
    known = {*values, *void}
    for pair in pairs:
        if unknown := [value for value in pair.values if value not in known]:
            raise InputError(
                f"{pair.mask} holds the value {unknown[0]}, which is neither void nor one of the "
                f"{len(values)} classes ({min(values)} to {max(values)}). Correct the mask, or add "
                "the value to --config.data.void or --config.data.class_values."
            )
    if all(set(pair.values).isdisjoint(values) for pair in pairs):
        raise InputError(f"{folder} has no mask with a pixel that is not void. Add some.")


def _scenes(
    split: str, names: list[str], pairs: Sequence[SceneFiles], classes: np.ndarray
) -> Scenes:
    def read(index: int) -> Scene:
        path, mask = pairs[index].image, classes[files.read_mask(pairs[index].mask)]
        if path is None:
            return Scene(np.zeros((*mask.shape, 0), np.uint8), mask)
        return Scene(decode(path, str(path), 3, None), mask)

    sizes = tuple(pair.size for pair in pairs)
    cached = split == "train" and sum(height * width for height, width in sizes) <= _CACHED_PIXELS
    return Scenes(tuple(names), sizes, functools.cache(read) if cached else read)


def _digest(pairs: Sequence[SceneFiles], values: Sequence[int]) -> str:
    content = b"".join(pair.digest for pair in pairs) + repr(list(values)).encode()
    return hashlib.sha256(content).hexdigest()[:16]
