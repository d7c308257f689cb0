"""What one kind of training does: its loss, its optimiser and what it keeps along the way."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import jax
import optax

from uq_jax.data.dataset import Preprocess
from uq_jax.training.network import Network
from uq_jax.training.objective import Batch, Objective
from uq_jax.training.weights import Arrays, Weights

# Returns the loss, the new `Weights.stats`, and further scalars to log by name.
Loss = Callable[[Network, Weights, Batch, jax.Array], tuple[jax.Array, tuple[Arrays, Arrays]]]


def cross_entropy(
    network: Network, weights: Weights, batch: Batch, key: jax.Array
) -> tuple[jax.Array, tuple[Arrays, Arrays]]:
    """The batch's mean negative log-likelihood, in training mode."""
    return Objective()(network, weights, batch, key)


@dataclasses.dataclass(frozen=True)
class Summary:
    """A pytree of fixed shapes that follows one run's weights, such as their running mean.

    Attributes:
        init: Makes it from the first weights. Runs under `jit`.
        update: Maps it and the current weights to its next value. Runs under `jit`.
        epochs: `update` is called when the number of finished epochs is one of these.
    """

    init: Callable[[Weights], Any]
    update: Callable[[Any, Weights], Any]
    epochs: Collection[int]


@dataclasses.dataclass(frozen=True)
class Plan:
    """Everything in which one training differs from another, written for a single network.

    Attributes:
        epochs: Passes over the training set. A finished run continues if this grows, so it may
            grow only where the schedule does not depend on it.
        batch_size: At most the size of the training set. Each epoch shuffles the examples and
            leaves out those that do not fill a batch.
        optimizer: If it takes extra arguments, `update` gets a fresh `key=` at each step.
        loss: `loss(network, weights, batch, key) -> (loss, (stats, scalars))`. Bind large arrays,
            such as a teacher's, with `jax.tree_util.Partial`: they are then not compiled in.
            The default stands for the user's own loss, if there is one.
        snapshots: The weights are kept when the number of finished epochs is one of these.
        summary: What else to keep.
        name: Names the checkpoints and seeds the randomness. A method's plans need one each.
        randomness: Seeds the order, the augmentation and dropout in place of the method's and the
            plan's names, so that runs of different plans can be paired.
        preprocess: In place of the data set's, for a loss that needs other inputs.
        keep_best: Whether the run ends with the weights of its epoch with the best validation CLL.
            Its `epochs` must then not grow.
    """

    epochs: int
    batch_size: int
    optimizer: optax.GradientTransformation
    loss: Loss = cross_entropy
    snapshots: Collection[int] = ()
    summary: Summary | None = None
    name: str = "train"
    randomness: str = ""
    preprocess: Preprocess | None = None
    keep_best: bool = False
