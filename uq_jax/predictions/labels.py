"""Labels in the forms that people write them in, as the column of each example's true class."""

from collections.abc import Sequence

import numpy as np

from uq_jax.errors import InputError
from uq_jax.metrics.layouts import IGNORED_TOKEN, SOFT_LABELS
from uq_jax.predictions import column_names as names
from uq_jax.predictions.columns import label_columns
from uq_jax.predictions.tables import InputColumn
from uq_jax.predictions.values import Values, of_columns

# The usual ways to write the two classes of a binary model, class 0 first.
_PAIRS = [
    *(("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("-1", "1")),
    *(("negative", "positive"), ("neg", "pos")),
]


def own_labels(
    columns: list[InputColumn], predicted: np.ndarray, class_names: Sequence[str] | None, count: int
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
    found: dict[bytes, tuple[InputColumn, bool]] = {}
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
    words = {label: "_".join(names.words(label)) for label in labels if not label.isdecimal()}
    named = {label: stems.index(own) for label, own in words.items() if own in stems}
    return max(numbers, named, key=len)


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
