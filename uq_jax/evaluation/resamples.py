"""The bootstrap of a set of examples, drawn once, so that every score of them is paired."""

import functools
import math
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jax import Array

from uq_jax.errors import InputError
from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.half_widths import Units
from uq_jax.metrics.hashing import mix
from uq_jax.store.cache import digest

RESAMPLES = 1000
# More units than this are dealt at random into this many cells, and the cells are resampled. Their
# sums are independent as the units are, so this is as valid, and its cost no longer grows. It adds
# an error of 1.6% to an interval's width, beside the 4% from drawing only 1,000 resamples.
CELLS = 2048


class Resamples:
    """How often each resample holds each unit: an example, or a group of them.

    Args:
        size: The number of examples.
        groups: `[size]` numbers from 0, without a gap.
        key: Or a seed. With the default, examples are drawn as by `uq.interval`.
        noun: What the examples are called.
        count: How many resamples to draw.
        labels: Anything that tells these examples from as many others.
    """

    def __init__(
        self,
        size: int,
        groups: np.ndarray | None = None,
        key: Array | int | None = None,
        noun: str = "examples",
        count: int = RESAMPLES,
        labels: np.ndarray | None = None,
    ) -> None:
        self.size, self._is_grouped = size, groups is not None
        self._seed, self._count, self._labels = np.asarray(seed_of(key)), count, labels
        self._noun = f"groups of {noun}" if self._is_grouped else noun
        self._groups = np.arange(size) if groups is None else groups
        self._num_units = int(self._groups.max()) + 1
        self._num_cells = min(self._num_units, CELLS)

    @functools.cached_property
    def cells(self) -> np.ndarray:
        """`[N]`, the cell of each example."""
        return cells_of(self._groups, self._num_units, self._seed).astype(np.intp)

    @functools.cached_property
    def counts(self) -> np.ndarray:
        """`[cells, B]`, how often each resample holds each cell."""
        cells = self._num_cells
        drawn = draw_cells(self._count, cells, cells, self._seed)
        counts = [np.bincount(row, minlength=cells) for row in drawn]
        return np.array(counts, np.float32).T

    def totals(self, values: np.ndarray | scipy.sparse.csr_array) -> np.ndarray:
        """The sums `[K, B]` of `[K, N]` values over each resample."""
        by_cell = values @ self._to_cells
        by_cell = by_cell if isinstance(by_cell, np.ndarray) else by_cell.toarray()
        return by_cell.astype(np.float32, copy=False) @ self.counts

    def means(
        self,
        values: Mapping[str, np.ndarray],
        weights: np.ndarray | None = None,
        count: int | None = None,
    ) -> dict[str, Estimate]:
        """Of each array `[..., N]`, with its deviations in all resamples or in the first `count`.

        A weight of 0 leaves an example out, whatever it holds.
        """
        units, counts = self.units(weights), self.counts[:, :count]
        weights = np.ones(self.size) if weights is None else weights / np.float64(weights.max())
        kept = slice(None) if weights.all() else np.flatnonzero(weights)
        cells, weights = self.cells[kept], weights[kept]
        sizes = np.bincount(cells, weights, self._num_cells)
        totals = sizes.astype(np.float32) @ counts
        totals[totals == 0] = 1  # A resample may miss a small subgroup altogether.

        def mean(array: np.ndarray) -> Estimate:
            rows = np.reshape(array, (-1, self.size))
            sums = np.array([np.bincount(cells, row[kept] * weights, len(sizes)) for row in rows])
            value = sums.sum(-1) / sizes.sum()
            deviations = (sums - value[:, None] * sizes).astype(np.float32) @ counts / totals
            shape = array.shape[:-1]
            return Estimate(value.reshape(shape)[()], deviations.reshape(*shape, -1), units)

        with np.errstate(invalid="ignore", divide="ignore"):
            return {name: mean(array) for name, array in values.items()}

    def units(self, weights: np.ndarray | None = None) -> Units:
        sizes = np.bincount(self._groups, weights)
        sizes = sizes[sizes > 0] / sizes.max(initial=0)
        is_plain = not self._is_grouped and bool((sizes == 1).all())
        effective = math.inf if is_plain else float(sizes.sum() ** 2 / (sizes @ sizes))
        return Units(self._noun, len(sizes), effective, self._identity)

    @functools.cached_property
    def _identity(self) -> str:
        labels = [] if self._labels is None else [np.asarray(self._labels, np.float32)]
        return digest([self._seed, self._count, self.cells, *labels])[:16]

    @functools.cached_property
    def _to_cells(self) -> scipy.sparse.csr_array:
        entries = np.ones(self.size, np.float32), self.cells, np.arange(self.size + 1)
        return scipy.sparse.csr_array(entries, (self.size, self._num_cells))


# The draws are hashes of counters, so that NumPy and jitted code get the very same resamples.


def seed_of(key: Array | int | None) -> Any:
    """Uint32 `[1]`."""
    if key is None or isinstance(key, int | np.integer):
        return np.array([int(key or 0) % 2**32], np.uint32)
    return jax.random.bits(key, (1,), np.uint32)


def cells_of(units: Any, num_units: Any, seed: Any, xp: ModuleType = np) -> Any:
    """The cell of each unit, by its number."""
    units = units.astype(np.uint32)
    return xp.where(num_units <= CELLS, units, mix(mix(units) + mix(~seed)) % CELLS)


def draw_cells(count: int, slots: int, num_cells: Any, seed: Any, xp: ModuleType = np) -> Any:
    """`[count, slots]` cells, drawn with replacement. A resample is the first `num_cells`."""
    if count < 1:
        raise InputError(f"An interval needs at least one draw, not {count}.")
    streams = mix(xp.arange(1, count + 1, dtype=np.uint32) + mix(seed))
    steps = xp.arange(slots, dtype=np.uint32) * np.uint32(0x9E3779B9)
    return mix(streams[:, None] + steps[None]) % xp.asarray(num_cells, np.uint32)
