"""Ensembles of new last layers on one frozen backbone."""

import dataclasses

import jax
import numpy as np

from uq_jax.data.dataset import Inputs
from uq_jax.errors import InputError, require_from_zero
from uq_jax.methods.laplace import last_layer
from uq_jax.methods.method import Members, Method, SharedPass
from uq_jax.sampling import Sampling
from uq_jax.training import FineTune, Recipe, Trainer, Weights
from uq_jax.training.layer_hooks import array_name
from uq_jax.training.network import MakeModel, Network, random_weights
from uq_jax.training.prediction import passes_inputs_on
from uq_jax.training.trial import reads_first_argument


@dataclasses.dataclass
class OnBackbone(Method):
    """A method whose members each train a few new weights, by Adam, on the frozen first weights.

    Attributes:
        epochs: Of each member. 0 takes the recipe's.
        learning_rate: The peak of a cosine schedule.
        weight_decay: This multiple of each new weight is added to its gradient.
    """

    sampling = Sampling("independent")

    epochs: int = 0
    learning_rate: float = 0.01
    weight_decay: float = 1e-5

    def check(self, trainer: Trainer) -> None:
        require_from_zero(f"{self.name}.", epochs=self.epochs)
        self._recipe(trainer).check(f"{self.name}.")
        if not _has_trained_backbone(trainer):
            raise InputError(
                f"{self.name} needs a trained backbone, and this model starts from random weights. "
                "Give a model.name such as timm/resnet18.a1_in1k, or FineTune(model, trained=)."
            )

    def _recipe(self, trainer: Trainer) -> Recipe:
        return Recipe(
            self.epochs or trainer.recipe.epochs,
            trainer.recipe.batch_size,
            self.learning_rate,
            "cosine",
            optimizer="adam",
            weight_decay=self.weight_decay,
            keep_best=trainer.recipe.keep_best,
        )

    def _members(self, trainer: Trainer, num_members: int) -> Members:
        plan = trainer.ordinary_plan(self._recipe(trainer))
        return Members.from_runs(trainer.train(plan, range(num_members)))


@dataclasses.dataclass
class Heads(OnBackbone):
    """Each member is a last dense layer, with its own initialisation and order of examples.

    One pass through the backbone serves all members.

    Attributes:
        augment: Whether to train with the data's augmentation. Any but the mirror then runs the
            backbone in every step.

    Reference:
        Lee et al. (2015), arXiv:1511.06314, with every layer but the last shared.
    """

    name = "heads"

    augment: bool = False

    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        head = head_arrays(trainer)
        own = training_only(head, trainer.network.as_fine_tune.model, trainer)
        members = self._members(own if self.augment else own.unaugmented(), num_members)
        drawn = [members.draw(index, own.key("draw")) for index in range(num_members)]
        stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *drawn)
        return dataclasses.replace(
            members, shared_pass=SharedPass(_all_heads, stacked), trainer=own
        )


def head_arrays(trainer: Trainer) -> list[str]:
    """The names of the last layer's kernel and bias."""
    path = last_layer(trainer)
    names = (array_name(path, "kernel"), array_name(path, "bias"))
    return [name for name in names if name in trainer.network.shapes.params]


def training_only(new: list[str], make_model: MakeModel, trainer: Trainer) -> Trainer:
    """A trainer of `make_model`, all of whose other arrays stay as the study's network begins."""
    first = random_weights(trainer.network, jax.random.key(0))
    backbone = Weights(first.params | trainer.network.frozen, first.stats)
    frozen = ["*", *(f"!{name}" for name in new)]
    return trainer.with_model(FineTune(make_model, frozen, backbone, new))


def _has_trained_backbone(trainer: Trainer) -> bool:
    """Whether weights are given, or `make_model` loads them, so that no seed changes them."""
    model, head = trainer.network.as_fine_tune, head_arrays(trainer)
    if model.trained is not None:
        return True
    init = Network(model.model, trainer.example_batch.inputs).init

    def backbone(key: jax.Array) -> list[jax.Array]:
        return [array for name, array in init(key).params.items() if name not in head]

    return not reads_first_argument(backbone, jax.random.key(0))


@passes_inputs_on
def _all_heads(network: Network, heads: Weights, inputs: Inputs, key: jax.Array) -> jax.Array:
    """`vmap` leaves the backbone unbatched."""
    return jax.vmap(network.logits, (0, None, None), 1)(heads, inputs, key)
