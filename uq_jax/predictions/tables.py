"""csv, tsv, parquet and JSON files, and DataFrames, as columns of numbers or of text."""

import dataclasses
import fnmatch
import functools
import itertools
import json
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from uq_jax.errors import InputError
from uq_jax.predictions import harness
from uq_jax.predictions.table_layout import IDENTIFIER, MISSING, find_layout

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
# How pandas writes a list or an array of numbers into one cell.
_LIST_OF_NUMBERS = re.compile(r"\[(?:[-+\d\s.,e]|inf)*\d(?:[-+\s.,]|inf)*\]")


@dataclasses.dataclass(frozen=True, eq=False)
class InputColumn:
    """One column of a table.

    Attributes:
        name: Its heading, or None in a table without a header.
        position: Its place in the file, counted from 1.
        cells: `[N]` numbers, or else Python strings.
        numbers: `[N]` floats, NaN for a cell that is not a number.
        absent: `[N]` bool, for an item of a column of lists: the rows whose list is too short.
    """

    name: str | None
    position: int
    cells: np.ndarray
    numbers: np.ndarray
    absent: np.ndarray | None = None

    def __str__(self) -> str:
        if self.name == "" and self.position == 1:
            return "the index"
        return f"column {self.name!r}" if self.name else f"column {self.position}"

    @functools.cached_property
    def is_text(self) -> bool:
        """Whether most cells are words. A few words among numbers are mistakes."""
        if self.cells.dtype.kind != "O":
            return False
        return 2 * np.isfinite(self.numbers).sum() < (self.cells != "").sum()

    @functools.cached_property
    def is_discrete(self) -> bool:
        """Whether no cell is a fraction, as holds for ids and labels but hardly for scores."""
        numbers = self.numbers[~np.isnan(self.numbers)]
        is_whole = np.isfinite(numbers) & (numbers == np.round(numbers))
        return self.is_text or bool(len(numbers) and is_whole.all())

    @functools.cached_property
    def distinct(self) -> int:
        """The number of different cells."""
        return len(set(self.cells.tolist()))

    @property
    def is_unique(self) -> bool:
        return self.distinct == len(self.cells)

    @functools.cached_property
    def counts_rows(self) -> bool:
        return self.numbers[0] in (0, 1) and bool((np.diff(self.numbers) == 1).all())

    def take(self, rows: np.ndarray | slice) -> "InputColumn":
        return InputColumn(self.name, self.position, self.cells[rows], self.numbers[rows])

    def without_header(self) -> "InputColumn":
        """For a column whose first cell has turned out to be its heading."""
        name, rest = str(self.cells[0]).removesuffix(".0"), self.take(slice(1, None))
        cells = rest.cells if np.isnan(rest.numbers).any() else rest.numbers
        return InputColumn(name, self.position, cells, rest.numbers)


class InputTable(NamedTuple):
    """`has_gaps` says that empty rows were skipped, so that later rows have moved up."""

    columns: list[InputColumn]
    has_gaps: bool = False


def read_table(path: Path, heading: str | None = None) -> InputTable:
    """A file's table, without its title and its empty rows. It may have a column `heading`."""
    try:
        if path.suffix.lower() == ".parquet":
            return InputTable(_read_parquet(path))
        if path.suffix.lower() in JSON_SUFFIXES:
            return InputTable(_read_json(path))
        return _read_text(path, heading)
    except UnicodeDecodeError as error:
        raise InputError("it is not UTF-8 text. Save it in UTF-8.") from error


def is_frame(data: object) -> bool:
    """Whether it is a pandas DataFrame or Series. pandas is slow to import, so it is not asked."""
    return hasattr(data, "iloc") and hasattr(data, "index")


def frame_table(frame: Any) -> InputTable:
    """The index comes first, as in the file that `to_csv` would write."""
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    parts = [(level.name or "", level.to_series()) for level in levels]
    if frame.ndim == 1:
        parts.append(("values" if frame.name is None else frame.name, frame))
    else:
        parts += frame.items()
    return InputTable(_spread(parts))


def array_column(name: str | None, position: int, values: np.ndarray) -> InputColumn:
    if values.dtype.kind in "biuf":
        return InputColumn(name, position, values, values.astype(np.float64))
    return InputColumn(
        name, position, values.astype(str).astype(object), np.full(len(values), np.nan)
    )


def select_columns(columns: Sequence[InputColumn], key: str) -> list[InputColumn]:
    """The columns that `key` lists by name, by a pattern such as logit_*, or else by position."""
    names = [str(column.position) if column.name is None else column.name for column in columns]
    selected = []
    for pattern in [key] if key in names else key.split(","):
        matches = [pattern] if pattern in names else fnmatch.filter(names, pattern)
        matches = matches or [name for name in names if name.casefold() == pattern.casefold()]
        # A column of lists or of objects has been spread over several.
        matches = matches or fnmatch.filter(names, f"{pattern}[_.]*")
        if not matches:
            raise InputError(f"it has no column {pattern!r}. Choose among {', '.join(names[:12])}.")
        selected += [column for column, name in zip(columns, names, strict=True) if name in matches]
    return list(dict.fromkeys(selected))


def _read_text(path: Path, heading: str | None) -> InputTable:
    import pandas as pd  # Slow to import, and most predictions are arrays.

    try:
        with path.open(encoding="utf-8-sig") as file, warnings.catch_warnings():
            layout = find_layout(file, heading)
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
                dtype=dict.fromkeys(layout.identifiers, str),
                index_col=False,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                low_memory=False,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise InputError(
            f"its rows do not all have the same columns ({str(error).strip()}). Fix that row; "
            "lines are counted from the first row of data."
        ) from error

    filled = frame.notna().to_numpy()
    kept_rows = np.flatnonzero(filled.any(axis=1))
    frame = frame.iloc[kept_rows]
    names = layout.header or [None] * layout.width
    if len(names) != layout.width:
        raise InputError(f"its header has {len(names)} columns and its rows {layout.width}.")
    # An empty column between others stays: it may be a class whose scores are all NaN.
    used = np.flatnonzero(filled.any(axis=0))
    parts = [
        (name, frame[index])
        for index, name in enumerate(names)
        if name or index in used or (name is None and used[0] < index < used[-1])
    ]
    return InputTable(_spread(parts, layout.decimal), has_gaps=kept_rows[-1] >= len(kept_rows))


def _read_json(path: Path) -> list[InputColumn]:
    import pandas as pd

    text = path.read_text(encoding="utf-8-sig")
    if re.match(r"\s*\[\s*[\[{]", text):  # One list of all the records.
        records = _parse_json(text, 1)
    else:
        lines = enumerate(text.split("\n"), 1)
        records = [_parse_json(line, number) for number, line in lines if line.strip()]
    if not records or not all(isinstance(record, dict) for record in records):
        return _spread([(None, pd.Series(records))])
    if harness.is_sample_log(records):
        records = harness.as_records(records)
    return _spread(list(pd.json_normalize(records).items()))


def _parse_json(text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(
            f"line {first_line + getattr(error, 'lineno', 1) - 1} is no JSON value "
            f"({getattr(error, 'msg', 'too deep')}). The file may be cut off. It needs one whole "
            "record on each line, or one list of all."
        ) from error


def _read_parquet(path: Path) -> list[InputColumn]:
    import pyarrow
    import pyarrow.parquet

    try:
        frame = pyarrow.parquet.read_table(path).to_pandas(ignore_metadata=True)
    except pyarrow.ArrowException as error:
        raise InputError(
            f"the file is cut off, or not parquet ({error}). Save or copy it again."
        ) from error
    return _spread(list(frame.items()))


def _spread(parts: Sequence[tuple[Any, Any]], decimal: str = ".") -> list[InputColumn]:
    """Named Series as columns. A Series of lists becomes a column for each item."""
    import pandas as pd

    if not parts or parts[0][1].empty:
        raise InputError("the table has no rows. Save it again.")
    columns = []
    for name, values in parts:
        name, lists = None if name is None else normalize("NFC", str(name)), _lists(values)
        if not (lengths := np.array(list(map(len, lists)))).any():
            columns.append(_column(name, len(columns) + 1, values, decimal))
            continue
        for index, items in enumerate(map(pd.Series, itertools.zip_longest(*lists))):
            column = _column(name and f"{name}_{index}", len(columns) + 1, items, ".")
            columns.append(dataclasses.replace(column, absent=(lengths > 0) & (lengths <= index)))
    return columns


def _lists(values: Any) -> list[Any]:
    """Each cell as a list, which is empty if the cell holds none."""
    if values.dtype.kind != "O":
        return []
    if all(isinstance(x, str) and _LIST_OF_NUMBERS.fullmatch(x) for x in values):
        return [cell[1:-1].replace(",", " ").split() for cell in values]
    return [cell if isinstance(cell, list | tuple | np.ndarray) else () for cell in values]


def _column(name: str | None, position: int, values: Any, decimal: str) -> InputColumn:
    import pandas as pd

    if values.dtype.kind in "biuf":
        numbers = values.to_numpy(np.float64, na_value=np.nan)
        return InputColumn(
            name, position, numbers if values.hasnans else values.to_numpy(), numbers
        )
    text = values.astype("string").fillna("").str.strip().str.normalize("NFC")
    plain = text.str.replace("−", "-")
    if decimal == ",":
        plain = plain.str.replace(".", " thousand ").str.replace(",", ".")
    numbers = pd.Series(pd.to_numeric(plain, errors="coerce")).to_numpy(np.float64, na_value=np.nan)
    column = InputColumn(name, position, text.to_numpy(object), numbers)
    is_number = ~np.isnan(numbers) | text.str.lower().isin(["", *MISSING])
    if not is_number.all() or text.str.fullmatch(IDENTIFIER.pattern).any():
        return column
    # The ids 1.1 and 1.10 are two, and as numbers they would be one.
    as_numbers = dataclasses.replace(column, cells=numbers)
    return column if column.is_unique and not as_numbers.is_unique else as_numbers
