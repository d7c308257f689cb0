"""Changes of tone, of geometry and of encoding."""

import functools
import io
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.scipy.ndimage import map_coordinates
from PIL import Image

from uq_jax.data.corruptions import filters


def brightness(_: jax.Array, image: jax.Array, amount: jax.Array) -> jax.Array:
    """Raises HSV's value, which is the largest channel, and keeps hue and saturation."""
    value = image.max(axis=-1, keepdims=True)
    return jnp.minimum(value + 255 * amount, 255) * jnp.where(value > 0, image / value, 1)


def contrast(_: jax.Array, image: jax.Array, factor: jax.Array) -> jax.Array:
    """Shrinks each channel towards its mean."""
    mean = image.mean(axis=0, keepdims=True).mean(axis=1, keepdims=True)
    return mean + factor * (image - mean)


def elastic_settings(strength: tuple[float, float, float], size: tuple[int, int]) -> Any:
    amplitude, sigma, jitter = strength
    blurs = [filters.gaussian_matrix(length, sigma, 3, "symmetric") for length in size]
    return blurs, np.float32(amplitude), np.float32(jitter)


def elastic(draws: jax.Array, image: jax.Array, settings: Any) -> jax.Array:
    """A random affine warp, and then a smooth random displacement of each pixel."""
    blurs, amplitude, jitter = settings
    size = image.shape[:2]
    moves, field = filters.take(2 * draws - 1, (3, 2), (*size, 2))
    pixels = np.indices(size, np.float32)
    sources = _affine_sources(pixels, jitter * moves)
    field = amplitude * filters.separable(blurs, field)
    return _sample(_sample(image, sources, "mirror"), pixels + field.transpose(2, 0, 1), "reflect")


def _affine_sources(pixels: np.ndarray, moves: jax.Array) -> jax.Array:
    """Where each pixel comes from, when three corners of a central square move by `moves`."""
    size = np.array(pixels.shape[1:])
    # No smaller than at 32 pixels, or the moves could flatten a tiny image's triangle.
    half = max(size.min(), 32) // 3
    corners = (size // 2 + half * np.array([[1, 1], [-1, 1], [-1, -1]])).astype(np.float32)
    moved = corners + moves
    (a, b), (c, d) = moved[0] - moved[1], moved[2] - moved[1]
    y, x = pixels - moved[1][:, None, None]
    # A pixel's coordinates along the two moved sides are its source's along the unmoved ones.
    sides = jnp.stack([d * y - c * x, b * y - a * x]) / (a * d - b * c)
    return corners[1][:, None, None] + 2 * int(half) * sides


def _sample(image: jax.Array, positions: jax.Array, edge: str) -> jax.Array:
    def channel(plane: jax.Array) -> jax.Array:
        return map_coordinates(plane, list(positions), order=1, mode=edge)

    return jax.vmap(channel, in_axes=-1, out_axes=-1)(image)


def pixelate_settings(share: float, size: tuple[int, int]) -> list[np.ndarray]:
    """For each axis, what Pillow's box filter does to a line that it shrinks and enlarges."""
    matrices = []
    for length in size:
        identity = Image.fromarray(np.eye(length, dtype=np.float32))
        shrunk = identity.resize((length, max(int(length * share), 1)), Image.Resampling.BOX)
        matrices.append(np.asarray(shrunk.resize((length, length), Image.Resampling.BOX)))
    return matrices


def pixelate(_: jax.Array, image: jax.Array, boxes: list[jax.Array]) -> jax.Array:
    """Averages boxes of pixels. Like Pillow, it rounds after the rows and after the columns."""
    rows = filters.truncate(filters.along(boxes[1], image, 1) + 0.5)
    return filters.along(boxes[0], rows, 0) + 0.5


def jpeg(images: jax.Array | np.ndarray, quality: int) -> jax.Array:
    """Encodes and decodes a batch with Pillow, on the host."""
    recode = functools.partial(_recode, quality=quality)
    if isinstance(images, Tracer):
        result = jax.ShapeDtypeStruct(images.shape, images.dtype)
        return jax.pure_callback(recode, result, images, vmap_method="sequential")
    return jnp.asarray(recode(images))


def _recode(images: jax.Array | np.ndarray, quality: int) -> np.ndarray:
    recoded = np.array(images)
    for image in recoded[..., 0] if recoded.shape[-1] == 1 else recoded:
        file = io.BytesIO()
        Image.fromarray(image).save(file, "JPEG", quality=quality)
        image[...] = Image.open(file, formats=["JPEG"])
    return recoded
