"""Error bars for the scores of pixels: a bootstrap over images, since neighbours err together."""

import functools
from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
from jax import Array

from uq_jax.calibrators.pixels import VOID, Frames, Images
from uq_jax.calibrators.selective import SelectiveScaling
from uq_jax.errors import InputError
from uq_jax.evaluation.estimate import CONFIDENCE, SPREAD, Estimate, Interval, from_draws
from uq_jax.evaluation.resamples import Resamples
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
    """Every score of `PixelAccumulator.compute`, with its bootstrap interval.

    The bounds of an ECE show its spread about the value, and are no confidence interval, since a
    binned error is biased. Bounds are NaN for under five images, or if some resample lacks the
    score, as it does for a class that is in only a few images.

    Args:
        summaries: One accumulator for each image, as from `summarise_images`. For video, merge
            the frames of each clip, and clips are resampled.
        baseline: Another model's, of the same images in the same order. The result is then the
            paired difference, `summaries` − `baseline`.
        level: The confidence level.
        num_resamples: How many to draw.
        key: The default is a fixed one.

    Returns:
        Each score with its bounds, by name.
    """
    check_alike([*summaries, *(baseline or [])])
    if baseline is not None:
        ours, theirs = ([part.class_counts for part in parts] for parts in (summaries, baseline))
        if not np.array_equal(ours, theirs):
            raise InputError("A paired interval needs the same images and labels, in one order.")
    models = [[part for part in parts if part.count] for parts in (summaries, baseline or [])]
    resamples = _resamples(len(models[0]), key, num_resamples)
    scores = score_estimates(models[0], resamples)
    if baseline is not None:
        others = score_estimates(models[1], resamples)
        scores = {name: scores[name] - others[name] for name in scores}
    return _intervals(scores, level)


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

    Args:
        calibrator: From `fit_selective`.
        logits: `[N, H, W, C]`, or a sequence of `[H, W, C]` of any sizes.
        labels: `[N, H, W]`, or a sequence.
        void: The label of pixels that take no part.
        where: Bool, like `labels`. False leaves a pixel out.
        level: The confidence level.
        num_resamples: How many to draw.
        key: The default is a fixed one.

    Returns:
        `precision`, the share of flagged pixels that are wrong; `recall`, the share of wrong ones
        that are flagged; and `flagged_share`, of all that are not void. NaN is a share of none.
    """
    counts = detector_counts(calibrator, logits, labels, void, where)
    counts = counts[counts[:, 0] > 0]
    return _intervals(
        detector_estimates(counts, _resamples(len(counts), key, num_resamples)), level
    )


def score_estimates(
    summaries: Sequence[PixelAccumulator], resamples: Resamples
) -> dict[str, Estimate]:
    images = [rounded_sums(jax.device_get(part)) for part in summaries]
    sums = jax.tree.map(lambda *sums: np.stack(sums, -1, dtype=np.float32), *images)
    return _estimates(all_scores, sums, np.array([part.count > 0 for part in summaries]), resamples)


def mean_estimates(
    sums: np.ndarray, pixels: np.ndarray, resamples: Resamples
) -> dict[str, Estimate]:
    """The `pooled` and `image_mean` means `[K]`, from each image's sums `[N, K]` and pixels."""
    has_pixels = pixels > 0
    totals = {"sums": sums.T, "means": sums.T / np.maximum(pixels, 1)}
    totals |= {"pixels": pixels, "images": has_pixels}
    totals = {name: values.astype(np.float32) for name, values in totals.items()}
    return _estimates(_means, totals, has_pixels, resamples)


def _means(totals: Sums) -> Scores:
    return {
        "pooled": totals["sums"] / totals["pixels"],
        "image_mean": totals["means"] / totals["images"],
    }


def detector_counts(
    calibrator: SelectiveScaling,
    logits: Images,
    labels: Images,
    void: int | None = VOID,
    where: Images = None,
) -> np.ndarray:
    """`[N, 4]`: each image's pixels that count, those flagged, those wrong, and those both."""

    def counts() -> Iterator[list[float]]:
        for frame in Frames(logits, labels, void, where):
            raw = frame.logits.astype(np.float32)
            flagged = np.asarray(calibrator.flags(raw))[frame.kept]
            wrong = (raw.argmax(-1) != frame.labels)[frame.kept]
            spoiled = 0 if np.isfinite(raw.max(-1)[frame.kept]).all() else np.nan
            yield [wrong.size, *(x.sum() + spoiled for x in (flagged, wrong, flagged & wrong))]

    return np.array(list(counts()), np.float32).reshape(-1, 4)


def detector_estimates(counts: np.ndarray, resamples: Resamples) -> dict[str, Estimate]:
    return _estimates(_detector_scores, {"counts": counts.T}, counts[:, 0] > 0, resamples)


def _detector_scores(sums: Sums) -> Scores:
    pixels, flagged, wrong, both = sums["counts"]
    return {"precision": both / flagged, "recall": both / wrong, "flagged_share": flagged / pixels}


def _resamples(images: int, key: Array | None, count: int) -> Resamples:
    if not images:
        raise InputError("An interval needs an image with a pixel that is not void.")
    return Resamples(images, None, key, "images", count)


def _estimates(
    score: Callable[[Sums], Scores],
    sums: dict[str, np.ndarray],
    has_pixels: np.ndarray,
    resamples: Resamples,
) -> dict[str, Estimate]:
    """The scores of the total of `sums` `[..., N]`, and of the total of each resample."""

    def totals(values: np.ndarray) -> np.ndarray:
        rows = values.reshape(-1, len(has_pixels))
        both = np.hstack([rows.sum(-1, keepdims=True), resamples.totals(rows)])
        return both.reshape(*values.shape[:-1], -1)

    scores = jax.device_get(_of_each(score, jax.tree.map(totals, sums)))
    units = resamples.units(has_pixels.astype(float))
    # A mean of the images' own errors is a plain mean, whereas resampling inflates a pooled one.
    return {
        name: from_draws(x[..., 0], x[..., 1:], units, SPREAD if is_binned(name) else CONFIDENCE)
        for name, x in scores.items()
    }


def is_binned(metric: str) -> bool:
    return metric.startswith("pooled_") and metric.endswith("ece")


@functools.partial(jax.jit, static_argnums=0)
def _of_each(score: Callable[[Sums], Scores], sums: dict[str, np.ndarray]) -> Scores:
    return jax.vmap(score, -1, -1)(sums)  # pyright: ignore[reportArgumentType]


def _intervals(scores: dict[str, Estimate], level: float) -> dict[str, Interval]:
    return {name: score.interval(level) for name, score in scores.items()}
