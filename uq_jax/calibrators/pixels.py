"""Labelled images, read one at a time, and uniform samples of their pixels that are not void."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from uq_jax.errors import InputError
from uq_jax.metrics.inputs import as_array, check_mask, check_weights
from uq_jax.metrics.probabilities import log_softmax
from uq_jax.metrics.weights import MAX_COUNT

VOID = 255
_LOG_FLOOR = float(np.log(1e-16))

# `[N, H, W, ...]`, or anything with a length whose items are `[H, W, ...]`. Sizes may differ.
Images = Any


class Frame(NamedTuple):
    """One image's arrays, checked. A memory-mapped one is not read until it is indexed."""

    logits: np.ndarray
    labels: np.ndarray
    kept: np.ndarray
    image: np.ndarray  # It has no channels if none was given.


def kept_pixels(labels: Any, void: int | None, where: Any) -> Any:
    """The mask of the pixels that count, in NumPy if the arguments are."""
    labels = as_array(labels)
    kept = np.ones(labels.shape, bool) if void is None else labels.astype(np.int32) != void
    if where is None:
        return kept
    where = as_array(where)
    check_mask("where", where, labels.shape)
    return kept & where


def floored_log_probs(logits: Array) -> Array:
    """What the networks read: finite, and the same for logits and for their probabilities."""
    log_probs = log_softmax(logits)
    # On large arrays, XLA's `maximum` for the CPU would turn a NaN into the floor.
    return jnp.where(log_probs < _LOG_FLOOR, _LOG_FLOOR, log_probs)


class Frames:
    """The parallel sequences that a function of many images is given."""

    def __init__(
        self,
        logits: Images,
        labels: Images,
        void: int | None,
        where: Images,
        images: Images = None,
        weights: Images = None,
    ) -> None:
        others = {"labels": labels, "where": where, "images": images, "weights": weights}
        for name, given in others.items():
            if given is not None and len(given) != len(logits):
                raise InputError(f"logits has {len(logits)} images, but {name} has {len(given)}.")
        if len(logits) == 0:
            raise InputError("logits holds no image.")
        self._logits, self._labels, self._where, self._images = logits, labels, where, images
        self._void, self._weights = void, weights
        first, image = self._inputs(0)
        self.num_classes, self.num_channels = first.shape[-1], image.shape[-1]

    def __len__(self) -> int:
        return len(self._logits)

    def __iter__(self) -> Iterator[Frame]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Frame:
        logits, image = self._inputs(index)
        labels, kept = self._targets(index)
        needed = (*labels.shape, self.num_classes), (*labels.shape, self.num_channels)
        for name, array, shape in zip(("logits", "images"), (logits, image), needed, strict=True):
            if array.shape != shape:
                raise InputError(
                    f"{name}[{index}] has shape {array.shape}, but labels[{index}] {labels.shape} "
                    f"and {name}[0] call for {shape}. Put the channels last, at the labels' size."
                )
        return Frame(logits, labels, kept, image)

    def counts(self) -> np.ndarray:
        """How many pixels of each image a fit may use. For relative weights, their float sum."""
        counts = np.array([self._count(index) for index in range(len(self))])
        if not counts.any():
            raise InputError("Cannot fit: every pixel is void.")
        return counts

    def sample(
        self,
        counts: np.ndarray,
        size: int,
        rng: np.random.Generator,
        read: Callable[[Frame, np.ndarray, np.ndarray], Sequence[np.ndarray]],
    ) -> list[np.ndarray]:
        """`read(frame, rows, columns)` of at most `size` distinct pixels, in random order.

        An image whose count is set to 0 is left out. A whole weight makes that many pixels of
        one. Other weights are the chances of `size` independent draws.
        """
        if size < 1:
            raise InputError(f"max_pixels must be at least 1, not {size}.")
        starts = np.cumsum([0, *counts])
        if counts.dtype.kind == "f":
            ranks = starts[-1] * rng.random(size)
        else:
            ranks = rng.choice(starts[-1], min(size, starts[-1]), replace=False)
        order = np.argsort(ranks)
        results: list[np.ndarray] = []
        for index, slots in enumerate(np.split(order, np.searchsorted(ranks[order], starts[1:-1]))):
            if slots.size == 0:
                continue
            frame = self[index]
            places = ranks[slots] - starts[index]
            if (weights := self.weights(index)) is not None:
                ends = weights[frame.kept].cumsum(dtype=np.float64)
                places = np.searchsorted(ends[:-1], places, side="right")
            chosen = np.flatnonzero(frame.kept)[places]
            rows, columns = np.divmod(chosen, frame.kept.shape[1])
            _check_finite(frame, index, rows, columns)
            parts = read(frame, rows, columns)
            results = results or [np.empty((len(ranks), *x.shape[1:]), x.dtype) for x in parts]
            for result, part in zip(results, parts, strict=True):
                result[slots] = part
        return results

    def weights(self, index: int) -> np.ndarray | None:
        return None if self._weights is None else np.asarray(self._weights[index])

    def _count(self, index: int) -> int | float:
        kept, weights = self._targets(index)[1], self.weights(index)
        if weights is None:
            return int(kept.sum())
        weights = weights[kept].astype(np.float64)
        are_counts = (weights % 1 == 0).all() and weights.sum() <= MAX_COUNT
        return int(weights.sum()) if are_counts else float(weights.sum())

    def _inputs(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        logits = np.asarray(self._logits[index])
        image = logits[..., :0] if self._images is None else np.asarray(self._images[index])
        for name, array in {"logits": logits, "images": image}.items():
            if array.ndim != 3:
                raise InputError(
                    f"{name}[{index}] has shape {array.shape}, but an image needs [H, W, C]. "
                    "Pass [N, H, W, C], or a list of images."
                )
        return logits, image

    def _targets(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        labels = np.asarray(self._labels[index])
        if labels.ndim != 2 or labels.dtype.kind not in "iub":
            raise InputError(
                f"labels[{index}] must be [H, W] integers, not {labels.shape} {labels.dtype}."
            )
        where = None if self._where is None else np.asarray(self._where[index])
        kept = kept_pixels(labels, self._void, where)
        if (weights := self.weights(index)) is not None:
            check_weights(weights, labels.shape, kept)
            kept &= weights > 0
        unknown = labels[kept & ((labels < 0) | (labels >= self.num_classes))]
        if unknown.size:
            raise InputError(
                f"labels[{index}] holds {unknown[0]}, which is neither a class below "
                f"{self.num_classes} nor void={self._void}."
            )
        return labels, kept


def _check_finite(frame: Frame, index: int, rows: np.ndarray, columns: np.ndarray) -> None:
    tops = frame.logits[rows, columns].astype(np.float32).max(-1)
    for name, values in {"logits": tops, "images": frame.image[rows, columns]}.items():
        if not np.isfinite(values).all():
            raise InputError(f"{name}[{index}] is NaN or infinite at a pixel that is not void.")


def read_pixels(frame: Frame, rows: np.ndarray, columns: np.ndarray) -> Sequence[np.ndarray]:
    logits, labels = frame.logits[rows, columns], frame.labels[rows, columns]
    return logits.astype(np.float32), labels.astype(np.int32)


def sample_pixels(
    logits: Images,
    labels: Images,
    *,
    max_pixels: int = 100_000,
    seed: int = 0,
    void: int | None = VOID,
    where: Images = None,
    weights: Images = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Pixels drawn uniformly from all that are not void.

    Any `uq.calibrators.fit_x` takes them, and its result applies to `[H, W, C]` logits.

    Args:
        logits: `[N, H, W, C]`, or a sequence of `[H, W, C]` of any sizes. Images are read one at a
            time, so they may be memory-mapped.
        labels: `[N, H, W]` integers, or a sequence of `[H, W]`.
        max_pixels: The size of the sample. Without weights no pixel is drawn twice, so fewer come
            back if there are no more.
        seed: Draws the pixels.
        void: The label of pixels that take no part.
        where: Bool masks like `labels`. False makes a pixel void too.
        weights: Arrays like `labels`, at least 0. Whole numbers act as repeated pixels. Any others
            are the chances of independent draws.

    Returns:
        Float32 logits `[n, C]` and int32 labels `[n]`, in random order.

    Example:
        >>> logits, labels = np.zeros((1, 2, 2, 3)), np.array([[[0, 255], [2, 255]]])
        >>> sorted(uq.segmentation.sample_pixels(logits, labels)[1].tolist())
        [0, 2]
    """
    frames, rng = Frames(logits, labels, void, where, weights=weights), np.random.default_rng(seed)
    logits, labels = frames.sample(frames.counts(), max_pixels, rng, read_pixels)
    return logits, labels
