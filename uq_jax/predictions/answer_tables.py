"""Tables of answers: a confidence, and whether the answer was right."""

from collections.abc import Sequence

import numpy as np

from uq_jax.errors import InputError
from uq_jax.predictions.answers import Answers
from uq_jax.predictions.column_names import is_confidence_name, is_correct_name, is_id_name
from uq_jax.predictions.columns import (
    classes_of,
    fractions,
    label_columns,
    prediction_column,
    refuse_words,
    spellings,
)
from uq_jax.predictions.join import RowOrder
from uq_jax.predictions.tables import InputColumn, select_columns
from uq_jax.predictions.values import Values

_WORDS = {"0": 0, "no": 0, "wrong": 0, "incorrect": 0, "1": 1, "yes": 1, "right": 1, "correct": 1}
_NAME_THEM = "Name both columns, as in PATH:confidence,correct."


def holds_answers(columns: list[InputColumn], key: str | None, labels: Values | None) -> bool:
    """Whether a table that was given as probabilities can only mean answers."""
    scores = select_columns(columns, key) if key else fractions(columns)
    if labels is not None:
        return len(scores) == 1 and is_correct_name(labels.name)
    scores = [column for column in scores if not is_correct_name(column.name)]
    truth, predicted = label_columns(columns), prediction_column(columns)
    if len(scores) != 1:
        return False
    if truth and predicted:
        return len(classes_of(truth[0], predicted)) > 2
    has_correct = any(is_correct_name(column.name) for column in columns)
    return has_correct and (not truth or is_confidence_name(scores[0].name))


def find_answers(
    columns: list[InputColumn],
    key: str | None,
    labels: Values | None,
    labelled: bool,
    are_shared: bool,
) -> tuple[Answers, list[InputColumn], str]:
    """The answers, the columns that they were read from, and a phrase that says how.

    Args:
        columns: The table.
        key: `CONFIDENCE[,CORRECT]`, if the user named the columns.
        labels: Another input that says what was correct, or what the true answers are.
        labelled: False for new answers, of which nobody knows yet whether they are right.
        are_shared: Whether the labels serve other models too.
    """
    chosen = select_columns(columns, key) if key else []
    named = [column for column in columns if is_confidence_name(column.name)]
    unnamed = [column for column in columns if not is_id_name(column.name)]
    named = chosen[:1] or named or fractions(columns) or unnamed
    if len(named) != 1 or len(chosen) > 2:
        raise InputError(f"it is unclear which column holds the confidence. {_NAME_THEM}")
    (confidence,), how = named, f"confidence from {named[0]}"
    refuse_words(confidence)
    if not labelled:
        return Answers(confidence.numbers, np.zeros(len(confidence.cells), bool)), named, how
    others = [column for column in columns if column is not confidence]
    if labels is None:
        correct, used = _correct(chosen[1:], others)
    else:
        correct, used = _correct_by(labels, confidence, others, are_shared)
    how += f", correctness from {' = '.join(map(str, used))}"
    return Answers(confidence.numbers, correct), [confidence, *used], how


def _correct_by(
    labels: Values, confidence: InputColumn, others: list[InputColumn], are_shared: bool
) -> tuple[np.ndarray, list[InputColumn]]:
    """The labels either say what was correct, or are the truth beside the predicted answers."""
    count, predicted = len(confidence.cells), prediction_column(others)
    labels = labels.decided(None).for_rows(count)
    order, _ = RowOrder("the answers", count, None, others).match("", labels.keys)
    if labels.array.shape != (count,):
        raise InputError(f"it has {count} answers, but the labels have shape {labels.array.shape}.")
    given = labels.as_column() if order is None else labels.as_column().take(order)
    if predicted and not is_correct_name(labels.name):
        return _are_equal(predicted, given), [predicted, given]
    if are_shared:
        raise InputError("each model is right on its own answers. Give each file a column correct.")
    return _correct([given], [])


def _correct(
    chosen: list[InputColumn], others: Sequence[InputColumn]
) -> tuple[np.ndarray, list[InputColumn]]:
    named = chosen or [column for column in others if is_correct_name(column.name)]
    truth, predicted = label_columns(others), prediction_column(others)
    if not named and len(truth) == 1 and predicted:
        return _are_equal(predicted, truth[0]), [predicted, *truth]
    # A column of labels says which class is true, and not whether the answer was.
    if not named and not truth:
        named = [column for column in others if not is_id_name(column.name)]
    if len(named) != 1:
        raise InputError(f"it is unclear which column says what was correct. {_NAME_THEM}")
    words = spellings(named[0])
    if unknown := [row for row, word in enumerate(words) if word not in _WORDS]:
        raise InputError(
            f"{named[0]} has {words[unknown[0]]!r} in row {unknown[0]} (counting from 0). Write 1 "
            "or true for a right answer, and 0 or false for a wrong one."
        )
    return np.array([_WORDS[word] for word in words], bool), named


def _are_equal(predicted: InputColumn, truth: InputColumn) -> np.ndarray:
    ours, theirs = spellings(predicted), spellings(truth)
    if not set(ours) & set(theirs) or {"", "nan"} & set(theirs):
        raise InputError(
            f"{truth} has gaps, or spells its classes otherwise than {predicted}. Add a column "
            "named correct."
        )
    return ours == theirs
