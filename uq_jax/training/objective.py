"""What a network is trained to do: the loss of its logits, for a batch that may first be mixed."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from uq_jax.data.dataset import Inputs
from uq_jax.training.network import Network
from uq_jax.training.weights import Arrays, Weights


class Batch(NamedTuple):
    """Augmented and preprocessed inputs, and their labels.

    Attributes:
        inputs: An array `[B, ...]`, or a pytree of them.
        labels: `[B]`, or `[B, ...]` for tokens or pixels, with -1 where one is ignored.
    """

    inputs: Inputs
    labels: jax.Array


LogitLoss = Callable[[jax.Array, Batch], jax.Array]
AugmentBatch = Callable[[jax.Array, Batch], Batch]
# Far from the small numbers that a model's random streams fold into the same key.
_AUGMENT_STREAM = 2**31 - 1


@dataclasses.dataclass(frozen=True, eq=False)
class Objective:
    """The loss that every method trains by. Calling it is a `Plan.loss`.

    Attributes:
        loss: `loss(logits, batch) -> scalar`. None is the mean cross-entropy.
        augment_batch: `augment_batch(key, batch) -> batch`, such as mixup. None changes nothing.
    """

    loss: LogitLoss | None = None
    augment_batch: AugmentBatch | None = None

    def __call__(
        self, network: Network, weights: Weights, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, tuple[Arrays, Arrays]]:
        batch, model = self.augmented(key, batch), network.build(weights, key, training=True)
        loss, scalars = self.of_logits(model(batch.inputs), batch)
        return loss, (network.stats_of(model), scalars)

    def augmented(self, key: jax.Array, batch: Batch) -> Batch:
        if self.augment_batch is None:
            return batch
        return Batch(*self.augment_batch(jax.random.fold_in(key, _AUGMENT_STREAM), batch))

    def of_logits(self, logits: jax.Array, batch: Batch) -> tuple[jax.Array, Arrays]:
        """The loss, and further scalars to log."""
        logits, labels = logits.astype(jnp.float32), batch.labels
        loss = self.loss(logits, batch) if self.loss else mean_cross_entropy(logits, labels)
        # `augment_batch` may have made the labels anything that the user's loss understands.
        shape = getattr(labels, "shape", None)
        if shape == logits.shape:
            labels = jnp.where(labels.sum(axis=-1) > 0, labels.argmax(axis=-1), -1)
        elif shape != logits.shape[:-1]:
            return loss, {}
        return loss, {"accuracy": batch_accuracy(logits, labels)}


def mean_cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """Over the labels that are not ignored, or 0 if there is none.

    Args:
        logits: `[B, ..., C]`.
        labels: `[B, ...]` classes, or `[B, ..., C]` probabilities. For tokens and pixels, a
            negative class or a row of zeros is ignored.
    """
    if labels.shape == logits.shape:
        losses = optax.softmax_cross_entropy(logits, labels)
        return losses.mean() if labels.ndim == 2 else losses.sum() / jnp.maximum(labels.sum(), 1)
    if labels.ndim == 1:
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
    # An ignored label matches no class. The gradient is also far quicker than a gather's.
    is_label = labels[..., None] == _classes(logits)
    below_top = logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True))
    losses = jnp.log(jnp.exp(below_top).sum(axis=-1)) - jnp.where(is_label, below_top, 0).sum(-1)
    return losses.sum(where=labels >= 0) / _count(labels)


def batch_accuracy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The share of labels from 0 that `argmax` predicts, so that a tie is not always right."""
    # Two reductions are several times faster than argmax on a CPU.
    is_top = logits == logits.max(axis=-1, keepdims=True)
    predicted = jnp.where(is_top, _classes(logits), logits.shape[-1]).min(axis=-1)
    return (predicted == labels).sum() / _count(labels)


def _classes(logits: jax.Array) -> jax.Array:
    return jax.lax.broadcasted_iota(jnp.int32, logits.shape, logits.ndim - 1)


def _count(labels: jax.Array) -> jax.Array:
    return jnp.maximum((labels >= 0).sum(), 1)
