"""Opens a source as its parts: one file, array or table each, with rows and columns as saved."""

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uq_jax.errors import InputError, error_context
from uq_jax.evaluation.predictions import Predictions
from uq_jax.metrics.distributions import are_distributions
from uq_jax.metrics.layouts import IGNORED_TOKEN, detached, fitting_axes, kind_of_labels, padded
from uq_jax.predictions.answer_tables import find_answers, holds_answers
from uq_jax.predictions.arrays import StoredArray, choose_array, in_memory, open_arrays
from uq_jax.predictions.column_names import is_label_name, plain
from uq_jax.predictions.columns import find_scores, label_columns, prediction_column
from uq_jax.predictions.labels import own_labels
from uq_jax.predictions.locations import is_table, locate, member_files
from uq_jax.predictions.source import Source, StoredModel
from uq_jax.predictions.stored import as_predictions
from uq_jax.predictions.tables import (
    InputColumn,
    InputTable,
    array_column,
    frame_table,
    is_frame,
    read_table,
)
from uq_jax.predictions.values import Values, columns_among, of_array
from uq_jax.store import member_logits


class Hints(NamedTuple):
    """What else the user gave, which helps to tell a part's scores from the rest.

    Attributes:
        labels: The labels, if they come from elsewhere.
        class_names: The names of the classes.
        reserved: The names, in lower case, of columns and arrays such as the groups.
        labelled: Whether labels are wanted at all.
        has_other_models: Whether the labels serve several models.
    """

    labels: Values | None = None
    class_names: Sequence[str] | None = None
    reserved: Collection[str] = ()
    labelled: bool = True
    has_other_models: bool = False

    @property
    def known(self) -> list[InputColumn]:
        """The columns that may name the classes, or hold the examples' ids."""
        columns = list(self.labels.columns) if self.labels else []
        # The first row of a table of text without a header may turn out to be one.
        columns += [column.take(slice(1, None)) for column in columns if column.name is None]
        if self.labels and not self.labels.chosen and self.labels.array.ndim == 1:
            columns.append(self.labels.as_column())
        if self.class_names:
            columns.append(array_column(None, 0, np.array(self.class_names, str)))
        return columns


@dataclasses.dataclass(frozen=True, eq=False)
class Part:
    """One file, array or table of a model.

    Attributes:
        source: Its model.
        predictions: Its members, which are neither checked nor aligned yet.
        how: What was taken from it, for the line that says how it was read.
        class_names: The heading of each class, if it has them.
        labels: Those that were saved with it.
        others: Its columns, or its arrays `[N]`, that hold no scores.
        arrays: Its arrays by name.
        is_binary: Whether it has a single score for each example.
        is_named: Whether the user named the columns of its scores.
        is_guess: Whether its scores are just the columns that seemed to be nothing else.
        has_gaps: Whether empty rows were skipped.
        title: What messages call it.
        run: The run of its model that it belongs to.
    """

    source: Source
    predictions: Predictions
    how: str = ""
    class_names: tuple[str, ...] | None = None
    labels: Values | None = None
    others: Sequence[InputColumn] = ()
    arrays: Mapping[str, StoredArray] = dataclasses.field(default_factory=dict)
    is_binary: bool = False
    is_named: bool = False
    is_guess: bool = False
    has_gaps: bool = False
    title: str = ""
    run: int = 0

    @property
    def context(self) -> str:
        """Its title, with the flag that gave it."""
        return f"{self.source.flag}={self.title}" if self.source.flag else self.title

    @property
    def keys(self) -> list[InputColumn]:
        """Its columns that may be ids."""
        if len(self.predictions.example_shape) > 1:
            return []
        taken = [*label_columns(self.others), prediction_column(self.others)]
        taken += self.labels.chosen if self.labels else []
        return [column for column in self.others if column not in taken]

    def predicted_classes(self) -> np.ndarray:
        return self.predictions.read().astype(np.float32).argmax(axis=1)


def open_parts(source: Source, hints: Hints) -> list[Part]:
    """A folder has a part for each file, and a list one for each path or DataFrame."""
    data = source.data
    is_list = isinstance(data, list | tuple) and len(data) > 0
    items: Any = data if is_list and all(_is_path(x) or _is_table(x) for x in data) else [data]
    parts = []
    for index, item in enumerate(items):
        title = source.name if len(items) == 1 else f"member {index} of {source.name}"
        run = index if source.runs else 0
        if not _is_path(item):
            with error_context(title):
                part = _open_data(item, source, hints)
            parts.append(dataclasses.replace(part, title=title, run=run))
            continue
        prefix = f"{source.flag}=" if source.flag else ""
        with error_context(f"{prefix}{item}"):
            location = locate(os.fspath(item))
            paths = member_files(location.path) if location.path.is_dir() else [location.path]
        for path in paths:
            with error_context(f"{prefix}{path}"):
                part = _open_file(path, location.key, source, hints)
            parts.append(dataclasses.replace(part, title=str(path), run=run))
    return parts


def holds_arrays(data: object) -> bool:
    """Whether it is one model's arrays by name, as in an npz file, and not models by name."""
    return isinstance(data, Mapping) and any(is_label_name(str(key), surely=True) for key in data)


def _is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def _is_table(data: Any) -> bool:
    return is_frame(data) and data.ndim == 2


def _open_file(path: Path, key: str | None, source: Source, hints: Hints) -> Part:
    if is_table(path):
        return _from_table(read_table(path), key, source, hints)
    return _from_arrays(open_arrays(path), key, source, hints)


def _open_data(data: Any, source: Source, hints: Hints) -> Part:
    if isinstance(data, Predictions):
        return Part(source, data)
    if isinstance(data, StoredModel):
        return _from_workdir(data, source)
    if is_frame(data):
        table = frame_table(data)
        key = str(table.columns[-1].name) if data.ndim == 1 and data.dtype.kind == "f" else None
        return _from_table(table, key, source, hints)
    if hasattr(data, "label_ids"):
        # Trainer.predict gives a tuple if the model has other outputs after its logits.
        outputs = data.predictions
        data = {"predictions": outputs[0] if isinstance(outputs, tuple) else outputs} | (
            {} if data.label_ids is None else {"label_ids": data.label_ids}
        )
    if isinstance(data, Mapping):
        arrays = {str(name): np.asarray(detached(value)) for name, value in data.items()}
    else:
        arrays = {"": np.asarray(padded(data, 0.0 if source.probs else -np.inf))}
    return _from_arrays({name: in_memory(x) for name, x in arrays.items()}, None, source, hints)


def _from_workdir(stored: StoredModel, source: Source) -> Part:
    model = as_predictions(member_logits.load_model(stored.workdir, stored.split, stored.name))
    labels = member_logits.load_labels(stored.workdir, stored.split)
    # A data set marks the tokens or pixels that take no part with any negative label.
    return Part(
        source, model, labels=Values(np.where(labels.astype(np.int64) < 0, IGNORED_TOKEN, labels))
    )


def _from_table(table: InputTable, key: str | None, source: Source, hints: Hints) -> Part:
    reserved = [c for c in table.columns if str(c.name).casefold() in hints.reserved]
    columns = [column for column in table.columns if key or column not in reserved] or reserved
    if source.holds == "answers" or (source.probs and holds_answers(columns, key, hints.labels)):
        answers, used, how = find_answers(
            columns, key, hints.labels, hints.labelled, hints.has_other_models
        )
        others = [column for column in table.columns if column not in used]
        return Part(source, answers, how, others=others, has_gaps=table.has_gaps)

    if source.axes is None and _are_multi_label(hints.labels):
        source = dataclasses.replace(source, axes="nl")
    scores = find_scores(columns, key, source, hints.known)
    axes = _axes_of(scores.values, hints.labels, source)
    predictions = Predictions.on_demand(lambda: scores.values, axes, probs=source.probs)
    part = Part(
        source,
        predictions,
        f"{scores.columns[0]} is that {scores.how}" if scores.how else "",
        scores.class_names,
        others=[column for column in table.columns if column not in scores.columns],
        is_binary=scores.values.shape[1] == 1,
        is_named=key is not None,
        is_guess=scores.is_guess,
        has_gaps=table.has_gaps,
    )
    if predictions.label_shape != (len(scores.values),):
        return part
    rest = [column for column in part.others if column not in reserved]
    own = own_labels(rest, part.predicted_classes(), part.class_names, predictions.shape.classes)
    return dataclasses.replace(part, labels=own)


def _from_arrays(
    arrays: Mapping[str, StoredArray], key: str | None, source: Source, hints: Hints
) -> Part:
    sizes = [array.shape[0] for array in arrays.values() if len(array.shape) == 1]
    if sizes and source.holds != "logits" and all(len(x.shape) < 2 for x in arrays.values()):
        columns = columns_among(arrays, max(sizes))
        if source.holds == "answers" or (columns and holds_answers(columns, key, hints.labels)):
            return _from_table(InputTable(columns), key, source, hints)
    if source.holds == "answers":
        raise InputError("answers need an array [N] of confidences, and one of what was correct.")

    free = [name for name in arrays if name.casefold() not in hints.reserved] or list(arrays)
    label_names = [name for name in free if is_label_name(name) and arrays[name].kind != "O"]
    others = [name for name in free if not is_label_name(name) and arrays[name].shape]
    floats = [name for name in others if arrays[name].kind == "f"]
    name = choose_array(arrays, floats or others or free, key)
    if len(label_names) > 1:  # Such as val_labels and test_labels.
        words = set(plain(name).split("_"))
        label_names = [each for each in label_names if words & set(plain(each).split("_"))]
    own = None
    if len(label_names) == 1:
        # Hugging Face's name leaves no doubt that these are the true labels.
        own = of_array(arrays, label_names[0], guess=label_names[0] != "label_ids")

    array = arrays[name].read()
    if array.dtype.kind in "SU":
        raise InputError("it holds text, not scores. Give the model's outputs here.")
    axes = _axes_of(array, hints.labels or own, source)
    predictions = Predictions.on_demand(arrays[name].read, axes, probs=source.probs)
    runs, members, examples, classes = predictions.shape
    names = arrays.get("class_names")
    has_names = names is not None and names.shape == (classes,) and names.kind != "O"
    rest = {each: arrays[each] for each in arrays if each not in (name, "class_names")}
    return Part(
        source,
        predictions,
        f"array {name!r}" if name else "",
        tuple(names.read().astype(str).tolist()) if names and has_names else None,
        own,
        columns_among(rest, predictions.example_shape[0]),
        rest,
        is_binary=array.size < runs * members * examples * classes,
    )


def _are_multi_label(labels: Values | None) -> bool:
    """Whether some example has several labels. Rows with none may be one-hot with gaps."""
    if labels is None or labels.array.ndim != 2 or min(labels.array.shape) < 2:
        return False
    return kind_of_labels(labels.array) == "multi-label" and labels.array.sum(axis=1).max() > 1


def _axes_of(array: np.ndarray, labels: Values | None, source: Source) -> str | None:
    """The user's axes, or those that the labels leave no doubt about. None is the usual order."""
    if source.axes or labels is None or not array.size or array.dtype.kind not in "fiuV":
        return source.axes
    shape, truth = array.shape, labels.array
    if array.ndim in (2, 3) and truth.shape == shape[-2:]:
        rows = array.reshape(-1, shape[-1])[:100] if array.ndim == 2 else array[0, :100]
        is_softmax = source.probs and are_distributions(rows).all()
        if _are_multi_label(labels) and not is_softmax:
            return "mnl"[-array.ndim :]
    if _are_tokens(shape, truth):
        return "n" * truth.ndim + "c"
    count = shape[-2] if array.ndim > 1 else shape[0]
    usual = (count,), (count, 1), (1, count), shape[-2:]
    if (array.ndim <= 3 and truth.shape in usual) or len(truth.shape) == 0:
        return None
    found = fitting_axes(array, truth, probs=source.probs)
    if array.ndim == 2 and truth.shape == shape[1:] and len(np.unique(truth)) <= 2:
        found = [*found, "mn"] if shape[0] == 2 else ["mn"]
    if found:
        options = " or ".join(source.option("axes", axes) for axes in found[:2])
        raise InputError(
            f"its shape is {shape}, which is not [N, C] or [M, N, C] for labels {truth.shape}. "
            f"Name its axes: {options} would fit, with n for examples, m for members and c for "
            "classes."
        )
    return None


def _are_tokens(shape: tuple[int, ...], labels: np.ndarray) -> bool:
    """Labels that only repeat along the first axis are those of an ensemble's members."""
    if labels.ndim < 2 or shape[:-1] != labels.shape:
        return False
    is_repeated = labels.ndim == 2 and len(labels) > 1 and (labels == labels[0]).all()
    # With as many classes as positions, channel-first logits would have this shape too.
    is_unclear = set(shape[1:]) == {shape[-1]}
    return not (is_repeated or is_unclear)
