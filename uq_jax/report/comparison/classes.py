"""Reliability class by class: when a model says 99%, is it right 99% of the time?"""

import itertools
from collections.abc import Sequence
from operator import itemgetter

import numpy as np
import pandas as pd

from uq_jax import plots
from uq_jax.evaluation.assessment import Assessment
from uq_jax.evaluation.comparison import Comparison
from uq_jax.evaluation.diagnostics import CLASS_BINS, as_bins
from uq_jax.metrics.binning import Bins, accuracy_bounds, map_sums
from uq_jax.plots.style import as_text
from uq_jax.report.page import Block, Cell, Figure, Table
from uq_jax.report.panels import method_styles, panels

# Narrow at both ends, where a decision rests on the last per cent.
_BANDS = np.array([0, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 1])
_MAX_TABLE_CLASSES = 100
_MAX_DRAWN_CLASSES = 10


def class_table(comparison: Comparison, class_names: Sequence[str]) -> pd.DataFrame:
    """Every model, class and band that holds an example."""
    tables = []
    for name, model in comparison.models.items():
        bins = _merged(model, _BANDS)
        classes, bands = np.nonzero(bins.count)
        filled = map_sums(itemgetter((classes, bands)), bins)
        lower, upper = accuracy_bounds(filled)
        columns = {
            "model": name,
            "class": np.asarray(class_names)[classes],
            "above": _BANDS[bands],
            "up_to": _BANDS[bands + 1],
            "count": filled.count,
            "predicted": filled.confidence,
            "observed": filled.accuracy,
        }
        tables.append(pd.DataFrame(columns | {"lower": lower, "upper": upper}))
    return pd.concat(tables)


def class_section(comparison: Comparison, class_names: Sequence[str]) -> list[Block]:
    introduction = (
        "For each band of a class's raw probability: the mean probability that the model gave, "
        "how often it really was that class, the 95% Wilson interval of that, and the number of "
        "examples. An asterisk marks a prediction outside the interval; by chance, one in twenty "
        "is. class_reliability.csv has every row."
    )
    tables = [_band_table(name, model, class_names) for name, model in comparison.models.items()]
    if len(class_names) == 2:
        introduction += f" To read “99% not {class_names[1]}”, look at the bands up to 1%."
    return [_figure(comparison, class_names), introduction, *tables]


def _merged(model: Assessment, edges: np.ndarray) -> Bins:
    """The fine class bins `[C, B]`, added up between `edges`."""
    starts = np.rint(edges[:-1] * CLASS_BINS).astype(int)
    fine = as_bins(model.diagrams, "class")
    return map_sums(lambda sums: np.add.reduceat(sums, starts, axis=1), fine)._replace(edges=edges)


def _shown_classes(model: Assessment, limit: int) -> list[int]:
    """The positive class of a binary model; otherwise all, or the worst calibrated."""
    bins = _merged(model, np.linspace(0, 1, 11))
    if len(bins.count) == 2:
        return [1]
    return sorted(np.argsort(-np.abs(bins.hits - bins.probability).sum(1))[:limit].tolist())


def _band_table(name: str, model: Assessment, class_names: Sequence[str]) -> Table:
    bins, classes = _merged(model, _BANDS), _shown_classes(model, _MAX_TABLE_CLASSES)
    lower, upper = accuracy_bounds(bins)

    def cell(index: tuple[int, int]) -> Cell:
        count = bins.count[index]
        if count == 0:
            return Cell("–")
        said, was = bins.probability[index] / count, bins.hits[index] / count
        mark = "" if lower[index] - 1e-6 <= said <= upper[index] + 1e-6 else "*"
        detail = f"{100 * lower[index]:.2f}–{100 * upper[index]:.2f}, n={count:,}"
        return Cell(f"{100 * said:.2f} → {100 * was:.2f}{mark}", detail)

    bands = [f"{100 * low:g}–{100 * high:g}%" for low, high in itertools.pairwise(_BANDS)]
    header = [Cell("Class"), *(Cell(band, "said → was, %") for band in bands)]
    rows = [[Cell(class_names[c]), *(cell((c, b)) for b in range(len(bands)))] for c in classes]
    if len(class_names) == 2:
        return Table([Cell(name, "class"), *header[1:]], rows)
    part = f", its {len(classes)} worst classes" if len(classes) < len(class_names) else ""
    return Table(header, rows, folded=name + part)


def _figure(comparison: Comparison, class_names: Sequence[str]) -> Figure:
    binary = len(class_names) == 2
    names = list(comparison.models) if binary else comparison.ranked()[:1]
    drawn = [
        (n, c) for n in names for c in _shown_classes(comparison.models[n], _MAX_DRAWN_CLASSES)
    ]
    columns, styles = min(len(drawn), 5), method_styles(comparison.models)
    size = (2.1, 2.3) if columns > 2 else (3.2, 3.2)
    figure, axes = panels(-(-len(drawn) // columns), columns, size)
    for ax in axes.flat[len(drawn) :]:
        ax.set_visible(False)
    for ax, (name, index) in zip(axes.flat, drawn, strict=False):
        bins = _merged(comparison.models[name], np.linspace(0, 1, 11))
        bins = map_sums(itemgetter(index), bins)
        plots.reliability_diagram(bins, color=styles[name]["color"], ax=ax)
        ax.set(xlabel="Predicted", ylabel="Observed", xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        ax.set_title(as_text(name if binary else class_names[index]), fontsize="medium")
    if binary:
        subject = f"the positive class, {class_names[1]}"
    else:
        which = "each class" if len(drawn) == len(class_names) else "the worst calibrated classes"
        subject = f"{which} under {names[0]}"
    return Figure("class_reliability", figure, f"Raw probability against frequency for {subject}.")
