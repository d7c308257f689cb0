"""One trained network, whose members differ only under test-time augmentation."""

import dataclasses

from uq_jax.methods.method import FromTrained, Members
from uq_jax.training import Trainer


@dataclasses.dataclass
class Single(FromTrained):
    """Every member is the same network. `compare` reports it, augmented, as `single_tta`."""

    name = "single"

    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        run = self.start(trainer, repeat)
        weights, cost = run.weights(), run.cost()
        return Members(lambda index, key: weights, lambda count: cost)
