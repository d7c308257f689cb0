"""Whether a validation set is the test set."""

import jax
import numpy as np

from uq_jax.data.dataset import ArraySplit, Dataset, Split
from uq_jax.errors import InputError

_STREAMED_ROWS, _ROWS_IN_MEMORY, _ROWS_AT_ONCE = 256, 100_000, 256


def require_own_validation(data: Dataset) -> None:
    """Refuses one that is the test set, in any order, or that mostly is."""
    validation, test = _hashes(data.validation), _hashes(data.test)
    shared = set(validation) & set(test)
    # Inputs with few possible values recur by chance, but then in the training set too.
    if shared and sorted(validation) != sorted(test):
        shared -= set(_hashes(data.train))
        if len(shared) <= min(len(validation), len(test)) / 2:
            return
    if shared:
        raise InputError(
            "The validation set is the test set, or most of one is in the other, so what is chosen "
            "on it would score too well. Give validation examples of their own."
        )


def _hashes(split: Split) -> list[int]:
    """Of the first inputs."""
    count = min(len(split), _ROWS_IN_MEMORY if isinstance(split, ArraySplit) else _STREAMED_ROWS)
    rows = [np.arange(i, min(i + _ROWS_AT_ONCE, count)) for i in range(0, count, _ROWS_AT_ONCE)]
    return [
        hash(tuple(array.tobytes() for array in example))
        for batch in split.batches(rows)
        for example in zip(*map(np.asarray, jax.tree.leaves(batch)), strict=True)
    ]
