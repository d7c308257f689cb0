"""Augmentation for segmentation: one random view of an image and of its mask.

It runs on the host, because scenes differ in size and a compiled step takes only one.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from uq_jax.data.scenes import STANDARDISE, VOID, Scene, Scenes
from uq_jax.errors import InputError
from uq_jax.settings import Settings


@dataclasses.dataclass
class Augmentation(Settings):
    """How a scene is changed before a training crop is cut from it.

    Attributes:
        short_side: It is resized so that its shorter side has this many pixels, unless that is 0.
        min_scale: It is then resized by a factor from this...
        max_scale: ...to this, uniform in its logarithm.
        flip: Whether half of the crops are mirrored.
        jitter: Brightness and contrast change by up to this share.
    """

    short_side: int = 0
    min_scale: float = 0.75
    max_scale: float = 1.5
    flip: bool = True
    jitter: float = 0.2

    def check(self) -> None:
        if not 0 < self.min_scale <= self.max_scale < math.inf:
            raise InputError(
                f"augment.min_scale={self.min_scale} and augment.max_scale={self.max_scale} are "
                "no range. Give two numbers above 0, the smaller first."
            )
        if self.short_side < 0:
            raise InputError(f"augment.short_side={self.short_side} is negative. Use 0 or more.")
        if not 0 <= self.jitter < 1:
            raise InputError(f"augment.jitter={self.jitter} is no share. Use 0 to under 1.")


def random_crop(scene: Scene, side: int, how: Augmentation, seed: int) -> Scene:
    """A view of `side` × `side` pixels. Where the resized scene is smaller, the rest is void."""
    # Unlike Generator's, RandomState's stream is frozen across NumPy versions.
    zoom, y, x, flip, brightness, contrast = np.random.RandomState(seed).random_sample(6)
    scale = how.min_scale * (how.max_scale / how.min_scale) ** zoom
    lengths = np.array(scene.mask.shape)
    scale *= how.short_side / lengths.min() if how.short_side else 1
    height, width = size = np.clip(np.floor(lengths * scale), 1, side).astype(int)
    extent = np.minimum(size / scale, lengths)
    top, left = corner = (lengths - extent) * (y, x)
    bottom, right = np.minimum(corner + extent, lengths)

    picture = Image.fromarray(scene.image).resize(
        (width, height), Image.Resampling.BILINEAR, (left, top, right, bottom)
    )
    rows, columns = (
        (start + (np.arange(count) + 0.5) * length / count).astype(int)
        for start, length, count in zip(corner, extent, size, strict=True)
    )
    gain, stretch = (1 + how.jitter * (2 * draw - 1) for draw in (brightness, contrast))
    levels = np.clip(gain * (128 + stretch * (np.arange(256) - 128)), 0, 255).round()

    image = np.full((side, side, 3), np.round(STANDARDISE.mean), np.uint8)
    mask = np.full((side, side), VOID, np.uint8)
    image[:height, :width] = levels.astype(np.uint8)[np.asarray(picture)]
    mask[:height, :width] = scene.mask[np.ix_(rows, columns)]
    return Scene(image[:, ::-1], mask[:, ::-1]) if how.flip and flip < 0.5 else Scene(image, mask)


@dataclasses.dataclass(frozen=True, eq=False)
class Crops:
    """Scenes as the training loop reads them: a new crop of each in every epoch."""

    scenes: Scenes
    side: int
    augmentation: Augmentation

    def __len__(self) -> int:
        return len(self.scenes)

    def draw(
        self, requests: Iterable[tuple[np.ndarray, np.ndarray]]
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields the images and the masks for each array of indices and its array of seeds."""

        def crop(index: int, seed: int) -> Scene:
            return random_crop(self.scenes.read(index), self.side, self.augmentation, seed)

        with ThreadPoolExecutor() as threads:
            for indices, seeds in requests:
                crops = threads.map(crop, indices.ravel().tolist(), seeds.ravel().tolist())
                images, masks = (np.stack(parts) for parts in zip(*crops, strict=True))
                yield (
                    images.reshape(*indices.shape, *images.shape[1:]),
                    masks.reshape(*indices.shape, *masks.shape[1:]),
                )
