"""`uq.read`: the one way in, from files, arrays, DataFrames and tensors to checked predictions."""

import copy
import dataclasses
import logging
import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from uq_jax.errors import InputError, error_context
from uq_jax.evaluation.predictions import Predictions, stack_members, stack_runs
from uq_jax.metrics.inputs import check_mask, check_weights
from uq_jax.metrics.layouts import detached
from uq_jax.predictions import checks, matching
from uq_jax.predictions.join import Rows, canonical_order
from uq_jax.predictions.labels import Values
from uq_jax.predictions.locations import locate
from uq_jax.predictions.matching import Aligned, Labels
from uq_jax.predictions.parts import Hints, Part, holds_arrays, open_parts
from uq_jax.predictions.source import Source
from uq_jax.predictions.tables import array_column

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
    _matched: Rows

    def select(self, values: np.ndarray) -> np.ndarray:
        """Of values `[..., all examples]` in the first model's order, those of these examples."""
        return values[..., self.rows]

    def describe(self, split: str = "") -> str:
        """How each input was read, in one line each. `split` goes before each name."""
        lines = (f"Read {split} {name}: {line}." for name, line in self.readings.items())
        return "\n".join(" ".join(line.split()) for line in lines)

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
        Read labels: no, yes; rows matched by position.
    """
    sources = _as_sources(models, probs, axes, trust)
    first_source = next(iter(sources.values()))
    specs = {"weights": weights, "groups": groups, "by": by}
    given = matching.open_file_or_data(labels, first_source.flag_for("labels"), are_labels=True)
    reserved = {matching.column_name(spec) for spec in specs.values()}
    reserved |= {matching.column_name(labels)} if given is None else set()
    hints = _hints(given, class_names, reserved, labelled)
    opened = [(each, part) for each in sources.values() for part in open_parts(each, hints)]
    aligned, matched, headings = matching.align(opened, class_names, labelled)
    first = aligned[0].part.predictions
    shape, names = first.example_shape, tuple(map(str, class_names or ())) or headings

    readings = {}
    columns = {}
    for name, spec in specs.items():
        if spec is not None:
            columns[name], readings[name] = matching.column(spec, name, aligned, matched, given)
    is_kept = _mask(where, columns.get("weights"), shape)
    truth = Labels(np.zeros(0, np.int32), names, {}, "")
    if labelled:
        truth = matching.find_labels(labels, given, aligned, matched, (names, headings), is_kept)
        is_kept &= (truth.classes >= 0).reshape(len(is_kept), -1).all(axis=1)
    matched.check_positions()
    rows = np.flatnonzero(is_kept)
    if not len(rows):
        raise InputError("Every example is left out, by its label, its weight or `where`.")
    warnings = _check_members(aligned, rows, truth if labelled else None)

    ids = matched.id
    if labelled and ids is not None:
        order = canonical_order(ids)
        rows = order[is_kept[order]]
    sequences = first.sequences
    if len(shape) > 1:
        sequences = np.repeat(np.arange(shape[0]), math.prod(shape[1:]))
    if sequences is not None and sequences.any():
        columns.setdefault("groups", sequences)
    models_read = {
        name: _combined([each for each in aligned if each.source is source], rows)
        for name, source in sources.items()
    }
    taken = [truth.column, ids, *matched.joined]
    readings = {
        **{
            name: _reading(name, model, aligned, taken, hints, ids and str(ids))
            for name, model in models_read.items()
        },
        **({"labels": truth.reading} if truth.reading else {}),
        **readings,
    }
    for warning in warnings:
        logging.warning("%s", warning)
    kept = {name: values[rows] for name, values in columns.items()}
    count = first.shape.classes
    return Inputs(
        models_read,
        truth.classes[rows] if labelled else truth.classes,
        kept["weights"].astype(np.float64) if "weights" in kept else None,
        kept.get("groups"),
        kept.get("by"),
        truth.class_names,
        tuple(truth.written.get(i) or (names[i] if names else str(i)) for i in range(count)),
        None if ids is None else ids.cells[rows],
        shape,
        rows,
        sources,
        readings,
        warnings,
        matched,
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
    like, count = next(iter(inputs.models.values())), math.prod(inputs.example_shape)
    aligned = []
    for part in open_parts(source, _hints(None, inputs.class_names, (), True)):
        with error_context(part.title):
            _, _, examples, classes = part.predictions.shape
            if (examples, classes) != (copies * count, like.shape.classes):
                why = f" It must hold {copies} sets, one after another." if copies > 1 else ""
                raise InputError(
                    f"it has {examples:,} rows of {classes:,} classes, but needs "
                    f"{copies * count:,} of {like.shape.classes:,}.{why}"
                )
            blocks = []
            for block in np.arange(examples).reshape(copies, count):
                matched = copy.copy(inputs._matched)
                matched.keys, matched.joined, matched.by_position = [*matched.keys], [], []
                matched.reordered, matched.classes = [*matched.reordered], None
                order, _ = matched.match(part.title, [key.take(block) for key in part.keys])
                matched.check_positions()
                blocks.append((block if order is None else block[order])[inputs.rows])
            classes = matching.class_order(part.class_names, inputs.class_names)
            each = Aligned(source, part, np.concatenate(blocks), classes, "")
            is_kept = np.ones(copies * len(inputs.rows), bool)
            matching.check_own_labels(
                each, np.tile(inputs.labels, copies), is_kept, "the clean set's"
            )
        aligned.append(each)
    rows = np.arange(copies * len(inputs.rows))
    _check_members(aligned, rows, None)
    return _combined(aligned, rows)


def check_partners(test: Inputs, validation: Inputs) -> None:
    """Refuses a validation set that does not have the same models as the test set."""
    if set(test.models) != set(validation.models):
        raise InputError(
            f"The models are {list(test.models)}, but validation has {list(validation.models)}."
        )
    for name, model in test.models.items():
        partner = validation.models[name]
        ours, theirs = model.shape, partner.shape
        if ours != theirs._replace(examples=ours.examples) or model.noun != partner.noun:
            raise InputError(
                f"{name} is {tuple(ours)} on test but {tuple(theirs)} on validation. "
                "Give the same runs, members and classes for both."
            )


def _as_sources(
    models: Any, probs: bool, axes: str | None, trust: Collection[str] | bool
) -> dict[str, Source]:
    if not isinstance(models, Mapping) or holds_arrays(models):
        is_path = isinstance(models, str | os.PathLike)
        with error_context(str(models) if is_path else "model"):
            models = {locate(os.fspath(models)).name if is_path else "model": models}
    if not models or not all(name and isinstance(name, str) for name in models):
        raise InputError('Give the models by their names, as in {"ours": logits}.')
    if isinstance(trust, bool | str):
        trust = [trust] if isinstance(trust, str) else [name for name in models if trust]
    if unknown := [name for name in trust if name not in models]:
        raise InputError(f"trust={unknown[0]} is not among the models: {', '.join(models)}.")
    sources = {}
    for name, data in models.items():
        source = data if isinstance(data, Source) else Source(data, _holds(probs), axes)
        if isinstance(made := source.data, Predictions):
            source = dataclasses.replace(source, holds=_holds(bool(made.read_probabilities)))
            if made.given is not None:
                sampling = source.sampling or made.sampling
                source = dataclasses.replace(source, **made.given._asdict(), sampling=sampling)
        sources[name] = dataclasses.replace(
            source, name=name, trusted=source.trusted or name in trust
        )
    return sources


def _holds(probs: bool) -> Any:
    return "probs" if probs else "logits"


def _hints(
    labels: Values | None,
    class_names: Sequence[str] | None,
    reserved: Collection[str | None],
    labelled: bool,
) -> Hints:
    known = [array_column(None, 0, np.array(class_names, str))] if class_names else []
    for column in labels.columns if labels else ():
        # The first row of text without a header may turn out to be one.
        known += [column, column.take(slice(1, None))] if column.name is None else [column]
    return Hints(labels, known, {name.casefold() for name in reserved if name}, labelled)


def _mask(where: Any, weights: np.ndarray | None, shape: tuple[int, ...]) -> np.ndarray:
    """Flat, the examples that neither `where` nor a weight of 0 leaves out."""
    mask = np.ones(shape, bool) if where is None else np.array(detached(where))
    check_mask("where", mask, shape)
    check_weights(weights, (mask.size,), mask.ravel())
    return mask.ravel() if weights is None else mask.ravel() & (weights != 0)


def _check_members(aligned: Sequence[Aligned], rows: np.ndarray, truth: Labels | None) -> list[str]:
    """Reads each member once, to check all its scores and to set a sample against the labels."""
    classes = aligned[0].part.predictions.shape.classes
    count = min(max(_SAMPLE_SCORES // classes, _SAMPLE_ROWS), len(rows))
    sample = rows[np.linspace(0, len(rows) - 1, count).astype(int)]
    warnings, fits = {}, []
    for each in aligned:
        for index, (title, logits, warning) in enumerate(_checked_members(each, rows, sample)):
            if warning:
                warnings.setdefault(each.source.name, f"{title}: {warning}")
            if truth is not None:
                with error_context(title):
                    fit = _check_fit(each, logits, sample, truth, is_first=index == 0)
                fits.append((each.source, title, fit))
    chance = checks.refuse_chance(fits)
    return [*warnings.values(), *(chance if len(rows) >= 20 else [])]


def _checked_members(
    each: Aligned, rows: np.ndarray, sample: np.ndarray
) -> Iterator[tuple[str, np.ndarray, str]]:
    """Each member's title, its logits on the sample, and any warning."""
    model, own_rows = each.part.predictions, np.sort(each.own_rows(rows))
    if model.to_probabilities is None:
        return
    runs, members, examples, _ = model.shape
    for run, member in np.ndindex(runs, members):
        places = {f"run {run}": runs > 1, f"member {member}": members > 1}
        title = ", ".join([each.part.title, *(place for place, counts in places.items() if counts)])
        scores = (model.read_probabilities or model.read)(run, member)
        saved = scores if len(own_rows) == examples else scores[own_rows]
        if each.part.is_binary:
            saved = saved[:, 1:]
        with error_context(title):
            each_own = model.label_shape != model.example_shape
            warning = checks.check_scores(saved, each.source, rows=own_rows, each_own=each_own)
        logits = scores[each.own_rows(sample)]
        logits = logits if each.classes is None else logits[:, each.classes]
        yield title, model.convert_probabilities(logits) if each.source.probs else logits, warning


def _check_fit(
    each: Aligned, logits: np.ndarray, sample: np.ndarray, truth: Labels, is_first: bool
) -> checks.Fit:
    model, source, labels = each.part.predictions, each.source, truth.classes[sample]
    assert model.to_probabilities is not None
    probs = model.to_probabilities(logits)
    fit = checks.measure_fit(probs, labels)
    if source.trusted:
        return fit
    count = model.shape.classes
    names = [repr(x) for x in truth.class_names or ()] or [f"class {i}" for i in range(count)]
    if labels.ndim == 1:
        if not (source.probs or each.part.is_named or each.part.is_binary) and is_first:
            unlabelled = np.setdiff1d(np.arange(count), truth.classes)
            checks.check_unlabelled_classes(logits, labels, unlabelled, names)
        padded = np.pad(truth.classes, 1, constant_values=-1)
        around = padded[sample + np.arange(3)[:, None]]
        checks.check_shift(probs.argmax(axis=1), around, len(model.example_shape) == 2)
    checks.check_classes(probs, labels, fit, names, source)
    return fit


def _combined(aligned: Sequence[Aligned], rows: np.ndarray) -> Predictions:
    """One model from its parts, with those rows."""
    source, runs = aligned[0].source, {}
    for each in aligned:
        runs.setdefault(each.part.run, []).append(each)
    models = []
    for parts in runs.values():
        members = [each.predictions(rows) for each in parts]
        crowded = [each for each in parts if math.prod(each.part.predictions.shape[:2]) > 1]
        if crowded and len(parts) > 1:
            raise InputError(
                f"{crowded[0].part.title} holds several members, but a folder or a list is one "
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


def _reading(
    name: str,
    model: Predictions,
    aligned: Sequence[Aligned],
    taken: Sequence[object],
    hints: Hints,
    id_name: str | None,
) -> str:
    own = [each for each in aligned if each.source.name == name]
    part: Part = own[0].part
    runs, members, _, classes = model.shape
    counts = {"runs": runs, "members": members}
    sizes = [f"{count} {noun}" for noun, count in counts.items() if count > 1]
    sizes.append(" × ".join(f"{size:,}" for size in part.predictions.example_shape) + " rows")
    holds = "probabilities" if own[0].source.probs else "logits"
    phrases = [f"{' × '.join(sizes)} of {holds if model.to_probabilities else model.noun}"]
    if part.how:
        phrases[0] += f"{' ' if model.to_probabilities else ': '}{part.how}"
    if model.to_probabilities:
        names = f" ({matching.listed(part.class_names)})" if part.class_names else ""
        phrases.append(f"{classes:,} {model.noun}{names}")
    if any(each.classes is not None for each in own):
        phrases.append("columns matched by name")
    if how := own[-1].how or (own[0] is aligned[0] and id_name and f"ids from {id_name}"):
        phrases.append(how)
    used = {str(column) for column in taken}
    used |= {column for column in map(str, part.others) if column in own[0].how}
    ignored = [
        column.name or f"column {column.position}"
        for column in part.others
        if str(column) not in used and str(column.name).casefold() not in hints.reserved
        if not (column.counts_rows and not column.name)
    ]
    if ignored:
        phrases.append(f"ignored {matching.listed(ignored)}")
    if part.has_gaps:
        phrases.append("skipped empty rows")
    return "; ".join(phrases)
