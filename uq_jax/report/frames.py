"""Results as pandas tables, which a notebook displays."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from uq_jax.evaluation import results as core
from uq_jax.evaluation.estimate import Estimate, Interval
from uq_jax.evaluation.results import Entry, Pair, ScoreTable
from uq_jax.store.csv_files import Row, results_table

_MEASUREMENT = ("metric", "value", "lower", "upper", "interval")
_JOINT = ("joint_lower", "joint_upper", "verdict")


def results_frame(results: ScoreTable, own: Mapping[str, str]) -> pd.DataFrame:
    """`own` has the dtypes of the study's columns that are there even when empty."""
    table = results_table(row for entry in results.entries for row in _entry_rows(results, entry))
    return table.reindex(columns=[*(c for c in table if c not in own), *own]).astype(dict(own))


def differences_frame(
    results: ScoreTable, pairs: Iterable[Pair], first: Iterable[str]
) -> pd.DataFrame:
    """A pair that is `at` every size gets a row for each, and no verdict."""
    rows = []
    for pair in pairs:
        gap = core.difference(results, pair)
        own = {**pair.at, **{f"baseline_{name}": value for name, value in pair.against.items()}}
        own |= {"model": pair.model, "baseline": pair.baseline, "metric": pair.metric}
        if core.metric_of(results, pair.metric).ranks and not np.ndim(gap.value):
            verdict = core.decide(results, pair)
            _, lower, upper = verdict.difference
            own |= {"joint_lower": lower, "joint_upper": upper, "verdict": verdict.word}
        rows += _rows(gap, own)
    table, first = pd.DataFrame(rows), [*first, *_MEASUREMENT]
    rest = [name for name in table if name not in (*first, *_JOINT)]
    return table.reindex(columns=[*first, *rest, *_JOINT])


def _entry_rows(results: ScoreTable, entry: Entry) -> Iterator[Row]:
    estimate = core.limited(results, entry.metric, entry.estimate)
    rows = _rows(estimate, {"model": entry.model, "metric": entry.metric, **entry.at})
    yield from rows
    if estimate.num_runs and (isinstance(entry.at.get("size"), tuple) or len(rows) == 1):
        place = {name: value for name, value in rows[-1].items() if name not in _MEASUREMENT}
        deviation = np.ravel(estimate.std)[-1]
        yield place | {"metric": f"{entry.metric}_sd_over_repeats", "value": deviation}


def _rows(estimate: Estimate, place: Row) -> list[Row]:
    axes = {name: points for name, points in place.items() if isinstance(points, tuple)}
    covers, rows = estimate.covers, []
    for index, (value, lower, upper) in enumerate(zip(*map(np.ravel, estimate), strict=True)):
        is_explained = not np.isnan(lower) or covers.startswith("no interval")
        measured = {
            "value": value,
            "lower": lower,
            "upper": upper,
            "interval": covers if is_explained else None,
        }
        rows.append(place | {name: points[index] for name, points in axes.items()} | measured)
    return rows


def as_table(results: Mapping[str, Any] | pd.DataFrame) -> pd.DataFrame:
    """A table to read, with a column for each score. An interval reads "value (lower to upper)".

    Args:
        results: Scores by name, with a value for each ensemble size or just one; such
            dictionaries by the names of models; or some rows of `load_results`.

    Returns:
        A pandas table, which a notebook displays.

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
    """The index is made of those columns whose values differ between the rows."""
    settings = [name for name in rows if name not in _MEASUREMENT]
    index = [name for name in settings if len(rows[name].drop_duplicates()) > 1] or ["model"]
    cells = _cells(Interval(*rows[["value", "lower", "upper"]].to_numpy().T))
    table = rows.assign(value=cells).pivot(index=index, columns="metric", values="value")
    return table.reindex(columns=list(dict.fromkeys(rows["metric"]))).rename_axis(columns=None)


def _cells(score: object) -> list[float | str]:
    if not isinstance(score, Interval | Estimate):
        return np.asarray(score).ravel().tolist()
    return [
        value if np.isnan(lower) else f"{value:.4g} ({lower:.4g} to {upper:.4g})"
        for value, lower, upper in zip(*(np.ravel(part).tolist() for part in score), strict=True)
    ]
