"""Named settings for a comparison."""

import dataclasses

from uq_jax.data import DataConfig
from uq_jax.methods import Catalogue
from uq_jax.methods.csgld import CyclicalSGLD
from uq_jax.methods.fge import FGE
from uq_jax.methods.laplace import Laplace
from uq_jax.methods.snapshots import Snapshots
from uq_jax.methods.swag import SWAG
from uq_jax.methods.variational import Variational
from uq_jax.metrics.inputs import check_choice
from uq_jax.models import ModelConfig
from uq_jax.settings import with_defaults
from uq_jax.studies.compare.config import Config
from uq_jax.training import Recipe


def preset(name: str) -> Config:
    """A config to start from, as `uq-jax compare --preset=NAME` does.

    Args:
        name: "converged" is the default. "cifar100_cpu" and "cifar100_gpu" are the comparison of
            Ashukha et al. (2020) on all of CIFAR-100, with networks that train in a few epochs.
            "gpu_hour" has their ResNet-20 and their SGD, on a fifth of it.

    Returns:
        A new config, which may be changed.

    Example:
        >>> from uq_jax.studies import compare
        >>> compare.preset("gpu_hour").model.name
        'resnet20'
    """
    presets = {
        "converged": Config,
        "cifar100_cpu": _cifar100_cpu,
        "cifar100_gpu": _cifar100_gpu,
        "gpu_hour": _gpu_hour,
    }
    check_choice("Preset", name, presets)
    return presets[name]()


def _cifar100_cpu() -> Config:
    """`experiments/cifar100.md` says how the settings were chosen."""
    # Muon's decay is no prior. This is the one that the paper's decay stands for.
    prior = 47_500 * 5e-4
    method = with_defaults(Config().method, {"vi.prior_precision": prior})
    method.snapshots = Snapshots(cycle_epochs=3)
    method.csgld = CyclicalSGLD(
        cycle_epochs=5, learning_rate=0.17, prior_precision=prior, explore_with_recipe=True
    )
    method.fge = FGE(cycle_epochs=2, learning_rate=0.02)
    method.swag = SWAG(epochs=5, learning_rates=(0.012, 0.036))
    method.laplace = Laplace(prior_precision=prior)
    return Config(
        data=DataConfig("cifar100", validation_share=0.05, padding=2),
        model=ModelConfig("airbench_small"),
        train=Recipe(
            epochs=12,
            batch_size=256,
            learning_rate=0.12,
            schedule="ramp",
            warmup_epochs=0.1,
            optimizer="muon",
            momentum=0.6,
            weight_decay=0.05,
        ),
        methods=("deep_ensemble", "snapshots", "csgld", "fge", "swag", "laplace", "tta_policy"),
        method=method,
    )


def _cifar100_gpu() -> Config:
    config = _cifar100_cpu()
    config.model = ModelConfig("airbench", dtype="bfloat16")
    config.train = dataclasses.replace(config.train, epochs=8, batch_size=500)
    config.methods = tuple(name for name in config.methods if name != "tta_policy")
    config.num_members, config.repeats = 32, 1
    return config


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
