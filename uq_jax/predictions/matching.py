"""Lines the inputs up with the first one: their rows by id, and their classes by name."""

import os
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from uq_jax.errors import InputError, error_context
from uq_jax.evaluation.predictions import Predictions
from uq_jax.metrics.layouts import IGNORED_TOKEN, SOFT_LABELS, kind_of_labels
from uq_jax.predictions import checks
from uq_jax.predictions.column_names import is_by_product_name, is_label_name, stems
from uq_jax.predictions.columns import refuse_words
from uq_jax.predictions.join import Rows
from uq_jax.predictions.labels import Values, as_classes, of_array, of_columns, open_values
from uq_jax.predictions.locations import locate
from uq_jax.predictions.parts import Part
from uq_jax.predictions.source import Source
from uq_jax.predictions.tables import Column

Names = tuple[str, ...] | None


class Aligned(NamedTuple):
    """A part, and how it lines up with the first one.

    Attributes:
        source: Its model.
        part: The part as it was saved.
        order: For each row of the first part, its own row. None if they are the same.
        classes: Likewise for each class.
        how: A phrase that says how the rows were matched.
    """

    source: Source
    part: Part
    order: np.ndarray | None
    classes: list[int] | None
    how: str

    def own_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.order is None else self.order[rows]

    def predictions(self, rows: np.ndarray) -> Predictions:
        """Those of the first part's rows, with its order of classes."""
        model, rows = self.part.predictions, self.own_rows(rows)
        if not np.array_equal(rows, np.arange(model.shape.examples)):
            model = model.take(rows)
        return model if self.classes is None else model.select_classes(self.classes)

    def predicted_classes(self) -> np.ndarray:
        """In its own order of rows."""
        own = self.part.predicted_classes()
        return own if self.classes is None else np.argsort(self.classes)[own]


class Labels(NamedTuple):
    """The labels in the first part's order of rows.

    Attributes:
        classes: `[N]` columns or -100, or `[N, L]` of 0 and 1.
        class_names: The classes' names, which the labels may have given.
        written: How the labels write each class that they have.
        reading: How they were read.
        column: The column that they are, if they come from a table.
    """

    classes: np.ndarray
    class_names: Names
    written: dict[int, str]
    reading: str
    column: Column | None = None


def align(
    opened: Sequence[tuple[Source, Part]], class_names: Sequence[str] | None, labelled: bool
) -> tuple[list[Aligned], Rows, Names]:
    """Also gives the rows, to match more inputs to, and the headings that the classes have."""
    first = opened[0][1]
    model = first.predictions
    if class_names is not None and len(class_names) != model.shape.classes:
        raise InputError(
            f"{first.title} has {model.shape.classes} classes, but there are {len(class_names)} "
            f"class names: {listed(class_names)}."
        )
    leader = next((part for _, part in opened if part.class_names), first)
    headings = leader.class_names
    if headings and class_names and len(headings) == len(class_names):
        with error_context(leader.title):
            order = class_order(headings, list(map(str, class_names)), may_rename=labelled)
        headings = headings if order is None else tuple(headings[column] for column in order)

    aligned: list[Aligned] = []
    rows = Rows(_title(first), model.example_shape[0], None, first.keys)
    for source, part in opened:
        with error_context(part.title):
            _check_kind(part, first)
            if part.has_gaps and not labelled and not part.keys:
                raise InputError(
                    "it has empty rows, so the output's rows would not line up with its own. "
                    "Remove them, or add an id column."
                )
            each = Aligned(source, part, None, class_order(part.class_names, headings), "")
            predicted = each.predicted_classes if part.predictions.to_probabilities else None
            if part is first:
                rows.classes = predicted
            else:
                order, how = rows.match(_title(part), part.keys, predicted)
                each = each._replace(order=order, how=how)
            if part.predictions.example_shape != model.example_shape:
                raise InputError(
                    f"its examples have shape {part.predictions.example_shape}, but those of "
                    f"{first.title} {model.example_shape}. Give every model and member the same "
                    "examples."
                )
        aligned.append(each)
    return aligned, rows, headings


def class_order(own: Names, wanted: Sequence[str] | None, may_rename: bool = False) -> Any:
    """For each wanted class, its column among `own`. None if they go by position."""
    if not own or not wanted or tuple(own) == tuple(wanted):
        return None
    for spelling in (list, stems):
        ours, theirs = spelling(own), spelling(wanted)
        if sorted(ours) == sorted(theirs) and len(set(ours)) == len(ours):
            return None if ours == theirs else [ours.index(name) for name in theirs]
    ours, theirs = stems(own), stems(wanted)
    are_numbered = any(all(name.isdecimal() for name in names) for names in (ours, theirs))
    is_misplaced = any(a != b and a in theirs for a, b in zip(ours, theirs, strict=False))
    if are_numbered or (may_rename and not is_misplaced):
        return None
    raise InputError(
        f"its columns are {listed(own)}, but the classes are {listed(wanted)}. Name them alike."
    )


def _check_kind(part: Part, first: Part) -> None:
    model, like = part.predictions, first.predictions
    if model.noun != like.noun:
        raise InputError(
            f"it holds {model.noun}, but {first.title} holds {like.noun}. The models differ in "
            "kind, so evaluate each alone."
        )
    if model.shape.classes != like.shape.classes:
        raise InputError(
            f"it has {model.shape.classes} classes, but {first.title} has {like.shape.classes}. "
            "Compare models on the same examples and classes."
        )


def _title(part: Part) -> str:
    return part.title.partition("=")[2] if part.title.startswith("--") else part.title


def listed(names: Sequence[str]) -> str:
    """On one line, and no more than eight."""
    shown = [" ".join(str(name).split())[:40] for name in names[:8]]
    return ", ".join(shown) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")


def open_file_or_data(spec: Any, flag: str, *, are_labels: bool) -> Values | None:
    """None if `spec` is None, or if it is no file and so the name of a column."""
    if spec is None or (isinstance(spec, str) and not _is_file(spec)):
        return None
    with error_context(_named(flag, spec)):
        return open_values(spec, are_labels=are_labels)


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


def _named(flag: str, spec: Any) -> str:
    return f"{flag}={spec}" if isinstance(spec, str | os.PathLike) else flag


def _beside(name: str, aligned: Sequence[Aligned]) -> tuple[Values, np.ndarray | None] | None:
    """The column or array of that name in a model's own file, and the order of its rows."""
    for each in aligned:
        if name in each.part.arrays:
            return of_array(each.part.arrays, name), each.order
        for own in each.part.others:
            if str(own.name).casefold() == name.casefold():
                return of_columns([own], each.part.others), each.order
    return None


def column(
    spec: Any, name: str, aligned: Sequence[Aligned], rows: Rows, labels: Values | None
) -> tuple[np.ndarray, str]:
    """The weights, groups or subgroups as `[N]` in the first part's order, and how they were read.

    Args:
        spec: An array, a path, or a column beside the predictions or beside the `labels`.
        name: "weights", "groups" or "by".
        aligned: The models' parts.
        rows: The first part's rows.
        labels: Those that came from a file or table of their own.
    """
    flag = aligned[0].source.flag_for(name)
    values, order, how = open_file_or_data(spec, flag, are_labels=False), None, ""
    with error_context(_named(flag, spec)):
        if values is None and (found := _beside(spec, aligned)):
            values, order = found
        else:
            values = values or _beside_labels(spec, labels)
            values = values.for_rows(rows.count)
            order, how = rows.match(flag, values.keys, may_have_more=True)
        if name == "weights" and values.array.dtype.kind == "O" and values.chosen:
            refuse_words(values.chosen[0])
            values = values._replace(array=values.chosen[0].numbers)
        array = values.array if order is None else values.array[order]
        array = _for_each_example(array, aligned[0].part)
        _refuse_two_spellings(array)
    count = [] if name == "weights" else [f"{len(set(array.tolist())):,} values"]
    return array, "; ".join(filter(None, [values.place, *count, how]))


def _beside_labels(name: str, labels: Values | None) -> Values:
    for own in labels.columns if labels else ():
        if str(own.name).casefold() == name.casefold():
            return of_columns([own], labels.columns if labels else ())
    raise InputError(
        "there is no such file, and no such column. Give PATH[:KEY], or a column of the "
        "predictions' or the labels' table."
    )


def _for_each_example(array: np.ndarray, first: Part) -> np.ndarray:
    """A value for each image or sequence holds for all its pixels or tokens."""
    shape, sequences = first.predictions.example_shape, first.predictions.sequences
    if array.shape in ((shape[0], 1), (1, shape[0])) and array.shape != shape:
        array = array.ravel()
    if sequences is not None and array.shape == (sequences[-1] + 1,):
        return array[sequences]
    if not array.ndim or array.shape != shape[: array.ndim]:
        raise InputError(
            f"it has shape {array.shape}, but the examples of {first.title} have shape {shape}. "
            "Give one value for each."
        )
    return np.broadcast_to(array[(..., *(None,) * (len(shape) - array.ndim))], shape).ravel()


def _refuse_two_spellings(array: np.ndarray) -> None:
    """North and north would be two subgroups. Ids such as aB3 and Ab3 may differ in case alone."""
    texts = sorted(set(map(str, array.tolist()))) if array.dtype.kind in "OSUT" else []
    spellings: dict[str, str] = {}
    for text in texts if len(texts) <= 50 else ():
        plain = unicodedata.normalize("NFKC", text).casefold().strip().rstrip(".")
        if spellings.setdefault(plain, text) != text and len(plain) > 1:
            raise InputError(
                f"{spellings[plain]!r} and {text!r} look like two spellings of one value. Spell "
                "them alike, or if they differ, give them names that do."
            )


def find_labels(
    spec: Any,
    given: Values | None,
    aligned: Sequence[Aligned],
    rows: Rows,
    names: tuple[Names, Names],
    is_kept: np.ndarray,
) -> Labels:
    """The labels that the user gave, or else those saved with the predictions. All must agree.

    Args:
        spec: What the user gave.
        given: The same once it is open, unless it names a column.
        aligned: The models' parts.
        rows: The first part's rows.
        names: The classes' names, and their headings in the files. Labels may use either.
        is_kept: `[N]`. The other rows may hold anything.
    """
    first, flag = aligned[0], aligned[0].source.flag_for("labels")
    if first.part.predictions.labels is not None:
        return Labels(_labels_of_kind(aligned, spec), None, {}, "")
    owner, order, how = None, None, ""
    if spec is None:
        owner = _owner_of_labels(aligned, flag)
        values, order = owner.part.labels, owner.order
    elif given is None:
        with error_context(f"{flag}={spec}"):
            if (found := _beside(spec, aligned)) is None:
                raise InputError("there is no such file, and no such column. Check the path.")
        values, order = found
    else:
        values = given.for_rows(rows.count)
    assert values is not None
    title = f"The labels saved with {owner.part.title}" if owner else _named(flag, spec)

    def converted(array: np.ndarray, is_kept: np.ndarray | None) -> Labels:
        if owner and owner.classes is not None:
            return _in_first_order(
                _as_labels(array, values, owner, (owner.part.class_names,)), owner
            )
        return _as_labels(array, values, first, names, is_kept)

    with error_context(title):
        if given is not None:
            order, how = rows.match(
                "the labels", values.keys, lambda: converted(values.array, None).classes
            )
        labels = converted(values.array if order is None else values.array[order], is_kept)
        labels = labels._replace(class_names=names[0] or labels.class_names)
        if values.is_guess and not (owner or first).source.trusted:
            _check_guess(labels, values, owner or first, is_kept, flag)
    for each in aligned:
        own = each.part.labels
        is_named_otherwise = given and own and _has_column(given, own) and not given.is_guess
        if each is not owner and not is_named_otherwise and (spec is None or given):
            with error_context(each.part.title):
                check_own_labels(each, labels.classes, is_kept, "the other labels")
    place = " of ".join(filter(None, [values.place, owner and _title(owner.part)]))
    written = listed([labels.written[column] for column in sorted(labels.written)])
    left_out = (labels.classes[is_kept] == IGNORED_TOKEN).sum()
    phrases = [place, written, left_out and f"{left_out:,} left out as {IGNORED_TOKEN}", how]
    column = values.chosen[0] if len(values.chosen) == 1 else None
    return labels._replace(reading="; ".join(filter(None, phrases)), column=column)


def _labels_of_kind(aligned: Sequence[Aligned], spec: Any) -> np.ndarray:
    """Answers and tokens bring their own labels."""
    first, *others = (each.part.predictions for each in aligned)
    if spec is not None and not aligned[0].part.how:
        raise InputError(f"{first.noun.capitalize()} hold their own labels. Give no more.")
    if spec is not None and others and not _uses_predictions(aligned):
        raise InputError("Each model is right on its own answers. Give each file a column correct.")
    for other in others:
        pairs = (first.labels, other.labels), (first.sequences, other.sequences)
        if not all(np.array_equal(np.asarray(a), np.asarray(b)) for a, b in pairs):
            raise InputError(
                f"The models' {first.noun} differ. Compare models on the same ones, in the same "
                "order, or evaluate each alone."
            )
    return np.asarray(first.labels)


def _uses_predictions(aligned: Sequence[Aligned]) -> bool:
    return all(" = " in each.part.how for each in aligned)


def _owner_of_labels(aligned: Sequence[Aligned], flag: str) -> Aligned:
    owners = [each for each in aligned if each.part.labels is not None]
    if not owners:
        part = aligned[0].part
        others = [str(c.name) for c in part.others if c.name and c.is_discrete and not c.is_unique]
        cure = f", or one of the columns {listed(others)}" if others else ""
        raise InputError(f"{part.title} has no single column of labels. Give {flag}{cure}.")
    return max(owners, key=lambda each: _is_named_as_labels(each.part.labels))


def _is_named_as_labels(labels: Values | None) -> bool:
    return labels is not None and all(
        c.name is None or is_label_name(c.name) for c in labels.chosen
    )


def _has_column(table: Values, labels: Values) -> bool:
    """Whether the user chose the labels from a table that has this column too."""
    others = (column for column in table.columns if column not in table.chosen)
    return any(np.array_equal(column.cells, labels.array) for column in others)


def _as_labels(
    array: np.ndarray,
    values: Values,
    like: Aligned,
    names: Sequence[Names],
    is_kept: np.ndarray | None = None,
) -> Labels:
    model = like.part.predictions
    shape, (_, _, examples, count) = model.example_shape, model.shape
    is_multi_label = model.label_shape != shape
    if array.shape == (*shape, count) and (count > 1 or is_multi_label):
        headings = tuple(column.name for column in values.chosen if column.name)
        order = class_order(headings, names[-1] or names[0]) if len(headings) == count else None
        matrix = array.reshape(examples, count)[:, slice(None) if order is None else order]
        return Labels(_from_matrix(matrix, is_kept, is_multi_label, like.source), None, {}, "")
    if is_multi_label or array.shape not in (shape, (*shape, 1), (1, *shape)):
        found = f"{len(array):,} labels" if array.ndim == 1 else f"shape {array.shape}"
        wanted = "a 0 or a 1 for each example and label" if is_multi_label else "one for each"
        raise InputError(
            f"it has {found}, but {_title(like.part)} has examples of shape {shape} and {count} "
            f"{model.noun}. Give {wanted}."
        )
    array, errors = array.ravel(), []
    for own in dict.fromkeys(names):
        try:
            classes, written = as_classes(array, own, count, is_kept)
            return Labels(classes, None, written, "")
        except InputError as error:
            errors.append(error)
    if like.part.is_binary and not any(names) and (own := _two_classes(array, like, is_kept)):
        classes, written = as_classes(array, own, count, is_kept)
        return Labels(classes, own, written, "")
    raise errors[0]


def _from_matrix(
    matrix: np.ndarray, is_kept: np.ndarray | None, is_multi_label: bool, source: Source
) -> np.ndarray:
    is_kept = np.ones(len(matrix), bool) if is_kept is None else is_kept
    form = kind_of_labels(matrix[is_kept])
    if is_multi_label and form in ("one-hot", "multi-label"):
        return np.where(is_kept[:, None], matrix, 0).astype(np.int32)
    if is_multi_label:
        raise InputError("the labels of a multi-label model must each be 0 or 1.")
    if form == "one-hot":
        return matrix.argmax(axis=1).astype(np.int32)
    cures = {
        "multi-label": f"For a multi-label model, give {source.option('axes', 'nl')}.",
        "soft": SOFT_LABELS,
        "": "Give one true class for each example.",
    }
    raise InputError(f"its shape is {matrix.shape}, but its rows are not one-hot. {cures[form]}")


def _two_classes(labels: np.ndarray, like: Aligned, is_kept: np.ndarray | None) -> Names:
    """Two class names. The second is the one that a binary model's score clearly rises with."""
    rows = slice(None) if is_kept is None else is_kept
    names, classes = np.unique(labels[rows].astype(str), return_inverse=True)
    if len(names) != 2 or labels.dtype.kind not in "OSUT" or {"", "nan", "None"} & set(names):
        return None
    model = like.part.predictions
    assert model.to_probabilities is not None
    fit = checks.measure_fit(model.to_probabilities(model.read()[rows]), classes)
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


def _check_guess(
    labels: Labels, values: Values, each: Aligned, is_kept: np.ndarray, flag: str
) -> None:
    """Refuses labels that we chose ourselves, if they are the predicted class in every row."""
    if labels.classes.ndim > 1:
        return
    rows = np.flatnonzero(is_kept & (labels.classes >= 0))[:2000]
    model = each.predictions(rows)
    assert model.to_probabilities is not None
    rivals = (
        [
            str(column.name)
            for column in values.columns
            if column.name and column.is_discrete and not is_by_product_name(column.name)
            if column.name != values.chosen[0].name
            if 1 < column.distinct <= model.shape.classes < len(column.cells)
        ]
        if values.chosen
        else []
    )
    probs = model.to_probabilities(model.read())
    if checks.are_predictions(probs, labels.classes[rows], bool(rivals)):
        name = values.chosen[0].name if values.chosen else values.place.removeprefix("array ")
        cure = f"Name the true labels, as in {flag}={rivals[0] if rivals else 'PATH:COLUMN'}"
        raise InputError(
            f"{values.place} equals the predicted class in every row, so it may hold the "
            f"predictions. {cure}. If the model is right every time, give {flag}={name}."
        )


def check_own_labels(each: Aligned, classes: np.ndarray, is_kept: np.ndarray, whose: str) -> None:
    """Refuses a part whose own labels differ from `classes`, unless they are its predictions."""
    own = each.part.labels
    if own is None or not _is_named_as_labels(own):
        return
    try:
        labels = _as_labels(own.array, own, each, (each.part.class_names,))
    except InputError:
        return  # They are spelled in a way that only the other labels explain.
    rows = each.own_rows(np.arange(len(classes)))
    # Numbers count either the part's own columns, or the classes as all parts share them.
    readings = _in_first_order(labels, each).classes[rows], labels.classes[rows]
    if own.array.dtype.kind in "OSUT":
        readings = readings[:1]
    counts = is_kept & (classes >= 0).reshape(len(classes), -1).all(axis=1)
    differing = [counts & (x != classes).reshape(len(classes), -1).any(axis=1) for x in readings]
    if all(x.any() for x in differing) and not np.array_equal(
        labels.classes, each.part.predicted_classes()
    ):
        raise InputError(
            f"its labels differ from {whose}, first in row {rows[differing[0].argmax()]} (counting "
            "from 0). Save the same examples in the same order, or with an id in each file."
        )
