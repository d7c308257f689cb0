"""Scores against ensemble size, and accuracy against what is rejected.

Further keywords, such as `label` and `color`, go to `Axes.plot`. Call again to add a model.
"""

from typing import Any

import numpy as np
from jax.typing import ArrayLike
from matplotlib.axes import Axes
from matplotlib.ticker import FixedFormatter, FixedLocator, MaxNLocator

from uq_jax.evaluation.estimate import Estimate, Interval
from uq_jax.plots.style import labelled_axes


def size_curve(
    values: ArrayLike | Interval | Estimate,
    *,
    ylabel: str = "Calibrated log-likelihood",
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """One score `[M]` of `ensemble_curve` against ensemble size.

    Args:
        values: `[M]`. An `Interval` gets its band, and so does a curve of `Results`.
        ylabel: The score's name.
        ax: The default is the current axes.
        **line: For `Axes.plot`, such as `label` and `color`.

    Returns:
        The axes.
    """
    ax = labelled_axes(ax, "Ensemble size", ylabel)
    values = values.interval() if isinstance(values, Estimate) else values
    centre = np.asarray(values.value if isinstance(values, Interval) else values)
    sizes = np.arange(1, len(centre) + 1)
    defaults = {
        "marker": "o",
        "markersize": 4,
        "markevery": max(int(np.isfinite(centre).sum()) // 16, 1),
    }
    (drawn,) = ax.plot(sizes, centre, **defaults | line)
    if isinstance(values, Interval):
        colour = drawn.get_color()
        if np.isfinite(centre).sum() == 1:
            ax.vlines(sizes, values.lower, values.upper, color=colour, alpha=0.4)
        ax.fill_between(sizes, values.lower, values.upper, color=colour, alpha=0.15, linewidth=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return ax


def dee_curve(
    dee: ArrayLike | Interval | Estimate,
    reference_size: int,
    *,
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """The deep ensemble equivalent against ensemble size.

    A value beyond a reference of `reference_size` networks sits on a top row marked "> L".

    Args:
        dee: `[M]`, with or without its bounds.
        reference_size: L, the size of the deep ensemble.
        ax: The default is the current axes.
        **line: For `Axes.plot`, such as `label` and `color`.

    Returns:
        The axes.
    """
    dee = dee.interval() if isinstance(dee, Estimate) else dee
    beyond = reference_size + max(0.12 * (reference_size - 1), 0.25)
    capped = np.minimum(np.asarray(dee), beyond)
    capped = Interval(*capped) if isinstance(dee, Interval) else capped
    ax = size_curve(capped, ylabel="Deep ensemble equivalent", ax=ax, **line)
    ticks = MaxNLocator(6, integer=True).tick_values(1, max(reference_size, 2))
    ticks = [1, *(int(tick) for tick in ticks if 1 < tick <= reference_size)]
    names = ["≤ 1", *map(str, ticks[1:]), f"> {reference_size}"]
    # Ticks must not stretch the axis when every method is worth only a few networks.
    ax.yaxis.set_major_locator(FixedLocator([*ticks, beyond]))
    ax.yaxis.set_major_formatter(FixedFormatter(names))
    return ax


def accuracy_rejection(
    rejected: ArrayLike, accuracy: ArrayLike, *, ax: Axes | None = None, **line: Any
) -> Axes:
    """Accuracy as the least confident examples are rejected.

    Args:
        rejected: The shares from `uq.metrics.accuracy_rejection_curve`.
        accuracy: Its accuracies.
        ax: The default is the current axes.
        **line: For `Axes.plot`, such as `label` and `color`.

    Returns:
        The axes.
    """
    ax = labelled_axes(ax, "Share rejected", "Accuracy of the rest")
    ax.plot(np.asarray(rejected), np.asarray(accuracy), **line)
    return ax


def accuracy_confidence(
    thresholds: ArrayLike,
    accuracy: ArrayLike,
    count: ArrayLike,
    *,
    min_count: int = 10,
    ax: Axes | None = None,
    **line: Any,
) -> Axes:
    """The accuracy of the examples that are at least as confident as a threshold.

    Args:
        thresholds: From `uq.metrics.accuracy_confidence_curve`.
        accuracy: Its accuracies.
        count: Its counts.
        min_count: Points with fewer examples are left out.
        ax: The default is the current axes.
        **line: For `Axes.plot`, such as `label` and `color`.

    Returns:
        The axes.
    """
    ax = labelled_axes(ax, "Confidence threshold", "Accuracy above the threshold")
    ax.plot(
        np.asarray(thresholds), np.where(np.asarray(count) >= min_count, accuracy, np.nan), **line
    )
    return ax
