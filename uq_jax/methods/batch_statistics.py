"""The means and variances that batch norm sees in training batches."""

from collections.abc import Iterator

import jax
import numpy as np

from uq_jax.data.dataset import Inputs
from uq_jax.errors import InputError
from uq_jax.training import Trainer, Weights
from uq_jax.training.layer_hooks import array_name
from uq_jax.training.network import Network, jit_for_network
from uq_jax.training.weights import Arrays


def batch_statistics(
    trainer: Trainer, weights: Weights, key: jax.Array, batch_size: int | None = None
) -> Iterator[tuple[int, Arrays]]:
    """Yields the size and the statistics of each batch in one augmented training epoch."""
    data_key, model_key = jax.random.split(key)
    weights = jax.device_put(weights)
    for index, batch in enumerate(trainer.batches(data_key, batch_size)):
        statistics = _of_batch(trainer.network, weights, batch.inputs, model_key, index)
        yield len(batch.labels), jax.tree.map(lambda x: np.asarray(x, np.float64), statistics)


def require_known_statistics(trainer: Trainer) -> None:
    """For the `check` of a method that has to hold or renew every layer's statistics."""
    if trainer.network.framework.has_unknown_statistics:
        raise InputError(
            f"{trainer.name} must reach the model's running statistics, and can do so only in "
            "Flax's own BatchNorm. Use that layer, or leave the method out."
        )


def refresh_batch_norm(trainer: Trainer, weights: Weights, key: jax.Array) -> Weights:
    """Replaces stored statistics, which belong to other weights, by those of `weights`."""
    if not trainer.network.parts("batch_norm"):
        return weights
    totals: Arrays = {}
    for size, statistics in batch_statistics(trainer, weights, key):
        totals = {name: totals.get(name, 0) + size * value for name, value in statistics.items()}
    fresh = {
        name: (total / len(trainer.data.train)).astype(weights.stats[name].dtype)
        for name, total in totals.items()
    }
    return Weights(weights.params, weights.stats | fresh)


@jit_for_network()
def _of_batch(
    network: Network, weights: Weights, inputs: Inputs, key: jax.Array, index: int
) -> Arrays:
    key = jax.random.fold_in(key, index)
    model = network.build(weights, key, training=True, fresh_statistics=True)
    model(inputs)
    stats, layers = network.stats_of(model), network.parts("batch_norm")
    names = [array_name(path, moment) for path in layers for moment in ("mean", "var")]
    return {name: stats[name] for name in names}
