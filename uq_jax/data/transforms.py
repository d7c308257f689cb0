"""Preprocessing and augmentation of a batch, on the device.

Each is a frozen dataclass, so equal settings share one compilation and have one `repr`.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from uq_jax.data.dataset import Inputs, Preprocess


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
class Integers(Standardise):
    """Casts integers to float32, for a network that takes floats. Another gets `as_int32`."""


def as_int32(batch: jax.Array) -> jax.Array:
    return jnp.asarray(batch).astype(jnp.int32)


def unchanged(batch: Inputs) -> Inputs:
    return batch


@dataclasses.dataclass(frozen=True)
class PadCropFlip:
    """Shifts each image by up to `padding` pixels, filling with zeros, and mirrors half of them.

    Attributes:
        padding: The largest shift along each axis.
        flip: Whether to mirror. Turn it off for digits and text.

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
        draws = jax.random.uniform(key, (3, images.shape[0]))
        top, left = (draws[:2] * (2 * pad + 1)).astype(jnp.int32)
        padded = jnp.pad(images, ((0, 0), (pad, pad), (pad, pad), (0, 0)))
        crop = jax.vmap(lambda image, y, x: jax.lax.dynamic_slice(image, (y, x, 0), shape))
        images = crop(padded, top, left)
        return _mirror(images, draws[2] < 0.5) if self.flip else images


@dataclasses.dataclass(frozen=True)
class CentreCrop:
    """Keeps the central `size` × `size` pixels, then standardises them."""

    size: int
    standardise: Preprocess

    def __call__(self, images: jax.Array) -> jax.Array:
        top, left = ((side - self.size) // 2 for side in images.shape[1:3])
        return self.standardise(images[:, top : top + self.size, left : left + self.size])


@dataclasses.dataclass(frozen=True)
class ResizedCropFlip:
    """Resizes a random box of each square image to `size` × `size`, and mirrors half of them.

    A box covers 8% to 100% of the area, with sides in a ratio from 3/4 to 4/3.

    Reference:
        Szegedy et al. (2015), arXiv:1409.4842, section 6.
    """

    size: int
    flip: bool = True

    def __call__(self, key: jax.Array, images: jax.Array) -> jax.Array:
        box_key, flip_key = jax.random.split(key)
        crops = jax.vmap(self._crop)(jax.random.split(box_key, images.shape[0]), images)
        if not self.flip:
            return crops
        return _mirror(crops, jax.random.bernoulli(flip_key, shape=images.shape[:1]))

    def _crop(self, key: jax.Array, image: jax.Array) -> jax.Array:
        # Ten candidate boxes, of which the first that fits is taken: rejection with static shapes.
        draws = jax.random.uniform(key, (4, 10))
        area = 0.08 + 0.92 * draws[0]
        ratio = (4 / 3) ** (2 * draws[1] - 1)
        sides = jnp.sqrt(jnp.stack([area / ratio, area * ratio]))
        first = jnp.argmax((sides <= 1).all(axis=0))
        sides = jnp.minimum(sides[:, first], 1)
        corner = draws[2:, first] * (1 - sides)
        return jax.image.scale_and_translate(
            image.astype(jnp.float32),
            shape=(self.size, self.size, image.shape[-1]),
            spatial_dims=(0, 1),
            scale=self.size / (sides * np.array(image.shape[:2])),
            translation=-corner * self.size / sides,
            method="linear",
        )


def _mirror(images: jax.Array, chosen: jax.Array) -> jax.Array:
    return jnp.where(chosen.reshape(-1, 1, 1, 1), images[:, :, ::-1], images)
