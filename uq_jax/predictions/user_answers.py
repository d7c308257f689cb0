"""A user's pairs of a confidence and whether the answer was right."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uq_jax.errors import InputError
from uq_jax.predictions.arrays import open_arrays
from uq_jax.predictions.column_names import is_confidence_name, is_correct_name
from uq_jax.predictions.column_roles import id_columns, label_columns
from uq_jax.predictions.locations import blaming, is_table, locate
from uq_jax.predictions.predicted_class import classes_of, prediction_column, spellings
from uq_jax.predictions.tables import Column, read_table, select_columns
from uq_jax.predictions.user_predictions import Members, UserFile, check_same_row_order

_WORDS = {"0": 0, "no": 0, "wrong": 0, "incorrect": 0, "1": 1, "yes": 1, "right": 1, "correct": 1}
_NAME_THEM = "Name both columns, as in PATH:confidence,correct."


class AnswerFile(NamedTuple):
    file: UserFile
    confidence: np.ndarray
    correct: np.ndarray


def holds_answers(spec: str, labels: str | None) -> bool:
    """Whether `--probs=spec` can only mean answers, by the names of its columns."""
    try:
        location, given = locate(spec), labels and locate(labels)
        if location.path.is_dir() or not (is_table(location.path) or given):
            return False
        columns = _columns(location.path, ())
        scores = select_columns(columns, location.key) if location.key else _fractions(columns)
    except (InputError, OSError):
        return False  # The usual reader will say what is wrong.
    if given:
        return len(scores) == 1 and is_correct_name(given.key or given.name)
    scores = [column for column in scores if not is_correct_name(column.name)]
    truth, predicted = next(iter(label_columns(columns)), None), prediction_column(columns)
    if len(scores) != 1:
        return False
    if truth and predicted:
        return len(classes_of(truth, predicted)) > 2
    has_correct = any(is_correct_name(column.name) for column in columns)
    return has_correct and (not truth or is_confidence_name(scores[0].name))


def read_answers(
    spec: str,
    flag: str,
    labels: str | None = None,
    reserved: Collection[str] = (),
    *,
    needs_correct: bool = True,
) -> AnswerFile:
    """`spec` is `[NAME=]PATH[:CONFIDENCE[,CORRECT]]`. `labels` may say what is correct instead."""
    with blaming(f"{flag}={spec}"):
        location = locate(spec)
        columns = _columns(location.path, reserved)
        chosen = select_columns(columns, location.key) if location.key else []
        named = [c for c in columns if is_confidence_name(c.name)] or _fractions(columns)
        named = chosen[:1] or named or columns[: len(columns) == 1]
        if len(named) != 1 or len(chosen) > 2:
            raise InputError(f"it is unclear which column holds the confidence. {_NAME_THEM}")
        (confidence,), ids = named, next((c.cells for c in id_columns(columns)), None)
        if confidence.cells.dtype.kind == "U":
            row = int(np.isnan(confidence.numbers).argmax())
            raise InputError(
                f"{confidence} has {str(confidence.cells[row])!r} in row {row} (counting from 0). "
                "Give a number from 0 to 1."
            )
        if labels is not None:
            correct = _from_labels(labels, ids, location.name)
        elif needs_correct:
            correct = _correct(chosen[1:], [c for c in columns if c is not confidence])
        else:
            correct = np.zeros(len(confidence.numbers), bool)
    count = len(confidence.numbers)
    shape, zeros = Members((1, count, 2), ()), np.zeros(count, np.int32)
    file = UserFile(location.name, shape, None, zeros, ids, confidence.has_gaps)
    return AnswerFile(file, confidence.numbers, correct)


def _columns(path: Path, reserved: Collection[str]) -> list[Column]:
    if is_table(path):
        return read_table(path, reserved)
    arrays = {
        name: array.read()
        for name, array in open_arrays(path).items()
        if len(array.shape) == 1 and array.kind in "biuf" and name.casefold() not in reserved
    }
    return [
        Column(name or None, position, values, values.astype(np.float64))
        for position, (name, values) in enumerate(arrays.items(), 1)
    ]


def _fractions(columns: list[Column]) -> list[Column]:
    return [column for column in columns if not column.is_discrete]


def _from_labels(spec: str, ids: np.ndarray | None, name: str) -> np.ndarray:
    with blaming(f"--labels={spec}"):
        location = locate(spec)
        columns = _columns(location.path, ())
        if own_ids := id_columns(columns):
            check_same_row_order(own_ids[0].cells, ids, name)
        chosen = select_columns(columns, location.key) if location.key else []
        return _correct(chosen, [column for column in columns if column not in own_ids])


def _correct(chosen: list[Column], others: list[Column]) -> np.ndarray:
    named = chosen or [column for column in others if is_correct_name(column.name)]
    truth, predicted = label_columns(others), prediction_column(others)
    if not named and len(truth) == 1 and predicted:
        ours, theirs = spellings(predicted), spellings(truth[0])
        if not set(ours.tolist()) & set(theirs.tolist()) or np.isin(theirs, ["", "nan"]).any():
            raise InputError(
                f"{truth[0]} has gaps, or spells its classes otherwise than {predicted}. Add a "
                "column named correct."
            )
        return ours == theirs
    # A column of labels says which class is true, and not whether the answer was.
    if len(named := named or ([] if truth or others[1:] else others)) != 1:
        raise InputError(f"it is unclear which column says what was correct. {_NAME_THEM}")
    words = spellings(named[0])
    if (is_unknown := ~np.isin(words, list(_WORDS))).any():
        row = int(is_unknown.argmax())
        raise InputError(
            f"{named[0]} has {str(words[row])!r} in row {row} (counting from 0). Write 1 or true "
            "for a right answer, and 0 or false for a wrong one."
        )
    return np.isin(words, [word for word in _WORDS if _WORDS[word]])
