"""Batch norm with statistics drawn as they vary between training batches."""

import dataclasses

import jax
import numpy as np

from uq_jax.errors import InputError
from uq_jax.methods.batch_statistics import batch_statistics
from uq_jax.methods.method import FromTrained, Members
from uq_jax.methods.posteriors import normal_like
from uq_jax.training import Trainer, Weights
from uq_jax.training.layer_hooks import array_name
from uq_jax.training.weights import Arrays


@dataclasses.dataclass
class StochasticBatchNorm(FromTrained):
    """Each member draws, for each channel, a normal mean and a log-normal variance.

    Both distributions are fitted to the batches of one augmented training epoch. The log is that
    of the variance plus epsilon, which is finite for a constant channel too.

    Reference:
        Atanov et al. (2018), arXiv:1802.04893.
    """

    name = "stochastic_bn"

    def check(self, trainer: Trainer) -> None:
        if not trainer.network.parts("batch_norm"):
            raise InputError(
                f"{self.name} needs an nnx.BatchNorm or Linen's, and the model has none. Add one, "
                "or leave the method out."
            )
        batch_size = self._batch_size(trainer)
        if not trainer.trial.trains_on_batch_statistics():
            raise InputError(
                f"{self.name} needs batch norm that uses the batch's statistics in training, and "
                "the model's never does. Pass the mode on to it, or leave the method out."
            )
        if trainer.steps_per_epoch(batch_size) < 2:
            raise InputError(
                f"{self.name} needs batches that differ, but {len(trainer.data.train)} training "
                f"examples fill only one of {batch_size}. Lower the batch size."
            )

    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        run = self.start(trainer, repeat)
        weights, batch_size = run.weights(), self._batch_size(trainer)
        # Batch norm divides by the root of variance + epsilon, whose log is finite even for a
        # channel that is constant.
        epsilons = {
            array_name(path, "var"): layer.epsilon
            for path, layer in trainer.network.parts("batch_norm").items()
        }
        key = trainer.key("fit", repeat)
        normals, fit_cost = trainer.once(
            "normals", repeat, lambda: _fit_normals(trainer, weights, epsilons, key, batch_size)
        )
        cost = run.cost() + fit_cost

        def draw(index: int, key: jax.Array) -> Weights:
            stats = dict(weights.stats)
            for name, noise in normal_like(key, {n: stats[n] for n in normals}).items():
                centre, spread = normals[name]
                value = centre + spread * np.asarray(noise)
                if name in epsilons:
                    value = np.maximum(np.exp(value) - epsilons[name], 0)
                stats[name] = value.astype(noise.dtype)
            return Weights(weights.params, stats)

        return Members(draw, lambda count: cost)

    def _batch_size(self, trainer: Trainer) -> int:
        return min(self._start_recipe(trainer).batch_size, len(trainer.data.train))


def _fit_normals(
    trainer: Trainer, weights: Weights, epsilons: dict[str, float], key: jax.Array, batch_size: int
) -> Arrays:
    """For each statistic, its mean and standard deviation over batches, as `[2, channels]`."""
    moments: Arrays = {}
    for size, statistics in batch_statistics(trainer, weights, key, batch_size):
        if size < batch_size:  # A smaller batch varies more.
            continue
        for name, value in statistics.items():
            value = np.log(value + epsilons[name]) if name in epsilons else value
            moments[name] = moments.get(name, 0) + np.stack([value, value**2])
    normals = {}
    for name, sums in moments.items():
        mean, mean_square = sums / trainer.steps_per_epoch(batch_size)
        normals[name] = np.array([mean, np.sqrt(np.maximum(mean_square - mean**2, 0))], np.float32)
    return normals
