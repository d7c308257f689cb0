"""Results as pandas tables, which a notebook displays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from uq_jax.evaluation.bootstrap import Interval

_MEASUREMENT = ("metric", "value", "lower", "upper", "interval")


def as_table(results: Mapping[str, Any] | pd.DataFrame) -> pd.DataFrame:
    """A table to read, with a column for each score. An interval reads "value (lower to upper)".

    Args:
        results: Scores by name, with a value for each ensemble size or just one; such
            dictionaries by the names of models; or some rows of `load_results`.

    Example:
        >>> uq.as_table({"ours": {"ece": 0.25, "cll": uq.Interval(-0.5, -0.75, -0.25)}})
               ece                    cll
        ours  0.25  -0.5 (-0.75 to -0.25)
    """
    if isinstance(results, pd.DataFrame):
        return _from_rows(results)
    if results and all(isinstance(scores, Mapping) for scores in results.values()):
        tables = {name: as_table(scores) for name, scores in results.items()}
        table = pd.concat(tables)
        return table.droplevel(1) if len(table) == len(tables) else table
    columns = {}
    for name, score in results.items():
        if "_class_" in name:  # A score of pixels, whose axis is the classes and not the sizes.
            columns |= {f"{name}[{c}]": pd.Series([x]) for c, x in enumerate(_cells(score))}
        else:
            columns[name] = pd.Series(_cells(score))
    return pd.DataFrame(columns).rename(index=lambda row: row + 1).rename_axis("size")


def _from_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """What differs between the rows names the table's own."""
    settings = [name for name in rows if name not in _MEASUREMENT]
    index = [name for name in settings if len(rows[name].drop_duplicates()) > 1] or ["model"]
    cells = _cells(Interval(*rows[["value", "lower", "upper"]].to_numpy().T))
    table = rows.assign(value=cells).pivot(index=index, columns="metric", values="value")
    return table.reindex(columns=list(dict.fromkeys(rows["metric"]))).rename_axis(columns=None)


def _cells(score: Any) -> list[Any]:
    if not isinstance(score, Interval):
        return np.ravel(score).tolist()
    return [
        value if np.isnan(lower) else f"{value:.4g} ({lower:.4g} to {upper:.4g})"
        for value, lower, upper in zip(*(np.ravel(part).tolist() for part in score), strict=True)
    ]
