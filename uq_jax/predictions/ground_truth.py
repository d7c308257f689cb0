"""Finds the true labels, wherever the user keeps them, and checks that all their copies agree."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from uq_jax.errors import InputError, error_context
from uq_jax.metrics.layouts import IGNORED_TOKEN, SOFT_LABELS, kind_of_labels
from uq_jax.predictions.alignment import Aligned, Alignment, Names, class_order
from uq_jax.predictions.column_names import is_by_product_name, is_label_name, listed
from uq_jax.predictions.fit import are_predictions, measure_fit
from uq_jax.predictions.labels import as_classes
from uq_jax.predictions.parts import Part
from uq_jax.predictions.values import Values, setting_title


class Labels(NamedTuple):
    """The labels in the first part's order of rows and of classes.

    Attributes:
        classes: `[N]` columns or -100, or `[N, L]` of 0 and 1.
        written: How the labels write each class that they have.
        class_names: Those of a binary model, where only its labels name them.
        name: The column or the array that they are.
        reading: How they were read.
    """

    classes: np.ndarray
    written: dict[int, str]
    class_names: Names = None
    name: str | None = None
    reading: str = ""

    @property
    def is_known(self) -> np.ndarray:
        """`[N]` bool, False for the examples that are labelled to be left out."""
        return self.classes.reshape(len(self.classes), -1).min(axis=1) >= 0


def find_labels(
    spec: Any, given: Values | None, alignment: Alignment, is_kept: np.ndarray
) -> Labels:
    """The labels that the user gave, or else those that were saved with the predictions.

    Args:
        spec: What the user gave.
        given: The same once it is open, unless it names a column.
        alignment: The models.
        is_kept: `[N]` bool. The other rows may hold anything.
    """
    if alignment.first.predictions.labels is not None:
        return Labels(_labels_of_kind(alignment, spec), {})
    flag, owner = alignment.first.source.flag_for("labels"), alignment.parts[0]
    title, names, how = setting_title(flag, spec), [alignment.class_names, alignment.headings], ""
    if spec is None:
        owner, values = _owner_of_labels(alignment, flag)
        title, order = f"The labels saved with {owner.part.title}", owner.order
        names = names if owner.classes is None else [owner.part.class_names]
    elif given is None:
        if (found := alignment.beside(spec)) is None:
            raise InputError(f"{title}: there is no such file, and no such column. Check the path.")
        values, order = found
    else:
        with error_context(title):
            values = given.decided(alignment.class_names).for_rows(alignment.rows.count)
            order, how = alignment.rows.match(
                "the labels", values.keys, lambda: _convert(values, owner.part, names).classes
            )
    with error_context(title):
        ordered = values if order is None else values._replace(array=values.array[order])
        labels = _convert(ordered, owner.part, names, is_kept)
        labels = _in_first_order(labels, owner) if spec is None else labels
        if values.is_guess and not owner.part.source.trusted:
            _refuse_predictions(labels, values, owner, is_kept & labels.is_known, flag)

    for each in alignment.parts:
        if _was_passed_over(each.part, spec, given) or (spec is None and each is owner):
            continue
        with error_context(each.part.context):
            check_own_labels(each, labels.classes, is_kept & labels.is_known, "the other labels")
    place = values.place or "those"
    phrases = [f"{place} of {owner.part.title}" if spec is None else values.place]
    phrases += [*_describe(labels, alignment, is_kept), how]
    return labels._replace(name=values.name, reading="; ".join(filter(None, phrases)))


def check_own_labels(each: Aligned, classes: np.ndarray, is_kept: np.ndarray, whose: str) -> None:
    """Refuses a part whose own labels differ from `classes`, unless they are its predictions."""
    own = each.part.labels
    if own is None or not _are_named_as_labels(own):
        return
    try:
        labels = _convert(own, each.part, [each.part.class_names])
    except InputError:
        return  # They are written in a way that only the other labels explain.
    if np.array_equal(labels.classes, each.part.predicted_classes()):
        return
    readings = [_in_first_order(labels, each).classes]
    if own.array.dtype.kind not in "OSUT":
        # Numbers count either the part's own columns, or the classes as all parts share them.
        readings.append(labels.classes)
    rows = each.own_rows(np.arange(len(classes)))
    differing = [(x[rows] != classes).reshape(len(rows), -1).any(1) & is_kept for x in readings]
    if all(differs.any() for differs in differing):
        raise InputError(
            f"its labels differ from {whose}, first in row {rows[differing[0].argmax()]} (counting "
            "from 0). Save the same examples in the same order, or with an id in each file."
        )


def _labels_of_kind(alignment: Alignment, spec: Any) -> np.ndarray:
    """Answers and tokens bring their own labels."""
    first, *others = (each.part.predictions for each in alignment.parts)
    if spec is not None and first is alignment.first.source.data:
        raise InputError(f"{first.noun.capitalize()} hold their own labels. Give no more.")
    for other in others:
        pairs = (first.labels, other.labels), (first.sequences, other.sequences)
        if not all(np.array_equal(np.asarray(a), np.asarray(b)) for a, b in pairs):
            raise InputError(
                f"The models' {first.noun} differ. Compare models on the same ones, in the same "
                "order, or evaluate each alone."
            )
    return np.asarray(first.labels)


def _owner_of_labels(alignment: Alignment, flag: str) -> tuple[Aligned, Values]:
    found = [(each, labels) for each in alignment.parts if (labels := each.part.labels)]
    if not found:
        part = alignment.first
        others = [str(c.name) for c in part.others if c.name and c.is_discrete and not c.is_unique]
        cure = f", as a file or as one of the columns {listed(others)}" if others else ""
        raise InputError(f"{part.context} has no single column of labels. Give {flag}{cure}.")
    return max(found, key=lambda pair: _are_named_as_labels(pair[1]))


def _are_named_as_labels(labels: Values) -> bool:
    return labels.name is None or is_label_name(labels.name)


def _was_passed_over(part: Part, spec: Any, given: Values | None) -> bool:
    """Whether the user named another column in a table that has the part's own labels too."""
    if given is None or part.labels is None:
        return spec is not None
    others = [column for column in given.columns if column not in given.chosen]
    return any(np.array_equal(column.cells, part.labels.array) for column in others)


def _convert(
    values: Values, like: Part, names: Sequence[Names], is_kept: np.ndarray | None = None
) -> Labels:
    """`names` has the ways in which the labels may name the classes."""
    model, array = like.predictions, values.array
    shape, (_, _, examples, count) = model.example_shape, model.shape
    is_kept = np.ones(examples, bool) if is_kept is None else is_kept
    if array.shape == (*shape, count):
        headings = tuple(column.name for column in values.chosen if column.name)
        order = class_order(headings, names[-1] or names[0]) if len(headings) == count else None
        matrix = array.reshape(examples, count)
        return Labels(_from_matrix(matrix[:, order] if order else matrix, is_kept, like), {})
    if model.label_shape != shape or array.shape not in (shape, (*shape, 1), (1, *shape)):
        found = f"{len(array):,} labels" if array.ndim == 1 else f"shape {array.shape}"
        are_batches = array.shape == (model.shape.members * examples,)
        cure = "If its members are batches, concatenate them" if are_batches else ""
        cure = cure or f"Give labels of shape {model.label_shape}"
        raise InputError(
            f"it has {found}, but {like.title} has examples of shape {shape} and {count} "
            f"{model.noun}. {cure}."
        )
    array, errors = array.ravel(), []
    for own in dict.fromkeys(names):
        try:
            return Labels(*as_classes(array, own, count, is_kept))
        except InputError as error:
            errors.append(error)
    if like.is_binary and not any(names) and (own := _two_classes(array, like, is_kept)):
        return Labels(*as_classes(array, own, count, is_kept), class_names=own)
    if like.is_binary and array.dtype.kind in "iu" and array.min() == 0 and array.max() > 1:
        raise InputError(
            f"it has classes from 0 to {array.max()}, but {like.title} has a single score for each "
            "example, as only a binary model does. Give its score for each class."
        )
    raise errors[0]


def _from_matrix(matrix: np.ndarray, is_kept: np.ndarray, like: Part) -> np.ndarray:
    form = kind_of_labels(matrix[is_kept])
    if like.predictions.label_shape != like.predictions.example_shape:
        if form not in ("one-hot", "multi-label"):
            raise InputError("the labels of a multi-label model must each be 0 or 1.")
        return np.where(is_kept[:, None], matrix, 0).astype(np.int32)
    if form == "one-hot":
        return matrix.argmax(axis=1).astype(np.int32)
    cures = {
        "multi-label": f"For a multi-label model, give {like.source.option('axes', 'nl')}.",
        "soft": SOFT_LABELS,
        "": "Give one true class for each example.",
    }
    raise InputError(f"its shape is {matrix.shape}, but its rows are not one-hot. {cures[form]}")


def _two_classes(labels: np.ndarray, like: Part, is_kept: np.ndarray) -> Names:
    """Two class names. The second is the one that a binary model's score clearly rises with."""
    names, classes = np.unique(labels[is_kept].astype(str), return_inverse=True)
    if len(names) != 2 or labels.dtype.kind not in "OSUT" or {"", "nan", "None"} & set(names):
        return None
    fit = measure_fit(like.predictions.to_probabilities(like.predictions.read()[is_kept]), classes)
    if not abs(fit.gain) > 3 * fit.noise:
        raise InputError(
            f"it is unclear whether the score is that of {names[0]} or of {names[1]}. Give "
            "class_names, with the score's class second."
        )
    return tuple(names.tolist() if fit.gain > 0 else names[::-1].tolist())


def _in_first_order(labels: Labels, each: Aligned) -> Labels:
    """Labels that count a part's own columns, as those of the first part."""
    if each.classes is None:
        return labels
    if labels.classes.ndim > 1:
        return labels._replace(classes=labels.classes[:, each.classes])
    places = np.argsort(each.classes)
    classes = np.where(labels.classes < 0, labels.classes, places[labels.classes.clip(0)])
    written = {int(places[column]): text for column, text in labels.written.items()}
    return labels._replace(classes=classes.astype(np.int32), written=written)


def _refuse_predictions(
    labels: Labels, values: Values, owner: Aligned, is_kept: np.ndarray, flag: str
) -> None:
    """Refuses labels that we chose ourselves, if they are the predicted class in every row."""
    if labels.classes.ndim > 1:
        return
    rivals = [
        str(column.name)
        for column in values.columns
        if column.name and column.name != values.name and not is_by_product_name(column.name)
        if column.is_discrete and 1 < column.distinct <= len(labels.written) < len(column.cells)
    ]
    kept = np.flatnonzero(is_kept)
    # A sample nearly always has a mistake, which saves reading the rest.
    for rows in (kept[:: len(kept) // 200 + 1], kept):
        probs = owner.part.predictions.to_probabilities(owner.predictions(rows).read())
        if not len(rows) or not are_predictions(probs, labels.classes[rows], bool(rivals)):
            return
    example = rivals[0] if rivals else "PATH:COLUMN"
    raise InputError(
        f"{values.place or 'it'} equals the predicted class in every row, so it may hold the "
        f"predictions. Name the true labels, as in {flag}={example}. "
        f"{owner.part.source.way_out}"
    )


def _describe(labels: Labels, alignment: Alignment, is_kept: np.ndarray) -> list[str]:
    phrases = [listed([labels.written[column] for column in sorted(labels.written)])]
    count = alignment.first.predictions.shape.classes
    if labels.classes.ndim > 1:
        return [f"0 or 1 for each of {count:,} labels"]
    names = alignment.class_names or [f"class {column}" for column in range(count)]
    if len(absent := np.setdiff1d(np.arange(count), labels.classes)):
        phrases.append(f"no example of {listed([names[column] for column in absent])}")
    if left_out := (labels.classes[is_kept] == IGNORED_TOKEN).sum():
        phrases.append(f"{left_out:,} left out as {IGNORED_TOKEN}")
    return phrases if labels.written else ["one-hot rows", *phrases]
