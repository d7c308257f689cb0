"""Bilinear resizing of feature maps and logits."""

from collections.abc import Sequence

import jax
import numpy as np


def resize(maps: jax.Array, size: Sequence[int]) -> jax.Array:
    """`[..., H, W, C]` to `[..., *size, C]`, as PyTorch's with `align_corners=False`."""
    shape = (*maps.shape[:-3], *size, maps.shape[-1])
    return jax.image.resize(maps, shape, "bilinear", antialias=False)


def resize_on_host(maps: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """`resize` in NumPy and float32, which needs no compiling for each new size."""
    maps = np.asarray(maps, np.float32)
    # Columns first: that is the slower gather, and the maps are usually about to grow.
    for axis, length in ((-2, size[1]), (-3, size[0])):
        if (old := maps.shape[axis]) == length:
            continue
        centres = np.clip((np.arange(length) + 0.5) * old / length - 0.5, 0, old - 1)
        # Both neighbours are the same where one has no weight, or 0 × -inf would give NaN.
        before, after = (maps.take(end(centres).astype(int), axis) for end in (np.floor, np.ceil))
        share = np.where(centres % 1 > 0, centres % 1, 0.5).astype(np.float32)
        share = share.reshape(-1, *[1] * (-axis - 1))
        before *= 1 - share
        after *= share
        maps = np.add(before, after, out=before)
    return maps
