"""Reliability diagrams and confidence histograms, from `Bins`."""

from operator import itemgetter

import jax
import numpy as np
import scipy.special
from matplotlib.axes import Axes
from matplotlib.ticker import Locator, NullLocator

from uq_jax.errors import InputError
from uq_jax.metrics.binning import Bins, accuracy_bounds, map_sums
from uq_jax.plots.style import COLOURS, GUIDE, labelled_axes

_RAREST = 1e-6


def reliability_diagram(bins: Bins, *, color: str = COLOURS[0], ax: Axes | None = None) -> Axes:
    """Each bin's accuracy against its mean confidence, with a 95% Wilson interval.

    Below the diagonal the model is overconfident. An empty bin gets no bar.

    Args:
        bins: From `uq.metrics.reliability_bins`, or an accumulator.
        color: Any that matplotlib knows.
        ax: The default is the current axes.

    Returns:
        The axes.
    """
    ax = labelled_axes(ax, "Confidence", "Accuracy")
    bins = jax.device_get(bins)
    filled = bins.count > 0
    left, width = bins.edges[:-1][filled], np.diff(bins.edges)[filled]
    bins = map_sums(itemgetter(filled), bins)
    ax.bar(left, bins.accuracy, width, align="edge", color=color, alpha=0.25, edgecolor="white")
    ax.vlines(bins.confidence, *accuracy_bounds(bins), color=color, linewidth=1)
    ax.plot(bins.confidence, bins.accuracy, "o", color=color, markersize=3, clip_on=False)
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    return ax


def confidence_histogram(bins: Bins, *, color: str = COLOURS[0], ax: Axes | None = None) -> Axes:
    """The share of the examples in each bin.

    Args:
        bins: From `uq.metrics.reliability_bins`, or an accumulator.
        color: Any that matplotlib knows.
        ax: The default is the current axes.

    Returns:
        The axes.
    """
    ax = labelled_axes(ax, "Confidence", "Share of examples")
    count, edges = np.asarray(bins.count), np.asarray(bins.edges)
    ax.stairs(count / count.sum(), edges, fill=True, color=color, alpha=0.6)
    ax.set_xlim(0, 1)
    return ax


def risk_diagram(bins: Bins, *, color: str = COLOURS[0], ax: Axes | None = None) -> Axes:
    """A class's frequency against its probability, on axes of log-odds that suit a rare event.

    A bin in which it never happened, or always, is a triangle at the edge, with its Wilson bound.

    Args:
        bins: Of one class: `uq.metrics.class_reliability_bins(..., binning="mass")`. Of two
            classes' bins, the second is drawn.
        color: Any that matplotlib knows.
        ax: The default is the current axes.

    Returns:
        The axes.
    """
    ax = labelled_axes(ax, "Predicted", "Observed")
    bins = jax.device_get(bins)
    if bins.count.shape[:-1] not in ((), (2,)):
        raise InputError(f"bins has {len(bins.count)} classes. Give one: jax.tree.map it to x[c].")
    bins = map_sums(lambda sums: np.float64(sums[1] if sums.ndim > 1 else sums), bins)
    bins = map_sums(itemgetter(bins.count > 0), bins)
    lower, upper = accuracy_bounds(bins)
    predicted, observed = np.clip(bins.confidence, _RAREST, 1 - _RAREST), bins.accuracy
    shown = np.concatenate(
        [
            predicted,
            lower[observed > 0],
            upper[observed < 1],
            upper[observed == 0],
            lower[observed == 1],
        ]
    )
    odds = scipy.special.logit(np.clip(shown, _RAREST, 1 - _RAREST))
    limits = scipy.special.expit([odds.min() - 0.4, odds.max() + 0.4])
    ax.set(xscale="logit", yscale="logit")
    ax.vlines(
        predicted, np.maximum(lower, limits[0]), np.minimum(upper, limits[1]), color, linewidth=1
    )
    for marker, chosen in (
        ("v", observed == 0),
        ("o", (observed > 0) & (observed < 1)),
        ("^", observed == 1),
    ):
        ax.plot(
            predicted[chosen], observed[chosen].clip(*limits), marker, color=color, markersize=4
        )
    ax.plot([limits[0], limits[1]], [limits[0], limits[1]], **GUIDE)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(_RoundRisks())
        axis.set(major_formatter=lambda x, _: f"{100 * x:.6g}%", minor_locator=NullLocator())
    return ax


class _RoundRisks(Locator):
    """Ticks at round risks. They follow the view, which a panel on a shared axis may widen."""

    def __call__(self) -> list[float]:
        assert self.axis is not None
        return _ticks(*self.axis.get_view_interval())


def _ticks(low: float, high: float) -> list[float]:
    for steps in ((1, 2, 5), (1, 3), (1,)):
        rare = [step * 10.0**-power for power in range(1, 7) for step in steps]
        ticks = sorted(
            {round(x, 9) for x in (*rare, 0.5, *np.subtract(1, rare)) if low <= x <= high}
        )
        if len(ticks) <= 6:
            return ticks
    return ticks[:: -(-len(ticks) // 5)]
