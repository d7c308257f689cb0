"""Room for the predictions themselves, for the scores that need every example at once."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import Tracer
from jax.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.evaluation.catalogue import DEFAULT_METRICS
from uq_jax.evaluation.curve import ensemble_curve
from uq_jax.evaluation.metric import Metric
from uq_jax.metrics.inputs import as_examples, as_mask, compiled
from uq_jax.metrics.sharding import AxisNames, varying
from uq_jax.metrics.weights import given_weights, is_kept


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Collector:
    """Up to `capacity` examples, for CLL, equal-mass ECE and AU-ARC: a pytree for a jitted step.

    Donate it to the step, or each update copies all of it.

    Attributes:
        logits: `[capacity, C]`.
        labels: `[capacity]`.
        count: The number of examples offered, kept or not.
        weights: `[capacity]`, as they were given.
        batch_numbers: `[capacity]`, the update that each example came with, from 0.
        num_batches: The number of updates so far.

    Example:
        >>> seen = uq.Collector.init(capacity=4, num_classes=2)
        >>> seen = seen.update(np.array([[3.0, 0.0], [1.0, 0.0]]), np.array([0, 1]))
        >>> float(seen.compute(metrics=("au_arc",))["au_arc"]), bool(seen.overflowed)
        (0.75, False)
    """

    logits: Array
    labels: Array
    count: Array
    weights: Array
    batch_numbers: Array
    num_batches: Array

    @classmethod
    def init(cls, *, capacity: int, num_classes: int, axis_name: AxisNames = None) -> Self:
        """Empty room.

        Args:
            capacity: The most examples that it will be offered, without the masked ones.
            num_classes: C.
            axis_name: As in `Accumulator.init`.

        Returns:
            A collector of no examples.
        """
        logits = jnp.zeros((capacity, num_classes), jnp.float32)
        labels, batch_numbers = (jnp.zeros(capacity, jnp.int32) for _ in range(2))
        weights = jnp.ones(capacity, jnp.float32)
        empty = cls(logits, labels, jnp.int32(0), weights, batch_numbers, jnp.int32(0))
        return varying(empty, axis_name)

    @compiled
    def update(
        self,
        logits: ArrayLike,
        labels: ArrayLike,
        *,
        where: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Self:
        """Adds a batch. Examples that are masked or weigh 0 take no room.

        Args:
            logits: `[..., C]`. Convert probabilities with `from_probs`.
            labels: `[...]` integers in `[0, C)`.
            where: `[...]` bool. False leaves an example out.
            weights: `[...]`, at least 0, on one scale in all batches. The default is 1.

        Returns:
            The new collector. This one is not changed.
        """
        # Rescaled within a batch, weights would not compare with those of the next.
        weights = given_weights(as_mask(where, jnp.size(labels)), weights)
        where = is_kept(weights)
        logits, labels, _ = as_examples(logits, labels, where)
        if logits.shape[1] != self.logits.shape[1]:
            raise InputError(f"logits {logits.shape} do not fit a collector {self.logits.shape}.")
        numbers = jnp.zeros(len(labels), jnp.int32)
        return self._append(logits, labels, weights, numbers, jnp.int32(1))

    def merge(self, other: Self) -> Self:
        """Joins two collectors.

        Args:
            other: One of as many classes.

        Returns:
            These examples and then the other's, in this one's capacity.
        """
        if other.logits.shape[1] != self.logits.shape[1]:
            raise InputError(f"Cannot merge {other.logits.shape} into {self.logits.shape}.")
        weights = other.weights * other.where
        merged = self._append(
            other.logits, other.labels, weights, other.batch_numbers, other.num_batches
        )
        count = jnp.where(other.overflowed, len(self.labels) + 1, 0)
        return dataclasses.replace(merged, count=jnp.maximum(self._count_with(other.count), count))

    def merge_across(self, axis_name: str) -> Self:
        """Joins the collectors of all devices, inside `shard_map` or `pmap`.

        The examples are put back in the order of the batches that the devices shared. The halves of
        CLL follow that order, so every score is the same on any number of devices.

        Args:
            axis_name: The mapped axis.

        Returns:
            All their examples, in the sum of their capacities.
        """
        each = lax.all_gather(self, axis_name, to="invarying")
        order = jnp.argsort(each.batch_numbers.ravel(), stable=True)
        columns = each.logits, each.labels, each.weights * each.where, each.batch_numbers
        logits, labels, weights, numbers = (lax.collapse(x, 0, 2)[order] for x in columns)
        merged = self.init(capacity=len(order), num_classes=self.logits.shape[1], axis_name=())
        merged = merged._append(logits, labels, weights, numbers, each.num_batches.max())
        count = jnp.where(each.overflowed.any(), each.labels.size + 1, merged.count)
        return dataclasses.replace(merged, count=count)

    def compute(
        self, *, metrics: Sequence[str | Metric] = DEFAULT_METRICS, num_bins: int = 15
    ) -> dict[str, Array]:
        """Scores the examples so far. Overflow raises, or under `jit` gives NaN.

        Args:
            metrics: Names from `uq.METRICS`, and `uq.Metric` objects.
            num_bins: For the binned errors.

        Returns:
            Each score by its name.
        """
        if not isinstance(self.overflowed, Tracer) and self.overflowed:
            raise InputError(
                f"The collector overflowed: it was offered {self.count} examples or more, "
                f"but its capacity is {len(self.labels)}."
            )
        # A plain mask is faster, and counts exactly beyond float32's 2^24.
        is_plain = not isinstance(unit := (self.weights == 1).all(), Tracer) and unit
        curve = ensemble_curve(
            self.logits[None],
            self.labels,
            metrics=metrics,
            num_bins=num_bins,
            where=self.where,
            weights=None if is_plain else self.weights,
        )
        return {name: jnp.where(self.overflowed, jnp.nan, one[0]) for name, one in curve.items()}

    @property
    def where(self) -> Array:
        """`[capacity]` bool: the slots that hold an example."""
        return jnp.arange(self.labels.shape[-1]) < self.count[..., None]

    @property
    def overflowed(self) -> Array:
        """Whether it was offered more examples than it holds."""
        return self.count > self.labels.shape[-1]

    def _append(
        self, logits: Array, labels: Array, weights: Array, numbers: Array, num_batches: Array
    ) -> Self:
        """Adds the examples of some batches, whose `numbers` start at 0."""
        where = is_kept(weights)
        slots = jnp.where(where, self.count + jnp.cumsum(where) - 1, len(self.labels))
        return type(self)(
            self.logits.at[slots].set(logits, mode="drop"),
            self.labels.at[slots].set(labels, mode="drop"),
            self._count_with(where.sum(dtype=jnp.int32)),
            self.weights.at[slots].set(weights.astype(jnp.float32), mode="drop"),
            self.batch_numbers.at[slots].set(self.num_batches + numbers, mode="drop"),
            self.num_batches + num_batches,
        )

    def _count_with(self, more: Array) -> Array:
        # It stops short of wrapping round, which would hide the overflow.
        return self.count + jnp.minimum(more, 2**30 - self.count)
