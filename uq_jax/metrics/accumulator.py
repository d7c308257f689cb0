"""Scores over more predictions than fit in memory, from sums of a fixed size."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.metrics.binning import (
    Bins,
    bin_sums,
    check_num_bins,
    expected_error,
    maximum_error,
    width_edges,
)
from uq_jax.metrics.classwise import class_reliability_bins
from uq_jax.metrics.inputs import compiled
from uq_jax.metrics.outcomes import as_outcomes


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Accumulator:
    """Running sums for accuracy, NLL, Brier, ECE and MCE: a pytree to carry through a jitted step.

    However the examples are batched, the scores are those of all of them at once. Counts are
    exact up to 2^47, without JAX's 64-bit mode.

    Example:
        >>> logits, labels = uq.from_probs(np.tile([0.75, 0.25], (8, 1))), np.arange(8) // 6
        >>> sums = uq.metrics.Accumulator.init()
        >>> for batch in np.split(np.arange(8), 2):
        ...     sums = sums.update(logits[batch], labels[batch])
        >>> sums.count, round(float(sums.compute()["ece"]), 6)
        (8, 0.0)
    """

    # Each sum's first axis holds a float32 value and what rounding left out of it.
    _sums: dict[str, Array]

    @classmethod
    def init(cls, *, num_bins: int = 15, num_classes: int | None = None) -> Self:
        """Empty sums over equal-width bins. Give `num_classes` to get `sce` as well."""
        check_num_bins(num_bins)
        shapes = {"nll": (), "brier": (), "bins": (3, num_bins)}
        if num_classes is not None:
            shapes["class_bins"] = (3, num_classes, num_bins)
        return cls({name: jnp.zeros((2, *shape), jnp.float32) for name, shape in shapes.items()})

    @compiled
    def update(
        self, logits: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None = None
    ) -> Self:
        """Adds a batch. Mask the padding of a last batch with `where`."""
        num_bins = self._sums["bins"].shape[-1]
        outcomes, kept = as_outcomes(logits, labels, where)
        bins = bin_sums(outcomes.confidence, outcomes.correct, kept, num_bins, "width")
        sums = {
            "nll": widen(jnp.where(kept, -outcomes.log_likelihood, 0).sum()),
            "brier": widen(jnp.where(kept, outcomes.brier, 0).sum()),
            "bins": _widen_bins(bins),
        }
        if "class_bins" in self._sums:
            class_bins = class_reliability_bins(logits, labels, num_bins=num_bins, where=where)
            sums["class_bins"] = _widen_bins(class_bins)
        return self.merge(type(self)(sums))

    def merge(self, other: Self) -> Self:
        """The sums of both sets of examples."""
        mine, theirs = jax.tree.map(jnp.shape, (self._sums, other._sums))
        if mine != theirs:
            raise InputError(
                f"Cannot add sums of shapes {theirs} to {mine}: bins or classes differ."
            )
        return jax.tree.map(add_widened, self, other)

    def merge_across(self, axis_name: str) -> Self:
        """The sums of all devices along a named axis, inside `shard_map`, `pmap` or `vmap`."""
        gathered = lax.all_gather(self, axis_name, to="invarying")
        empty = jax.tree.map(lambda sums: jnp.zeros_like(sums[0]), gathered)
        return lax.scan(lambda total, one: (total.merge(one), None), empty, gathered)[0]

    @jax.jit
    def compute(self) -> dict[str, Array]:
        """The scores so far; NaN before any example."""
        bins = self.bins
        count = bins.count.sum()
        scores = {
            "accuracy": bins.hits.sum() / count,
            "nll": self._sums["nll"][0] / count,
            "brier": self._sums["brier"][0] / count,
            "ece": expected_error(bins),
            "mce": maximum_error(bins),
        }
        if "class_bins" in self._sums:
            scores["sce"] = expected_error(_as_bins(self._sums["class_bins"])).mean()
        return scores

    @property
    def bins(self) -> Bins:
        """The bins of a reliability diagram."""
        return _as_bins(self._sums["bins"])

    @property
    def count(self) -> int:
        """The exact number of examples, as a Python integer. Read it outside `jit`."""
        return int(np.asarray(self._sums["bins"], np.float64)[:, 0].sum())


def _as_bins(sums: Array) -> Bins:
    count, hits, probability = sums[0]
    return Bins(count, hits, probability, width_edges(sums.shape[-1]))


def widen(total: Array) -> Array:
    """A sum as `[2, ...]`: its float32 value, and what rounding left out of it."""
    value = total.astype(jnp.float32)
    counts = jnp.issubdtype(total.dtype, jnp.integer)
    rest = total - value.astype(total.dtype) if counts else jnp.zeros_like(total)
    return jnp.stack([value, rest.astype(jnp.float32)])


def _widen_bins(bins: Bins) -> Array:
    return jnp.stack([widen(bins.count), widen(bins.hits), widen(bins.probability)], axis=1)


@jax.jit
def add_widened(a: Array, b: Array) -> Array:
    value, lost = _two_sum(a[0], b[0])
    return jnp.stack(_two_sum(value, lost + a[1] + b[1]))


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded sum and its exact rounding error (Knuth)."""
    # The barrier keeps the compiler from cancelling terms that are equal only on paper.
    total = lax.optimization_barrier(a + b)
    b_part = lax.optimization_barrier(total - a)
    lost = (a - (total - b_part)) + (b - b_part)
    return total, jnp.where(jnp.isfinite(total), lost, 0)
