"""A user's predictions, from any of the files that people save them in."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from uq_jax.errors import InputError
from uq_jax.predictions.arrays import StoredArray, choose_array, open_arrays
from uq_jax.predictions.column_names import is_label_name
from uq_jax.predictions.column_roles import assign_roles
from uq_jax.predictions.locations import blaming, is_table, locate, member_files
from uq_jax.predictions.score_checks import are_probabilities, as_logits, check_scores, other_flag
from uq_jax.predictions.tables import read_table

# A model with fewer scores than this stays in memory, and is not parsed again for every use.
_MAX_KEPT_SCORES = 2**24


@dataclasses.dataclass(frozen=True)
class Members:
    """Member logits `[M, N, C]`, of which `members[i]` reads only member i."""

    shape: tuple[int, int, int]
    readers: Sequence[Callable[[], np.ndarray]]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, member: int) -> np.ndarray:
        logits = self.readers[member]()
        logits.flags.writeable = False
        return logits


@dataclasses.dataclass(frozen=True)
class UserFile:
    """One model's checked predictions.

    Attributes:
        name: What tables and figures call it.
        members: Its logits.
        class_names: The heading of each class's column, if the file has them.
        labels: `[N]` labels as the file has them, if it does. `read_labels` checks them.
        row_ids: `[N]` values of the file's index or id column, if it has one.
        has_gaps: Whether empty rows were skipped, so that later rows have moved up.
    """

    name: str
    members: Members
    class_names: tuple[str, ...] | None = None
    labels: np.ndarray | None = None
    row_ids: np.ndarray | None = None
    has_gaps: bool = False


@dataclasses.dataclass(frozen=True)
class _File:
    """What one file holds. `read(i)` gives member i's scores as they were saved."""

    num_members: int
    read: Callable[[int], np.ndarray]
    class_names: tuple[str, ...] | None
    labels: np.ndarray | None
    row_ids: np.ndarray | None = None
    has_gaps: bool = False


def read_predictions(
    spec: str,
    *,
    probs: bool,
    flag: str,
    like: UserFile | None = None,
    reserved: Collection[str] = (),
) -> UserFile:
    """Opens one model's predictions and checks every member, with one in memory at a time.

    Args:
        spec: `[NAME=]PATH[:KEY]`. PATH is a file, or a folder with a file for each member. KEY
            names an array of an npz or safetensors file, or the columns of a table.
        probs: Whether the scores are probabilities rather than logits.
        flag: The flag that gave `spec`, for messages.
        like: Predictions whose order of classes to adopt, if both name the same classes.
        reserved: The names, in lower case, of columns or arrays that are something else's.

    Raises:
        InputError: The predictions cannot be read, or can be read in more than one way.
    """
    with blaming(f"{flag}={spec}"):
        location = locate(spec)
        is_folder = location.path.is_dir()
        paths = member_files(location.path) if is_folder else [location.path]

    first, class_names, shape, readers = None, None, None, []
    for path in paths:
        with blaming(f"{flag}={path}"):
            open_file = functools.partial(_open_file, path, location.key, probs, reserved)
            file = open_file()
            if first is None:
                first = file
                class_names = _shared_order(file.class_names, like and like.class_names)
            if is_folder:
                _check_fellow_member(file, first, paths[0])
            order = _column_order(file, class_names)
            for member, scores in enumerate(_checked_members(file, probs, flag)):
                shape = shape or scores.shape
                if scores.shape != shape:
                    raise InputError(
                        f"its shape is {scores.shape}, but that of {paths[0].name} is {shape}. "
                        "Keep only the members of one model, on the same examples, in the folder."
                    )
                if len(paths) * file.num_members * scores.size <= _MAX_KEPT_SCORES:
                    readers.append(as_logits(scores[:, order], probs=probs).view)
                else:
                    # An open table is in memory, so those of a folder are opened again.
                    reopen = open_file if is_folder else lambda file=file: file
                    readers.append(functools.partial(_read_logits, reopen, member, order, probs))

    assert first is not None and shape is not None
    labels = first.labels
    if labels is not None and first.class_names and class_names != first.class_names:
        labels = _renumber(labels, first.class_names)
    members = Members((len(readers), shape[0], max(shape[1], 2)), readers)
    return UserFile(location.name, members, class_names, labels, first.row_ids, first.has_gaps)


def check_same_row_order(ids: np.ndarray | None, other_ids: np.ndarray | None, other: str) -> None:
    """Refuses two files that have the same ids in different orders."""
    if ids is None or other_ids is None or np.array_equal(ids, other_ids):
        return
    if np.array_equal(np.sort(ids), np.sort(other_ids)):
        raise InputError(
            f"it has the same ids as {other}, in another order, and rows are matched by position. "
            "Sort both by id, or drop the ids if the rows do match."
        )


def _open_file(path: Path, key: str | None, probs: bool, reserved: Collection[str]) -> _File:
    if is_table(path):
        columns = read_table(path, reserved)
        roles = assign_roles(columns, key, probs=probs)
        extras = roles.class_names, roles.labels, roles.row_ids
        return _File(1, lambda _: roles.scores, *extras, columns[0].has_gaps)

    array, labels, names = scores_in(path, key, reserved)
    if not 1 <= len(array.shape) <= 3 or 0 in array.shape:
        if not array.shape:
            array.read()  # A pickled dict has no shape, and its own message.
        raise InputError(f"its shape is {array.shape}. Save [N, C] or [M, N, C], or give --axes.")
    if len(array.shape) == 3:
        return _File(array.shape[0], array.read, names, labels)
    return _File(1, lambda _: array.read().reshape(array.shape[0], -1), names, labels)


def scores_in(
    path: Path, key: str | None, reserved: Collection[str]
) -> tuple[StoredArray, np.ndarray | None, tuple[str, ...] | None]:
    """A file's array of scores, and any labels and class names beside it."""
    arrays = open_arrays(path)
    arrays = {name: arrays[name] for name in arrays if name.casefold() not in reserved} or arrays
    label_keys = [name for name in arrays if is_label_name(name)]
    others = [name for name in arrays if name not in label_keys and arrays[name].shape]
    floats = [name for name in others if arrays[name].kind == "f"]
    array = arrays[choose_array(arrays, floats or others or list(arrays), key)]
    # Pickled extras are passed over, since the scores are of use without them.
    extras = [name for name, extra in arrays.items() if extra is not array and extra.kind != "O"]
    labels, names = None, None
    if len(label_keys) == 1 and label_keys[0] in extras:
        labels = arrays[label_keys[0]].read()
    if "class_names" in extras and arrays["class_names"].shape == array.shape[-1:]:
        names = tuple(arrays["class_names"].read().astype(str).tolist())
    return array, labels, names


def _checked_members(file: _File, probs: bool, flag: str) -> Iterator[np.ndarray]:
    only_probabilities = not probs
    for member in range(file.num_members):
        scores = file.read(member)
        try:
            check_scores(scores, probs=probs, flag=flag)
        except InputError as error:
            if file.num_members == 1:
                raise
            raise InputError(f"in member {member}, {error}") from error
        only_probabilities = only_probabilities and are_probabilities(scores)
        yield scores
    if only_probabilities:
        raise InputError(
            "these are probabilities: every row is non-negative and sums to 1. "
            f"{other_flag(flag, probs)}."
        )


def _check_fellow_member(file: _File, first: _File, first_path: Path) -> None:
    if file.num_members > 1:
        raise InputError(
            f"it holds {file.num_members} members, but a folder is one model with a file for each "
            "member. Pass the file itself."
        )
    check_same_row_order(file.row_ids, first.row_ids, first_path.name)
    if file.labels is None or first.labels is None or file.labels.shape != first.labels.shape:
        return
    if not np.array_equal(file.labels.astype(str), first.labels.astype(str)):
        raise InputError(
            f"its labels differ from those of {first_path.name}. Save every member's predictions "
            "on the same examples, in the same order."
        )


def _shared_order(
    names: tuple[str, ...] | None, wanted: tuple[str, ...] | None
) -> tuple[str, ...] | None:
    return wanted if names and wanted and sorted(names) == sorted(wanted) else names


def _column_order(file: _File, wanted: tuple[str, ...] | None) -> list[int] | slice:
    names = file.class_names
    if not names or not wanted or names == wanted or sorted(names) != sorted(wanted):
        return slice(None)
    return [names.index(name) for name in wanted]


def _renumber(labels: np.ndarray, class_names: tuple[str, ...]) -> np.ndarray:
    """Labels that count a file's own columns, as names, which survive a change of order."""
    if labels.ndim == 1 and np.isin(labels, np.arange(len(class_names))).all():
        return np.array(class_names)[labels.astype(int)]
    return labels


def _read_logits(
    open_file: Callable[[], _File], member: int, order: list[int] | slice, probs: bool
) -> np.ndarray:
    return as_logits(open_file().read(member)[:, order], probs=probs)
