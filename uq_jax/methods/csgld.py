"""Cyclical stochastic gradient Langevin dynamics."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from uq_jax.errors import InputError, require_counts, require_from_zero
from uq_jax.methods.method import Members, Method
from uq_jax.methods.posteriors import normal_like, prior_decay
from uq_jax.sampling import Sampling
from uq_jax.training import Plan, Trainer
from uq_jax.training.recipe import cyclic_cosine

# Adam's rate says nothing about the rate that suits plain gradient steps.
_RATE_AFTER_ADAM = 0.1


@dataclasses.dataclass
class CyclicalSGLD(Method):
    """Cosine cycles of plain SGD, whose last epochs add noise and each leave a member.

    The noise of a step at rate `lr` has variance `2 * lr * temperature / N`. The authors' code
    divides it by the 782 batches of a CIFAR epoch, which is a temperature of 0.08 for any N.

    Attributes:
        cycle_epochs: The length of a cycle.
        sampling_epochs: How many epochs at its end add noise.
        learning_rate: Its first rate. 0 takes half of the recipe's `learning_rate / (1 -
            momentum)`, or 0.1 if the recipe's optimiser is not SGD.
        temperature: 1 samples the posterior. The default is the colder one of Ashukha et al.
        batch_size: 0 takes the recipe's.
        prior_precision: Of each weight's Gaussian prior. 0 takes `N * weight_decay`, which needs
            the optimiser "sgd" or "adam".
        explore_with_recipe: Whether the epochs without noise use the recipe's optimiser and rate,
            along a cosine of their own. Short cycles of plain SGD may leave weak members.

    Reference:
        Zhang et al. (2020), arXiv:1902.03932.
    """

    name = "csgld"
    sampling = Sampling("chain")

    cycle_epochs: int = 6
    sampling_epochs: int = 2
    learning_rate: float = 0.0
    temperature: float = 0.08
    batch_size: int = 0
    prior_precision: float = 0.0
    explore_with_recipe: bool = False

    def check(self, trainer: Trainer) -> None:
        prefix = f"{self.name}."
        require_counts(
            prefix,
            cycle_epochs=self.cycle_epochs,
            sampling_epochs=self.sampling_epochs,
            batch_size=self.batch_size or trainer.batch_size,
        )
        require_from_zero(prefix, learning_rate=self._peak(trainer))
        require_from_zero(prefix, temperature=self.temperature)
        prior_decay(trainer, trainer.recipe, self.prior_precision)
        if self.explore_with_recipe:
            trainer.recipe.require_free_rate(self.name)
        if self.sampling_epochs > self.cycle_epochs:
            raise InputError(
                f"{prefix}sampling_epochs={self.sampling_epochs} is longer than a cycle. "
                f"Give at most cycle_epochs={self.cycle_epochs}."
            )

    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        num_labels = trainer.data.num_labels
        batch_size = min(self.batch_size or trainer.batch_size, len(trainer.data.train))
        steps_per_epoch = trainer.steps_per_epoch(batch_size)
        cycle_steps = self.cycle_epochs * steps_per_epoch
        exploring_epochs = self.cycle_epochs - self.sampling_epochs
        rates = cyclic_cosine(self._peak(trainer), cycle_steps)

        def is_sampling(step: Any) -> jax.Array:
            return step % cycle_steps >= exploring_epochs * steps_per_epoch

        def noise_variance(step: Any) -> jax.Array:
            return jnp.where(is_sampling(step), 2 * rates(step) * self.temperature / num_labels, 0)

        optimizer = optax.chain(
            optax.add_decayed_weights(prior_decay(trainer, trainer.recipe, self.prior_precision)),
            optax.sgd(rates),
            _add_noise(noise_variance),
        )
        if self.explore_with_recipe and exploring_epochs:
            peak = trainer.recipe.peak_rate(len(trainer.data.train))
            cosine = optax.cosine_decay_schedule(peak, exploring_epochs * steps_per_epoch)
            explorer = trainer.recipe.make_optimizer(
                lambda step: cosine(jnp.mod(step, cycle_steps))
            )
            optimizer = _either(is_sampling, optimizer, explorer)
        places = (divmod(member, self.sampling_epochs) for member in range(num_members))
        ends = [cycle * self.cycle_epochs + exploring_epochs + i + 1 for cycle, i in places]
        plan = Plan(ends[-1], batch_size, optimizer, snapshots=ends)
        return Members.from_snapshots(trainer.train_repeat(plan, repeat), ends)

    def _peak(self, trainer: Trainer) -> float:
        recipe = trainer.recipe
        if self.learning_rate:
            return self.learning_rate
        if recipe.optimizer != "sgd" or recipe.momentum >= 1:
            return _RATE_AFTER_ADAM
        return recipe.peak_rate(len(trainer.data.train)) / (1 - recipe.momentum) / 2


def _either(
    takes_first: Callable[[Any], jax.Array], *optimizers: optax.GradientTransformation
) -> optax.GradientTransformationExtraArgs:
    """Takes one of two optimisers' updates. Both see every step, so their schedules keep time."""
    first, second = map(optax.with_extra_args_support, optimizers)

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        step, of_first, of_second = state
        by_first, of_first = first.update(updates, of_first, params, **extra)
        by_second, of_second = second.update(updates, of_second, params)
        chosen = optax.tree.where(takes_first(step), by_first, by_second)
        return chosen, (step + 1, of_first, of_second)

    return optax.GradientTransformationExtraArgs(
        lambda params: (jnp.int32(0), first.init(params), second.init(params)), update
    )


def _add_noise(variance_at: optax.Schedule) -> optax.GradientTransformationExtraArgs:
    """Unlike `optax.add_noise`, it takes each step's key from the loop. Its state is the step."""

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        deviation = jnp.sqrt(variance_at(state))

        def noisy() -> Any:
            noise = normal_like(extra["key"], updates)
            return jax.tree.map(lambda u, n: u + deviation.astype(n.dtype) * n, updates, noise)

        return jax.lax.cond(deviation > 0, noisy, lambda: updates), state + 1

    return optax.GradientTransformationExtraArgs(lambda params: jnp.int32(0), update)
