"""The one training loop, with its checkpoints and its devices."""

from uq_jax.training.devices import DeviceConfig
from uq_jax.training.fine_tuning import FineTune
from uq_jax.training.plan import Plan, Summary
from uq_jax.training.recipe import Recipe
from uq_jax.training.runs import Cost
from uq_jax.training.trainer import Trainer
from uq_jax.training.weights import Weights

__all__ = [
    "Cost",
    "DeviceConfig",
    "FineTune",
    "Plan",
    "Recipe",
    "Summary",
    "Trainer",
    "Weights",
]
