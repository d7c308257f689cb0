"""Which columns of a table of predictions are classes, labels and ids.

A column wrongly taken for a class gives plausible scores, so whatever is in doubt is refused.
"""

import collections
import dataclasses
import logging

import numpy as np

from uq_jax.errors import InputError
from uq_jax.metrics.distributions import are_distributions
from uq_jax.predictions.column_names import (
    is_by_product_name,
    is_id_name,
    is_label_name,
    split_prefix,
)
from uq_jax.predictions.predicted_class import of_both_classes, prediction_column
from uq_jax.predictions.tables import Column, select_columns

_NAME_THEM = "Name the classes' columns, as in PATH:cat,dog or PATH:logit_* or PATH:2,3,4."


@dataclasses.dataclass(frozen=True)
class Roles:
    """A table's `[N, C]` scores, and what else it says about its rows and classes."""

    scores: np.ndarray
    class_names: tuple[str, ...] | None
    labels: np.ndarray | None
    row_ids: np.ndarray | None


def assign_roles(columns: list[Column], key: str | None, *, probs: bool) -> Roles:
    chosen = select_columns(columns, key) if key else []
    rest = [column for column in columns if column not in chosen]
    labels = label_columns(rest)
    ids = id_columns(rest)
    predicted = prediction_column(rest)
    if not chosen:
        _refuse_split_decimals(columns)
        rest = [column for column in rest if column not in labels + ids and not column.is_text]
        if columns[0].name is None:
            chosen, labels, unnamed_ids = _roles_without_header(rest, probs)
            ids += unnamed_ids
        elif predicted and len(fractions := [c for c in rest if not c.is_discrete]) == 1:
            chosen = fractions
        else:
            chosen = _named_classes(rest, probs)
    if not chosen:
        raise InputError(f"none of its columns holds scores. {_NAME_THEM}")
    for column in chosen:
        _refuse_text(column)
    chosen, class_names = _name_classes(chosen)
    scores, label = (
        _stacked(chosen, 0 if probs else -np.inf),
        labels[0] if len(labels) == 1 else None,
    )
    if len(chosen) == 1 and predicted:
        both = of_both_classes(chosen[0], predicted, label, probs=probs)
        scores, class_names = both or (scores, class_names)
    elif len(chosen) == 1 and probs and len(scores) >= 20 and scores.min() >= 0.5:
        logging.warning(
            "%s is read as the probability of class 1, yet is never under 0.5. If it is that of "
            "the predicted class, add the predictions as a column named pred.",
            chosen[0],
        )
    return Roles(scores, class_names, label and label.cells, ids[0].cells if ids else None)


def _stacked(columns: list[Column], fill: float) -> np.ndarray:
    """A question with fewer choices than others rules the rest out."""
    filled = (
        c.numbers if c.absent is None else np.where(c.absent, fill, c.numbers) for c in columns
    )
    return np.stack(list(filled), axis=1)


def label_columns(columns: list[Column]) -> list[Column]:
    named = [column for column in columns if column.name and is_label_name(column.name)]
    sure = [column for column in named if is_label_name(str(column.name), surely=True)]
    others = [column for column in named if column.is_discrete and column not in sure]
    if len(sure) == 1 and not sure[0].is_discrete and others:
        return others  # As in "target,y", where the first is a class.
    return sure or others


def id_columns(columns: list[Column]) -> list[Column]:
    """Columns that tell the rows apart, by their heading or by being text that never repeats."""
    return [
        column
        for column in columns
        if (column.name is not None and is_id_name(column.name) and column.is_discrete)
        or (column.is_text and column.is_unique and not is_label_name(column.name or ""))
    ]


def _named_classes(columns: list[Column], probs: bool) -> list[Column]:
    families = collections.defaultdict(list)
    for column in columns:
        if (parts := split_prefix(str(column.name))) and not is_by_product_name(str(column.name)):
            families[parts[0]].append(column)
    families = [family for family in families.values() if len(family) > 1]
    if len(families) > 1:
        raise InputError(
            f"{families[0][0]} and {families[1][0]} each start a set of scores. {_NAME_THEM}"
        )
    if families:
        classes = families[0]
        # A series from 1 may follow a class with a name of its own, such as "background".
        if "1" not in (suffixes := _suffixes(classes) or []) or "0" in suffixes:
            return classes
        doubtful = [c for c in columns if c not in classes and not is_by_product_name(str(c.name))]
    else:
        extras = [column for column in columns if is_by_product_name(str(column.name))]
        classes = [column for column in columns if column not in extras]
        fractions = [column for column in extras if not column.is_discrete]
        if not classes and len(fractions) == 1 and "pred" in str(fractions[0].name).lower():
            return fractions
        doubtful = fractions + _whole_among_fractions(classes)
        classes += fractions
        if probs and _sum_to_one(without := [c for c in classes if c not in doubtful]):
            return classes if _sum_to_one(classes) else without
    if doubtful and probs and _sum_to_one(classes):
        return classes
    if doubtful and probs and _sum_to_one(both := [c for c in columns if c in classes + doubtful]):
        return both
    if doubtful:
        raise InputError(f"it is unclear whether {doubtful[0]} is a class. {_NAME_THEM}")
    return classes


def _roles_without_header(
    columns: list[Column], probs: bool
) -> tuple[list[Column], list[Column], list[Column]]:
    """Classes, labels and ids. The last two are told from scores by being whole numbers."""
    if len(columns) < 2 or (probs and _sum_to_one(columns)):
        return columns, [], []
    first = columns[0]
    doubtful = _whole_among_fractions(columns)
    is_long = len(first.numbers) > len(columns)  # Then labels must repeat.
    ids = (
        [first] if is_long and (first.counts_rows or first in doubtful) and first.is_unique else []
    )
    # A logit that is always 0 is the reference class of a logistic regression.
    doubtful = [column for column in doubtful if column not in ids and column.numbers.any()]
    classes = [column for column in columns if column not in ids + doubtful]
    if not doubtful:
        return classes, [], ids
    label = doubtful[0]
    is_outside = not classes[0].position < label.position < classes[-1].position
    in_range = label.numbers.min() >= 0 and label.numbers.max() <= max(len(classes), 2)
    if (
        len(doubtful) > 1
        or not is_outside
        or not in_range
        or (label is first and first.counts_rows)
    ):
        raise InputError(
            f"{label} holds only whole numbers, and no header says whether it is a class, an "
            f"index or the labels. Add a header. Or: {_NAME_THEM}"
        )
    logging.warning("A table has no header; its %s, of whole numbers, is read as labels.", label)
    return classes, [label], ids


def _whole_among_fractions(columns: list[Column]) -> list[Column]:
    whole = [column for column in columns if column.is_discrete]
    return whole if len(whole) < len(columns) else []


def _sum_to_one(columns: list[Column]) -> bool:
    if len(columns) < 2:
        return False
    rows = _stacked(columns, 0)
    return bool((are_distributions(rows) | np.isnan(rows).any(axis=1)).all())


def _suffixes(columns: list[Column]) -> list[str] | None:
    """The names without the prefix that they all share, if they do."""
    parts = [split_prefix(str(column.name)) for column in columns]
    if len({part and part[0] for part in parts}) > 1 or None in parts:
        return None
    return [str(int(part[1])) if part[1].isdecimal() else part[1] for part in parts if part]


def _name_classes(columns: list[Column]) -> tuple[list[Column], tuple[str, ...] | None]:
    names = [column.name or "" for column in columns]
    if len(columns) == 1 or not all(names):
        return columns, None
    if len(set(names)) < len(names):
        repeated = collections.Counter(names).most_common(1)[0][0]
        raise InputError(f"two of its columns are named {repeated!r}. Give each its own name.")
    suffixes = _suffixes(columns)
    if suffixes and all(suffix.isdecimal() for suffix in suffixes):
        # Sorted as text, p10 comes before p2.
        numbers = [int(suffix) for suffix in suffixes]
        if max(numbers) - min(numbers) == len(numbers) - 1 and min(numbers) <= 1:
            columns = [columns[index] for index in np.argsort(numbers)]
    return columns, tuple(str(column.name) for column in columns)


def _refuse_text(column: Column) -> None:
    if column.cells.dtype.kind == "U":
        row = int(np.isnan(column.numbers).argmax())
        raise InputError(
            f"{column} has {str(column.cells[row])!r} in row {row} (counting from 0), which is "
            "not a number. Correct or remove that row."
        )


def _refuse_split_decimals(columns: list[Column]) -> None:
    if len(columns) == 2 and not columns[0].name and all(c.is_discrete for c in columns):
        fractions = columns[1].numbers
        if np.nan_to_num(fractions).min() >= 0 and np.nan_to_num(fractions).max() >= 10:
            raise InputError(
                "it could be one column with decimal commas, or two of whole numbers. Save it "
                "with decimal points, or give both columns a heading."
            )
