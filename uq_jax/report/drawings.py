"""Figures, and parts of figures, that several reports draw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from uq_jax import plots
from uq_jax.metrics import Bins
from uq_jax.plots.style import COLOURS, GUIDE, as_text, labelled_axes
from uq_jax.report.page import Figure
from uq_jax.report.panels import panels


def reliability(diagrams: dict[str, tuple[Bins, str]], caption: str, columns: int) -> Figure:
    """A reliability diagram over a confidence histogram, for each title's bins and colour."""
    rows = -(-len(diagrams) // columns)
    figure, axes = panels(2 * rows, columns, (2.6, 1.6), height_ratios=[3, 1] * rows)
    for ax in axes.flat:
        ax.set_visible(False)
    for index, (title, (bins, colour)) in enumerate(diagrams.items()):
        row, column = divmod(index, columns)
        above, below = axes[2 * row : 2 * row + 2, column]
        plots.reliability_diagram(bins, color=colour, ax=above)
        above.set(visible=True, xlabel="", xticks=[], yticks=[0, 0.5, 1])
        above.set_title(as_text(title), fontsize="medium")
        plots.confidence_histogram(bins, color=colour, ax=below)
        below.set(visible=True, ylabel="Share", ylim=(0, 1), xticks=[0, 0.5, 1], yticks=[0, 1])
    return Figure("reliability", figure, caption)


def draw_intervals(ax: Axes, places: Any, interval: Any, **style: Any) -> None:
    value, lower, upper = interval
    ax.plot(places, value, markersize=4, linewidth=1.2, **style)
    ax.vlines(places, lower, upper, color=style["color"], linewidth=1)


def draw_changes(
    ax: Axes, label: str, names: Sequence[str], intervals: Any, hollow: Any = False
) -> None:
    """A row for each name, with its value and bounds `[K, 3]` beside a line at 0."""
    labelled_axes(ax, label, "").axvline(0, **GUIDE)
    ax.locator_params("x", nbins=5)
    value, lower, upper = np.ma.masked_invalid(intervals).T
    places = range(len(names))
    ax.hlines(places, lower, upper, color=COLOURS[0])
    faces = np.where(np.broadcast_to(hollow, len(names)), "white", COLOURS[0])
    ax.scatter(value, places, 24, faces.tolist(), edgecolors=COLOURS[0], zorder=3)
    ax.set_yticks(places, names)
    ax.set_ylim(len(names) - 0.5, -0.5)
