"""Sums over equal-mass bins for each unit that was sampled: a row, or a group of rows."""

import numpy as np
import scipy.special

from uq_jax.metrics.binning import just_below


class UnitSums:
    """Examples `[N]` in float64, with weights of mean 1, and the bins that hold one."""

    def __init__(
        self,
        confidence: np.ndarray,
        correct: np.ndarray,
        weights: np.ndarray | None,
        groups: np.ndarray | None,
        num_bins: int,
        log_odds: np.ndarray | None = None,
    ) -> None:
        weights = np.ones(len(confidence)) if weights is None else np.asarray(weights, float)
        kept = weights != 0
        self.confidence = np.asarray(confidence, float)[kept]
        self.correct = np.asarray(correct, float)[kept]
        self.weights = weights[kept] / weights[kept].mean() if kept.any() else weights[kept]
        units = np.arange(len(kept)) if groups is None else np.asarray(groups)
        self.num_units, self.units = _renumbered(units[kept])
        self.is_grouped = self.num_units < len(self.units)
        self.can_be_scored = kept.any() and np.isfinite(self.gaps * self.weights).all()
        order = scipy.special.logit(self.confidence) if log_odds is None else log_odds[kept]
        bins = _mass_bins(order, self.weights, num_bins) if self.can_be_scored else []
        self.num_bins, self.bins = _renumbered(np.asarray(bins))

    @property
    def gaps(self) -> np.ndarray:
        return self.correct - self.confidence

    def by_bin(self, values: np.ndarray | float) -> np.ndarray:
        """Weighted sums `[B]`."""
        return np.bincount(self.bins, self.weights * values)

    def by_unit(self, values: np.ndarray | float) -> np.ndarray:
        """Weighted sums `[units, B]`."""
        cells, shape = self.units * self.num_bins + self.bins, (self.num_units, self.num_bins)
        return np.bincount(cells, self.weights * values, shape[0] * shape[1]).reshape(shape)

    def products(self, values: np.ndarray | float) -> np.ndarray:
        """`[B, B]`: the products of two bins' sums, added up over the units."""
        if not self.is_grouped:
            return np.diag(self.by_bin(self.weights * values**2))
        sums = self.by_unit(values)
        return sums.T @ sums

    def unseen_correlation(self) -> np.ndarray:
        """`[B]` from 0 to 1: how little the examples show of the correlation within a unit.

        A bin in which no unit errs looks free of noise, yet its errors may come a unit at a time.
        """
        hits, errors = (
            (self.by_unit(x) > 0).sum(0) if self.is_grouped else np.bincount(self.bins, x)
            for x in (self.correct, 1 - self.correct)
        )
        return 1 / (1 + np.minimum(hits, errors))


def _renumbered(ids: np.ndarray) -> tuple[int, np.ndarray]:
    distinct, numbers = np.unique(ids, return_inverse=True)
    return len(distinct), numbers


def _mass_bins(log_odds: np.ndarray, weights: np.ndarray, num_bins: int) -> np.ndarray:
    order = np.argsort(log_odds)
    running = np.cumsum(weights[order])
    ranks = np.searchsorted(running, np.arange(1, num_bins) / num_bins * running[-1] * (1 - 1e-12))
    return np.searchsorted(log_odds[order[ranks]], just_below(log_odds))
