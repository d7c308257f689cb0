"""Reliability class by class: when a model says 99%, is it right 99% of the time?"""

import itertools
from collections.abc import Sequence
from operator import itemgetter

import numpy as np
import pandas as pd

from uq_jax import plots
from uq_jax.evaluation.class_bands import BANDS, CLASS_EDGES, TENTHS
from uq_jax.evaluation.results import ScoreTable, diagram_of, ranked
from uq_jax.metrics.binning import Bins, accuracy_bounds, map_sums
from uq_jax.report.drawings import bins_of
from uq_jax.report.lettering import as_text
from uq_jax.report.page import Block, Figure
from uq_jax.report.panels import method_styles, wrapped_panels
from uq_jax.report.tables import Table, formatted, row, table
from uq_jax.report.wording import Cell, label

_MAX_CLASSES = 10


def class_table(results: ScoreTable, class_names: Sequence[str]) -> pd.DataFrame:
    """Every model, class and band that holds an example."""
    tables = []
    for name, model in _fine(results).items():
        bins = _merged(model, BANDS)
        classes, bands = np.nonzero(bins.count)
        filled = map_sums(itemgetter((classes, bands)), bins)
        lower, upper = accuracy_bounds(filled)
        columns = {
            "model": name,
            "class": np.asarray(class_names)[classes],
            "above": BANDS[bands],
            "up_to": BANDS[bands + 1],
            "count": filled.count,
            "predicted": filled.confidence,
            "observed": filled.accuracy,
        }
        tables.append(pd.DataFrame(columns | {"lower": lower, "upper": upper}))
    return pd.concat(tables)


def class_section(results: ScoreTable, class_names: Sequence[str]) -> list[Block]:
    introduction = (
        "For each band of a class's raw probability: the mean probability that the model gave, "
        "how often it really was that class, the 95% Wilson interval of that, and the number of "
        "examples, taken as independent. An asterisk marks a prediction outside the interval; "
        "by chance, one in twenty "
        "is. class_reliability.csv has every row."
    )
    tables = [
        _band_table(label(name), model, class_names) for name, model in _fine(results).items()
    ]
    if len(class_names) == 2:
        introduction += f" To read “99% not {class_names[1]}”, look at the bands up to 1%."
    return [_figure(results, class_names), introduction, *tables]


def positive_section(results: ScoreTable, class_names: Sequence[str]) -> list[Block]:
    styles = method_styles(results.models)
    figure, axes = wrapped_panels(len(styles), min(len(styles), 3), (3.4, 3.4), shared=True)
    for ax, (name, style) in zip(axes, styles.items(), strict=True):
        bins = bins_of(diagram_of(results, name, "positive"))
        plots.risk_diagram(bins, color=style["color"], ax=ax)
        ax.set_title(as_text(label(name)), fontsize="medium")
    caption = (
        f"Raw probability against frequency for {class_names[1]}, in ten bins of equal counts, "
        "with 95% Wilson intervals. The axes are in log-odds, which spread out rare events. A "
        "triangle is a bin in which it never happened, or always."
    )
    columns = [
        formatted("calibration_slope", Cell("Slope", "best at 1"), "{:.2f}"),
        formatted("calibration_intercept", Cell("Intercept", "best at 0"), "{:+.2f}"),
    ]
    note = (
        "A slope under 1 means that the probabilities are too extreme, and an intercept under 0 "
        "that they are too high on the whole. A temperature corrects only the slope; Platt scaling "
        "corrects both."
    )
    fits = table(results, map(row, ranked(results)), columns)
    return [Figure("positive_class", figure, caption), fits, note]


def _fine(results: ScoreTable) -> dict[str, Bins]:
    return {name: bins_of(diagram_of(results, name, "classes")) for name in results.models}


def _merged(model: Bins, edges: np.ndarray) -> Bins:
    """The fine class bins `[C, B]`, added up between `edges`."""
    starts = np.searchsorted(CLASS_EDGES, edges[:-1])
    return map_sums(lambda sums: np.add.reduceat(sums, starts, axis=1), model)._replace(edges=edges)


def _shown_classes(model: Bins, limit: int) -> list[int]:
    """The positive class of a binary model; otherwise all, or the worst calibrated."""
    bins = _merged(model, TENTHS)
    if len(bins.count) == 2:
        return [1]
    return sorted(np.argsort(-np.abs(bins.hits - bins.probability).sum(1))[:limit].tolist())


def _band_table(name: str, model: Bins, class_names: Sequence[str]) -> Table:
    bins, classes = _merged(model, BANDS), _shown_classes(model, _MAX_CLASSES)
    lower, upper = accuracy_bounds(bins)

    def cell(index: tuple[int, int]) -> Cell:
        count = bins.count[index]
        if count == 0:
            return Cell("–")
        said, was = bins.probability[index] / count, bins.hits[index] / count
        mark = "" if lower[index] - 1e-6 <= said <= upper[index] + 1e-6 else "*"
        detail = f"{100 * lower[index]:.2f}–{100 * upper[index]:.2f}, n={count:,.0f}"
        return Cell(f"{100 * said:.2f} → {100 * was:.2f}{mark}", detail)

    bands = [f"{100 * low:g}–{100 * high:g}%" for low, high in itertools.pairwise(BANDS)]
    header = [Cell("Class"), *(Cell(band, "said → was, %") for band in bands)]
    rows = [[Cell(class_names[c]), *(cell((c, b)) for b in range(len(bands)))] for c in classes]
    is_cut = len(class_names) > _MAX_CLASSES
    return Table(header, rows, folded=name + f", its {len(classes)} worst classes" * is_cut)


def _figure(results: ScoreTable, class_names: Sequence[str]) -> Figure:
    binary = len(class_names) == 2
    names = results.models if binary else ranked(results)[:1]
    fine = _fine(results)
    drawn = [(n, c) for n in names for c in _shown_classes(fine[n], _MAX_CLASSES)]
    columns, styles = min(len(drawn), 5), method_styles(results.models)
    size = (2.1, 2.3) if columns > 2 else (3.2, 3.2)
    figure, axes = wrapped_panels(len(drawn), columns, size)
    for ax, (name, index) in zip(axes, drawn, strict=True):
        bins = _merged(fine[name], TENTHS)
        bins = map_sums(itemgetter(index), bins)
        plots.reliability_diagram(bins, color=styles[name]["color"], ax=ax)
        ax.set(xlabel="Predicted", ylabel="Observed", xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        ax.set_title(as_text(label(name) if binary else class_names[index]), fontsize="medium")
    if binary:
        shown = f"the positive class, {class_names[1]}"
    else:
        which = "each class" if len(drawn) == len(class_names) else "the worst calibrated classes"
        shown = f"{which} under {label(names[0])}"
    return Figure("class_reliability", figure, f"Raw probability against frequency for {shown}.")
