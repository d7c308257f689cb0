"""Snapshots of one run with a cyclic learning rate."""

import dataclasses

from uq_jax.errors import require_counts
from uq_jax.methods.method import Members, Method
from uq_jax.sampling import Sampling
from uq_jax.training import Plan, Recipe, Trainer
from uq_jax.training.recipe import cyclic_cosine


@dataclasses.dataclass
class Snapshots(Method):
    """The rate falls along a cosine in each cycle, and the weights at its end are a member.

    The optimiser and the weight decay are the recipe's.

    Attributes:
        cycle_epochs: The length of a cycle.
        learning_rate: Its first rate. 0 takes the recipe's.
        momentum: None takes the recipe's. Ashukha et al. use 0.
        batch_size: 0 takes the recipe's.

    Reference:
        Huang et al. (2017), arXiv:1704.00109.
    """

    name = "snapshots"
    sampling = Sampling("chain")

    cycle_epochs: int = 5
    learning_rate: float = 0.0
    momentum: float | None = None
    batch_size: int = 0

    def check(self, trainer: Trainer) -> None:
        require_counts(f"{self.name}.", cycle_epochs=self.cycle_epochs)
        trainer.recipe.require_free_rate(self.name)
        self._recipe(trainer).check(f"{self.name}.")

    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        recipe = self._recipe(trainer)
        cycle_steps = self.cycle_epochs * trainer.steps_per_epoch(recipe.batch_size)
        optimizer = recipe.make_optimizer(cyclic_cosine(recipe.learning_rate, cycle_steps))
        ends = [self.cycle_epochs * (cycle + 1) for cycle in range(num_members)]
        plan = Plan(ends[-1], recipe.batch_size, optimizer, snapshots=ends)
        return Members.from_snapshots(trainer.train_repeat(plan, repeat), ends)

    def _recipe(self, trainer: Trainer) -> Recipe:
        recipe = trainer.recipe
        return dataclasses.replace(
            recipe,
            schedule="cosine",
            learning_rate=self.learning_rate or recipe.peak_rate(len(trainer.data.train)),
            momentum=recipe.momentum if self.momentum is None else self.momentum,
            batch_size=min(self.batch_size or recipe.batch_size, len(trainer.data.train)),
        )
