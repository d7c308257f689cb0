"""The settings of Ashukha et al. (2020), arXiv:2002.06470, that CIFAR-10 and CIFAR-100 share.

They differ from the paper's in these ways, beyond those of the methods themselves:

- 5% of the training set is held out, for tuning Laplace's scale.
- MC dropout runs on VGG-16 alone. The paper also trains a wide ResNet with dropout for it.
- SWAG starts from a network whose rate has fallen to 1% of the peak, not to SWAG's own rate.
"""

import dataclasses

from uq_jax.data import DataConfig
from uq_jax.methods import Catalogue
from uq_jax.methods.csgld import CyclicalSGLD
from uq_jax.methods.fge import FGE
from uq_jax.methods.snapshots import Snapshots
from uq_jax.methods.swag import SWAG
from uq_jax.methods.variational import Variational
from uq_jax.models import ModelConfig
from uq_jax.studies import compare
from uq_jax.training import Recipe

RECIPES = {
    "vgg16": Recipe(epochs=400, learning_rate=0.05, weight_decay=5e-4),
    "preresnet110": Recipe(epochs=300, learning_rate=0.1, weight_decay=3e-4),
    "preresnet164": Recipe(epochs=300, learning_rate=0.1, weight_decay=3e-4),
    "wrn28x10": Recipe(epochs=300, learning_rate=0.1, weight_decay=5e-4),
}
METHODS = ("deep_ensemble", "snapshots", "csgld", "fge", "swag", "vi", "laplace")


def paper_settings(dataset: str) -> dict[str, compare.Config]:
    """A config for each of the paper's four networks."""
    return {network: _config(dataset, network) for network in RECIPES}


def _config(dataset: str, network: str) -> compare.Config:
    is_vgg, recipe = network == "vgg16", RECIPES[network]
    swag_rate = 0.05 if dataset == "cifar100" and network.startswith("preresnet") else 0.01
    method = Catalogue(
        snapshots=Snapshots(cycle_epochs=40, learning_rate=0.2, momentum=0.0, batch_size=64),
        csgld=CyclicalSGLD(cycle_epochs=50, sampling_epochs=3, learning_rate=0.5, batch_size=64),
        fge=FGE(
            pretrain=dataclasses.replace(recipe, epochs=160),
            cycle_epochs=2 if is_vgg else 4,
            learning_rate=0.01 if is_vgg else 0.05,
            min_learning_rate=5e-4,
        ),
        swag=SWAG(
            pretrain=dataclasses.replace(recipe, epochs=160),
            epochs=140,
            learning_rates=(swag_rate,),
        ),
        vi=Variational(
            epochs=100,
            kl_weight=1e-5 if network == "wrn28x10" else 1e-4,
            learning_rate=1e-3,
            sigma_learning_rate=1e-3,
        ),
    )
    return compare.Config(
        data=DataConfig(dataset, validation_share=0.05, padding=4),
        model=ModelConfig(network),
        train=dataclasses.replace(recipe),
        methods=(*METHODS, "mc_dropout") if is_vgg else METHODS,
        method=method,
        num_members=100,
    )
