"""Scores of more pixels than fit in memory, from sums of a fixed size."""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.calibrators.pixels import VOID, Frames, Images, kept_pixels
from uq_jax.errors import InputError
from uq_jax.metrics.accumulator import add_widened, whole_counts, widen
from uq_jax.metrics.binning import Bins, check_num_bins, map_sums
from uq_jax.metrics.inputs import check_choice, compiled
from uq_jax.metrics.sharding import AxisNames, varying
from uq_jax.metrics.weights import given_weights
from uq_jax.segmentation.sums import (
    SUBSETS,
    Sums,
    all_scores,
    class_bins,
    image_sums,
    pixel_scale,
    subset_bins,
)

# Each new size compiles anew, so `summarise_images` pads sizes to a multiple of this.
_SIZE_STEP = 64


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PixelAccumulator:
    """Running sums for the scores of a segmentation: a pytree to carry through a jitted step.

    Counts are exact up to 2^47, without JAX's 64-bit mode. `compute` gives every score twice: as
    `pooled_X`, of all pixels at once, and as `image_mean_X`, the mean over the images in which it
    is defined. X is one of:

    - `miou`: the mean IoU of the classes that are labelled or predicted somewhere;
    - `accuracy`, `nll`, `brier` and `ece`, as in `uq.metrics`;
    - `ece_floor`: about what a calibrated model's ECE is from noise, were pixels independent;
    - `right_ece`, `wrong_ece`: of the right and the wrong pixels. These are the mean of 1 −
      confidence and the mean confidence, and are not 0 for a calibrated model;
    - `boundary_ece`, `interior_ece`: a boundary pixel has a pixel labelled as another class within
      `boundary_radius` rows and columns. Void is no class, and makes no boundary;
    - `class_iou` and `class_ece`, `[C]`. The latter is of the pixels *predicted* as each class.

    Attributes:
        num_classes: C.
        num_bins: Number of equal-width bins.
        boundary_radius: How near another class a boundary pixel is.
        floor: The probability at which a label of probability 0 is scored.

    Example:
        >>> logits = uq.from_probs(np.tile([0.75, 0.25], (1, 5, 1)))
        >>> sums = uq.segmentation.PixelAccumulator.init(2)
        >>> sums = sums.update(logits, np.array([[0, 0, 0, 1, 255]]))
        >>> sums.count, float(sums.compute()["pooled_miou"])
        (4, 0.375)
    """

    # Each sum's first axis holds a float32 value and what rounding left out of it.
    _sums: Sums
    num_classes: int = dataclasses.field(metadata={"static": True})
    num_bins: int = dataclasses.field(metadata={"static": True})
    boundary_radius: int = dataclasses.field(metadata={"static": True})
    floor: float | None = dataclasses.field(metadata={"static": True})

    @classmethod
    def init(
        cls,
        num_classes: int,
        *,
        num_bins: int = 15,
        boundary_radius: int = 2,
        floor: float | None = None,
        axis_name: AxisNames = None,
    ) -> Self:
        """Empty sums.

        Args:
            num_classes: At least 2.
            num_bins: Number of equal-width bins.
            boundary_radius: How many rows and columns a boundary reaches.
            floor: As in `uq.metrics.nll`.
            axis_name: As in `uq.metrics.Accumulator.init`.

        Returns:
            An accumulator of no pixels.
        """
        check_num_bins(num_bins)
        if num_classes < 2 or boundary_radius < 1:
            raise InputError(
                "num_classes must be at least 2 and boundary_radius at least 1, "
                f"not {num_classes} and {boundary_radius}."
            )
        pixel = np.zeros((1, 1, num_classes), np.float32), np.zeros((1, 1)), np.ones((1, 1), bool)
        sums_of = functools.partial(image_sums, num_bins=num_bins, radius=1, floor=None)
        shapes = jax.eval_shape(sums_of, *pixel)
        sums = {name: np.zeros((2, *like.shape), np.float32) for name, like in shapes.items()}
        sums = varying(jax.device_put(sums), axis_name)
        return cls(sums, num_classes, num_bins, boundary_radius, floor)

    def update(
        self,
        logits: ArrayLike,
        labels: ArrayLike,
        *,
        void: int | None = VOID,
        where: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Self:
        """Adds an image or a batch. Each new shape compiles once.

        A void pixel may hold anything.

        Args:
            logits: `[H, W, C]` or `[B, H, W, C]`.
            labels: `[H, W]` or `[B, H, W]` integers.
            void: The label of pixels that take no part, or None.
            where: Bool, like `labels`. False makes a pixel void too.
            weights: Like `labels`, at least 0, and on one scale in all images. Whole numbers act as
                repeated pixels. An image still counts once in the `image_mean_` scores.

        Returns:
            The new sums. This accumulator is not changed.
        """
        shape = np.shape(logits)
        if len(shape) not in (3, 4) or shape[-1] != self.num_classes or 0 in shape:
            raise InputError(
                f"logits has shape {shape}, but needs [H, W, {self.num_classes}] or "
                f"[B, H, W, {self.num_classes}], with the classes last."
            )
        return self._update(logits, labels, where=kept_pixels(labels, void, where), weights=weights)

    @compiled
    def _update(
        self, logits: ArrayLike, labels: ArrayLike, *, where: ArrayLike, weights: ArrayLike | None
    ) -> Self:
        def add(total: Self, image: tuple[Array, Array, Array]) -> tuple[Self, None]:
            sums = image_sums(*image, self.num_bins, self.boundary_radius, self.floor)
            return total.merge(dataclasses.replace(self, _sums=jax.tree.map(widen, sums))), None

        kept = given_weights(jnp.ravel(where), weights).reshape(jnp.shape(where))
        images = lax.stop_gradient(jnp.asarray(logits)), jnp.asarray(labels), kept
        return (add(self, images) if jnp.ndim(logits) == 3 else lax.scan(add, self, images))[0]

    def merge(self, other: Self) -> Self:
        """Joins two accumulators.

        Args:
            other: One with the same settings.

        Returns:
            The sums of both sets of images.
        """
        check_alike([self, other])
        return _merge(self, other)

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        """Joins any number of accumulators.

        Args:
            parts: One or more, such as those of `summarise_images`.

        Returns:
            The sums of them all.
        """
        return functools.reduce(cls.merge, parts)

    @jax.jit
    def compute(self) -> dict[str, Array]:
        """The scores so far; NaN for one that has no pixel yet."""
        return all_scores(rounded_sums(self))

    def bins(self, subset: str = "all") -> Bins:
        """The bins of a reliability diagram.

        Args:
            subset: The pixels: "all", "right", "wrong", "boundary" or "interior".

        Returns:
            The bins, as `uq.plots` takes them.
        """
        check_choice("subset", subset, SUBSETS)
        return self._counted(subset_bins(rounded_sums(self), subset))

    def class_bins(self) -> Bins:
        """The bins `[C, B]` of the pixels predicted as each class."""
        return self._counted(class_bins(rounded_sums(self)))

    @property
    def count(self) -> int:
        """The exact number of pixels that are not void, or their worth. Read it outside `jit`."""
        return int(self.class_counts.sum())

    @property
    def class_counts(self) -> np.ndarray:
        """The exact number of pixels labelled as each class, in int64. Read it outside `jit`."""
        return whole_counts(np.asarray(self._sums["labelled"], np.float64).sum(0), self._scale())

    @jax.jit
    def _scale(self) -> Array:
        return pixel_scale(rounded_sums(self))

    def _counted(self, bins: Bins) -> Bins:
        scale = self._scale()
        return map_sums(lambda sums: sums * scale, bins)


@jax.jit
def _merge(a: PixelAccumulator, b: PixelAccumulator) -> PixelAccumulator:
    return jax.tree.map(add_widened, a, b)


def rounded_sums(accumulator: PixelAccumulator) -> Sums:
    return {name: total[0] for name, total in accumulator._sums.items()}


def check_alike(accumulators: Iterable[PixelAccumulator]) -> None:
    settings = {(a.num_classes, a.num_bins, a.boundary_radius, a.floor) for a in accumulators}
    if len(settings) > 1:
        raise InputError(
            f"These sums differ in (num_classes, num_bins, boundary_radius, floor): {settings}."
        )


def summarise_images(
    logits: Images,
    labels: Images,
    *,
    num_bins: int = 15,
    boundary_radius: int = 2,
    floor: float | None = None,
    void: int | None = VOID,
    where: Images = None,
    weights: Images = None,
) -> list[PixelAccumulator]:
    """One accumulator for each image, of a few kilobytes, for `score_intervals`.

    For logits made on the fly, `empty.update(logits, labels)` of each image gives the same.

    Args:
        logits: `[N, H, W, C]`, or a sequence of `[H, W, C]` of any sizes. Images are read one at a
            time, so they may be memory-mapped.
        labels: `[N, H, W]` integers, or a sequence of `[H, W]`.
        num_bins: Number of equal-width bins.
        boundary_radius: How many rows and columns a boundary reaches.
        floor: As in `uq.metrics.nll`.
        void: The label of pixels that take no part, or None.
        where: Bool masks like `labels`. False makes a pixel void too.
        weights: Arrays like `labels`, at least 0. Whole numbers act as repeated pixels.

    Returns:
        A list of `PixelAccumulator`, in the images' order.
    """
    frames = Frames(logits, labels, void, where, weights=weights)
    empty = PixelAccumulator.init(
        frames.num_classes, num_bins=num_bins, boundary_radius=boundary_radius, floor=floor
    )

    def summarise(index: int) -> PixelAccumulator:
        x, y, kept, weights = jax.tree.map(_pad, (*frames[index][:3], frames.weights(index)))
        # Waiting keeps the images from queueing up in memory.
        return jax.block_until_ready(empty.update(x, y, void=None, where=kept, weights=weights))

    return list(map(summarise, range(len(frames))))


def _pad(image: np.ndarray) -> np.ndarray:
    extra = [(0, -size % _SIZE_STEP if axis < 2 else 0) for axis, size in enumerate(image.shape)]
    return np.pad(image, extra) if np.any(extra) else image
