"""A data set on disk in which a pixel's colour hints at its class, and logits for it."""

import numpy as np
from PIL import Image

COUNTS = {"train": 8, "val": 4, "test": 5, "night": 3}


def scene(split, index):
    """The sizes vary, the top row is void, and the second test mask is all void."""
    rng = np.random.default_rng([len(split), index])
    mask = rng.integers(3, size=(4, 5 + index % 2)).repeat(5, 0).repeat(5, 1).astype(np.uint8)
    image = 90 * np.eye(3)[mask] + rng.integers(160, size=(*mask.shape, 3))
    mask[: 99 if (split, index) == ("test", 1) else 1] = 255
    return (image / (2 if split == "night" else 1)).astype(np.uint8), mask


def logits(split, index, member=0):
    image, _ = scene(split, index)
    noise = np.random.default_rng([member, index]).normal(size=image.shape)
    return (image / 12 + noise).astype(np.float32)


def each_scene(splits=COUNTS):
    return [(split, index) for split in splits for index in range(COUNTS[split])]


def write_data(root):
    for split, index in each_scene():
        for part, pixels in zip(("images", "masks"), scene(split, index), strict=True):
            (root / split / part).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / split / part / f"s{index}.png")
    return root


def write_logits(root, member=0, change=lambda x: x.transpose(2, 0, 1)):
    for split, index in each_scene(["val", "test", "night"]):
        (root / split).mkdir(parents=True, exist_ok=True)
        np.save(root / split / f"s{index}.npy", change(logits(split, index, member)))
    return root
