"""Lines every part up with the first one: its rows by id, and its classes by name."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uq_jax.errors import InputError, error_context
from uq_jax.evaluation.predictions import Predictions, stack_members, stack_runs
from uq_jax.predictions.column_names import listed, stems
from uq_jax.predictions.join import RowOrder
from uq_jax.predictions.parts import Part
from uq_jax.predictions.values import Values, of_array, of_columns

Names = tuple[str, ...] | None


class Aligned(NamedTuple):
    """A part, and how it lines up with the first one.

    Attributes:
        part: The part as it was saved.
        order: For each row of the first part, its own row. None if they are the same.
        classes: Likewise for each class.
        how: A phrase that says how the rows were matched.
    """

    part: Part
    order: np.ndarray | None
    classes: list[int] | None
    how: str = ""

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


class Alignment(NamedTuple):
    """All the parts of all the models.

    Attributes:
        parts: In the order that they were given in.
        rows: The first part's rows, to match more inputs to.
        headings: What the files call the classes.
        class_names: What the user calls them, or else the headings.
    """

    parts: list[Aligned]
    rows: RowOrder
    headings: Names
    class_names: Names

    @property
    def first(self) -> Part:
        return self.parts[0].part

    def of_model(self, name: str) -> list[Aligned]:
        return [each for each in self.parts if each.part.source.name == name]

    def beside(self, name: str) -> tuple[Values, np.ndarray | None] | None:
        """The column or array of that name in a model's own file, and the order of its rows."""
        for part, order, *_ in self.parts:
            if name in part.arrays:
                return of_array(part.arrays, name), order
            for column in part.others:
                if str(column.name).casefold() == name.casefold():
                    return of_columns([column], part.others), order
        return None


def align(parts: Sequence[Part], class_names: Sequence[str] | None, labelled: bool) -> Alignment:
    """With `labelled`, `class_names` may rename the classes, since the labels then check them."""
    first, names = parts[0], None if class_names is None else tuple(map(str, class_names))
    shape, classes = first.predictions.example_shape, first.predictions.shape.classes
    if names is not None and len(names) != classes:
        raise InputError(
            f"{first.context} has {classes} classes, but there are {len(names)} class names: "
            f"{listed(names)}."
        )
    leader = next((part for part in parts if part.class_names), first)
    with error_context(leader.context):
        order = class_order(leader.class_names, names, may_rename=labelled)
    headings = leader.class_names
    if headings and order:
        headings = tuple(headings[column] for column in order)

    aligned, rows = [], RowOrder(first.title, shape[0], None, first.keys)
    for part in parts:
        with error_context(part.context):
            _check_kind(part, first)
            if part.has_gaps and not labelled and not any(key.is_unique for key in part.keys):
                raise InputError(
                    "it has empty rows, so the output's rows would not line up with its own. "
                    "Remove them, or add an id column."
                )
            each = Aligned(part, None, class_order(part.class_names, headings))
            predicted = each.predicted_classes if part.predictions.holds_scores else None
            if part is first:
                rows.classes = predicted
            else:
                order, how = rows.match(part.title, part.keys, predicted)
                each = each._replace(order=order, how=how)
            if part.predictions.example_shape != shape:
                raise InputError(
                    f"its examples have shape {part.predictions.example_shape}, but those of "
                    f"{first.title} {shape}. Give every model and member the same examples."
                )
        aligned.append(each)
    return Alignment(aligned, rows, headings, names or headings)


def class_order(
    own: Names, wanted: Sequence[str] | None, may_rename: bool = False
) -> list[int] | None:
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


def combine(aligned: Sequence[Aligned], rows: np.ndarray) -> Predictions:
    """One model from its parts, with those rows."""
    source, runs = aligned[0].part.source, {}
    for each in aligned:
        runs.setdefault(each.part.run, []).append(each)
    models = []
    for parts in runs.values():
        members = [each.predictions(rows) for each in parts]
        crowded = [each for each in parts if math.prod(each.part.predictions.shape[:2]) > 1]
        if crowded and len(parts) > 1:
            raise InputError(
                f"{crowded[0].part.context} holds several members, but a folder or a list is one "
                "model with one member in each file. Pass the file itself."
            )
        models.append(stack_members(members) if len(members) > 1 else members[0])
    if len(models) > 1 and (len({x.shape for x in models}) > 1 or models[0].shape.runs > 1):
        raise InputError(f"Each path of {source.name} must hold one run, and all of the same size.")
    model = stack_runs(models) if len(models) > 1 else models[0]
    if source.runs and len(models) == 1:
        if model.shape.runs > 1:
            raise InputError(
                f"{source.name} has several runs already, so its members are no seeds."
            )
        model = model.members_as_runs()
    return model if source.sampling is None else model.with_sampling(source.sampling)
