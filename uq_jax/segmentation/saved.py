"""Logits or probabilities that another framework saved, in one file for each image."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from uq_jax.data import scene_files as files
from uq_jax.data.scene_folders import Inventory, SceneFiles
from uq_jax.errors import InputError, error_context
from uq_jax.models.resizing import resize_on_host
from uq_jax.predictions.arrays import ARRAY_SUFFIXES, StoredArray, open_arrays
from uq_jax.predictions.checks import as_logits, check_scores
from uq_jax.predictions.source import Source
from uq_jax.settings import Settings

# The axes of height, width and classes.
_LAYOUTS = {"chw": (1, 2, 0), "hwc": (0, 1, 2)}


@dataclasses.dataclass
class SavedConfig(Settings):
    """How to read saved arrays, where their shapes do not settle it.

    Attributes:
        layout: `chw` or `hwc`. Empty means the only one that fits every mask.
        stretch: Whether to resize arrays that are larger than their masks or of other proportions.
            Those may be padded, and then resizing would move every prediction.
    """

    layout: str = ""
    stretch: bool = False


@dataclasses.dataclass(frozen=True)
class SavedScores:
    """One model's files, by split and in the order of the masks."""

    paths: Mapping[str, Sequence[Path]]
    layout: str
    probs: bool
    num_classes: int
    digests: Mapping[Path, bytes]  # Of each array, by its mask's path.

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join([bytes(self.probs), *self.digests.values()])).hexdigest()

    def describe(self) -> str:
        """How the files were read."""
        count = sum(map(len, self.paths.values()))
        holds = "probabilities" if self.probs else "logits"
        return (
            f"{count:,} arrays [{', '.join(self.layout.upper())}] of {holds}; {self.num_classes} "
            "classes; matched to the masks by name, and resized to them where they differ"
        )

    def logits(self, split: str, index: int, size: Sequence[int]) -> np.ndarray:
        """Float32 `[*size, C]`. What was saved is resized bilinearly, be it logits or probs."""
        scores = resize_on_host(_read(self.paths[split][index], self.layout), size)
        return as_logits(scores.reshape(-1, scores.shape[-1]), probs=self.probs).reshape(*size, -1)


def open_saved(source: Source, inventory: Inventory, config: SavedConfig) -> SavedScores:
    """Checks each `SPLIT/NAME.npy` of a source. A shifted domain without a folder is left out."""
    if config.layout not in ("", *_LAYOUTS):
        raise InputError(f"saved.layout={config.layout!r} is unknown. Use chw or hwc.")
    paths = _find(source.data, inventory, source.holds)
    masks = {
        path: pair
        for split in paths
        for path, pair in zip(paths[split], inventory[split].values(), strict=True)
    }
    layout, channels = _settle_layout(masks, config)
    digests = {}
    for path, pair in masks.items():
        scores = _read(path, layout)
        with error_context(str(path)):
            check_scores(scores.reshape(-1, channels), source)
        digests[pair.mask] = hashlib.sha256(repr(scores.shape).encode() + scores.tobytes()).digest()
    return SavedScores(paths, layout, source.probs, max(channels, 2), digests)


def _find(root: Path, inventory: Inventory, kind: str) -> dict[str, list[Path]]:
    paths = {}
    for split, folder in files.subfolders(root).items():
        folder = files.subfolders(folder).get(kind, folder)
        if split == "train" or not (found := files.files_by_name(folder, ARRAY_SUFFIXES)):
            continue
        if split in inventory:
            masks = {name: pair.mask for name, pair in inventory[split].items()}
            files.check_partners(masks, found, (Path(split, "masks"), folder))
            paths[split] = list(found.values())
        elif not (folder / "config.json").exists():
            raise InputError(f"--data has no split {split} for {folder}. Add its masks or move it.")
    if missing := [split for split in ("val", "test") if split not in paths]:
        raise InputError(
            f"{root / missing[0]} holds no .npy, .npz or .safetensors file. Save one for each "
            "mask, under its name: np.save('SPLIT/NAME.npy', logits)."
        )
    return paths


def _settle_layout(masks: Mapping[Path, SceneFiles], config: SavedConfig) -> tuple[str, int]:
    """The one layout in which all files have as many channels, and fit their masks."""
    shapes = {path: _open(path).shape for path in masks}
    first = next(iter(shapes))

    def fault(layout: str, path: Path) -> str:
        (*size, channels), expected = (_in_order(shapes[p], layout) for p in (path, first))
        if channels != expected[-1]:
            return f"{path} has shape {shapes[path]}, but {first} has {shapes[first]}."
        if not (config.stretch or _is_reduction(size, masks[path].size)):
            return (
                f"{path} has shape {shapes[path]}, which does not fit its mask's "
                f"{masks[path].size}. Cut off any padding; or if the image was stretched or "
                "enlarged, give --config.saved.stretch."
            )
        return ""

    layouts = [config.layout] if config.layout else list(_LAYOUTS)
    faults = {name: [text for path in masks if (text := fault(name, path))] for name in layouts}
    best, *others = sorted(layouts, key=lambda layout: len(faults[layout]))
    if faults[best]:
        raise InputError(faults[best][0])
    if others and not faults[others[0]] and any(len(shape) > 2 for shape in shapes.values()):
        raise InputError(
            f"{first} has shape {shapes[first]}, which may have its classes first or last. "
            "Give --config.saved.layout=chw or hwc."
        )
    return best, _in_order(shapes[first], best)[-1]


def _in_order(shape: tuple[int, ...], layout: str) -> tuple[int, ...]:
    return (*shape, 1) if len(shape) == 2 else tuple(shape[-3:][i] for i in _LAYOUTS[layout])


def _is_reduction(size: Sequence[int], mask: Sequence[int]) -> bool:
    """Whether one factor of at most 1 gives both sides, but for rounding."""
    sides = list(zip(size, mask, strict=True))
    overlap = max((own - 1) / full for own, full in sides) < min(
        (own + 1) / full for own, full in sides
    )
    return overlap and all(own <= full for own, full in sides)


def _open(path: Path) -> StoredArray:
    with error_context(str(path)):
        arrays = open_arrays(path)
        names = [name for name in arrays if len(arrays) == 1 or name in ("logits", "probs")]
        if len(names) != 1:
            raise InputError(f"it holds the arrays {', '.join(arrays)}. Save the one alone.")
        array = arrays[names[0]]
        if len(array.shape) < 2 or array.shape[:-3] not in ((), (1,)) or 0 in array.shape:
            raise InputError(f"its shape is {array.shape}. Save one image: [C, H, W] or [H, W, C].")
        if array.kind not in "fO":
            raise InputError("it holds no floats. Save the scores of all classes, before argmax.")
    return array


def _read(path: Path, layout: str) -> np.ndarray:
    stored = _open(path)
    with error_context(str(path)):
        array = stored.read()
    if array.ndim == 2:
        return array[..., None]
    return array.reshape(array.shape[-3:]).transpose(_LAYOUTS[layout])
