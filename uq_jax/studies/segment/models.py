"""What the segmentation study scores: anything that gives logits for a scene."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from uq_jax.data.scenes import VOID, Scene, SceneSet
from uq_jax.metrics.probabilities import ensemble_logits
from uq_jax.store.member_logits import REFERENCE

# A split's logits are kept between readings if all fit in this many values, and else made anew.
_CACHED_VALUES = 2**27
# Each new size compiles anew, so sizes are padded to a multiple of this.
_SIZE_STEP = 32


@dataclasses.dataclass(frozen=True, eq=False)
class SceneModel:
    """A network and a way to run it, or saved logits.

    Attributes:
        name: Its `model` in the results.
        predict: Maps a split's name, a scene's index and that scene to logits `[H, W, C]`.
        identity: Changes whenever its logits for the same scenes might.
        constants: Metrics that need no scenes, such as `parameters`.
        size: The number of networks in it.
    """

    name: str
    predict: Callable[[str, int, Scene], np.ndarray]
    identity: str
    constants: Mapping[str, float] = dataclasses.field(default_factory=dict)
    size: int = 1


class SceneModels(NamedTuple):
    """All that is scored.

    Attributes:
        members: Of the deep ensemble. The first is the one to calibrate.
        sweeps: For each thing that is varied, the model at each of its settings.
    """

    members: Sequence[SceneModel]
    sweeps: Mapping[str, Mapping[str, SceneModel]]


def ensemble_of(members: Sequence[SceneModel]) -> SceneModel:
    def predict(split: str, index: int, scene: Scene) -> np.ndarray:
        logits = np.stack([padded(member.predict(split, index, scene), 0) for member in members])
        height, width = scene.mask.shape
        return np.asarray(ensemble_logits(logits))[:height, :width]

    constants = {
        name: sum(member.constants[name] for member in members) for name in members[0].constants
    }
    identity = " ".join(member.identity for member in members)
    return SceneModel(REFERENCE, predict, identity, constants, len(members))


def padded(array: np.ndarray, fill: float) -> np.ndarray:
    extra = [(0, -side % _SIZE_STEP if axis < 2 else 0) for axis, side in enumerate(array.shape)]
    return np.pad(array, extra, constant_values=fill)


@dataclasses.dataclass(frozen=True)
class Lazy(Sequence[np.ndarray]):
    """A sequence whose items are made when they are asked for."""

    size: int
    read: Callable[[int], np.ndarray]

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> np.ndarray:  # pyright: ignore[reportIncompatibleMethodOverride]
        return self.read(range(self.size)[index])


class SplitLogits(NamedTuple):
    """A model's logits on one split, with the masks and the images, if there are any."""

    logits: Lazy
    masks: Lazy
    images: Lazy | None

    def part(self, indices: range) -> "SplitLogits":
        def of(whole: Lazy) -> Lazy:
            return Lazy(len(indices), lambda index: whole[indices[index]])

        return SplitLogits(of(self.logits), of(self.masks), self.images and of(self.images))

    def padded(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """One image's three arrays. To a local temperature, NaN is beyond the edge."""
        logits, masks, images = self
        image = padded(images[index].astype(np.float32) / 255, np.nan) if images else None
        return padded(logits[index], np.nan), padded(masks[index], VOID), image


def logits_of(model: SceneModel, data: SceneSet, split: str, *, reread: bool) -> SplitLogits:
    scenes = data.splits[split]
    values = sum(height * width for height, width in scenes.sizes) * data.num_classes
    keep = functools.lru_cache(None if reread and values <= _CACHED_VALUES else 1)
    scene = keep(scenes.read)
    return SplitLogits(
        Lazy(len(scenes), keep(lambda index: model.predict(split, index, scene(index)))),
        Lazy(len(scenes), lambda index: scene(index).mask),
        Lazy(len(scenes), lambda index: scene(index).image) if scene(0).image.size else None,
    )
