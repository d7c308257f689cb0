"""The registry of methods."""

import dataclasses
import re
from dataclasses import field

from uq_jax.errors import InputError
from uq_jax.methods.batch_ensemble import BatchEnsemble
from uq_jax.methods.csgld import CyclicalSGLD
from uq_jax.methods.deep_ensemble import DeepEnsemble
from uq_jax.methods.fge import FGE
from uq_jax.methods.heads import Heads
from uq_jax.methods.laplace import Laplace
from uq_jax.methods.lora import LoRA
from uq_jax.methods.mc_dropout import MCDropout
from uq_jax.methods.method import Method
from uq_jax.methods.mimo import MIMO
from uq_jax.methods.policy_search import LearnedPolicy
from uq_jax.methods.single import Single
from uq_jax.methods.snapshots import Snapshots
from uq_jax.methods.sngp import SNGP
from uq_jax.methods.soup import Soup
from uq_jax.methods.stochastic_bn import StochasticBatchNorm
from uq_jax.methods.swag import SWAG
from uq_jax.methods.variational import Variational
from uq_jax.sampling import Sampling
from uq_jax.settings import Settings


@dataclasses.dataclass
class Catalogue(Settings):
    """Every built-in method with its settings, under its name.

    Attributes:
        deep_ensemble: Independently trained networks.
        single: One network, whose members differ by test-time augmentation alone.
        mc_dropout: Dropout masks.
        snapshots: The ends of cosine cycles.
        csgld: Langevin samples late in each cycle.
        fge: The minima of short cycles around a trained network.
        swag: Draws from a Gaussian fitted to SGD's iterates.
        vi: Draws from a factorised Gaussian.
        laplace: Draws of the last layer.
        stochastic_bn: Draws of batch norm's statistics.
        batch_ensemble: Rank-one changes of shared kernels.
        mimo: The heads of a network with several inputs.
        sngp: Draws from a Gaussian process on the last features.
        heads: New last layers on a frozen backbone.
        lora: Low-rank adapters on a frozen backbone.
        soup: One network, the greedy mean of weights along short cycles.
        tta_policy: The deep ensemble, with test-time augmentation that is learned.
    """

    deep_ensemble: DeepEnsemble = field(default_factory=DeepEnsemble)
    single: Single = field(default_factory=Single)
    mc_dropout: MCDropout = field(default_factory=MCDropout)
    snapshots: Snapshots = field(default_factory=Snapshots)
    csgld: CyclicalSGLD = field(default_factory=CyclicalSGLD)
    fge: FGE = field(default_factory=FGE)
    swag: SWAG = field(default_factory=SWAG)
    vi: Variational = field(default_factory=Variational)
    laplace: Laplace = field(default_factory=Laplace)
    stochastic_bn: StochasticBatchNorm = field(default_factory=StochasticBatchNorm)
    batch_ensemble: BatchEnsemble = field(default_factory=BatchEnsemble)
    mimo: MIMO = field(default_factory=MIMO)
    sngp: SNGP = field(default_factory=SNGP)
    heads: Heads = field(default_factory=Heads)
    lora: LoRA = field(default_factory=LoRA)
    soup: Soup = field(default_factory=Soup)
    tta_policy: LearnedPolicy = field(default_factory=LearnedPolicy)

    def find(self, method: str | Method) -> Method:
        """Looks a name up, or checks that a user's own method can be stored under its name."""
        known = {entry.name: getattr(self, entry.name) for entry in dataclasses.fields(self)}
        if isinstance(method, str):
            if method not in known:
                raise InputError(f"Method {method!r} is unknown. Choose from {', '.join(known)}.")
            return known[method]
        if not isinstance(method, Method):
            raise InputError(f"{method!r} is no method. Give a name, or an instance of a Method.")
        name, kind = getattr(method, "name", ""), type(method).__name__
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or name.endswith("_tta") or name == "labels":
            raise InputError(
                f"{kind}.name is {name!r}. Use lower-case letters, digits and _, "
                "and neither 'labels' nor the ending _tta."
            )
        if name in known and type(method) is not type(known[name]):
            raise InputError(f"{kind}.name is {name!r}, a built-in method's. Choose another.")
        if not isinstance(method.sampling, Sampling):
            raise InputError(
                f"{kind}.sampling is {method.sampling!r}. Give one such as uq.Sampling('chain'), "
                "or call that setting by another name."
            )
        return method
