"""The results table, which every study writes: one row for each number."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from uq_jax.errors import InputError
from uq_jax.store.atomic import atomic_path
from uq_jax.store.paths import local_path

COLUMNS = ("model", "size", "split", "calibrator", "metric", "value", "lower", "upper", "interval")
_DEFAULTS = {"size": 1, "split": "test", "calibrator": "none"}
_NUMBERS = ("size", "value", "lower", "upper")
# Users choose these, and one may look like a number.
_NAMES = (
    *("model", "baseline", "split", "family", "corruption", "class", "run", "label", "metric"),
    *("subgroup", "baseline_subgroup", "calibrator", "baseline_calibrator"),
)


# A spreadsheet runs a cell that starts like this as a formula, unless an apostrophe leads.
_FORMULA_START = r"^(?='*[=+\-@\t\r])"


Row = dict[str, Any]


def results_table(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """A study's own columns follow the common ones."""
    table = pd.DataFrame([_DEFAULTS | dict(row) for row in rows])
    table = table.reindex(columns=[*COLUMNS, *(name for name in table if name not in COLUMNS)])
    return table.astype(dict.fromkeys(_NUMBERS, float) | {"size": int})


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Any table, with users' text kept as text."""
    table = table.replace(_FORMULA_START, "'", regex=True)
    table = table.set_axis(table.columns.str.replace(_FORMULA_START, "'", regex=True), axis=1)
    with atomic_path(path) as partial:
        table.to_csv(partial, index=False, float_format="%.8g")


def load_results(workdir: str | os.PathLike[str]) -> pd.DataFrame:
    """A study's `results.csv`: a row for each number. `as_table` lays a selection of them out.

    Args:
        workdir: The study's work directory.

    Returns:
        A pandas table, with the columns that docs/formats.md lists.
    """
    return read_csv(local_path(workdir) / "results.csv")


def read_csv(path: Path) -> pd.DataFrame:
    """What `write_csv` wrote of results or of differences."""
    try:
        names: Any = dict.fromkeys(_NAMES, str)
        table = pd.read_csv(path, dtype=names, keep_default_na=False, na_values="")
        table = table.astype(dict.fromkeys(_NUMBERS[1:], float))
    except (OSError, ValueError, KeyError):
        raise InputError(f"{path} is missing or damaged. Run its study to the end first.") from None
    return table.replace(f"^'{_FORMULA_START[1:]}", "", regex=True)


def read_rows(path: Path) -> list[Row]:
    """Each row of such a file, without its empty cells."""
    rows: Any = read_csv(path).to_dict("records")
    return [{name: cell for name, cell in row.items() if not pd.isna(cell)} for row in rows]
