"""Splits that show another split's examples, some of them or changed, and copy nothing."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from uq_jax.data.dataset import Dataset, Split
from uq_jax.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class SplitView:
    """Rows of `whole`, whose images pass through `change(images, their rows in whole)`."""

    whole: Split
    rows: np.ndarray
    labels: np.ndarray
    change: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.whole.input_shape

    def __len__(self) -> int:
        return len(self.rows)

    def batches(self, index_batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        to_read, read = itertools.tee(self.rows[indices] for indices in index_batches)
        for images, rows in zip(self.whole.batches(to_read), read, strict=True):
            yield images if self.change is None else np.asarray(self.change(images, rows))


def head(split: Split, size: int) -> Split:
    """The first examples of a split."""
    rows = np.arange(min(size, len(split)))
    return SplitView(split, rows, split.labels[rows])


def spaced(split: Split, size: int) -> Split:
    """Evenly spaced examples, since a split may be sorted by class."""
    count = min(size, len(split))
    rows = np.arange(count) * len(split) // count
    return SplitView(split, rows, split.labels[rows])


def renumber(labels: np.ndarray, held_out: Sequence[int], num_classes: int) -> np.ndarray:
    """Labels that count only the classes that are not held out. The others become -1."""
    if not set(held_out) <= set(range(num_classes)) or num_classes - len(set(held_out)) < 2:
        raise InputError(
            f"held_out_classes={tuple(held_out)} cannot be used. Give class numbers from 0 to "
            f"{num_classes - 1}, and leave at least two classes to train on."
        )
    kept = ~np.isin(np.arange(num_classes), held_out)
    return np.where(kept, np.cumsum(kept) - 1, -1).astype(np.int32)[labels]


def without_classes(data: Dataset, held_out: Sequence[int]) -> Dataset:
    """The data set as if it had never had these classes."""
    if not held_out:
        return data

    def remaining(split: Split) -> SplitView:
        labels = renumber(split.labels, held_out, data.num_classes)
        rows = np.flatnonzero(labels >= 0)
        return SplitView(split, rows, labels[rows])

    return dataclasses.replace(
        data,
        train=remaining(data.train),
        validation=remaining(data.validation),
        test=remaining(data.test),
        class_names=tuple(name for i, name in enumerate(data.class_names) if i not in held_out),
    )
