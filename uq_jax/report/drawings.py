"""Figures, and parts of figures, that several reports draw."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from uq_jax import plots
from uq_jax.evaluation.estimate import Estimate, Interval
from uq_jax.evaluation.results import ScoreTable, decide, diagram_of, sizes_of
from uq_jax.evaluation.verdicts import UNDECIDED, Verdict
from uq_jax.metrics.binning import Bins, width_edges
from uq_jax.plots.style import GUIDE, Style, colour_of, labelled_axes
from uq_jax.report.lettering import as_text
from uq_jax.report.page import Figure
from uq_jax.report.panels import PAPER_WIDTH, panels
from uq_jax.report.tables import Column, Row, as_column, score_of, shown_as, standings_of
from uq_jax.report.wording import method_of, sentences, shortened

# In inches, the width of a figure that stands beside the table of the first screen.
FIRST_SCREEN_WIDTH = 5.4
_NEGLIGIBLE = 1e-4


def forest(
    results: ScoreTable,
    rows: Sequence[Row],
    columns: Iterable[Column | str],
    name: str = "differences",
    caption: str = "",
) -> Figure:
    """Each row's difference from a baseline, with the interval that decides its verdict.

    Args:
        results: Where the scores are.
        rows: A row without a `baseline` is set against its family's: the focus, or else the best.
        columns: A panel for each. The first line of a column's title is the panel's.
        name: Of the figure's files.
        caption: What to say before the words on how to read the marks.
    """
    scores = list(map(as_column, columns))
    width = max(FIRST_SCREEN_WIDTH, 1.8 + 1.7 * len(scores)) / len(scores)
    figure, (axes,) = panels(1, len(scores), (width, 1.0 + 0.26 * max(len(rows), 3)))
    titles = [as_text(shortened(row.title.text)) for row in rows]
    for ax, column in zip(axes, scores, strict=True):
        _draw_verdicts(ax, results, rows, column)
        is_first = ax.get_subplotspec().is_first_col()
        ax.set_yticks(range(len(rows)) if is_first else [], titles if is_first else [])
        ax.set_ylim(len(rows) - 0.5, -0.5)
    key = (
        "Paired differences, with the intervals that decide them. Further right is better, and a "
        "hollow mark is undecided."
    )
    return Figure(name, figure, sentences(caption, key))


def _draw_verdicts(ax: Axes, results: ScoreTable, rows: Sequence[Row], column: Column) -> None:
    metric, against = shown_as(results, column.metric), "baseline"
    unit = 100 if metric.percent else 1
    standings = standings_of(results, rows, column.metric, column.at)
    for place, (row, standing) in enumerate(zip(rows, standings, strict=True)):
        colour = _colour_of_row(row)
        if row.baseline and score_of(results, row, column.metric, column.at):
            verdict = decide(results, row.pair(row.baseline, column.metric, column.at))
        elif standing:
            verdict = standing.verdict
        else:
            continue
        if verdict is None:
            against = "focus" if results.focus else "best"
            ax.plot(0, place, "D", color=colour, markersize=5)
        else:
            _draw_verdict(ax, place, verdict, unit, colour)
    label = f"{metric.label or metric.name} − {against}{', points' if metric.percent else ''}"
    labelled_axes(ax, as_text(label), "").axvline(0, **GUIDE)
    ax.set_title(as_text(column.title.text) if column.title else "", fontsize="medium")
    ax.spines["left"].set_visible(False)
    ax.tick_params("y", length=0)
    ax.margins(x=0.08)
    left, right = ax.get_xlim()
    if right - left < unit * _NEGLIGIBLE:  # Copies of one model differ only by rounding.
        ax.set_xlim(-unit * _NEGLIGIBLE, unit * _NEGLIGIBLE)
    ax.locator_params("x", nbins=2 if PAPER_WIDTH.get() else 3)
    if not metric.higher_is_better:
        ax.invert_xaxis()


def _colour_of_row(row: Row) -> str:
    calibrator = str(row.at.get("calibrator", "none"))
    return colour_of(method_of(row.model) if calibrator == "none" else calibrator)


def _draw_verdict(ax: Axes, place: int, verdict: Verdict, unit: float, colour: str) -> None:
    value, lower, upper = (unit * part for part in verdict.difference)
    face = "white" if verdict.word == UNDECIDED else colour
    line = {"color": colour, "marker": "o", "markersize": 5, "markerfacecolor": face}
    ax.plot([lower, value, upper], [place] * 3, markevery=[1], **line)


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
    rows = math.ceil(len(diagrams) / columns)
    figure, axes = panels(2 * rows, columns, (2.6, 1.6), heights=[4, 1] * rows)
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
    way = "a model is overconfident" if names[0] == "Confidence" else "a probability is too high"
    key = f"Below the diagonal, {way}. Lines are 95% Wilson intervals, for independent examples."
    return Figure("reliability", figure, sentences(caption, key))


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
