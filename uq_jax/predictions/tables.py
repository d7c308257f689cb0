"""csv, tsv, parquet and JSON Lines files as columns of numbers or of text."""

import csv
import dataclasses
import fnmatch
import functools
import json
import logging
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from uq_jax.errors import InputError
from uq_jax.predictions.table_layout import MISSING, find_layout

JSON_SUFFIXES = (".jsonl", ".ndjson")


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    """One column of a table.

    Attributes:
        name: Its heading, or None in a table without a header.
        position: Its place in the file, counted from 1.
        cells: `[N]` values as they were read, numbers or text.
        numbers: `[N]` floats, NaN for a cell that is not a number.
        has_gaps: Whether empty rows were skipped above the last one.
        absent: `[N]` bool, for an item of a column of lists: the rows whose list is too short.
    """

    name: str | None
    position: int
    cells: np.ndarray
    numbers: np.ndarray
    has_gaps: bool = False
    absent: np.ndarray | None = None

    def __str__(self) -> str:
        return f"column {self.name!r}" if self.name else f"column {self.position}"

    @functools.cached_property
    def is_text(self) -> bool:
        return self.cells.dtype.kind == "U" and bool(np.isnan(self.numbers).all())

    @functools.cached_property
    def is_discrete(self) -> bool:
        """Whether no cell is a fraction, as holds for ids and labels but hardly for scores."""
        numbers = self.numbers[~np.isnan(self.numbers)]
        is_whole = np.isfinite(numbers) & (numbers == np.round(numbers))
        return self.is_text or bool(len(numbers) and is_whole.all())

    @property
    def is_unique(self) -> bool:
        return len(np.unique(self.cells)) == len(self.cells)

    @property
    def counts_rows(self) -> bool:
        return self.numbers[0] in (0, 1) and bool((np.diff(self.numbers) == 1).all())


def read_table(path: Path, reserved: Collection[str] = ()) -> list[Column]:
    """The columns of a table, without its title, its empty rows and the `reserved` names."""
    readers = {".parquet": _read_parquet} | dict.fromkeys(JSON_SUFFIXES, _read_json_lines)
    try:
        columns = readers.get(path.suffix.lower(), _read_text)(path)
    except UnicodeDecodeError as error:
        raise InputError("it is not UTF-8 text. Save it in UTF-8.") from error
    return [column for column in columns if str(column.name).casefold() not in reserved] or columns


def select_columns(columns: list[Column], key: str) -> list[Column]:
    """The columns that `key` lists by name, by a pattern such as logit_*, or else by position."""
    names = [str(column.position) if column.name is None else column.name for column in columns]
    selected = []
    for pattern in [key] if key in names else key.split(","):
        matches = [pattern] if pattern in names else fnmatch.filter(names, pattern)
        # A column of lists or of objects has been spread over several.
        matches = matches or fnmatch.filter(names, f"{pattern}[_.]*")
        if not matches:
            raise InputError(f"it has no column {pattern!r}. Choose among {', '.join(names[:12])}.")
        selected += [column for column, name in zip(columns, names, strict=True) if name in matches]
    return list(dict.fromkeys(selected))


def _read_text(path: Path) -> list[Column]:
    import pandas as pd  # Slow to import, and most predictions are arrays.

    try:
        with path.open(encoding="utf-8-sig") as file, warnings.catch_warnings():
            layout = find_layout(file)
            file.seek(0)
            for _ in range(layout.skip):
                file.readline()
            # pandas would only warn as it drops the end of a first row that is too long.
            warnings.simplefilter("error", pd.errors.ParserWarning)
            frame = pd.read_csv(
                file,
                sep=r"\s+" if layout.separator == " " else layout.separator,
                decimal=layout.decimal,
                names=range(layout.width),
                index_col=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise InputError(
            f"its rows do not all have the same columns ({str(error).strip()}). Fix that row; "
            "lines are counted from the first row of data."
        ) from error

    filled = frame.notna().to_numpy()
    kept_rows = np.flatnonzero(filled.any(axis=1))
    if has_gaps := bool(kept_rows[-1] >= len(kept_rows)):
        logging.warning("%s: skipped empty rows, which is also how pandas writes NaN.", path)
    frame = frame.iloc[kept_rows]
    names = layout.header or [None] * layout.width
    if layout.header and len(names) != layout.width:
        raise InputError(f"its header has {len(names)} columns and its rows {layout.width}.")
    # An empty column between others stays: it may be a class whose scores are all NaN.
    used = np.flatnonzero(filled.any(axis=0))
    return [
        dataclasses.replace(
            _column(name, index + 1, frame[index], layout.decimal), has_gaps=has_gaps
        )
        for index, name in enumerate(names)
        if name or index in used or (name is None and used[0] < index < used[-1])
    ]


def _read_json_lines(path: Path) -> list[Column]:
    import pandas as pd

    records = []
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            try:
                records += [json.loads(line)] if line.strip() else []
            except (json.JSONDecodeError, RecursionError) as error:
                raise InputError(
                    f"line {number} is no JSON value ({getattr(error, 'msg', 'too deep')}). The "
                    "file may be cut off. It needs one whole record on each line."
                ) from error
    if all(isinstance(record, dict) for record in records):
        return _spread(pd.json_normalize(records))
    columns = _spread(pd.DataFrame({"": records}))
    return [dataclasses.replace(column, name=None) for column in columns]


def _read_parquet(path: Path) -> list[Column]:
    import pyarrow
    import pyarrow.parquet

    try:
        frame = pyarrow.parquet.read_table(path).to_pandas(ignore_metadata=True)
    except pyarrow.ArrowException as error:
        raise InputError(
            f"the file is cut off, or not parquet ({error}). Save or copy it again."
        ) from error
    return _spread(frame)


def _spread(frame: Any) -> list[Column]:
    """A column of lists becomes one for each item."""
    import pandas as pd

    if frame.empty:
        raise InputError("the table has no rows. Save it again.")
    columns = []
    for name, values in frame.items():
        is_object = values.dtype.kind == "O"
        lists = [c if isinstance(c, list | np.ndarray) else [] for c in values] if is_object else []
        if not (lengths := np.array(list(map(len, lists)))).any():
            columns.append(_column(str(name), len(columns) + 1, values, "."))
            continue
        width = lengths.max()
        rows = [[*cell, *[None] * (width - len(cell))] for cell in lists]
        for index, part in pd.DataFrame(rows).items():
            column = _column(f"{name}_{index}", len(columns) + 1, part, ".")
            columns.append(dataclasses.replace(column, absent=(lengths > 0) & (lengths <= index)))
    return columns


def _column(name: str | None, position: int, values: Any, decimal: str) -> Column:
    import pandas as pd

    if values.dtype.kind in "biuf":
        return Column(name, position, values.to_numpy(), values.to_numpy(np.float64))
    text = values.astype("string").fillna("").str.strip()
    plain = text.str.replace("−", "-")
    if decimal == ",":
        plain = plain.str.replace(".", " thousand ").str.replace(",", ".")
    numbers = pd.Series(pd.to_numeric(plain, errors="coerce")).to_numpy(np.float64, na_value=np.nan)
    if (~np.isnan(numbers) | text.str.lower().isin(["", *MISSING])).all():
        return Column(name, position, numbers, numbers)
    return Column(name, position, text.to_numpy(str), numbers)
