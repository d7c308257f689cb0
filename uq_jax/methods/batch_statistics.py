"""The means and variances that batch norm sees in training batches."""

import functools
from collections.abc import Iterator

import jax
import numpy as np
from flax import nnx

from uq_jax.methods.layer_hooks import array_name
from uq_jax.training import Network, Trainer, Weights
from uq_jax.training.network import Arrays


def batch_statistics(
    trainer: Trainer, weights: Weights, key: jax.Array
) -> Iterator[tuple[int, Arrays]]:
    """Yields the size and the statistics of each batch in one augmented training epoch."""
    data_key, model_key = jax.random.split(key)
    weights = jax.device_put(weights)
    for index, batch in enumerate(trainer.batches(data_key)):
        statistics = _of_batch(trainer.network, weights, batch.inputs, model_key, index)
        yield len(batch.labels), jax.tree.map(lambda x: np.asarray(x, np.float64), statistics)


def refresh_batch_norm(trainer: Trainer, weights: Weights, key: jax.Array) -> Weights:
    """Replaces stored statistics, which belong to other weights, by those of `weights`."""
    if not trainer.network.layers(nnx.BatchNorm):
        return weights
    totals: Arrays = {}
    for size, statistics in batch_statistics(trainer, weights, key):
        totals = {name: totals.get(name, 0) + size * value for name, value in statistics.items()}
    fresh = {
        name: (total / len(trainer.data.train)).astype(weights.stats[name].dtype)
        for name, total in totals.items()
    }
    return Weights(weights.params, weights.stats | fresh)


@functools.partial(jax.jit, static_argnums=0)
def _of_batch(
    network: Network, weights: Weights, inputs: jax.Array, key: jax.Array, index: int
) -> Arrays:
    model = network.build(weights, jax.random.fold_in(key, index), training=True)
    layers = network.layers(nnx.BatchNorm, model)
    for layer in layers.values():
        layer.momentum = 0.0  # The running statistics become those of this batch.
    model(inputs)
    stats = network.stats_of(model)
    names = [array_name(path, moment) for path in layers for moment in ("mean", "var")]
    return {name: stats[name] for name in names}
