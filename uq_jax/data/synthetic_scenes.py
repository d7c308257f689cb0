"""Scenes composed of the embedded garments, for segmentation with nothing to download."""

import functools

import numpy as np
from PIL import Image

from uq_jax.data.archives import embedded_sample
from uq_jax.data.scenes import VOID, Scene, SceneConfig, Scenes, SceneSet

SHIFTED = "gloom"
_GARMENT_SIDES = (24, 40)
_PIXELS_PER_GARMENT = 900
# A garment's pixels are labelled from the second level up. Its faint fringe is void.
_FRINGE = (12, 32)
# Part of the fingerprint: raise it with any change to the scenes.
_VERSION = 1


def compose_scenes(config: SceneConfig) -> SceneSet:
    """Tinted garments that overlap on a mottled ground. No garment is in two of the main splits.

    The shifted domain holds the test scenes, dimmed, with a blue cast and more noise.
    """
    source = embedded_sample()
    images = next(source.examples.batches([np.arange(len(source.examples))]))
    labels = source.examples.labels
    ends = np.cumsum(list(source.sizes.values()))
    side = config.synthetic_side

    def scenes(split: int, gloomy: bool = False) -> Scenes:
        pool = slice(ends[split - 1] if split else 0, ends[split])

        @functools.lru_cache(2**25 // side**2)
        def read(index: int) -> Scene:
            random = np.random.RandomState([split, index])
            return _compose(images[pool, ..., 0], labels[pool], side, gloomy, random)

        count = config.synthetic_counts[split]
        return Scenes(tuple(map(str, range(count))), ((side, side),) * count, read)

    splits = {"train": scenes(0), "val": scenes(1), "test": scenes(2), SHIFTED: scenes(2, True)}
    return SceneSet(
        name="synthetic scenes",
        splits=splits,
        class_names=("Ground", *source.class_names),
        fingerprints={
            name: f"synthetic {_VERSION}: {len(split)} of {side}" for name, split in splits.items()
        },
        synthetic=True,
    )


def _compose(
    garments: np.ndarray, labels: np.ndarray, side: int, gloomy: bool, random: np.random.RandomState
) -> Scene:
    # Garments may hang over the edge, into a margin that is cut off.
    margin = _GARMENT_SIDES[1] // 4
    whole = side + 2 * margin + _GARMENT_SIDES[1]
    ground = random.randint(20, 140, (whole // 12, whole // 12, 3)).astype(np.uint8)
    image, mask = _resized(ground, whole), np.zeros((whole, whole), np.uint8)
    for index in random.randint(len(garments), size=max(side**2 // _PIXELS_PER_GARMENT, 2)):
        size = random.randint(*_GARMENT_SIDES)
        levels = _resized(garments[index], size)
        top, left = random.randint(max(side + 2 * margin - size, 1), size=2)
        place = np.s_[top : top + size, left : left + size]
        cover = np.clip(levels / _FRINGE[1], 0, 1)[..., None]
        colour = levels[..., None] * random.uniform(0.5, 1, (1, 1, 3))
        image[place] += cover * (colour - image[place])
        mask[place][levels >= _FRINGE[0]] = VOID
        mask[place][levels >= _FRINGE[1]] = labels[index] + 1
    inner = np.s_[margin : margin + side, margin : margin + side]
    light, noise = ((0.55, 0.6, 0.75), 8) if gloomy else ((1, 1, 1), 4)
    image = image[inner] * np.array(light, ndmin=3) + random.normal(0, noise, (side, side, 3))
    return Scene(image.clip(0, 255).round().astype(np.uint8), mask[inner].copy())


def _resized(pixels: np.ndarray, side: int) -> np.ndarray:
    return np.array(Image.fromarray(pixels).resize((side, side), Image.Resampling.BILINEAR), float)
