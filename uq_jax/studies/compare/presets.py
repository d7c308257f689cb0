"""Named settings in which members train until they fit their training set, as the paper's do."""

from uq_jax.data import DataConfig
from uq_jax.methods import Catalogue
from uq_jax.methods.csgld import CyclicalSGLD
from uq_jax.methods.fge import FGE
from uq_jax.methods.snapshots import Snapshots
from uq_jax.methods.swag import SWAG
from uq_jax.methods.variational import Variational
from uq_jax.metrics.inputs import check_choice
from uq_jax.models import ModelConfig
from uq_jax.studies.compare.config import Config
from uq_jax.training import Recipe


def preset(name: str) -> Config:
    """A config to start from, as `uq-jax compare --preset=NAME` does.

    Args:
        name: "converged" is the default. "gpu_hour" is the comparison
            of Ashukha et al. (2020), on a fifth of CIFAR-100 with ResNet-20.

    Returns:
        A new config, which may be changed.

    Example:
        >>> from uq_jax.studies import compare
        >>> compare.preset("gpu_hour").model.name
        'resnet20'
    """
    presets = {"converged": Config, "gpu_hour": _gpu_hour}
    check_choice("Preset", name, presets)
    return presets[name]()


def _gpu_hour() -> Config:
    """Few images leave time to fit them. The cyclic methods have the paper's rates."""
    return Config(
        data=DataConfig(
            "cifar100", train_split="train[:10000]", validation_split="train[-2500:]", padding=4
        ),
        model=ModelConfig("resnet20"),
        train=Recipe(epochs=100),
        methods=("deep_ensemble", "snapshots", "csgld", "fge", "swag", "vi", "laplace"),
        method=Catalogue(
            snapshots=Snapshots(cycle_epochs=20, learning_rate=0.2, momentum=0.0, batch_size=64),
            csgld=CyclicalSGLD(
                cycle_epochs=25, sampling_epochs=3, learning_rate=0.5, batch_size=64
            ),
            fge=FGE(cycle_epochs=4, learning_rate=0.05, min_learning_rate=5e-4),
            swag=SWAG(epochs=40, learning_rates=(0.05,)),
            vi=Variational(epochs=25, kl_weight=1e-4),
        ),
    )
