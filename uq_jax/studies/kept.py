"""A user's models and labels, checked against each other, without the examples that are masked."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.metrics.distributions import are_distributions, what_else
from uq_jax.metrics.inputs import check_mask, check_weights, label_rows_cure
from uq_jax.metrics.layouts import IGNORED_TOKEN, fitting_axes, padded
from uq_jax.predictions import (
    Answers,
    Predictions,
    Tokens,
)
from uq_jax.predictions.locations import blaming

Model = Predictions | Answers | Tokens | ArrayLike
Models = Mapping[str, Model] | Model


class Kept(NamedTuple):
    """The examples that count, flat.

    Attributes:
        labels: `[N]`, or `[N, L]` for a multi-label model.
        mask: Has the examples in the shape that they came in.
        sequences: Flat, of all of those: the number of the sequence or image that each is part of.
    """

    models: dict[str, Predictions]
    labels: np.ndarray
    weights: np.ndarray | None
    mask: np.ndarray
    sequences: np.ndarray | None = None

    def column(self, values: ArrayLike | None, name: str) -> np.ndarray | None:
        if values is None:
            return None
        return _spread(values, name, self.mask.shape, self.sequences)[self.mask]

    def groups(self, given: ArrayLike | None) -> np.ndarray | None:
        if given is None and self.sequences is not None and self.sequences.any():
            return self.sequences[self.mask.ravel()]
        return self.column(given, "groups")


def kept_examples(
    models: Models,
    labels: ArrayLike | None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    *,
    name: str = "",
    check_logits: bool = True,
) -> Kept:
    given = models if isinstance(models, Mapping) else {"model": models}
    labels, sequences = _labels_of(given, labels, name)
    found = _named(given, labels)
    first = next(iter(found.values()))
    shape = labels.shape[:-1] if first.noun == "labels" else labels.shape
    for title, model in found.items():
        _check_fit(title, model, first, labels, name)
    if len(shape) > 1:
        sequences = np.repeat(np.arange(shape[0]), np.prod(shape[1:]))

    mask = np.ones(shape, bool) if where is None else np.asarray(where)
    check_mask("where", mask, shape)
    if first.noun == "classes" and labels.dtype.kind in "if":
        mask = mask & (labels != IGNORED_TOKEN)
    if weights is not None:
        weights = _spread(weights, f"{name}weights", shape, sequences)
        check_weights(weights, shape, mask)
        mask = mask & (weights != 0)
        weights = weights[mask].astype(np.float64)
    labels = labels[mask]
    _check_labels(labels, first, name)
    for title, model in found.items() if check_logits else ():
        check_usable(title, model, mask.ravel())
    if not mask.all():
        found = {title: model.take(np.flatnonzero(mask)) for title, model in found.items()}
    return Kept(found, labels.astype(np.int32), weights, mask, sequences)


def _labels_of(
    models: Mapping[str, Model], labels: ArrayLike | None, split: str
) -> tuple[np.ndarray, np.ndarray | None]:
    """`Answers` and `Tokens` bring their own. With the labels come any tokens' sequences."""
    if not models or not all(name and isinstance(name, str) for name in models):
        raise InputError('Give the models by their names, as in {"ours": logits}.')
    first, *others = models.values()
    own = type(first) if isinstance(first, Answers | Tokens) else None
    if any((type(m) if isinstance(m, Answers | Tokens) else None) != own for m in others):
        raise InputError("The models differ in kind. Give all as logits, as Answers or as Tokens.")
    if (own is None) == (labels is None):
        problem = f"{own.__name__} hold their own" if own else "Logits need"
        raise InputError(f"{problem} {split}labels. {'Give no more' if own else 'Give them'}.")
    if isinstance(first, Tokens):
        for other in (each for each in others if isinstance(each, Tokens)):
            pairs = (first.labels, other.labels), (first.sequences, other.sequences)
            if not all(np.array_equal(*pair) for pair in pairs):
                raise InputError(
                    "The models' tokens differ. Compare models of one tokenizer on the same "
                    "sequences, in the same order, or evaluate each alone."
                )
        return first.labels, first.sequences
    if isinstance(first, Answers):
        return np.zeros(first.correct.shape[-1], np.int32), None
    return np.asarray(labels), None


def _named(models: Mapping[str, Model], labels: np.ndarray) -> dict[str, Predictions]:
    def converted(model: Model) -> Predictions:
        if isinstance(model, Predictions):
            return model
        array = np.asarray(padded(model, -np.inf))
        if are_tokens(array.shape, labels):
            return Predictions(array, "n" * labels.ndim + "c")
        usual = labels.ndim == 1 and array.ndim in (2, 3) and array.shape[-2] == len(labels)
        if not usual and (found := fitting_axes(array, labels)):
            options = " or ".join(f'axes="{axes}"' for axes in found[:2])
            raise InputError(
                f"logits {array.shape} are not [N, C] or [M, N, C] for labels {labels.shape}. "
                f"Name their axes, in uq.Predictions(logits, axes=...): {options} would fit."
            )
        return Predictions(array)

    found = {}
    for name, model in models.items():
        with blaming(name):
            found[name] = converted(model)
    return found


def are_tokens(shape: tuple[int, ...], labels: np.ndarray) -> bool:
    """Labels that only repeat along the first axis are those of an ensemble's members."""
    is_repeated = labels.ndim == 2 and len(labels) > 1 and (labels == labels[0]).all()
    # With as many classes as positions, channel-first logits would have this shape too.
    is_unclear = labels.ndim > 1 and set(shape[1:]) == {shape[-1]}
    return labels.ndim > 1 and shape[:-1] == labels.shape and not (is_repeated or is_unclear)


def _check_fit(
    name: str, model: Predictions, first: Predictions, labels: np.ndarray, split: str
) -> None:
    examples, classes = model.example_shape, model.shape.classes
    if model.noun != first.noun:
        raise InputError("The models differ in kind. Give all of them the axis c, or all l.")
    wanted = (*examples, classes) if model.noun == "labels" else examples
    if (wanted, classes) == (labels.shape, first.shape.classes):
        return
    if model.noun == "answers":
        raise InputError(
            f"{name} has {examples[0]} answers, but the first model {len(labels)}. Give every "
            "model the same questions."
        )
    cure = (
        "Give every model the same examples, one integer label for each, and name other layouts "
        "with uq.Predictions(logits, axes=...)."
    )
    if model.noun == "labels":
        cure = "A multi-label model needs a 0 or a 1 for each example and label."
    elif labels.shape == (*examples, classes):
        cure = label_rows_cure(labels)
    elif model.read_probabilities and model.shape.runs == 1:
        probs = np.stack(
            [model.read_probabilities(0, member) for member in range(model.shape.members)]
        )
        found = fitting_axes(probs[0] if len(probs) == 1 else probs, labels, probs=True)
        cure = f'Name the axes: axes="{found[0]}" would fit.' if found else cure
    raise InputError(
        f"{name} has examples {examples} of {classes} classes, but the {split}labels have shape "
        f"{labels.shape} and the first model {first.shape.classes} classes. {cure}"
    )


def _check_labels(labels: np.ndarray, like: Predictions, split: str) -> None:
    if like.noun == "labels" and labels.size:
        if not np.isin(labels, (0, 1)).all():
            raise InputError(f"The {split}labels of a multi-label model must each be 0 or 1.")
        return
    classes = like.shape.classes
    if labels.dtype.kind in "iub" and labels.size and 0 <= labels.min() <= labels.max() < classes:
        return
    seen = f"{labels.size} of type {labels.dtype}"
    if labels.size and labels.dtype.kind in "iuf":
        seen = f"{labels.dtype} from {labels.min()} to {labels.max()}"
    raise InputError(
        f"The {split}labels must be integers in [0, {classes}), not {seen}. Number the classes "
        f"from 0, and leave examples out with `where` or the label {IGNORED_TOKEN}."
    )


def _spread(
    values: ArrayLike, name: str, shape: tuple[int, ...], sequences: np.ndarray | None
) -> np.ndarray:
    """A value for each image or sequence holds for all its pixels or tokens."""
    array = np.asarray(values)
    if len(shape) == 1 and sequences is not None and array.shape == (sequences[-1] + 1,):
        return array[sequences]
    if not array.ndim or array.shape != shape[: array.ndim]:
        raise InputError(f"{name} has shape {array.shape}, but the examples have shape {shape}.")
    return np.broadcast_to(array[(..., *(None,) * (len(shape) - array.ndim))], shape)


def check_usable(name: str, model: Predictions, is_kept: np.ndarray) -> None:
    if model.labels is not None:
        return
    are_probabilities = model.read_probabilities is None
    places = np.ndindex(model.shape[:2])
    for place, logits in zip(places, model.each_member(), strict=True):
        logits = logits if is_kept.all() else logits[is_kept]
        top = logits.astype(np.float32, copy=False).max(-1)
        if (is_wrong := np.isnan(top) if model.noun == "labels" else ~np.isfinite(top)).any():
            problem = "its logits hold NaN or +inf. Correct them"
            if (
                model.read_probabilities is not None
                and np.isnan(model.read_probabilities(*place)[is_kept][is_wrong]).any()
            ):
                problem = "its probabilities hold NaN or a missing value. Correct them"
            elif model.read_probabilities is not None and model.noun == "labels":
                problem = "its probabilities lie outside 0 to 1. Give log-odds as logits"
            elif model.read_probabilities is not None:
                cures = "Give logits as logits", "Name the labels' axis l, as in nl"
                cure = what_else(model.read_probabilities(*place)[is_kept], *cures)
                problem = f"its probabilities do not sum to 1, or lie outside 0 to 1. {cure}"
            raise InputError(
                f"{name} has no prediction for {is_wrong.sum()} examples, first for number "
                f"{is_wrong.argmax()} of those kept: {problem}. Or leave those examples out."
            )
        are_probabilities = are_probabilities and (
            logits.min() >= 0 and top.max() <= 1
            if model.noun == "labels"
            else are_distributions(logits[:8]).all() and are_distributions(logits).all()
        )
    if are_probabilities:
        found = "all lie from 0 to 1" if model.noun == "labels" else "each row sums to 1"
        raise InputError(
            f"{name} holds probabilities: {found}. Pass it to uq.Predictions.from_probs, or as "
            "--probs."
        )
