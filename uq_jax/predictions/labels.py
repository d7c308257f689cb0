"""Labels in the forms that people keep them in, as the column of each example's true class."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from uq_jax.errors import InputError
from uq_jax.metrics.layouts import IGNORED_TOKEN, SOFT_LABELS, detached, kind_of_labels
from uq_jax.predictions import column_names as names
from uq_jax.predictions.arrays import StoredArray, choose_array, open_arrays
from uq_jax.predictions.columns import label_columns
from uq_jax.predictions.join import possible_ids
from uq_jax.predictions.locations import is_table, locate
from uq_jax.predictions.tables import (
    Column,
    array_column,
    frame_table,
    is_frame,
    read_table,
    select_columns,
)

# The usual ways to write the two classes of a binary model, class 0 first.
_PAIRS = [
    *(("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("-1", "1")),
    *(("negative", "positive"), ("neg", "pos")),
]


class Values(NamedTuple):
    """Something for each example, such as its label or its group, as it was saved.

    Attributes:
        array: `[N]`, or with more axes.
        columns: All the columns of its table, or the arrays `[N]` of its file.
        chosen: Those of them that `array` is made of.
        place: Where in its file it is, for messages.
        is_guess: Whether we chose it among others, and the user did not.
    """

    array: np.ndarray
    columns: Sequence[Column] = ()
    chosen: Sequence[Column] = ()
    place: str = ""
    is_guess: bool = False

    @property
    def keys(self) -> list[Column]:
        """Its columns that may be ids."""
        return possible_ids([c for c in self.columns if c not in self.chosen])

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


def of_columns(chosen: Sequence[Column], columns: Sequence[Column], guess: bool = False) -> Values:
    if len(chosen) == 1:
        return Values(chosen[0].cells, columns, chosen, str(chosen[0]), guess)
    array = np.stack([column.numbers for column in chosen], axis=1)
    return Values(array, columns, chosen, f"{len(chosen)} columns", guess)


def of_array(arrays: Mapping[str, StoredArray], name: str, guess: bool = False) -> Values:
    array = arrays[name].read()
    columns = columns_among(arrays, len(array) if array.ndim else 0)
    chosen = [column for column in columns if column.name == (name or None)]
    return Values(array, columns, chosen, name and f"array {name!r}", guess)


def columns_among(arrays: Mapping[str, StoredArray], count: int) -> list[Column]:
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
        return of_array(arrays, choose_array(arrays, candidates or list(arrays), location.key))
    if is_frame(data):
        columns = frame_table(data).columns
        if data.ndim == 1:
            return of_columns(columns[data.index.nlevels :], columns)
        return _from_table(columns, None, are_labels)
    try:
        array = np.asarray(detached(data))
    except ValueError:
        raise InputError(
            f"its rows differ in length. Pad them to one length, with {IGNORED_TOKEN} for labels."
        ) from None
    if array.dtype.kind == "O" and not any(isinstance(cell, str) for cell in array.flat):
        array = array.astype(np.float64)  # None becomes NaN.
    columns = [array_column(None, 1, array)] if array.ndim == 1 else []
    return Values(array, columns, columns)


def _from_table(columns: list[Column], key: str | None, are_labels: bool) -> Values:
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
    headings = [str(column.name or column.position) for column in rest[:8]]
    raise InputError(
        f"it is unclear which column to read: {', '.join(headings)}. Name one, as in "
        f"PATH:{headings[-1]}."
    )


def _is_id(column: Column) -> bool:
    if names.is_label_name(column.name):
        return False
    # An id that is repeated by mistake is still an id, and the join then names the mistake.
    is_varied = len(column.cells) >= 10 and column.distinct > 0.8 * len(column.cells)
    is_varied = is_varied and (column.is_discrete or column.position == 1)
    is_first = column.position == 1 and column.is_unique and column.is_discrete
    return names.is_id_name(column.name) or is_varied or is_first


def own_labels(
    columns: list[Column], predicted: np.ndarray, class_names: Sequence[str] | None, count: int
) -> Values | None:
    """The one column beside a table's scores that holds the labels, if there is one.

    Args:
        columns: The columns that hold no scores.
        predicted: Each row's predicted class. A column that equals it is a prediction.
        class_names: The headings of the scores.
        count: The number of classes.
    """
    named = label_columns(columns)
    unnamed = [
        column
        for column in columns
        if column.is_discrete and column.distinct <= max(count, 1) + 1
        if not names.is_by_product_name(column.name) and not names.is_id_name(column.name)
    ]
    found: dict[bytes, tuple[Column, bool]] = {}
    for column in named or unnamed:
        try:
            classes, _ = as_classes(column.cells, class_names, count)
        except InputError:
            continue
        is_evident = column.is_text and class_names is not None and column.distinct > 1
        if named or is_evident or column.name is None or _agree(classes, predicted, count):
            found.setdefault(classes.tobytes(), (column, bool((classes == predicted).all())))
    chosen = [column for column, is_predicted in found.values() if not is_predicted]
    if not chosen:
        # These are refused later, with their fault, unless other labels are given.
        chosen = [column for column, _ in found.values()] if named else []
        texts = [c for c in unnamed if c.is_text and c.distinct == count == 2 and not class_names]
        chosen = chosen or named[:1] or texts
    return of_columns(chosen, columns, guess=True) if len(chosen) == 1 else None


def _agree(classes: np.ndarray, predicted: np.ndarray, count: int) -> bool:
    """Whether they agree far more often than by chance."""
    ours, theirs = (np.bincount(x[classes >= 0], minlength=count) for x in (classes, predicted))
    rows = max(ours.sum(), 1)
    chance = ours @ theirs / rows**2
    return (classes == predicted).sum() > rows * chance + 4 * np.sqrt(rows * chance * (1 - chance))


def as_classes(
    labels: np.ndarray,
    class_names: Sequence[str] | None,
    count: int,
    is_kept: np.ndarray | None = None,
) -> tuple[np.ndarray, dict[int, str]]:
    """Each label `[N]` as its column, or -100. Also gives how the label of each column is written.

    Rows that `is_kept` leaves out may hold anything.
    """
    rows = np.arange(len(labels)) if is_kept is None else np.flatnonzero(is_kept)
    is_text = labels.dtype.kind in "OSUTb"
    distinct, inverse = np.unique(
        labels[rows].astype(str) if is_text else labels[rows], False, True
    )
    texts = [cell.strip() if is_text else f"{cell:.15g}" for cell in distinct.tolist()]
    columns = _columns_of([x for x in texts if x != str(IGNORED_TOKEN)], class_names, count)
    if unknown := [i for i, x in enumerate(texts) if x not in columns and x != str(IGNORED_TOKEN)]:
        first = int(np.isin(inverse, unknown).argmax())
        _refuse_label(texts[inverse[first]], rows[first], texts, class_names, count)
    classes = np.full(len(labels), IGNORED_TOKEN, np.int32)
    classes[rows] = np.array([columns.get(x, IGNORED_TOKEN) for x in texts], np.int32)[inverse]
    return classes, {column: text for text, column in columns.items()}


def _columns_of(labels: list[str], class_names: Sequence[str] | None, count: int) -> dict[str, int]:
    """The column of each label. If some have none, it gives the others, so that those stand out."""
    if class_names and labels and len(labels) <= 2 * count:
        # Cat and cat are one label, unless each has a column.
        for spelling in (str, str.casefold):
            spelled = sorted({spelling(label) for label in labels})
            for series in names.series_of(spelled, class_names):
                if len(series) == count:
                    return {label: series[spelling(label)] for label in labels}
    numbers = {x: int(x) for x in labels if x.isdecimal() and int(x) < count}
    if len(numbers) == len(labels):
        return numbers
    for pair in _PAIRS if count == 2 else ():
        if {label.casefold() for label in labels} <= set(pair) and labels != ["-1"]:
            return {label: pair.index(label.casefold()) for label in labels}
    stems = names.stems(class_names) if class_names else []
    named = {x: stems.index(names.plain(x)) for x in labels if names.plain(x) in stems}
    return named if len(numbers) < len(named) < len(labels) else numbers


def _refuse_label(
    label: str, row: int, labels: list[str], class_names: Sequence[str] | None, count: int
) -> None:
    place, valid = f"in row {row} (counting from 0)", f"whole numbers from 0 to {count - 1}"
    if label in ("", "nan", "None", "<NA>"):
        raise InputError(f"the label {place} is NaN or missing. Fix or remove such rows.")
    try:
        numbers = np.array(labels, np.float64)
    except ValueError:
        cure = f"The classes are {', '.join(class_names[:10])}" if class_names else (
            "Number the classes from 0, head the predictions' columns with their names, or give "
            "class_names"
        )  # fmt: skip
        raise InputError(f"the label {label!r} {place} names no class. {cure}.") from None
    if np.isin(numbers - 1, np.arange(count)).all():
        raise InputError(f"the labels run from 1 to {count}, but must be {valid}. Subtract 1.")
    if count == 2 and ((numbers >= 0) & (numbers <= 1)).all():
        raise InputError(f"the label {place} is {label}. {SOFT_LABELS}")
    raise InputError(
        f"the label {place} is {label}, but labels must be {valid}. Fix such rows, or leave them "
        f"out with the label {IGNORED_TOKEN}."
    )
