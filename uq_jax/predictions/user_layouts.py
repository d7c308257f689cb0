"""A user's predictions and labels as whole arrays, for a layout that `--axes` names."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uq_jax.errors import InputError
from uq_jax.predictions.arrays import StoredArray
from uq_jax.predictions.column_names import split_prefix
from uq_jax.predictions.column_roles import assign_roles, id_columns
from uq_jax.predictions.locations import blaming, is_table, locate
from uq_jax.predictions.tables import read_table, select_columns
from uq_jax.predictions.user_labels import label_array
from uq_jax.predictions.user_predictions import check_same_row_order, scores_in


class Whole(NamedTuple):
    name: str
    scores: np.ndarray
    labels: np.ndarray | None
    class_names: tuple[str, ...] | None
    row_ids: np.ndarray | None = None
    has_gaps: bool = False


def read_whole(spec: str, flag: str, reserved: Collection[str] = ()) -> Whole:
    with blaming(f"{flag}={spec}"):
        location = locate(spec)
        if location.path.is_dir():
            raise InputError("--axes is for one file. Stack the members, and name their axis m.")
        if is_table(location.path):
            columns = read_table(location.path, reserved)
            scores, names, labels, ids = vars(
                assign_roles(columns, location.key, probs=False)
            ).values()
            return Whole(location.name, scores, labels, names, ids, columns[0].has_gaps)
        array, labels, names = scores_in(location.path, location.key, reserved)
        return Whole(location.name, _mapped(location.path, array), labels, names)


def read_whole_labels(spec: str | None, flag: str, like: Whole) -> np.ndarray:
    """Of any shape. A table has a column for each label, or one in all."""
    if spec is None:
        if like.labels is None:
            raise InputError(f"{like.name} has no labels of its own. Give {flag}=FILE.")
        return _as_integers(like.labels)
    with blaming(f"{flag}={spec}"):
        location = locate(spec)
        if not is_table(location.path):
            return _as_integers(label_array(location.path, location.key))
        columns = read_table(location.path)
        if ids := id_columns(columns):
            check_same_row_order(ids[0].cells, like.row_ids, like.name)
        chosen = [column for column in columns if column not in ids and not column.is_text]
        chosen = select_columns(columns, location.key) if location.key else chosen
        if not chosen:
            raise InputError("none of its columns holds numbers. With --axes, number the classes.")
        ours, theirs = _stems([c.name or "" for c in chosen]), _stems(like.class_names or ())
        if sorted(ours) == sorted(theirs):
            chosen = [chosen[ours.index(name)] for name in theirs]
        elif any(a != b and a in theirs for a, b in zip(ours, theirs, strict=False)):
            raise InputError(
                f"its columns are {', '.join(ours[:12])}, but those of {like.name} are "
                f"{', '.join(theirs[:12])}. Name them alike."
            )
        labels = np.stack([column.numbers for column in chosen], axis=1)
        return _as_integers(labels if chosen[1:] else labels[:, 0])


def _stems(names: Collection[str]) -> list[str]:
    """Without the prefix that all share, so that p_cat meets y_cat."""
    parts = [split_prefix(name) or name.partition("_")[::2] for name in names]
    is_shared = len({prefix for prefix, _ in parts}) == 1
    return [stem.casefold() for stem in ([s for _, s in parts] if is_shared else names)]


def _mapped(path: Path, array: StoredArray) -> np.ndarray:
    """An npy file may be larger than memory."""
    is_plain = path.suffix.lower() == ".npy" and array.kind in "iuf"
    return np.load(path, mmap_mode="r") if is_plain else array.read()


def _as_integers(labels: np.ndarray) -> np.ndarray:
    is_whole = labels.dtype.kind == "f" and (np.isfinite(labels) & (labels == labels.round())).all()
    return labels.astype(np.int64) if is_whole else labels
