"""Independently trained networks: the reference for every other method."""

import dataclasses

from uq_jax.methods.method import Members, Method
from uq_jax.sampling import Sampling
from uq_jax.store.member_logits import REFERENCE
from uq_jax.training import Trainer


@dataclasses.dataclass
class DeepEnsemble(Method):
    """Each member has its own initialisation, order of examples, augmentation and dropout.

    Reference:
        Lakshminarayanan et al. (2017), arXiv:1612.01474.
    """

    name = REFERENCE
    sampling = Sampling("independent")

    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        if self.name == REFERENCE:
            return Members.from_runs(trainer.reference(range(num_members)))
        # A subclass with another name has networks of its own.
        return Members.from_runs(trainer.train(trainer.ordinary_plan(), range(num_members)))
