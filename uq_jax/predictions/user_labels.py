"""A user's labels, as the column of each example's true class."""

import logging
from pathlib import Path

import numpy as np

from uq_jax.errors import InputError
from uq_jax.metrics.layouts import IGNORED_TOKEN, SOFT_LABELS, kind_of_labels
from uq_jax.predictions.arrays import choose_array, open_arrays
from uq_jax.predictions.column_names import is_id_name, is_label_name, split_prefix
from uq_jax.predictions.column_roles import label_columns
from uq_jax.predictions.locations import blaming, is_table, locate
from uq_jax.predictions.tables import Column, read_table, select_columns
from uq_jax.predictions.user_predictions import UserFile, check_same_row_order


def read_labels(spec: str | None, predictions: UserFile, *, flag: str) -> np.ndarray:
    """Reads the labels that go with `predictions`, as int32 `[N]` in `[0, C)`, or -100.

    Args:
        spec: `PATH[:KEY]`, where KEY names an array or a column. None takes the labels that were
            saved with the predictions.
        predictions: They give N, C and the names of the classes.
        flag: The flag that gave `spec`, for messages.

    Raises:
        InputError: The labels cannot be read, or do not fit the predictions.
    """
    own = None
    if predictions.labels is not None:
        with blaming(f"The labels saved with {predictions.name}"):
            own = _as_classes(predictions.labels, predictions)
    if spec is None:
        if own is None:
            raise InputError(f"{predictions.name} has no single label column. Give {flag}=FILE.")
        return own

    with blaming(f"{flag}={spec}"):
        location = locate(spec)
        path, key = location.path, location.key
        values = _from_table(path, key, predictions) if is_table(path) else label_array(path, key)
        labels = _as_classes(values, predictions)
        if own is not None and (own != labels).any():
            raise InputError(
                f"row {(own != labels).argmax()} (counting from 0) differs from the labels saved "
                f"with {predictions.name}. Put both in the same order, or drop the wrong ones."
            )
    return labels


def label_array(path: Path, key: str | None) -> np.ndarray:
    arrays = open_arrays(path)
    named = [name for name in arrays if is_label_name(name)]
    whole = [name for name in arrays if arrays[name].kind != "f" and not is_id_name(name)]
    return arrays[choose_array(arrays, named or whole or list(arrays), key)].read()


def _from_table(path: Path, key: str | None, predictions: UserFile) -> np.ndarray:
    _, num_examples, num_classes = predictions.members.shape
    columns = read_table(path)
    ids = [column for column in columns if len(columns) > 1 and _is_id(column, num_classes)]
    rest = [column for column in columns if column not in ids]
    if len(rest) < max(num_classes, 2) or not _is_one_hot(_stack(rest)[1:]):
        rest = label_columns(columns) or rest
    chosen = select_columns(columns, key) if key else rest
    if len(chosen) == 1:
        values = chosen[0].cells
    elif len(chosen) == num_classes:
        names, wanted = [column.name for column in chosen], predictions.class_names or ()
        if set(names) == set(wanted):
            chosen = [chosen[names.index(name)] for name in wanted]
        values = _stack(chosen)
    else:
        keys = [str(column.name or column.position) for column in chosen[:8] or columns[:8]]
        raise InputError(
            f"it is unclear which column holds the labels: {', '.join(keys)}. Name one, as in "
            f"PATH:{keys[0]}."
        )

    has_spare_row = columns[0].name is None and len(values) == num_examples + 1
    skip = int(has_spare_row and _starts_with_header(values, predictions))
    if skip:
        logging.warning("%s: the first row, %s, is read as a header.", path, values[0])
    if ids and ids[0] not in chosen:
        check_same_row_order(ids[0].cells[skip:], predictions.row_ids, predictions.name)
    return values[skip:]


def _is_id(column: Column, num_classes: int) -> bool:
    if column.name and is_label_name(column.name):
        return False
    if column.name is not None and is_id_name(column.name):
        return True
    is_long = len(column.cells) > num_classes  # Then labels must repeat.
    return column.is_unique and column.is_discrete and (is_long or column.position == 1)


def _stack(columns: list[Column]) -> np.ndarray:
    return np.stack([column.numbers for column in columns], axis=1)


def _starts_with_header(values: np.ndarray, predictions: UserFile) -> bool:
    """pandas heads unnamed columns 0, 1, ..., and a word above other words looks like a label."""
    first = values[0]
    if values.dtype.kind == "U":
        return first not in values[1:] and first not in (predictions.class_names or ())
    return np.array_equal(np.ravel(first), np.arange(np.size(first)))


def _is_one_hot(values: np.ndarray) -> bool:
    return bool(np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all())


def _as_classes(values: np.ndarray, predictions: UserFile) -> np.ndarray:
    _, num_examples, num_classes = predictions.members.shape
    if values.shape == (num_examples, num_classes):
        if not _is_one_hot(values):
            cures = {"multi-label": "For a multi-label model, give --axes=nl.", "soft": SOFT_LABELS}
            cure = cures.get(kind_of_labels(values), "Give one true class for each example.")
            raise InputError(f"its shape is {values.shape}, but its rows are not one-hot. {cure}")
        return values.argmax(axis=1).astype(np.int32)
    if values.shape not in ((num_examples,), (num_examples, 1), (1, num_examples)):
        found = f"{len(values)} labels" if values.ndim == 1 else f"shape {values.shape}"
        raise InputError(
            f"it has {found}, but {predictions.name} has {num_examples} rows: its [members, rows, "
            f"classes] are {list(predictions.members.shape)}. Give one label for each row."
        )
    values = values.reshape(-1)
    if (by_name := _match_names(values, predictions.class_names)) is not None:
        return by_name
    if values.dtype.kind in "SU":
        values = _parse_numbers(values.astype(str), predictions)
    return _checked_numbers(values.astype(np.float64), num_classes)


def _match_names(values: np.ndarray, class_names: tuple[str, ...] | None) -> np.ndarray | None:
    """The column of each label, if every label names one."""
    if class_names is None:
        return None
    distinct, inverse = np.unique(values, return_inverse=True)
    is_text = values.dtype.kind in "SUb"
    labels = distinct.astype(str).tolist() if is_text else [f"{v:.15g}" for v in distinct.tolist()]
    spellings = [list(class_names), [name.strip().casefold() for name in class_names]]
    if is_text:  # A number is not matched to p1: that is the first column in R and second here.
        spellings.append([(split_prefix(name) or ("", name))[1] for name in spellings[1]])
    for names in spellings:
        columns = {name: column for column, name in enumerate(names)}
        if len(columns) == len(names) and all(label in columns for label in labels):
            return np.array([columns[label] for label in labels], np.int32)[inverse]
        labels = [label.strip().casefold() for label in labels]
    return None


def _parse_numbers(text: np.ndarray, predictions: UserFile) -> np.ndarray:
    is_number = np.char.isdecimal(np.char.lstrip(text, "-"))
    if is_number.all():
        return text.astype(np.float64)
    names = predictions.class_names
    if is_number.mean() > 0.5 or names is None:
        row = int(is_number.argmin())
        cure = "Use class numbers from 0, or head the predictions' columns with the class names"
    else:
        distinct = np.unique(text)
        unknown = [label for label in distinct if _match_names(np.array([label]), names) is None]
        row = int(np.isin(text, unknown).argmax())
        cure = f"The classes of {predictions.name} are {', '.join(names[:10])}"
    raise InputError(
        f"the label {str(text[row])!r} in row {row} (counting from 0) names no class. {cure}."
    )


def _checked_numbers(labels: np.ndarray, num_classes: int) -> np.ndarray:
    is_wrong = ~np.isin(labels, np.arange(num_classes)) & (labels != IGNORED_TOKEN)
    if not is_wrong.any():
        return labels.astype(np.int32)
    valid = f"whole numbers from 0 to {num_classes - 1}"
    if np.isin(labels - 1, np.arange(num_classes)).all():
        raise InputError(
            f"the labels run from 1 to {num_classes}, but must be {valid}. Subtract 1."
        )
    row = int(is_wrong.argmax())
    if num_classes == 2 and ((labels >= 0) & (labels <= 1)).all():
        raise InputError(
            f"the label in row {row} (counting from 0) is {labels[row]:g}. {SOFT_LABELS}"
        )
    found = "is NaN or missing" if np.isnan(labels[row]) else f"is {labels[row]:g}"
    raise InputError(
        f"the label in row {row} (counting from 0) {found}, but labels must be {valid}. Fix or "
        "remove such rows."
    )
