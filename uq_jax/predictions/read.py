"""`uq.read`: the one way in, from files, arrays, DataFrames and tensors to checked predictions.

It opens each model's parts, lines them up, finds the labels, and checks every member.
"""

import dataclasses
import logging
import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from uq_jax.errors import InputError, error_context
from uq_jax.evaluation.predictions import Predictions
from uq_jax.metrics.inputs import check_mask, check_weights
from uq_jax.metrics.layouts import detached
from uq_jax.predictions import fit
from uq_jax.predictions.alignment import Aligned, Alignment, align, class_order, combine
from uq_jax.predictions.checks import check_scores
from uq_jax.predictions.column_names import is_example_id_name, is_run_name, listed
from uq_jax.predictions.example_columns import read_column, refuse_missing
from uq_jax.predictions.ground_truth import Labels, check_own_labels, find_labels
from uq_jax.predictions.join import RowOrder, canonical_order, refuse_repeats
from uq_jax.predictions.locations import locate
from uq_jax.predictions.parts import Hints, holds_arrays, open_parts
from uq_jax.predictions.source import Source
from uq_jax.predictions.values import column_name, open_setting

# The labels are checked against about this many of a member's scores, and at least this many rows.
_SAMPLE_SCORES, _SAMPLE_ROWS = 2**17, 400


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Inputs:
    """Models on the same examples, checked against each other and against the labels.

    The examples are flat, and those that were left out are gone. If they have ids they are sorted
    by them, so that no score depends on the order of a file's rows.

    Attributes:
        models: By name. Their members stay on disk until they are read.
        labels: `[N]` int32, or `[N, L]` for multi-label models. It is empty if none were wanted.
        weights: `[N]`, above 0.
        groups: `[N]`. By default, those of tokens and pixels are their sequence or image.
        by: `[N]`, each example's subgroup.
        class_names: The name or the heading of each class.
        label_names: How the labels write each class, such as "-1" and "1".
        ids: `[N]`, if the examples have any.
        example_shape: The shape that the examples came in.
        rows: `[N]`, each example's place in the first model's input, after flattening.
        sources: What each model was read from.
        readings: One line for each input, on how it was read.
        warnings: What is odd about the inputs, but does not show a misreading.
    """

    models: dict[str, Predictions]
    labels: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None
    by: np.ndarray | None
    class_names: tuple[str, ...] | None
    label_names: tuple[str, ...]
    ids: np.ndarray | None
    example_shape: tuple[int, ...]
    rows: np.ndarray
    sources: dict[str, Source]
    readings: dict[str, str]
    warnings: list[str]
    _matched: RowOrder

    def select(self, values: np.ndarray) -> np.ndarray:
        """Of values `[..., all examples]` in the first model's order, those of these examples."""
        return values[..., self.rows]

    def describe(self, split: str = "") -> str:
        """How each input was read, in one line each. `split` is such as "validation"."""
        where = f" for {split}" if split else ""
        return "\n".join(f"Read {name}{where}: {line}." for name, line in self.readings.items())

    def __repr__(self) -> str:
        return self.describe()


def read(
    models: Any,
    labels: Any = None,
    *,
    probs: bool = False,
    axes: str | None = None,
    where: Any = None,
    weights: Any = None,
    groups: Any = None,
    by: Any = None,
    class_names: Sequence[str] | None = None,
    labelled: bool = True,
    trust: Collection[str] | bool = (),
) -> Inputs:
    """Reads models and their labels, and checks every member against the data.

    `uq.evaluate`, `uq.calibrate` and the commands all call it. Rows are matched by id where they
    have one, and classes by name.

    Args:
        models: One model, or several by name. Each is a path `PATH[:KEY]`, an array, a tensor, a
            DataFrame, the output of `Trainer.predict`, `uq.Predictions` or a `uq.Source`.
        labels: Numbers from 0, class names or one-hot rows, in memory or as `PATH[:KEY]`; or the
            name of a column beside the predictions. -100 leaves an example out. None takes those
            that were saved with the predictions.
        probs: Whether plain data and paths hold probabilities, and not logits.
        axes: Their axes, as for `uq.Predictions`.
        where: Bool. False leaves an example out, whatever it holds.
        weights: How much each example counts. Like the labels, it may be a path or a column.
        groups: Likewise, each example's patient, sequence or video.
        by: Likewise, each example's subgroup.
        class_names: The classes in order. Columns that have these names are put in this order.
        labelled: False for new examples without labels. The rows then keep their order.
        trust: The models to score even if the data suggest a misreading, or True for all.

    Returns:
        The checked inputs, which `uq.evaluate` takes in place of models and labels.

    Raises:
        InputError: An input cannot be read, can be read in two ways, or contradicts the others.

    Example:
        >>> uq.read([0.9, 0.2, 0.7], ["yes", "no", "no"], probs=True)
        Read model: 3 rows of probabilities; 2 classes.
        Read the labels: no, yes; rows matched by position.
    """
    sources = _as_sources(models, probs, axes, trust)
    specs = {"weights": weights, "groups": groups, "by": by}
    given = open_setting(labels, next(iter(sources.values())).flag_for("labels"), are_labels=True)
    named = [*specs.values(), labels if given is None else None]
    reserved = {name.casefold() for name in map(column_name, named) if name}
    hints = Hints(given, class_names, reserved, labelled, len(sources) > 1)
    parts = [part for source in sources.values() for part in open_parts(source, hints)]
    alignment = align(parts, class_names, labelled)
    first = alignment.first.predictions

    columns, readings = _sequences_as_groups(first), {}
    for name, spec in specs.items():
        if spec is not None:
            columns[name], readings[name] = read_column(spec, name, alignment, given)
    is_kept = _mask(where, columns, first.example_shape)
    truth = Labels(np.zeros(0, np.int32), {})
    if labelled:
        truth = find_labels(labels, given, alignment, is_kept)
        is_kept &= truth.is_known
        _refuse_repeated_examples(alignment, reserved)
    alignment.rows.check_positions(["where"] if where is not None else [])
    if not len(rows := np.flatnonzero(is_kept)):
        raise InputError("Every example is left out, by its label, its weight or `where`.")
    names = alignment.class_names or truth.class_names
    warnings = _check_members(alignment.parts, rows, truth.classes if labelled else None, names)
    for warning in warnings:
        logging.getLogger(__name__).warning("%s", warning)

    if (ids := alignment.rows.id) and labelled:
        order = canonical_order(ids)
        rows = order[is_kept[order]]
    combined = {name: combine(alignment.of_model(name), rows) for name in sources}
    used = {*reserved, str(truth.name).casefold()}
    used |= {str(column.name).casefold() for column in given.chosen} if given else set()
    lines = {name: _reading(model, name, alignment, used) for name, model in combined.items()}
    lines |= {"the labels": truth.reading} if truth.reading else {}
    lines |= {f"the {'subgroups' if key == 'by' else key}": x for key, x in readings.items()}
    for name in columns.keys() - {"weights"}:
        refuse_missing(columns[name], is_kept, name)
    kept = {name: values[rows] for name, values in columns.items()}
    every_name = names or tuple(map(str, range(first.shape.classes)))
    return Inputs(
        models=combined,
        labels=truth.classes[rows] if labelled else truth.classes,
        weights=kept["weights"].astype(np.float64) if "weights" in kept else None,
        groups=kept.get("groups"),
        by=kept.get("by"),
        class_names=names,
        label_names=tuple(truth.written.get(i, name) for i, name in enumerate(every_name)),
        ids=ids.cells[rows] if ids else None,
        example_shape=first.example_shape,
        rows=rows,
        sources=sources,
        readings=lines,
        warnings=warnings,
        _matched=alignment.rows,
    )


def as_inputs(models: Any, labels: Any = None, **settings: Any) -> Inputs:
    """Reads the models, unless `read` already has. A setting that is None was not given."""
    given = {name: x for name, x in (settings | {"labels": labels}).items() if x is not None}
    if not isinstance(models, Inputs):
        return read(models, **given)
    if given:
        raise InputError(f"These inputs are read already. Give {', '.join(given)} to uq.read.")
    return models


def read_like(inputs: Inputs, source: Source, copies: int = 1) -> Predictions:
    """More predictions on the examples of `inputs`, such as those under a corruption.

    They get its classes and its order of rows, and they may be at chance.

    Args:
        inputs: What `read` gave for the clean examples.
        source: The new predictions.
        copies: How many times they hold all the examples, one block after another.
    """
    count, classes = math.prod(inputs.example_shape), len(inputs.label_names)
    rows, aligned = np.arange(copies * len(inputs.rows)), []
    for part in open_parts(source, Hints(class_names=inputs.class_names)):
        with error_context(part.context):
            shape = part.predictions.shape
            if shape[2:] != (copies * count, classes):
                why = f" It must hold {copies} sets, one after another." if copies > 1 else ""
                raise InputError(
                    f"it has {shape.examples:,} rows of {shape.classes:,} classes, but needs "
                    f"{copies * count:,} of {classes:,}.{why}"
                )
            blocks = []
            for block in np.arange(shape.examples).reshape(copies, count):
                matched = inputs._matched.copy()
                order, _ = matched.match(part.title, [key.take(block) for key in part.keys])
                matched.check_positions()
                blocks.append((block if order is None else block[order])[inputs.rows])
            columns = class_order(part.class_names, inputs.class_names)
            aligned.append(Aligned(part, np.concatenate(blocks), columns))
            labels = np.concatenate([inputs.labels] * copies)
            check_own_labels(aligned[-1], labels, np.ones(len(rows), bool), "the clean set's")
    _check_members(aligned, rows, None, None)
    return combine(aligned, rows)


def check_partners(test: Inputs, other: Inputs, split: str = "validation") -> None:
    """Refuses another set that does not have the same models as the test set."""
    if set(test.models) != set(other.models):
        raise InputError(
            f"The models are {list(test.models)}, but {split} has {list(other.models)}."
        )
    for name, model in test.models.items():
        partner = other.models[name]
        ours, theirs = model.shape, partner.shape
        if ours != theirs._replace(examples=ours.examples) or model.noun != partner.noun:
            raise InputError(
                f"{name} is {tuple(ours)} on test but {tuple(theirs)} on {split}. "
                "Give the same runs, members and classes for both."
            )


def _as_sources(
    models: Any, probs: bool, axes: str | None, trust: Collection[str] | bool
) -> dict[str, Source]:
    if isinstance(models, str | os.PathLike):
        with error_context(str(models)):
            models = {locate(os.fspath(models)).name: models}
    elif not isinstance(models, Mapping) or holds_arrays(models):
        models = {"model": models}
    if not models or not all(name and isinstance(name, str) for name in models):
        raise InputError('Give the models by their names, as in {"ours": logits}.')
    if isinstance(trust, bool):
        trust = list(models) if trust else []
    trust = [trust] if isinstance(trust, str) else trust
    if unknown := [name for name in trust if name not in models]:
        raise InputError(f"trust={unknown[0]} is not among the models: {', '.join(models)}.")
    sources = {}
    for name, data in models.items():
        source = data if isinstance(data, Source) else Source(data, "probs" if probs else "logits")
        changes = {
            "name": name,
            "axes": source.axes or axes,
            "trusted": source.trusted or name in trust,
        }
        if isinstance(made := source.data, Predictions):
            changes["holds"] = "probs" if made.read_probabilities else "logits"
            if made.given is not None:
                changes |= made.given._asdict() | {"sampling": source.sampling or made.sampling}
        sources[name] = dataclasses.replace(source, **changes)
    return sources


def _sequences_as_groups(model: Predictions) -> dict[str, np.ndarray]:
    shape, sequences = model.example_shape, model.sequences
    if len(shape) > 1:
        sequences = np.repeat(np.arange(shape[0]), math.prod(shape[1:]))
    return {"groups": sequences} if sequences is not None and sequences.any() else {}


def _mask(where: Any, columns: Mapping[str, np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Flat, the examples that neither `where` nor a weight of 0 leaves out."""
    mask = np.ones(shape, bool) if where is None else np.array(detached(where))
    check_mask("where", mask, shape)
    mask, weights = mask.ravel(), columns.get("weights")
    check_weights(weights, mask.shape, mask)
    return mask if weights is None else mask & (weights != 0)


def _refuse_repeated_examples(alignment: Alignment, reserved: Collection[str]) -> None:
    """Several seeds or models in one long table would pass for more examples."""
    part = alignment.first
    keys = [column for column in part.keys if str(column.name).casefold() not in reserved]
    runs = [column.distinct for column in keys if is_run_name(column.name) and column.distinct > 1]
    for column in keys if not part.source.trusted else ():
        is_repeated_by_runs = any(column.distinct * n == len(column.cells) > 20 * n for n in runs)
        if is_example_id_name(column.name) or is_repeated_by_runs:
            as_groups = part.source.option("groups", str(column.name))
            cure = f"Give each seed or model its own file, or for related examples {as_groups}."
            with error_context(part.context):
                refuse_repeats(column, cure)


def _check_members(
    parts: Sequence[Aligned],
    rows: np.ndarray,
    labels: np.ndarray | None,
    names: Sequence[str] | None,
) -> list[str]:
    """Reads each member once, to check all its scores and to set a sample against the labels.

    Returns:
        The warnings.
    """
    classes = parts[0].part.predictions.shape.classes
    titles = list(map(repr, names)) if names else [f"class {i}" for i in range(classes)]
    count = min(max(_SAMPLE_SCORES // classes, _SAMPLE_ROWS), len(rows))
    sample = rows[np.linspace(0, len(rows) - 1, count).astype(int)]
    warnings, fits = {}, []
    for each in parts:
        part, own_rows = each.part, np.sort(each.own_rows(rows))
        model, source = part.predictions, part.source
        for title, scores in _members(each):
            with error_context(title):
                saved = scores if len(own_rows) == len(scores) else scores[own_rows]
                warning = check_scores(
                    saved[:, 1:] if part.is_binary else saved,
                    source,
                    rows=own_rows,
                    are_sigmoids=model.label_shape != model.example_shape,
                )
                if warning:
                    warnings.setdefault(source.name, f"{title}: {warning}")
                if labels is not None:
                    found = _check_fit(each, scores[each.own_rows(sample)], sample, labels, titles)
                    fits.append((source, title, found))
    at_chance = fit.refuse_chance(fits) if len(rows) >= fit.ENOUGH_ROWS else []
    return [*warnings.values(), *at_chance]


def _members(each: Aligned) -> Iterator[tuple[str, np.ndarray]]:
    """Each member's title, and its scores as they were saved. Other kinds check themselves."""
    model = each.part.predictions
    if not model.holds_scores:
        return
    for run, member in np.ndindex(model.shape[:2]):
        title = each.part.context
        title += f", run {run}" if model.shape.runs > 1 else ""
        title += f", member {member}" if model.shape.members > 1 else ""
        yield title, (model.read_probabilities or model.read)(run, member)


def _check_fit(
    each: Aligned, scores: np.ndarray, sample: np.ndarray, labels: np.ndarray, names: Sequence[str]
) -> fit.LabelFit:
    """`scores` are a member's as they were saved, on the rows `sample` of the `labels`."""
    part, source, own = each.part, each.part.source, labels[sample]
    scores = scores if each.classes is None else scores[:, each.classes]
    logits = part.predictions.convert_probabilities(scores) if source.probs else scores
    probs = part.predictions.to_probabilities(logits)
    measured = fit.measure_fit(probs, own)
    if source.trusted:
        return measured
    if labels.ndim == 1:
        if part.is_binary and source.probs and each.classes is None:
            fit.check_binary(probs[:, 1], own, source)
        if not (source.probs or part.is_named or part.is_binary):
            is_labelled = np.bincount(labels[labels >= 0], minlength=len(names)) > 0
            fit.check_unlabelled_classes(logits, own, np.flatnonzero(~is_labelled), names, source)
        if part.is_guess and not (source.probs or part.is_named):
            fit.check_guessed_columns(probs, own, measured, names, source)
        around = np.pad(labels, 1, constant_values=-1)[sample + np.arange(3)[:, None]]
        fit.check_shift(probs.argmax(axis=1), around, len(part.predictions.example_shape) == 2)
    fit.check_classes(probs, own, measured, names, source)
    return measured


def _reading(model: Predictions, name: str, alignment: Alignment, used: Collection[str]) -> str:
    """One line on how a model was read. `used` has the columns that other inputs came from."""
    own, ids = alignment.of_model(name), alignment.rows.id
    part, (runs, members, _, classes) = own[0].part, model.shape
    sizes = [
        f"{count} {noun}" for noun, count in (("runs", runs), ("members", members)) if count > 1
    ]
    sizes += [" × ".join(f"{size:,}" for size in part.predictions.example_shape)]
    if model.holds_scores:
        holds = "probabilities" if part.source.probs else "logits"
        names = f" ({listed(part.class_names)})" if part.class_names else ""
        phrases = [
            f"{' × '.join(sizes)} rows of {holds}",
            part.how,
            f"{classes:,} {model.noun}{names}",
        ]
    else:
        phrases = [f"{' × '.join(sizes)} {model.noun}", part.how]
    if any(each.classes is not None for each in own):
        phrases.append("columns matched by name")
    keys = [key for key in (*alignment.rows.joined, ids) if key and key in part.others]
    if keys and (keys[0].name or not keys[0].counts_rows):
        phrases.append(f"ids from {keys[0]}")
    phrases.append(own[-1].how)
    ignored = [
        column.name or f"column {column.position}"
        for column in part.others
        if column not in keys
        if str(column.name).casefold() not in used and (column.name or not column.counts_rows)
    ]
    phrases.append(f"ignored {listed(ignored)}" if ignored else "")
    phrases.append("skipped empty rows" if part.has_gaps else "")
    return "; ".join(filter(None, phrases))
