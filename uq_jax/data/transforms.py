"""Preprocessing and augmentation of a batch, on the device.

Each is a frozen dataclass, so equal settings share one compilation and have one `repr`.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np


@dataclasses.dataclass(frozen=True)
class Standardise:
    """Casts to float32, subtracts `mean` and divides by `std`, along the last axis."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def __call__(self, batch: jax.Array) -> jax.Array:
        mean, std = (
            np.array(values, np.float32, ndmin=batch.ndim) for values in (self.mean, self.std)
        )
        return (jnp.asarray(batch, jnp.float32) - mean) / std

    @classmethod
    def fit(cls, images: np.ndarray) -> "Standardise":
        """Takes each channel's mean and deviation from uint8 images `[N, H, W, C]`."""
        channels = range(images.shape[-1])
        # Counts of the 256 levels are exact, and need no floating-point copy of the images.
        counts = sum(
            np.array([np.bincount(chunk[..., c].ravel(), minlength=256) for c in channels])
            for chunk in np.array_split(images, len(images) // 1024 + 1)
        )
        shares = counts / np.sum(counts, axis=1, keepdims=True)
        levels = np.arange(256)
        mean = (shares * levels).sum(axis=1)
        std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
        std = np.where(std > 0, std, 1)
        return cls(tuple(mean.round(6).tolist()), tuple(std.round(6).tolist()))


@dataclasses.dataclass(frozen=True)
class PadCropFlip:
    """Shifts each image by up to `padding` pixels, filling with zeros, and mirrors half of them.

    Example:
        >>> from uq_jax.data import PadCropFlip
        >>> PadCropFlip(padding=4)(jax.random.key(0), np.ones((8, 32, 32, 3), np.uint8)).shape
        (8, 32, 32, 3)

    Reference:
        He et al. (2016), arXiv:1512.03385, section 4.2.
    """

    padding: int = 4
    flip: bool = True

    def __call__(self, key: jax.Array, images: jax.Array) -> jax.Array:
        pad, shape = self.padding, images.shape[1:]
        # One draw for all three choices: each draw is a loop that is slow to compile and to start.
        draws = jax.random.uniform(key, (3, len(images)))
        top, left = (draws[:2] * (2 * pad + 1)).astype(jnp.int32)
        padded = jnp.pad(images, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
        crop = jax.vmap(lambda image, y, x: jax.lax.dynamic_slice(image, (y, x, 0), shape))
        images = crop(padded, top, left)
        if self.flip:
            images = jnp.where(draws[2].reshape(-1, 1, 1, 1) < 0.5, images[:, :, ::-1], images)
        return images
