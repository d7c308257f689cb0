"""The examples that all models of a comparison share: their labels, weights, groups and halves."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.evaluation.compilation import quick_jit
from uq_jax.evaluation.held_out import CrossValidation, Task, Validation
from uq_jax.evaluation.resamples import Resamples
from uq_jax.evaluation.splits import DEFAULT_REPEATS, default_splits
from uq_jax.metrics.weights import as_counts


@dataclasses.dataclass(frozen=True, eq=False)
class Examples:
    """Flat, checked, and without any that are masked. `make_examples` makes them.

    Attributes:
        labels: `[N]`, or `[N, L]` for a multi-label model.
        weights: `[N]`, above 0.
        groups: `[N]` numbers from 0.
        splits: Bool `[R, N]`, unless temperatures are fitted on `validation`.
        subgroup: Bool `[N]`. Only these are scored, at the temperatures that all are.
        class_names: In the order of the columns.
    """

    labels: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None
    resamples: Resamples
    splits: np.ndarray | None = None
    validation: "Examples | None" = None
    subgroup: np.ndarray | None = None
    class_names: Sequence[str] | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def within(self, subgroup: np.ndarray | None) -> Self:
        return dataclasses.replace(self, subgroup=subgroup)

    def of_label(self, label: int) -> Self:
        """With one column of a multi-label model's labels."""
        validation = None if self.validation is None else self.validation.of_label(label)
        return dataclasses.replace(self, labels=self.labels[:, label], validation=validation)

    @functools.cached_property
    def scored(self) -> np.ndarray:
        """`[N]` float32, how much each example counts."""
        weights = np.ones(len(self)) if self.weights is None else self.weights
        return (weights if self.subgroup is None else weights * self.subgroup).astype(np.float32)

    @functools.cached_property
    def task(self) -> Task:
        """Validation examples follow the others, and are fitted on but never scored."""
        after = 0 if self.validation is None else len(self.validation)
        where = _as_where(np.pad(self.scored, (0, after)), self.weights)
        fitted = where if self.subgroup is None else self.within(None).task.where
        if self.validation is None:
            labels, protocol = self.labels, CrossValidation(jnp.asarray(self.splits))
        else:
            labels, own = np.append(self.labels, self.validation.labels), self.validation
            protocol = Validation(_as_where(np.pad(own.scored, (len(self), 0)), own.weights))
        nobody = jnp.asarray(np.zeros(len(labels), where.dtype))
        return Task(jnp.asarray(labels.astype(np.int32)), where, fitted, nobody, protocol)


def make_examples(
    labels: np.ndarray,
    *,
    weights: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    splits: np.ndarray | None = None,
    validation: Examples | None = None,
    num_splits: int = DEFAULT_REPEATS,
    seed: int = 0,
    class_names: Sequence[str] | None = None,
) -> Examples:
    """`groups` may be any values `[N]`."""
    groups = None if groups is None else numbered(groups, "groups")[0]
    units = np.arange(len(labels)) if groups is None else groups
    if validation is not None and splits is not None:
        raise InputError("splits has no use beside a validation set. Drop one of them.")
    if validation is None and units.max(initial=0) == 0:
        noun = "example" if groups is None else "group"
        raise InputError(f"One {noun} cannot be split in halves. Give more, or a validation set.")
    if splits is not None:
        _check_splits(splits, units)
    elif validation is None:
        everyone = np.ones(units.max() + 1, bool)
        halve = quick_jit(default_splits, "repeats", optimised=False)
        splits = np.asarray(halve(everyone, num_splits, seed))[:, units]
    resamples = Resamples(len(labels), groups, seed, labels=labels)
    return Examples(labels, weights, groups, resamples, splits, validation, None, class_names)


def to_fit_on(labels: np.ndarray, weights: np.ndarray | None = None) -> Examples:
    return Examples(labels, weights, None, Resamples(len(labels), labels=labels))


def numbered(values: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each value's number, in the order of first appearance, and the distinct values."""
    text = values.astype(str) if values.dtype.kind in "OSUT" else None
    missing = values != values if text is None else np.isin(text, ["", "nan", "None", "<NA>"])
    if missing.any():
        raise InputError(
            f"{name} is missing in row {missing.argmax()} (counting from 0). Fill it in."
        )
    distinct, first, index = np.unique(values if text is None else text, True, True)
    order = np.argsort(first)
    return np.argsort(order)[index], distinct[order]


def _as_where(counts: ArrayLike, weights: np.ndarray | None) -> jnp.ndarray:
    return (
        jnp.asarray(np.not_equal(counts, 0)) if weights is None else as_counts(jnp.asarray(counts))
    )


def _check_splits(splits: np.ndarray, units: np.ndarray) -> None:
    if not len(splits) or (splits.all(1) | ~splits.any(1)).any():
        raise InputError("In splits, each split needs examples on both sides, True and False.")
    if (splits != splits[:, np.unique(units, return_index=True)[1][units]]).any():
        raise InputError(
            "splits puts a group in both halves. Leave it out, or make it with "
            "uq.make_splits(key, n, groups=groups)."
        )
