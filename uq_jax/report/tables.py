"""Tables of scores, a column at a time, from the results table."""

import math
from collections.abc import Callable, Iterable, Mapping

import pandas as pd

from uq_jax.report.page import Cell, Table
from uq_jax.report.wording import HEADINGS, duration, number, number_cell

Bounded = tuple[float, float, float]
Scores = Mapping[str, Bounded]
Column = tuple[Cell, Callable[[Scores], Cell]]

MISSING = (math.nan,) * 3


def at_full_size(results: pd.DataFrame, by: str = "model") -> dict[str, dict[str, Bounded]]:
    """For each model, or each value of another column, its scores by name, and its `size`."""
    scores = {}
    for name, rows in results.groupby(by, sort=False):
        size = rows["size"].max()
        rows = rows[rows["size"] == size].set_index("metric")[["value", "lower", "upper"]]
        scores[name] = {metric: tuple(row) for metric, *row in rows.itertuples()} | {"size": size}
    return scores


def score_column(metric: str, heading: Cell | None = None, bounds: bool = True) -> Column:
    def cell(scores: Scores) -> Cell:
        bounded = scores.get(metric, MISSING)
        shown = metric.removesuffix("_noise_floor")
        return number_cell(shown, bounded) if bounds else Cell(number(shown, bounded[0]))

    return heading or HEADINGS[metric], cell


def table_of(
    scores: Mapping[str, Scores], names: Iterable[str], columns: list[Column], title: str = "Model"
) -> Table:
    rows = [[Cell(name), *(cell(scores[name]) for _, cell in columns)] for name in names]
    return Table([Cell(title), *(heading for heading, _ in columns)], rows)


def training_cost(scores: Scores) -> Cell:
    """Drawing the members, such as SWAG's batch-norm refresh, is paid once too."""
    if "train_seconds" not in scores:
        return Cell("–")
    seconds = scores["train_seconds"][0] + scores["draw_seconds"][0]
    return Cell(duration(seconds), f"{scores['train_epochs'][0]:.4g} epochs")


def running_cost(scores: Scores) -> Cell:
    return Cell(duration(scores["predict_seconds"][0]) if "predict_seconds" in scores else "–")
