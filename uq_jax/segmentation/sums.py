"""What one image adds to the scores of pixels, and the scores of any total of such sums."""

import jax.numpy as jnp
from jax import Array, lax

from uq_jax.metrics.binning import Bins, assign_bins, expected_error, map_sums, width_edges
from uq_jax.metrics.outcomes import as_outcomes, floored
from uq_jax.metrics.row_sums import top_class
from uq_jax.metrics.weights import count_scale, is_kept, nonzero, weight_sums, weighted

Sums = dict[str, Array]

# The rows of the sums "regions": interior or boundary, and within each wrong or right.
SUBSETS = {
    "all": (0, 1, 2, 3),
    "right": (1, 3),
    "wrong": (0, 2),
    "boundary": (2, 3),
    "interior": (0, 1),
}
# A scatter adds one value at a time and drifts, so it adds only this many before a pairwise sum.
_BLOCK = 512


def boundary_mask(labels: Array, kept: Array, radius: int) -> Array:
    """The kept pixels with a kept one of another class within `radius` rows and columns."""
    lowest = jnp.iinfo(jnp.int32).min

    def largest_near(values: Array) -> Array:
        values = jnp.where(kept, values, lowest)
        for window in ((2 * radius + 1, 1), (1, 2 * radius + 1)):
            values = lax.reduce_window(values, lowest, lax.max, window, (1, 1), "SAME")
        return values

    return kept & (largest_near(labels) != -largest_near(-labels))


def image_sums(
    logits: Array, labels: Array, where: Array, num_bins: int, radius: int, floor: float | None
) -> Sums:
    """The sums of one image `[H, W, C]`, under a mask or weights. A mask's counts are integers."""
    classes, labels = logits.shape[-1], labels.astype(jnp.int32)
    boundary = boundary_mask(labels, is_kept(where), radius).ravel()
    # Masking the outcomes, and not the logits, spares a copy of them.
    outcomes, _ = as_outcomes(logits, labels, None)
    predicted = top_class(logits.astype(jnp.float32).reshape(-1, classes))[0].astype(jnp.int32)
    labels, where = labels.ravel(), where.ravel()

    bin_index, _ = assign_bins(outcomes.confidence, where, num_bins, "width")
    region = 2 * boundary + (predicted == labels)
    cell = (jnp.maximum(predicted, 0) * 4 + region) * num_bins + bin_index
    shape, size = (classes, 4, num_bins), classes * 4 * num_bins
    count = _cell_totals(cell, where, size).reshape(shape)
    confidence = _cell_totals(cell, weighted(outcomes.confidence, where), size).reshape(shape)
    sums = {
        "nll": weighted(-floored(outcomes.log_likelihood, floor), where).sum(),
        "brier": weighted(outcomes.brier, where).sum(),
        "labelled": _cell_totals(labels, where, classes),
        "weights": weight_sums(where),
        "class_count": count.sum(1),
        "class_hits": count[:, SUBSETS["right"], :].sum(1),
        "class_confidence": confidence.sum(1),
        "region_count": count.sum(0),
        "region_confidence": confidence.sum(0),
    }
    scores = pooled_scores(sums)
    defined = {name: ~jnp.isnan(score) for name, score in scores.items()}
    return {
        **sums,
        **{f"total_{name}": jnp.where(defined[name], scores[name], 0) for name in scores},
        **{f"images_{name}": defined[name].astype(jnp.int32) for name in scores},
    }


def _cell_totals(cell: Array, values: Array, size: int) -> Array:
    if values.dtype == bool:
        return jnp.zeros(size, jnp.int32).at[cell].add(values)
    blocks = -(-cell.size // _BLOCK)
    totals = jnp.zeros((blocks, size), jnp.float32)
    return totals.at[jnp.arange(cell.size) // _BLOCK, cell].add(values).sum(0)


def subset_bins(sums: Sums, subset: str) -> Bins:
    count, confidence = sums["region_count"], sums["region_confidence"]
    hits = count * jnp.array([[0], [1], [0], [1]]) + _spoiled(sums)
    bins = Bins(count, hits, confidence + _spoiled(sums), width_edges(count.shape[-1]))
    return map_sums(lambda rows: rows[SUBSETS[subset], :].sum(0), bins)


def class_bins(sums: Sums) -> Bins:
    count = sums["class_count"]
    hits, confidence = (sums[name] + _spoiled(sums) for name in ("class_hits", "class_confidence"))
    return Bins(count, hits, confidence, width_edges(count.shape[-1]))


def pooled_scores(sums: Sums) -> dict[str, Array]:
    """Each score of all these pixels at once; NaN where it has no pixel."""
    bins, by_class = subset_bins(sums, "all"), class_bins(sums)
    count, overlap = bins.count.sum(), by_class.hits.sum(-1)
    iou = overlap / (by_class.count.sum(-1) - overlap + sums["labelled"])
    # A bin's hits are near normal, with mean absolute deviation sqrt(2 / pi) of their deviation.
    variance = bins.probability * jnp.maximum(1 - bins.probability / nonzero(bins.count), 0)
    parts = [subset for subset in SUBSETS if subset != "all"]
    return {
        "miou": jnp.nanmean(iou),
        "accuracy": bins.hits.sum() / count,
        "nll": sums["nll"] / count,
        "brier": sums["brier"] / count,
        "ece": expected_error(bins),
        "ece_floor": jnp.sqrt(2 / jnp.pi * variance / pixel_scale(sums)).sum() / count,
        **{f"{subset}_ece": expected_error(subset_bins(sums, subset)) for subset in parts},
        "class_iou": iou,
        "class_ece": expected_error(by_class),
    }


def all_scores(sums: Sums) -> dict[str, Array]:
    pooled = pooled_scores(sums)
    means = {name: sums[f"total_{name}"] / sums[f"images_{name}"] for name in pooled}
    return {
        **{f"pooled_{name}": score for name, score in pooled.items()},
        **{f"image_mean_{name}": mean + _spoiled(sums) for name, mean in means.items()},
    }


def pixel_scale(sums: Sums) -> Array:
    """How many pixels a weight of 1 is worth."""
    return count_scale(sums["labelled"].sum(), sums["weights"])


def _spoiled(sums: Sums) -> Array:
    """NaN if a pixel that counts could not be scored, and otherwise 0."""
    return 0 * sums["brier"]
