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
    check_num_bins,
    expected_error,
    map_sums,
    maximum_error,
    top_bins,
    width_edges,
)
from uq_jax.metrics.classwise import class_bins
from uq_jax.metrics.inputs import as_examples, as_mask, compiled
from uq_jax.metrics.outcomes import as_outcomes
from uq_jax.metrics.sharding import AxisNames, varying
from uq_jax.metrics.weights import count_scale, given_weights, weight_sums, weighted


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
    def init(
        cls, *, num_bins: int = 15, num_classes: int | None = None, axis_name: AxisNames = None
    ) -> Self:
        """Empty sums.

        Args:
            num_bins: Number of equal-width bins.
            num_classes: Give it to get `sce` as well.
            axis_name: Inside `shard_map`, the mesh axes that split the examples. The default is
                the mapped axis, if there is just one. Give `()` if all devices add the same.

        Returns:
            An accumulator of no examples.
        """
        check_num_bins(num_bins)
        shapes = {"nll": (), "brier": (), "bins": (3, num_bins), "weights": (2,)}
        if num_classes is not None:
            shapes["class_bins"] = (3, num_classes, num_bins)
        sums = {name: jnp.zeros((2, *shape), jnp.float32) for name, shape in shapes.items()}
        return cls(varying(sums, axis_name))

    @compiled
    def update(
        self,
        logits: ArrayLike,
        labels: ArrayLike,
        *,
        where: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Self:
        """Adds a batch. Mask the padding of a last batch with `where`.

        Args:
            logits: `[..., C]`. Convert probabilities with `from_probs`.
            labels: `[...]` integers in `[0, C)`.
            where: `[...]` bool. False leaves an example out.
            weights: `[...]`, at least 0, on one scale in all batches. Whole numbers act as repeated
                rows.

        Returns:
            The new sums. This accumulator is not changed.
        """
        num_bins = self._sums["bins"].shape[-1]
        outcomes, _ = as_outcomes(logits, labels, where, weights)
        # Rescaled within a batch, weights would not compare with those of the next.
        kept = given_weights(as_mask(where, jnp.size(labels)), weights)
        bins = top_bins(outcomes, kept, num_bins)
        sums = {
            "nll": widen(weighted(-outcomes.log_likelihood, kept).sum()),
            "brier": widen(weighted(outcomes.brier, kept).sum()),
            "bins": _widen_bins(bins),
            "weights": widen(weight_sums(kept)),
        }
        if "class_bins" in self._sums:
            logits, labels, _ = as_examples(logits, labels, where, weights)
            sums["class_bins"] = _widen_bins(class_bins(logits, labels, kept, num_bins, "width"))
        return self.merge(type(self)(sums))

    def merge(self, other: Self) -> Self:
        """Joins two accumulators.

        Args:
            other: One with the same bins and classes.

        Returns:
            The sums of both sets of examples.
        """
        mine, theirs = jax.tree.map(jnp.shape, (self._sums, other._sums))
        if mine != theirs:
            raise InputError(
                f"Cannot add sums of shapes {theirs} to {mine}: bins or classes differ."
            )
        return jax.tree.map(add_widened, self, other)

    def merge_across(self, axis_name: str) -> Self:
        """Joins the accumulators of all devices, inside `shard_map` or `pmap`.

        Args:
            axis_name: The mapped axis.

        Returns:
            The sums of all their examples.
        """
        gathered = lax.all_gather(self, axis_name, to="invarying")
        empty = jax.tree.map(lambda sums: jnp.zeros_like(sums[0]), gathered)
        return lax.scan(lambda total, one: (total.merge(one), None), empty, gathered)[0]

    @jax.jit
    def compute(self) -> dict[str, Array]:
        """The scores so far by name; NaN before any example."""
        bins = _as_bins(self._sums["bins"])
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
        scale = self._count_scale()
        return map_sums(lambda sums: sums * scale, _as_bins(self._sums["bins"]))

    @property
    def count(self) -> int:
        """The exact number of examples, or how many their weights are worth. Not under `jit`."""
        total = np.asarray(self._sums["bins"], np.float64)[:, 0].sum()
        return whole_counts(total, self._count_scale()).item()

    @jax.jit
    def _count_scale(self) -> Array:
        return count_scale(self._sums["bins"][0, 0].sum(), self._sums["weights"][0])


def whole_counts(totals: np.ndarray, scale: Array) -> np.ndarray:
    counts = totals * float(scale)
    if not np.isfinite(counts).all():
        raise InputError(
            "These weights have no count: one is negative or not finite, or their squares are "
            "beyond float32. Bring them nearer to 1."
        )
    return np.rint(counts).astype(np.int64)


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
