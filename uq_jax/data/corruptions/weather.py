"""Snow, frost and fog."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from uq_jax.data.corruptions import filters

# In levels. They match the mean colour of the crops that CIFAR-10-C takes from its photographs of
# frost, and their spread between crops, within a crop, and between neighbouring pixels.
_FROST_DARKEST = 95
_FROST_RANGE = 134
_FROST_TINT = np.array([[[-18, 3, 15]]], np.float32)
_FROST_CLOUDS = 65
_FROST_GRAIN = 17.5


def snow_settings(strength: tuple[float, ...], size: tuple[int, int]) -> Any:
    mean, deviation, factor, *rest = strength
    zooms = [filters.zoom_matrix(length, factor) for length in size]
    return zooms, np.array([mean, deviation, *rest], np.float32)


def snow(draws: jax.Array, image: jax.Array, settings: Any) -> jax.Array:
    """Whitens the image, and adds streaks: the peaks of enlarged noise, smeared downwards."""
    zooms, (mean, deviation, threshold, radius, sigma, kept) = settings
    angle, noise = filters.take(draws, (), (*image.shape[:2], 1))
    field = filters.separable(zooms, mean + deviation * filters.normal(noise))
    flakes = filters.truncate(255 * jnp.where(field < threshold, 0, field))
    streaks = filters.streak(flakes, radius, sigma, 90 * angle - 135)
    whitened = jnp.maximum(image, 1.5 * filters.grey(image) + 127.5)
    return kept * image + (1 - kept) * whitened + streaks + streaks[::-1, ::-1]


def frost(draws: jax.Array, image: jax.Array, weights: jax.Array) -> jax.Array:
    """Blends in a bluish sheet of random brightness, with clouds and a fine grain."""
    size = image.shape[:2]
    clouds, level, grain = filters.take(draws, (plasma_draws(*size),), (), (*size, 1))
    clouds = _plasma(clouds, size, 1.4)
    sheet = (
        _FROST_DARKEST
        + _FROST_RANGE * level
        + _FROST_CLOUDS * (clouds - clouds.mean())
        + _FROST_GRAIN * filters.normal(grain)
    )
    sheet = jnp.clip(sheet + _FROST_TINT, 0, 255)
    return weights[0] * image + weights[1] * (filters.grey(sheet) if image.shape[2] == 1 else sheet)


def fog(draws: jax.Array, image: jax.Array, strength: jax.Array) -> jax.Array:
    """Adds fractal clouds, and dims the sum so that it is no brighter than the image was."""
    density, decay = 255 * strength[0], strength[1]
    brightest = image.max()
    clouds = _plasma(draws, image.shape[:2], decay)
    return (image + density * clouds) * (brightest / (brightest + density))


def plasma_draws(height: int, width: int) -> int:
    """The area of the smallest square that covers an image and whose side is a power of 2."""
    return 4 ** max((max(height, width) - 1).bit_length(), 1)


def _plasma(draws: jax.Array, size: tuple[int, ...], decay: jax.Array | float) -> jax.Array:
    """`[H, W, 1]` of a diamond-square fractal in [0, 1], which wraps around that square."""
    grid, amplitude = jnp.zeros((1, 1), jnp.float32), 1
    while grid.size < plasma_draws(*size):
        n = len(grid)
        noise = amplitude * (2 * draws[n * n : 4 * n * n].reshape(3, n, n) - 1)
        across, down = grid + jnp.roll(grid, -1, 1), grid + jnp.roll(grid, -1, 0)
        centres = (across + jnp.roll(across, -1, 0)) / 4 + noise[0]
        tops = (across + centres + jnp.roll(centres, 1, 0)) / 4 + noise[1]
        lefts = (down + centres + jnp.roll(centres, 1, 1)) / 4 + noise[2]
        rows = jnp.stack([grid, tops], -1), jnp.stack([lefts, centres], -1)
        grid = jnp.stack(rows, 1).reshape(2 * n, 2 * n)
        # The authors scale their noise by its amplitude twice, so it falls by the square.
        amplitude /= decay**2
    return ((grid - grid.min()) / jnp.ptp(grid))[: size[0], : size[1], None]
