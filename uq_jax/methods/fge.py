"""Fast geometric ensembling: short cycles of the learning rate around a trained network."""

import dataclasses

import jax.numpy as jnp
import optax

from uq_jax.errors import InputError, require_counts, require_from_zero
from uq_jax.methods.method import FromTrained, Members
from uq_jax.sampling import Sampling
from uq_jax.training import Plan, Trainer


@dataclasses.dataclass
class FGE(FromTrained):
    """The rate falls and rises in straight lines, and the weights at each minimum are a member.

    The optimiser and the weight decay are the recipe's. Ashukha et al. (2020) start from a network
    of its own, trained for 160 epochs, as `pretrain` does.

    Attributes:
        cycle_epochs: The length of a cycle. It is even, so that the minimum ends an epoch.
        learning_rate: The rate at both ends of a cycle. 0 takes half of the recipe's.
        min_learning_rate: The rate in its middle. 0 takes 1% of `learning_rate`.

    Reference:
        Garipov et al. (2018), arXiv:1802.10026.
    """

    name = "fge"
    sampling = Sampling("chain")

    cycle_epochs: int = 2
    learning_rate: float = 0.0
    min_learning_rate: float = 0.0

    def check(self, trainer: Trainer) -> None:
        prefix = f"{self.name}."
        self._start_recipe(trainer).require_free_rate(self.name)
        require_counts(prefix, cycle_epochs=self.cycle_epochs)
        require_from_zero(
            prefix, learning_rate=self.learning_rate, min_learning_rate=self.min_learning_rate
        )
        if self.cycle_epochs % 2:
            raise InputError(
                f"{prefix}cycle_epochs={self.cycle_epochs} is odd, but members are taken in the "
                "middle of a cycle. Give an even number."
            )
        high, low = self._rates(trainer)
        if low > high:
            raise InputError(f"{prefix}min_learning_rate={low} is above the rate {high}. Lower it.")

    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        start, recipe = self.start(trainer, repeat), self._start_recipe(trainer)
        batch_size = min(recipe.batch_size, len(trainer.data.train))
        cycle_steps = self.cycle_epochs * trainer.steps_per_epoch(batch_size)
        optimizer = recipe.make_optimizer(_triangle(*self._rates(trainer), cycle_steps))
        minima = [self.cycle_epochs * (2 * cycle + 1) // 2 for cycle in range(num_members)]
        plan = Plan(minima[-1], batch_size, optimizer, snapshots=minima)
        run = trainer.train_repeat(plan, repeat, lambda index: self.start(trainer, index).weights())
        return Members.from_snapshots(run, minima, before=start.cost())

    def _rates(self, trainer: Trainer) -> tuple[float, float]:
        high = (
            self.learning_rate or self._start_recipe(trainer).peak_rate(len(trainer.data.train)) / 2
        )
        return high, self.min_learning_rate or high / 100


def _triangle(high: float, low: float, cycle_steps: int) -> optax.Schedule:
    """Reaches `low` in the last step of a cycle's first half."""
    return lambda step: (
        low + (high - low) * jnp.abs(2 * jnp.mod(step + 1, cycle_steps) / cycle_steps - 1)
    )
