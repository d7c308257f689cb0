"""What several corruptions share. An image is float32 `[H, W, C]`, in levels 0 to 255."""

import math
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

# More than float32's rounding error on a level, so that 199.99998 is not truncated to 199.
_SLACK = 2**-13
# The furthest that a streak reads, in pixels: twice the largest radius, which is snow's.
_LONGEST_STREAK = 28


def truncate(image: jax.Array) -> jax.Array:
    """Clips and rounds down, as the cast to uint8 does in CIFAR-10-C."""
    return jnp.floor(jnp.clip(image + _SLACK, 0, 255))


def take(draws: jax.Array, *shapes: tuple[int, ...]) -> list[jax.Array]:
    """Deals the first draws out into arrays of these shapes."""
    parts = jnp.split(draws, np.cumsum([math.prod(shape) for shape in shapes]))
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]


def normal(draws: jax.Array) -> jax.Array:
    """Standard normal values from uniform ones."""
    return math.sqrt(2) * jax.lax.erf_inv(2 * draws - 1)


def grey(image: jax.Array) -> jax.Array:
    """Luma `[H, W, 1]`, with the weights of ITU-R BT.601."""
    if image.shape[-1] == 1:
        return image
    return 0.299 * image[..., :1] + 0.587 * image[..., 1:2] + 0.114 * image[..., 2:]


def along(matrix: jax.Array, image: jax.Array, axis: int) -> jax.Array:
    """Multiplies each line of pixels along `axis` by `matrix`."""
    product = jnp.tensordot(image, matrix, (axis, 1), precision="highest")
    return jnp.moveaxis(product, -1, axis)


def separable(matrices: list[jax.Array], image: jax.Array) -> jax.Array:
    """Applies one matrix down the columns and another along the rows."""
    return along(matrices[1], along(matrices[0], image, 0), 1)


def gaussian_matrix(
    length: int, sigma: float, reach: float, edge: Literal["edge", "symmetric"]
) -> np.ndarray:
    """A Gaussian blur that is cut off at `reach` deviations, and extends a line as `np.pad`."""
    radius = int(reach * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / (sigma or 1)) ** 2)
    sources = np.pad(np.arange(length), radius, edge)
    matrix = np.zeros((length, length))
    for offset, weight in enumerate(weights / weights.sum()):
        matrix[np.arange(length), sources[offset : offset + length]] += weight
    return matrix.astype(np.float32)


def zoom_matrix(length: int, factor: float) -> np.ndarray:
    """Enlarges the middle of a line by `factor`, with linear interpolation."""
    kept = math.ceil(length / factor)
    enlarged = np.linspace(0, kept - 1, round(kept * factor)) + (length - kept) // 2
    positions = enlarged[(len(enlarged) - length) // 2 :][:length]
    return np.maximum(1 - np.abs(positions[:, None] - np.arange(length)), 0).astype(np.float32)


def streak(image: jax.Array, radius: jax.Array, sigma: jax.Array, degrees: jax.Array) -> jax.Array:
    """ImageMagick's motion blur: half a Gaussian over `2·radius + 1` pixels in one direction."""
    margin = _LONGEST_STREAK
    steps = jnp.arange(margin + 1, dtype=jnp.float32)
    weights = jnp.where(steps <= 2 * radius, jnp.exp(-0.5 * (steps / sigma) ** 2), 0)
    weights /= weights.sum()
    top, left = (
        margin + jnp.ceil(steps * part(jnp.deg2rad(degrees)) - 0.5).astype(int)
        for part in (jnp.sin, jnp.cos)
    )
    padded = jnp.pad(image, ((margin, margin), (margin, margin), (0, 0)), "edge")

    def add(step: jax.Array, total: jax.Array) -> jax.Array:
        shifted = jax.lax.dynamic_slice(padded, (top[step], left[step], 0), image.shape)
        return total + weights[step] * shifted

    return jnp.round(jax.lax.fori_loop(0, 2 * radius.astype(int) + 1, add, jnp.zeros_like(image)))
