"""What a pretrained network expects to be done to an image."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from PIL import Image, ImageOps

from uq_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Resize:
    """Maps an image to uint8 `[size, size, 3]`, rounding as torchvision does.

    Attributes:
        size: The side of the central square that is kept.
        scaled: What the shorter side is resized to before that.
        keep_shape: False resizes the longer side to `scaled` too.
        resample: Pillow's filter.
    """

    size: int
    scaled: int
    keep_shape: bool
    resample: Image.Resampling

    def __call__(self, image: Image.Image) -> np.ndarray:
        if image.mode.startswith(("I", "F")):
            raise InputError(
                f"An image has over 8 bits a pixel (mode {image.mode}), and would be clipped. "
                "Scale it to 0 to 255 and save it as RGB or grey."
            )
        image = ImageOps.exif_transpose(image)
        width, height = (
            self.scaled * side // min(image.size) if self.keep_shape else self.scaled
            for side in image.size
        )
        left, top = (round((side - self.size) / 2) for side in (width, height))
        image = image.convert("RGB").resize((width, height), self.resample)
        return np.array(image.crop((left, top, left + self.size, top + self.size)))


@dataclasses.dataclass(frozen=True)
class PixelScaling:
    """Maps pixels `[..., 3]` from 0 to 255 to the float32 `(pixels * scale - mean) / deviation`."""

    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    scale: float = 1 / 255

    def __call__(self, pixels: ArrayLike) -> jax.Array:
        pixels = jnp.asarray(pixels, jnp.float32)
        mean, deviation = (
            jnp.array(values, jnp.float32, ndmin=pixels.ndim)
            for values in (self.mean, self.deviation)
        )
        return (pixels * self.scale - mean) / deviation
