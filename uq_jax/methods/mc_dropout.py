"""Dropout left on at test time."""

import dataclasses

import jax
from flax import nnx

from uq_jax.errors import InputError
from uq_jax.methods.method import FromTrained, Members
from uq_jax.training import Network, Trainer, Weights


@dataclasses.dataclass
class MCDropout(FromTrained):
    """Each member draws its own masks for each example. Batch norm keeps its stored statistics.

    Reference:
        Gal and Ghahramani (2016), arXiv:1506.02142.
    """

    name = "mc_dropout"

    def check(self, trainer: Trainer) -> None:
        if not any(layer.rate > 0 for layer in trainer.network.layers(nnx.Dropout).values()):
            raise InputError(
                f"{self.name} needs an nnx.Dropout with a rate above 0, and the model has none. "
                "Add one (model.dropout in a config), or leave the method out."
            )

    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        run = self.start(trainer, repeat)
        weights, cost = run.weights(), run.cost()
        return Members(lambda index, key: weights, lambda count: cost, with_dropout)


def with_dropout(
    network: Network, weights: Weights, inputs: jax.Array, key: jax.Array
) -> jax.Array:
    model = network.build(weights, key)
    for layer in network.layers(nnx.Dropout, model).values():
        layer.deterministic = False
    return model(inputs)
