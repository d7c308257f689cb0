"""A report's class-wise errors and diagrams, at all their settings, from one sort of each class.

They are needed once for each model, so NumPy has finished long before XLA would have compiled.
"""

from collections.abc import Iterator

import numpy as np
import scipy.special

from uq_jax.metrics.binning import EDGE_TOLERANCE, just_below
from uq_jax.metrics.classwise import TACE_THRESHOLD

SWEPT_BINS = (5, 15, 50, 100)
SWEPT_THRESHOLDS = (1e-4, 1e-3, 1e-2, 1e-1)
# Narrow at both ends, where a decision rests on the last per cent.
BANDS = np.array([0, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 1])
TENTHS = np.arange(11) / 10
CLASS_EDGES = np.union1d(BANDS, TENTHS)
_POSITIVE_BINS = 10
_BLOCK_ELEMENTS = 2**21


class Sorted:
    """Predictions `[N]` in rising order. Bins are `[3, B]`: their count, hits and probability."""

    def __init__(self, log_odds: np.ndarray, hits: np.ndarray, weights: np.ndarray | None) -> None:
        own = log_odds[hits]
        self._hits, order = np.sort(own), None if weights is None else np.argsort(log_odds)
        self._odds = np.sort(log_odds) if order is None else log_odds[order]
        self._lowered = just_below(self._odds)
        counts = np.ones(len(log_odds)) if weights is None else weights[order]
        hit_counts = np.ones(len(own)) if weights is None else weights[hits][np.argsort(own)]
        probs = scipy.special.expit(self._odds) * counts
        self._count, self._probability, self._hit_count = (
            np.append(0, np.cumsum(values)) for values in (counts, probs, hit_counts)
        )

    def between(self, edges: np.ndarray) -> np.ndarray:
        return self._sums(np.append(0, self._up_to(edges[1:])))

    def of_equal_mass(self, num_bins: int, threshold: float | None = None) -> np.ndarray:
        first = 0 if threshold is None else int(self._up_to(np.array(threshold)))
        before, total = self._count[first], self._count[-1]
        shares = (total - before) * np.arange(1, num_bins + 1) / num_bins * (1 - 1e-12)
        last = np.searchsorted(self._count, before + shares).clip(1, len(self._odds)) - 1
        ends = np.searchsorted(self._lowered, self._odds[last], "right")
        return self._sums(np.append(first, np.maximum(ends, first)))

    def _up_to(self, probs: np.ndarray) -> np.ndarray:
        odds = scipy.special.logit(np.minimum(probs / (1 - EDGE_TOLERANCE), 1))
        return np.searchsorted(self._odds, odds.astype(self._odds.dtype), "right")

    def _sums(self, ends: np.ndarray) -> np.ndarray:
        hits = np.searchsorted(self._hits, self._odds[ends - 1], "right") * (ends > 0)
        return np.diff([self._count[ends], self._hit_count[hits], self._probability[ends]])


def class_sweeps(
    logits: np.ndarray,
    top_odds: np.ndarray,
    labels: np.ndarray,
    where: np.ndarray,
    num_bins: int,
    positive: int | None,
) -> dict[str, np.ndarray]:
    """`top_odds` are the log-odds of each row's prediction, and `where` a mask or weights."""
    kept, count = np.flatnonzero(where), where.sum(dtype=np.float64)
    weights = None if where.dtype == bool else where[kept].astype(np.float64)
    settings = [(num_bins, None), (num_bins, TACE_THRESHOLD)]
    settings += [(bins, TACE_THRESHOLD) for bins in SWEPT_BINS]
    settings += [(num_bins, threshold) for threshold in SWEPT_THRESHOLDS]
    widths, classes, gaps, found = np.arange(num_bins + 1) / num_bins, [], [], {}
    for index, odds in enumerate(_class_log_odds(logits, top_odds)):
        column = Sorted(odds[kept], labels[kept] == index, weights)
        classes.append(column.between(CLASS_EDGES))
        binned = {setting: column.of_equal_mass(*setting) for setting in set(settings)}
        gaps.append([_gap(column.between(widths)), *(_gap(binned[each]) for each in settings)])
        if index == positive:
            found["positive"] = column.of_equal_mass(_POSITIVE_BINS)
    sce, ace, *errors = np.mean(gaps, axis=0) / count
    tace, *swept = np.divide(errors, [bins for bins, _ in settings[1:]])
    by_bins, by_threshold = np.split(np.array(swept), [len(SWEPT_BINS)])
    found |= {"tace_by_bins": by_bins, "tace_by_threshold": by_threshold}
    return found | {"sce": sce, "ace": ace, "tace": tace, "classes": np.stack(classes, axis=1)}


def ece_by_bins(log_odds: np.ndarray, correct: np.ndarray, where: np.ndarray) -> np.ndarray:
    kept = np.flatnonzero(where)
    top = Sorted(log_odds[kept], correct[kept] == 1, where[kept].astype(np.float64))
    gaps = [_gap(top.between(np.arange(bins + 1) / bins)) for bins in SWEPT_BINS]
    return np.array(gaps) / where.sum(dtype=np.float64)


def _gap(bins: np.ndarray) -> float:
    return np.abs(bins[1] - bins[2]).sum()


def _class_log_odds(logits: np.ndarray, top_odds: np.ndarray) -> Iterator[np.ndarray]:
    top, log_top = logits.max(-1), scipy.special.log_expit(top_odds)
    width = max(_BLOCK_ELEMENTS // len(logits), 16)
    for start in range(0, logits.shape[1], width):
        for column in np.ascontiguousarray(logits[:, start : start + width].T):
            log_probs = column - top + log_top
            yield np.where(
                column < top, log_probs - np.log1p(-np.minimum(np.exp(log_probs), 0.5)), top_odds
            )
