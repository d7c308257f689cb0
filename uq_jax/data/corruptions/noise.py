"""Noise that is independent for each channel of each pixel."""

import jax
import jax.numpy as jnp
import numpy as np

from uq_jax.data.corruptions.filters import normal, take


def gaussian(draws: jax.Array, image: jax.Array, sigma: jax.Array) -> jax.Array:
    """Adds normal noise, whose deviation is the share `sigma` of white."""
    return image + 255 * sigma * normal(*take(draws, image.shape))


def shot_settings(photons: int, _: tuple[int, int]) -> np.ndarray:
    """`P(output <= l | input = k)` at `[256·k + l]`, where white is a mean of `photons`."""
    from scipy.special import pdtr

    levels = np.arange(256)
    highest_count = ((levels + 1) * photons - 1) // 255
    return pdtr(highest_count, levels[:, None] * photons / 255).astype(np.float32).ravel()


def shot(draws: jax.Array, image: jax.Array, cumulative: jax.Array) -> jax.Array:
    """Poisson noise. Bisecting its distribution is exact, and far faster than rejection."""
    (draws,) = take(draws, image.shape)
    start = 256 * image.astype(jnp.int32)

    def bisect(bit: jax.Array, level: jax.Array) -> jax.Array:
        higher = level + (128 >> bit).astype(jnp.int32)
        return jnp.where(cumulative[start + higher - 1] < draws, higher, level)

    return jax.lax.fori_loop(0, 8, bisect, jnp.zeros_like(start))


def impulse(draws: jax.Array, image: jax.Array, share: jax.Array) -> jax.Array:
    """Sets `share` of the values to black or white, with equal chances."""
    (draws,) = take(draws, image.shape)
    return jnp.where(draws < share, 255 * (draws < share / 2), image)
