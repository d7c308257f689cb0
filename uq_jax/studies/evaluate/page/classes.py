"""Reliability in bands of probability: when a model says 99%, is it right 99% of the time?"""

import itertools
from collections.abc import Sequence
from operator import itemgetter

import numpy as np
import pandas as pd

from uq_jax.evaluation.class_bands import BANDS, CLASS_EDGES, TENTHS
from uq_jax.evaluation.results import ScoreTable, diagram_of
from uq_jax.metrics.binning import Bins, accuracy_bounds, map_sums
from uq_jax.report.drawings import bins_of
from uq_jax.report.page import Block
from uq_jax.report.tables import Row, Table
from uq_jax.report.wording import Cell, percentage

_MOST_CLASSES, _MOST_MODELS = 5, 4
_LIKELY = BANDS[BANDS >= 0.5]
_KEY = (
    "A cell has the mean probability that the model gave, how often that came true, and the number "
    "of predictions. class_reliability.csv has every model and class, with 95% intervals."
)


def frame(results: ScoreTable, class_names: Sequence[str]) -> pd.DataFrame:
    """Every model, class and band that holds an example."""
    tables = []
    for name in results.models:
        bins = _bins(results, name, BANDS)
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


def of_all_classes(
    results: ScoreTable, rows: Sequence[Row], model: str, class_names: Sequence[str]
) -> list[Block]:
    """The likely predictions of a few rows, and those of `model` for its worst classes."""

    def pooled(name: str) -> Bins:
        return map_sums(lambda sums: sums.sum(0), _bins(results, name, _LIKELY))

    by_model = [[row.title, *_cells(pooled(row.model))] for row in _few(rows, model)]
    tenths, bins = _bins(results, model, TENTHS), _bins(results, model, _LIKELY)
    worst = np.argsort(-np.abs(tenths.hits - tenths.probability).sum(1))[:_MOST_CLASSES]
    by_class = [[Cell(class_names[int(c)]), *_cells(map_sums(itemgetter(c), bins))] for c in worst]
    corner = Cell(results.title(model), "its worst calibrated classes")
    header = _band_titles(_LIKELY)
    return [Table([Cell("Model"), *header], by_model), Table([corner, *header], by_class), _KEY]


def of_one_class(results: ScoreTable, rows: Sequence[Row], column: int, name: str) -> list[Block]:
    """Every band of one class's probability, for the first few rows."""
    rows = rows[:_MOST_MODELS]
    cells = [_cells(map_sums(itemgetter(column), _bins(results, x.model, BANDS))) for x in rows]
    header = [Cell(f"Probability of {name}"), *(row.title for row in rows)]
    return [Table(header, list(zip(_band_titles(BANDS), *cells, strict=True))), _KEY]


def when_ruled_out(results: ScoreTable, model: str, column: int) -> tuple[float, ...] | None:
    """How often a class that was given at most 1% was indeed absent, with Wilson's bounds."""
    bins = map_sums(itemgetter((column, 0)), _bins(results, model, np.array([0, 0.01, 1])))
    if not bins.count:
        return None
    lower, upper = accuracy_bounds(bins)
    return 1 - float(bins.accuracy), 1 - float(upper), 1 - float(lower)


def _few(rows: Sequence[Row], model: str) -> list[Row]:
    """That model's row, and then the first of the others."""
    return sorted(rows, key=lambda row: row.model != model)[:_MOST_MODELS]


def _bins(results: ScoreTable, model: str, edges: np.ndarray) -> Bins:
    """The fine bins of each class `[C, B]`, added up between `edges`."""
    fine, starts = (
        bins_of(diagram_of(results, model, "classes")),
        np.searchsorted(CLASS_EDGES, edges),
    )
    merged = map_sums(lambda sums: np.add.reduceat(sums, starts[:-1], axis=1), fine)
    return merged._replace(edges=edges)


def _band_titles(edges: np.ndarray) -> list[Cell]:
    return [Cell(f"{100 * low:g}–{100 * high:g}%") for low, high in itertools.pairwise(edges)]


def _cells(bins: Bins) -> list[Cell]:
    return [
        Cell(f"{percentage(said / count)} → {percentage(hits / count)}", f"of {count:,.0f}")
        if count
        else Cell("–")
        for count, hits, said in zip(bins.count, bins.hits, bins.probability, strict=True)
    ]
