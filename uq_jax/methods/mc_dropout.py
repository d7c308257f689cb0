"""Dropout left on at test time."""

import dataclasses

import jax

from uq_jax.data.dataset import Inputs
from uq_jax.errors import InputError
from uq_jax.methods.method import FromTrained, Members
from uq_jax.training import Trainer, Weights
from uq_jax.training.network import Network
from uq_jax.training.prediction import passes_inputs_on


@dataclasses.dataclass
class MCDropout(FromTrained):
    """Each member draws its own masks for each example. Batch norm keeps its stored statistics.

    Reference:
        Gal and Ghahramani (2016), arXiv:1506.02142.
    """

    name = "mc_dropout"

    def check(self, trainer: Trainer) -> None:
        network, trial = trainer.network, trainer.trial
        if not network.framework.is_built_in and trial.depends_on_batch(dropout=True):
            raise InputError(
                f"{self.name} must hold the model's running statistics while dropout is on, and "
                "can do so only in Flax's own BatchNorm. Use that layer, or leave the method out."
            )
        has_layer = any(part.rate > 0 for part in network.parts("dropout").values())
        # At a very low rate, a layer may drop nothing in the trial.
        if not (trial.reads_key_for_dropout() if has_layer else trial.depends_on_key(dropout=True)):
            layer = "an nnx.Dropout" if trainer.network.is_nnx else "dropout"
            raise InputError(
                f"{self.name} needs {layer} with a rate above 0, and all members of this model "
                "would be the same. Add one that draws from the model's key (model.dropout in a "
                "config), or leave the method out."
            )

    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        run = self.start(trainer, repeat)
        weights, cost = run.weights(), run.cost()
        return Members(lambda index, key: weights, lambda count: cost, with_dropout)


@passes_inputs_on
def with_dropout(network: Network, weights: Weights, inputs: Inputs, key: jax.Array) -> jax.Array:
    return network.build(weights, key, dropout=True)(inputs)
