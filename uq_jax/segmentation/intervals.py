"""Error bars for the scores of pixels: a bootstrap over images, since neighbours err together."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uq_jax.calibrators.pixels import VOID, Frames, Images
from uq_jax.calibrators.selective import SelectiveScaling
from uq_jax.errors import InputError
from uq_jax.evaluation.bootstrap import Interval, map_draws, percentiles, resample_rows
from uq_jax.segmentation.accumulator import PixelAccumulator, check_alike, rounded_sums
from uq_jax.segmentation.sums import Sums, all_scores

Scores = dict[str, Array]


def score_intervals(
    summaries: Sequence[PixelAccumulator],
    *,
    baseline: Sequence[PixelAccumulator] | None = None,
    level: float = 0.95,
    num_resamples: int = 1000,
    key: Array | None = None,
) -> dict[str, Interval]:
    """Every score of `PixelAccumulator.compute`, with its percentile bootstrap interval.

    The bounds of an ECE show its spread, and are no confidence interval: resampling inflates a
    binned error. Bounds are NaN if there is one image, or if some resample lacks the score, as it
    does for a class that is in only a few images.

    Args:
        summaries: One accumulator for each image, as from `summarise_images`. For video, merge
            the frames of each clip, and clips are resampled.
        baseline: Another model's, of the same images in the same order. The result is then the
            paired difference, `summaries` less `baseline`.
        level: The share of resamples between the bounds.
        num_resamples: How many to draw.
        key: The default is a fixed one.
    """
    check_alike([*summaries, *(baseline or [])])
    if baseline is not None:
        ours, theirs = ([part.class_counts for part in parts] for parts in (summaries, baseline))
        if not np.array_equal(ours, theirs):
            raise InputError("A paired interval needs the same images and labels, in one order.")
    value, draws = _resample_scores(summaries, num_resamples, key)
    if baseline is not None:
        others = _resample_scores(baseline, num_resamples, key)
        value, draws = jax.tree.map(np.subtract, (value, draws), others)
    return _intervals(value, draws, level)


def detector_intervals(
    calibrator: SelectiveScaling,
    logits: Images,
    labels: Images,
    *,
    void: int | None = VOID,
    where: Images = None,
    level: float = 0.95,
    num_resamples: int = 1000,
    key: Array | None = None,
) -> dict[str, Interval]:
    """How well selective scaling finds wrong pixels, pooled, with intervals over the images.

    Returns:
        `precision`, the share of flagged pixels that are wrong; `recall`, the share of wrong ones
        that are flagged; and `flagged_share`, of all that are not void. NaN is a share of none.
    """
    images = []
    for frame in Frames(logits, labels, void, where):
        raw = frame.logits.astype(np.float32)
        flagged = np.asarray(calibrator.flags(raw))[frame.kept]
        wrong = (raw.argmax(-1) != frame.labels)[frame.kept]
        spoiled = 0 if np.isfinite(raw.max(-1)[frame.kept]).all() else np.nan
        masks = {"flagged": flagged, "wrong": wrong, "both": flagged & wrong}
        if wrong.size:
            images.append({"all": wrong.size} | {k: x.sum() + spoiled for k, x in masks.items()})
    return _intervals(*_resample(_detector_scores, images, num_resamples, key), level)


def _detector_scores(counts: Sums) -> Scores:
    return {
        "precision": counts["both"] / counts["flagged"],
        "recall": counts["both"] / counts["wrong"],
        "flagged_share": counts["flagged"] / counts["all"],
    }


def _resample_scores(
    summaries: Sequence[PixelAccumulator], num_resamples: int, key: Array | None
) -> tuple[Scores, Scores]:
    images = [rounded_sums(jax.device_get(part)) for part in summaries if part.count]
    return _resample(all_scores, images, num_resamples, key)


def _resample(
    score: Callable[[Any], Scores], images: Sequence[Sums], num_resamples: int, key: Array | None
) -> tuple[Scores, Scores]:
    """The scores of the images' total, and of the total of each resample."""
    if not images:
        raise InputError("An interval needs an image with a pixel that is not void.")
    stacked = jax.tree.map(lambda *sums: np.stack(sums, -1, dtype=np.float32), *images)
    return _resample_stacked(stacked, key, score, num_resamples)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _resample_stacked(
    stacked: Sums, key: Array | None, score: Callable[[Any], Scores], num_resamples: int
) -> tuple[Scores, Scores]:
    size = jax.tree.leaves(stacked)[0].shape[-1]

    def resample(key: Array) -> Scores:
        drawn, _ = resample_rows(key, jnp.ones(size, bool))
        # One image has no spread, which is not to say that its scores are certain.
        copies = jnp.zeros(size, jnp.float32).at[drawn].add(1 if size > 1 else jnp.nan)
        return score(jax.tree.map(lambda x: jnp.dot(x, copies, precision="highest"), stacked))

    draws: Any = map_draws(resample, key, num_resamples, size)  # pyright: ignore[reportArgumentType]
    return score(jax.tree.map(lambda x: x.sum(-1), stacked)), draws


@functools.partial(jax.jit, static_argnums=2)
def _intervals(value: Scores, draws: Scores, level: float) -> dict[str, Interval]:
    return {name: percentiles(value[name], draws[name], level) for name in value}
