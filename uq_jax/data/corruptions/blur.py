"""Blurs: of focus, through frosted glass, of motion and of zoom."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from uq_jax.data.corruptions import filters

_ZOOM_FACTORS = np.arange(1, 1.255, 0.01)


def defocus_settings(strength: tuple[float, float], _: tuple[int, int]) -> np.ndarray:
    """A 5 × 5 kernel: a disk, softened by a 3 × 3 Gaussian."""
    radius, sigma = strength
    offsets = np.arange(-2, 3)
    disk = np.hypot(offsets[:, None], offsets) <= radius
    distances = np.abs(offsets[:, None] - offsets)
    soften = np.exp(-0.5 * (distances / sigma) ** 2) * (distances <= 1)
    kernel = soften @ disk @ soften
    return (kernel / kernel.sum()).astype(np.float32)


def defocus(_: jax.Array, image: jax.Array, kernel: jax.Array) -> jax.Array:
    """Convolves with `kernel`, as a sum of shifts: XLA's convolution is slow in a loop on a CPU."""
    height, width = image.shape[:2]
    padded = jnp.pad(image, ((2, 2), (2, 2), (0, 0)), "reflect")
    shifts = itertools.product(range(5), repeat=2)
    terms = (kernel[y, x] * padded[y : y + height, x : x + width] for y, x in shifts)
    return sum(terms, jnp.zeros_like(image))


def glass_settings(strength: tuple[float, int], size: tuple[int, int]) -> Any:
    sigma, passes = strength
    return [filters.gaussian_matrix(length, sigma, 4, "edge") for length in size], np.int32(passes)


def glass(draws: jax.Array, image: jax.Array, settings: Any) -> jax.Array:
    """Blurs, lets each pixel copy itself or a neighbour above or to the left, and blurs again.

    The authors' loop reads as a swap, but copies, since NumPy's pixels are views. It runs from the
    last pixel back and leaves two rows and columns out, so it never reads a pixel it has written.
    """
    blurs, passes = settings
    height, width = image.shape[:2]
    moves = np.minimum.outer(np.arange(height), np.arange(width)) >= 2
    (draws,) = filters.take(draws, (height, width))
    # Two random bits for each of at most two passes.
    bits = jnp.where(moves, 16 * draws, 0).astype(jnp.int32)[..., None]

    def scatter(turn: jax.Array, image: jax.Array) -> jax.Array:
        up, left = ((bits >> (2 * turn + bit)) & 1 for bit in (0, 1))
        level, above = (
            jnp.where(left, jnp.roll(rows, 1, 1), rows) for rows in (image, jnp.roll(image, 1, 0))
        )
        return jnp.where(up, above, level)

    blurred = filters.truncate(filters.separable(blurs, image))
    return filters.separable(blurs, jax.lax.fori_loop(0, passes, scatter, blurred))


def motion(draws: jax.Array, image: jax.Array, strength: jax.Array) -> jax.Array:
    """Smears the image, within 45° of the horizontal."""
    radius, sigma = strength
    return filters.streak(image, radius, sigma, 90 * draws[0] - 45)


def zoom_settings(count: int, size: tuple[int, int]) -> Any:
    zooms = [np.stack([filters.zoom_matrix(n, factor) for factor in _ZOOM_FACTORS]) for n in size]
    return zooms, np.int32(count)


def zoom(_: jax.Array, image: jax.Array, settings: Any) -> jax.Array:
    """Averages the image and its first `count` enlargements, by 1, 1.01, 1.02 and so on."""
    zooms, count = settings

    def add(step: jax.Array, total: jax.Array) -> jax.Array:
        return total + filters.separable([matrices[step] for matrices in zooms], image)

    return jax.lax.fori_loop(0, count, add, image) / (count + 1)
