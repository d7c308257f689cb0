"""Logits for every pixel of an image of any size: whole, in windows, or at several scales."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from uq_jax.errors import InputError
from uq_jax.models.resizing import resize_on_host
from uq_jax.settings import Settings

# Float32 images `[B, H, W, channels]` to logits `[B, h, w, C]` of the same or a coarser grid.
Forward = Callable[[np.ndarray], Any]

# Images are mirrored out to a multiple of this, which every stride here divides. Few sizes then
# need compiling, and the coarse logits lie exactly over their pixels.
_SIZE_STEP = 32
# Small windows go through the network in batches of about this many pixels.
_BATCH_PIXELS = 2**15


@dataclasses.dataclass
class Inference(Settings):
    """How an image is shown to a network. The default is whole, once and as it is.

    Attributes:
        window: The side of a sliding window, or 0 for none. Where windows overlap, their logits
            are averaged.
        overlap: The least share of its side that a window has in common with the next.
        scales: The image is resized by each of these, and the probabilities are averaged.
        flip: Whether each scale is seen mirrored as well.
        short_side: The length of the image's shorter side at scale 1, or 0 for its own.
    """

    window: int = 0
    overlap: float = 1 / 3
    scales: tuple[float, ...] = (1.0,)
    flip: bool = False
    short_side: int = 0

    def check(self) -> None:
        if min(self.window, self.short_side) < 0:
            raise InputError(
                f"window={self.window} and short_side={self.short_side} must be 0 or more."
            )
        if not 0 <= self.overlap < 1:
            raise InputError(f"overlap={self.overlap} is no share. Use one from 0 to under 1.")
        if not self.scales or not all(0 < scale < math.inf for scale in self.scales):
            raise InputError(f"scales={self.scales} cannot be used. Give numbers above 0.")


def predict_image(forward: Forward, image: np.ndarray, how: Inference | None = None) -> np.ndarray:
    """The logits of every pixel of an image, whole, in windows or at several scales.

    Args:
        forward: Maps float32 images `[B, H, W, channels]`, in the units of `image`, to logits `[B,
            h, w, C]`. These may be coarser, and are resized bilinearly. Compile it yourself.
        image: `[H, W, channels]`, of any size.
        how: Whole, by default.

    Returns:
        Float32 logits `[H, W, C]`. With several views they are the log of the mean probability.

    Example:
        >>> from uq_jax.segmentation import Inference, predict_image
        >>> how = Inference(window=32, scales=(0.75, 1.25), flip=True)
        >>> predict_image(lambda x: x[:, ::4, ::4, :2], np.zeros((50, 70, 3)), how).shape
        (50, 70, 2)
    """
    how = how or Inference()
    how.check()
    image = np.asarray(image)
    if image.ndim != 3 or image.size == 0:
        raise InputError(f"image has shape {image.shape}, but needs [H, W, channels].")
    size = image.shape[:2]
    unit = how.short_side / min(size) if how.short_side else 1

    def view(scale: float, step: int) -> np.ndarray:
        scaled = resize_on_host(image, [max(round(side * unit * scale), 1) for side in size])
        return resize_on_host(_slide(forward, scaled[:, ::step], how)[:, ::step], size)

    first, *others = itertools.product(how.scales, (1, -1) if how.flip else (1,))
    if not others:
        return view(*first)
    # Probabilities are summed in float64, where a confident mistake does not underflow.
    total = sum(_softmax(view(*each)) for each in (first, *others))
    with np.errstate(divide="ignore"):
        return np.log(total / (1 + len(others))).astype(np.float32)


def _softmax(logits: np.ndarray) -> np.ndarray:
    probs = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64)
    return np.divide(probs, probs.sum(axis=-1, keepdims=True), out=probs)


def _slide(forward: Forward, image: np.ndarray, how: Inference) -> np.ndarray:
    rows, columns = (_spans(side, how) for side in image.shape[:2])
    places = list(itertools.product(rows, columns))
    if len(places) == 1:
        return _predict(forward, image[None], how.window)[0]

    batch_size = max(_BATCH_PIXELS // how.window**2, 1)
    total, count = None, np.zeros((*image.shape[:2], 1), np.float32)
    for start in range(0, len(places), batch_size):
        batch = places[start : start + batch_size]
        filled = batch + batch[-1:] * (batch_size - len(batch))
        logits = _predict(forward, np.stack([image[place] for place in filled]), how.window)
        if total is None:
            total = np.zeros((*image.shape[:2], logits.shape[-1]), np.float32)
        for place, part in zip(batch, logits, strict=False):
            total[place] += part
            count[place] += 1
    return total / count  # pyright: ignore[reportOptionalOperand]


def _spans(side: int, how: Inference) -> list[slice]:
    """The last window is moved back to end at the image's edge."""
    if not 0 < how.window < side:
        return [slice(0, side)]
    stride, last = max(math.floor(how.window * (1 - how.overlap) + 1e-9), 1), side - how.window
    return [slice(start, start + how.window) for start in (*range(0, last, stride), last)]


def _predict(forward: Forward, images: np.ndarray, window: int) -> np.ndarray:
    height, width = size = images.shape[1:3]
    extra = [(0, 0 if side == window else -side % _SIZE_STEP) for side in size]
    padded = np.pad(images, [(0, 0), *extra, (0, 0)], "symmetric")
    logits = np.asarray(forward(padded))
    if logits.ndim != 4 or len(logits) != len(padded):
        raise InputError(
            f"The network gave {logits.shape} for images {padded.shape}, but logits need the "
            "shape [B, h, w, C]."
        )
    return resize_on_host(logits, padded.shape[1:3])[:, :height, :width]
