"""Figures, and parts of figures, that several reports draw."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from uq_jax import plots
from uq_jax.evaluation.estimate import Estimate, Interval
from uq_jax.evaluation.results import ScoreTable, diagram_of, sizes_of
from uq_jax.metrics.binning import Bins, width_edges
from uq_jax.plots.style import COLOURS, GUIDE, Style, labelled_axes
from uq_jax.report.lettering import as_text
from uq_jax.report.page import Figure
from uq_jax.report.panels import panels


class Diagram(NamedTuple):
    bins: Bins
    ece: Estimate
    colour: str


def bins_of(sums: Estimate) -> Bins:
    count, hits, probability = sums.value
    return Bins(count, hits, probability, width_edges(count.shape[-1]))


def diagram(results: ScoreTable, model: str, scaled: bool, colour: str, **at: object) -> Diagram:
    sums = diagram_of(results, model, "scaled" if scaled else "raw", **at)
    ece = results.get(model, "calibrated_ece" if scaled else "ece", None, **at)
    return Diagram(bins_of(sums), ece, colour)


def reliability(
    diagrams: Mapping[str, Diagram],
    caption: str,
    columns: int,
    names: tuple[str, str] = ("Confidence", "Accuracy"),
) -> Figure:
    """For each title, a reliability diagram over a confidence histogram."""
    rows = -(-len(diagrams) // columns)
    figure, axes = panels(2 * rows, columns, (2.6, 1.6), heights=[3, 1] * rows)
    for ax in axes.flat:
        ax.set_visible(False)
    for index, (title, (bins, ece, colour)) in enumerate(diagrams.items()):
        row, column = divmod(index, columns)
        above, below = axes[2 * row : 2 * row + 2, column]
        plots.reliability_diagram(bins, color=colour, ax=above)
        above.set(visible=True, xlabel="", ylabel=names[1], xticks=[], yticks=[0, 0.5, 1])
        above.set_title(as_text(title), fontsize="medium")
        corner(above, f"ECE {float(ece):.2%}")
        plots.confidence_histogram(bins, color=colour, ax=below)
        below.set(visible=True, xlabel=names[0], ylabel="Share")
        below.set(ylim=(0, 1), xticks=[0, 0.5, 1], yticks=[0, 1])
    text = (
        "Reliability diagrams over confidence histograms. The 95% Wilson intervals take the "
        "examples as independent."
    )
    way = "is overconfident" if names[0] == "Confidence" else "a probability is too high"
    return Figure("reliability", figure, f"{text} Below the diagonal {way}. {caption}")


def corner(ax: Axes, text: str) -> None:
    ground = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
    ax.text(0.04, 0.97, text, transform=ax.transAxes, va="top", bbox=ground)


def from_size_one(results: ScoreTable, model: str, curve: Estimate) -> Interval:
    """With a gap at the sizes that a model lacks, as one whose members train together does."""
    lacking = sizes_of(results, model)[0] - 1
    return Interval._make(np.pad(part, (lacking, 0), constant_values=np.nan) for part in curve)


def stacked(estimates: Iterable[Estimate], unit: float = 1) -> np.ndarray:
    """`[3, K]`: the values, the lower bounds and the upper ones."""
    return unit * np.reshape([tuple(estimate) for estimate in estimates], (-1, 3)).T


def draw_intervals(
    ax: Axes, places: ArrayLike, interval: Iterable[ArrayLike], style: Style
) -> None:
    value, lower, upper = interval
    ax.plot(places, value, markersize=4, linewidth=1.2, **style)
    ax.vlines(places, lower, upper, color=style["color"], linewidth=1)


def draw_changes(
    ax: Axes, label: str, names: Sequence[str], intervals: np.ndarray, hollow: ArrayLike = False
) -> None:
    """A row for each name, with its value and bounds `[3, K]` beside a line at 0."""
    labelled_axes(ax, label, "").axvline(0, **GUIDE)
    ax.locator_params("x", nbins=5)
    value, lower, upper = np.ma.masked_invalid(intervals)
    places = range(len(names))
    ax.hlines(places, lower, upper, color=COLOURS[0])
    faces = np.where(np.broadcast_to(hollow, len(names)), "white", COLOURS[0])
    ax.scatter(value, places, 24, faces.tolist(), edgecolors=COLOURS[0], zorder=3)
    ax.set_yticks(places, list(map(as_text, names)))
    ax.set_ylim(len(names) - 0.5, -0.5)
