"""Something that a user has for each example, such as its label or its group, as it was saved."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from uq_jax.errors import InputError, error_context
from uq_jax.metrics.layouts import IGNORED_TOKEN, detached, kind_of_labels
from uq_jax.predictions import column_names as names
from uq_jax.predictions.arrays import StoredArray, choose_array, open_arrays
from uq_jax.predictions.columns import label_columns
from uq_jax.predictions.locations import is_table, locate
from uq_jax.predictions.tables import (
    InputColumn,
    array_column,
    frame_table,
    is_frame,
    read_table,
    select_columns,
)


class Values(NamedTuple):
    """An array of values, and the table or the file that it came from.

    Attributes:
        array: `[N]`, or with more axes.
        columns: All the columns of its table, or the other arrays `[N]` of its file.
        chosen: The columns that `array` is made of, if it is from a table.
        name: The name of its column or array, if it has one.
        is_guess: Whether we chose it among others, and the user did not.
        options: The columns to choose from, if that must wait until the classes are known.
    """

    array: np.ndarray
    columns: Sequence[InputColumn] = ()
    chosen: Sequence[InputColumn] = ()
    name: str | None = None
    is_guess: bool = False
    options: Sequence[InputColumn] = ()

    @property
    def place(self) -> str:
        """Where in its file it is, for messages."""
        if len(self.chosen) > 1:
            return f"{len(self.chosen)} columns"
        noun = "column" if self.chosen else "array"
        return f"{noun} {self.name!r}" if self.name else ""

    @property
    def keys(self) -> list[InputColumn]:
        """Its columns that may be ids."""
        return [column for column in self.columns if column not in self.chosen]

    def decided(self, class_names: Sequence[str] | None) -> "Values":
        """Takes the one of the `options` that names the classes."""
        if not self.options:
            return self
        fitting = [
            column
            for column in self.options
            if column.is_text and not names.is_prediction_name(column.name)
            if any(names.series_of(sorted(set(column.cells)), class_names or ()))
        ]
        if len(fitting) != 1:
            raise _unclear(self.options)
        return of_columns(fitting, self.columns, guess=True)

    def as_column(self) -> InputColumn:
        """For an array `[N]`."""
        return self.chosen[0] if self.chosen else array_column(self.name, 1, self.array)

    def for_rows(self, count: int) -> "Values":
        """Drops a first row that is one too many, if it can be a header.

        A word above other words looks like a label, and so does the 0 that pandas puts on top.
        """
        if len(self.array) != count + 1 or not self.chosen or self.chosen[0].name is not None:
            return self
        first = self.array[0]
        if self.array.dtype.kind == "O":
            is_header = first not in self.array[1:]
        else:
            is_header = np.array_equal(np.ravel(first), np.arange(np.size(first)))
        if not is_header:
            return self
        columns = [column.without_header() for column in self.columns]
        chosen = [new for new, old in zip(columns, self.columns, strict=True) if old in self.chosen]
        return of_columns(chosen, columns)


def of_columns(
    chosen: Sequence[InputColumn], columns: Sequence[InputColumn], guess: bool = False
) -> Values:
    if len(chosen) == 1:
        return Values(chosen[0].cells, columns, chosen, chosen[0].name, guess)
    array = np.stack([column.numbers for column in chosen], axis=1)
    return Values(array, columns, chosen, None, guess)


def of_array(arrays: Mapping[str, StoredArray], name: str, guess: bool = False) -> Values:
    array = arrays[name].read()
    columns = columns_among(arrays, len(array) if array.ndim else 0)
    return Values(array, [c for c in columns if c.name != (name or None)], (), name or None, guess)


def columns_among(arrays: Mapping[str, StoredArray], count: int) -> list[InputColumn]:
    """The arrays that have one value for each of `count` examples."""
    return [
        array_column(name or None, position, array.read())
        for position, (name, array) in enumerate(arrays.items(), 1)
        if array.shape == (count,) and array.kind in "biufSU"
    ]


def open_values(data: Any, *, are_labels: bool) -> Values:
    """From `PATH[:KEY]`, a Series or DataFrame, or an array."""
    if isinstance(data, str | os.PathLike):
        location = locate(os.fspath(data))
        if is_table(location.path):
            columns = read_table(location.path, location.key).columns
            return _from_table(columns, location.key, are_labels)
        arrays = open_arrays(location.path)
        named = [name for name in arrays if names.is_label_name(name) and are_labels]
        whole = [x for x in arrays if arrays[x].kind != "f" and not names.is_id_name(x)]
        candidates = (named or whole) if are_labels else []
        values = of_array(arrays, choose_array(arrays, candidates or list(arrays), location.key))
        # correct.npy says by its name what it holds.
        return values._replace(name=values.name or location.name)
    if is_frame(data):
        columns = frame_table(data).columns
        if data.ndim == 1:
            return of_columns(columns[data.index.nlevels :], columns)._replace(name=data.name)
        return _from_table(columns, None, are_labels)
    try:
        array = np.asarray(detached(data))
        if array.dtype.kind == "O" and not any(isinstance(cell, str) for cell in array.flat):
            array = array.astype(np.float64)  # None becomes NaN.
    except (TypeError, ValueError):
        raise InputError(
            "it is no array of numbers or of text. If its rows differ in length, pad them, with "
            f"{IGNORED_TOKEN} for labels."
        ) from None
    return Values(array)


def _from_table(columns: list[InputColumn], key: str | None, are_labels: bool) -> Values:
    if key:
        return of_columns(select_columns(columns, key), columns)
    rest = [column for column in columns if len(columns) == 1 or not _is_id(column)]
    rest = rest or columns[-1:]
    if len(rest) == 1:
        return of_columns(rest, columns)
    if are_labels:
        numeric = [column for column in rest if not column.is_text]
        matrix = np.array([column.numbers[1:] for column in numeric]).T  # Row 0 may be a header.
        form = kind_of_labels(matrix) if len(numeric) > 1 else ""
        named = label_columns(rest) or [c for c in rest if names.is_correct_name(c.name)]
        if form == "one-hot" or (form and not named):
            return of_columns(numeric, columns)
        if len(named) == 1:
            return of_columns(named, columns, guess=True)
        return of_columns(rest[:1], columns)._replace(options=rest)
    raise _unclear(rest)


def _unclear(columns: Sequence[InputColumn]) -> InputError:
    headings = [str(column.name or column.position) for column in columns]
    return InputError(
        f"it is unclear which column to read: {names.listed(headings)}. Name one, as in "
        f"PATH:{headings[0]}."
    )


def _is_id(column: InputColumn) -> bool:
    if names.is_label_name(column.name):
        return False
    # An id that is repeated by mistake is still an id, and the join then names the mistake.
    is_varied = len(column.cells) >= 10 and column.distinct > 0.8 * len(column.cells)
    is_varied = is_varied and (column.is_discrete or column.position == 1)
    is_first = column.position == 1 and column.is_unique and column.is_discrete
    return names.is_id_name(column.name) or is_varied or is_first


def open_setting(spec: Any, flag: str, *, are_labels: bool) -> Values | None:
    """What a flag or an argument gives. None if it is None, or no file and so a column's name."""
    if spec is None or (isinstance(spec, str) and not _is_file(spec)):
        return None
    with error_context(setting_title(flag, spec)):
        return open_values(spec, are_labels=are_labels)


def setting_title(flag: str, spec: Any) -> str:
    return f"{flag}={spec}" if isinstance(spec, str | os.PathLike) else flag


def column_name(spec: Any) -> str | None:
    """The column that `spec` names, alone or after a path."""
    if not isinstance(spec, str):
        return None
    return locate(spec).key if _is_file(spec) else spec


def _is_file(spec: str) -> bool:
    """A column may share its name with a folder, such as weights/."""
    try:
        return locate(spec).path.is_file()
    except InputError:
        return "://" in spec
