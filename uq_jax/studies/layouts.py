"""`--axes`: files whose axes are not members, examples and classes."""

import contextlib
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from uq_jax.errors import InputError
from uq_jax.metrics.layouts import fitting_axes, kind_of_labels
from uq_jax.predictions import (
    Predictions,
)
from uq_jax.predictions.locations import blaming
from uq_jax.predictions.user_layouts import Whole, read_whole, read_whole_labels
from uq_jax.predictions.user_predictions import Members, UserFile
from uq_jax.studies.kept import are_tokens

# The values of --logits, --probs and --labels.
Specs = tuple[Sequence[str], Sequence[str], str | None]


def read_models(
    specs: Specs, axes: Sequence[str], prefix: str, reserved: Collection[str], like: UserFile | None
) -> Iterator[tuple[Predictions, UserFile, Whole]]:
    by_name, seen = {name: x for name, _, x in (spec.rpartition("=") for spec in axes)}, {""}
    for kind, paths in (("logits", specs[0]), ("probs", specs[1])):
        for spec in paths:
            whole = read_whole(spec, prefix + kind, reserved)
            seen.add(whole.name)
            with blaming(f"{prefix}{kind}={spec}"):
                whole = in_order_of(whole, like)
                model = laid_out(whole, by_name.get(whole.name, by_name.get("")), kind == "probs")
            file = file_of(model, whole)
            like = like if like and like.class_names else file
            yield model, file, whole
    if prefix == "--" and (unknown := sorted(set(by_name) - seen)):
        raise InputError(f"--axes names {unknown[0]}, which is not among the models.")


def laid_out(whole: Whole, axes: str | None, probs: bool) -> Predictions:
    return (Predictions.from_probs if probs else Predictions)(whole.scores, axes)


def file_of(model: Predictions, whole: Whole) -> UserFile:
    """Its rows are those of the first axis of examples, such as the sequences."""
    shape = model.shape.members, model.example_shape[0], model.shape.classes
    names = whole.class_names if len(whole.class_names or ()) == shape[2] else None
    return UserFile(whole.name, Members(shape, ()), names, None, whole.row_ids, whole.has_gaps)


def in_order_of(whole: Whole, like: UserFile | None) -> Whole:
    own, wanted = whole.class_names, like and like.class_names
    if not (own and wanted) or own == wanted or sorted(own) != sorted(wanted):
        return whole
    if whole.labels is not None:
        raise InputError(
            "its classes are in another order than the first model's. Sort them alike."
        )
    order = [own.index(name) for name in wanted]
    return whole._replace(scores=whole.scores[..., order], class_names=wanted)


def common_labels(wholes: Sequence[Whole | None], spec: str | None, flag: str) -> np.ndarray:
    files = [whole for whole in wholes if whole]
    labelled = [whole for whole in files if whole.labels is not None]
    labels = read_whole_labels(spec, flag, (files if spec or not labelled else labelled)[0])
    for whole in labelled:
        if not np.array_equal(whole.labels, labels):  # pyright: ignore[reportArgumentType]
            raise InputError(
                f"The labels saved with {whole.name} differ from the others. Compare models on the "
                "same examples, in the same order."
            )
    return labels


def axes_of_tokens(specs: Specs) -> str | None:
    """For files that could not be read as members. Where other axes would fit, it raises."""
    for probs, spec in [*((False, x) for x in specs[0]), *((True, x) for x in specs[1])]:
        whole = labels = None
        with contextlib.suppress(InputError):
            whole = read_whole(spec, "")
            labels = read_whole_labels(specs[2], "", whole)
        if whole is None or labels is None or whole.scores.dtype.kind not in "fiuV":
            continue
        shape = whole.scores.shape
        if are_tokens(shape, labels) and labels.dtype.kind in "iu":
            return "n" * labels.ndim + "c"
        is_by_class = labels.shape == shape[-2:] and kind_of_labels(labels)
        found = [] if is_by_class else fitting_axes(whole.scores, labels, probs=probs)
        if found and not {"nc", "mnc"} & set(found):
            raise InputError(
                f"{whole.name} has shape {shape}, which is not [N, C] or [M, N, C] for labels "
                f"{labels.shape}. Name its axes: {' or '.join(f'--axes={x}' for x in found[:2])} "
                "would fit, with n for examples, m for members and c for classes."
            )
    return None
