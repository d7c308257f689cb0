"""The models of the segmentation study, from logits that were saved elsewhere."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from uq_jax.data.scene_folders import inspect_folder, label_scenes, refuse_overlap
from uq_jax.data.scenes import VOID, SceneSet, evenly_spaced
from uq_jax.errors import InputError
from uq_jax.predictions.read import read
from uq_jax.predictions.source import Source
from uq_jax.segmentation.saved import SavedScores, open_saved
from uq_jax.store.member_logits import REFERENCE
from uq_jax.store.paths import local_path
from uq_jax.studies.segment.config import Config
from uq_jax.studies.segment.models import SceneModel, SceneModels

Folders = Sequence[str | os.PathLike[str]]
# The reading is checked against a few pixels of many images, which are all but independent.
_CHECKED_IMAGES, _CHECKED_PIXELS = 64, 2048


def open_saved_models(
    config: Config, logits: Folders, probs: Folders, trust: Sequence[str]
) -> tuple[SceneSet, SceneModels, list[str], list[str]]:
    """The scenes and the members, with a line on how each was read, and any warnings."""
    if logits and probs:
        raise InputError("segment takes --logits or --probs, not both. Give one kind.")
    if not config.data.folder:
        raise InputError("Saved predictions need their masks. Give --data=FOLDER.")
    folders = [local_path(folder).resolve() for folder in logits or probs]
    if unknown := sorted(set(trust) - {folder.name for folder in folders}):
        raise InputError(f"--trust={unknown[0]} is not the name of a folder of predictions.")
    holds = "probs" if probs else "logits"
    sources = [
        Source(folder, holds, flag=f"--{holds}", name=folder.name, trusted=folder.name in trust)
        for folder in folders
    ]
    inventory = inspect_folder(local_path(config.data.folder), trains=False)
    saved = [open_saved(source, inventory, config.saved) for source in sources]
    first = saved[0]
    for folder, member in zip(folders, saved, strict=True):
        if (member.num_classes, set(member.paths)) != (first.num_classes, set(first.paths)):
            raise InputError(f"{folder} has other classes or splits than {folders[0]}. Match them.")
    if len({member.digest for member in saved}) < len(saved):
        raise InputError("Two of the saved members are the same. Give each folder once.")
    left_out = [split for split in inventory if split not in (*first.paths, "train")]
    inventory = {split: inventory[split] for split in first.paths}
    refuse_overlap(inventory, first.digests)
    data = label_scenes(inventory, config.data, first.num_classes)
    members = [_as_model(folders[0], member) for member in saved]
    warnings = _check_against_masks(members, sources, data)
    readings = [f"Read {x.name}: {own.describe()}." for x, own in zip(folders, saved, strict=True)]
    if left_out:
        readings.append(f"Ignored the masks of {', '.join(left_out)}, which have no predictions.")
    return data, SceneModels(members, {}), readings, warnings


def _as_model(first_folder: Path, saved: SavedScores) -> SceneModel:
    name = f"{REFERENCE}_first" if first_folder.name == REFERENCE else first_folder.name
    return SceneModel(
        name, lambda split, index, scene: saved.logits(split, index, scene.mask.shape), saved.digest
    )


def _check_against_masks(
    members: Sequence[SceneModel], sources: Sequence[Source], data: SceneSet
) -> list[str]:
    """Gives a sample of the test pixels to `read`, which refuses what the masks contradict."""
    scenes, random = data.splits["test"], np.random.default_rng(0)
    indices = evenly_spaced(_CHECKED_IMAGES, len(scenes))
    labels, samples = [], [[] for _ in members]
    for index in indices:
        scene = scenes.read(index)
        labelled = random.permutation(np.argwhere(scene.mask != VOID))
        places = tuple(labelled[: _CHECKED_PIXELS // len(indices)].T)
        labels.append(scene.mask[places])
        for sample, member in zip(samples, members, strict=True):
            sample.append(member.predict("test", index, scene)[places])
    if len(np.unique(np.concatenate(labels))) < 2:
        return []
    warnings = []
    for source, sample in zip(sources, samples, strict=True):
        pixels = Source(np.concatenate(sample), flag=source.flag, trusted=source.trusted)
        warnings += read({source.name: pixels}, np.concatenate(labels).astype(int)).warnings
    return warnings
