"""Ways to ensemble, one to a file."""

from uq_jax.methods.batch_ensemble import BatchEnsemble
from uq_jax.methods.catalogue import Catalogue
from uq_jax.methods.csgld import CyclicalSGLD
from uq_jax.methods.deep_ensemble import DeepEnsemble
from uq_jax.methods.ensemble import Ensemble
from uq_jax.methods.fge import FGE
from uq_jax.methods.heads import Heads
from uq_jax.methods.laplace import Laplace
from uq_jax.methods.lora import LoRA
from uq_jax.methods.mc_dropout import MCDropout
from uq_jax.methods.method import FromTrained, Members, Method
from uq_jax.methods.mimo import MIMO
from uq_jax.methods.policy_search import LearnedPolicy
from uq_jax.methods.single import Single
from uq_jax.methods.snapshots import Snapshots
from uq_jax.methods.sngp import SNGP
from uq_jax.methods.soup import Soup
from uq_jax.methods.stochastic_bn import StochasticBatchNorm
from uq_jax.methods.swag import SWAG
from uq_jax.methods.train import train_ensemble
from uq_jax.methods.variational import Variational

__all__ = [
    "FGE",
    "MIMO",
    "SNGP",
    "SWAG",
    "BatchEnsemble",
    "Catalogue",
    "CyclicalSGLD",
    "DeepEnsemble",
    "Ensemble",
    "FromTrained",
    "Heads",
    "Laplace",
    "LearnedPolicy",
    "LoRA",
    "MCDropout",
    "Members",
    "Method",
    "Single",
    "Snapshots",
    "Soup",
    "StochasticBatchNorm",
    "Variational",
    "train_ensemble",
]
