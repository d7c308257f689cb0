"""SWAG: a Gaussian fitted to the weights that SGD visits at a constant learning rate."""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from absl import logging

from uq_jax.errors import InputError, require_counts, require_from_zero
from uq_jax.methods.batch_statistics import refresh_batch_norm, require_known_statistics
from uq_jax.methods.method import FromTrained, Members
from uq_jax.methods.posteriors import normal_like, validation_cll
from uq_jax.training import Cost, Plan, Summary, Trainer, Weights
from uq_jax.training.network import Network
from uq_jax.training.runs import Run
from uq_jax.training.weights import Arrays

_SHARES_OF_RECIPE_RATE = (0.1, 0.3, 1.0)
_TUNING_MEMBERS = 4


class _Moments(NamedTuple):
    """Of the weights so far. `deviations` holds the last `rank` from the mean at their time."""

    num_iterates: jax.Array
    mean: Arrays
    variance: Arrays
    deviations: Arrays


@dataclasses.dataclass
class SWAG(FromTrained):
    """Samples `mean + sqrt(scale) * (σ ε₁ + D ε₂ / sqrt(rank - 1))`, from one iterate an epoch.

    Each member's batch norm statistics are gathered afresh over a training epoch. The optimiser
    and the weight decay are the recipe's.

    Ashukha et al. (2020) fix the rate, and let the schedule fall to it. Here it is tuned, and is
    raised again after a finished run.

    Attributes:
        epochs: How many iterates to collect.
        learning_rates: Candidates for the constant rate, of which the one with the best validation
            CLL of four members is kept. Empty takes 0.1, 0.3 and 1 times the recipe's. The search
            runs in the first repeat, serves all, and counts in the cost.
        rank: The most deviations in D.
        scale: Multiplies the covariance.

    Reference:
        Maddox et al. (2019), arXiv:1902.02476.
    """

    name = "swag"

    epochs: int = 10
    learning_rates: tuple[float, ...] = ()
    rank: int = 20
    scale: float = 0.5

    def check(self, trainer: Trainer) -> None:
        prefix = f"{self.name}."
        self._start_recipe(trainer).require_free_rate(self.name)
        require_known_statistics(trainer)
        for field, count in {"epochs": self.epochs, "rank": self.rank}.items():
            require_counts(prefix, **{field: count})
            if count < 2:
                raise InputError(f"{prefix}{field}=1 gives no covariance. Give 2 or more.")
        require_from_zero(prefix, scale=self.scale)
        if np.ndim(self.learning_rates) != 1:
            raise InputError(f"{prefix}learning_rates must be a tuple, such as (0.01,).")
        for rate in self.learning_rates:
            require_from_zero(prefix, learning_rates=rate)

    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        rate, tuning_cost = self._tune(trainer)
        run = self._collect(trainer, rate, repeat)
        cost = self.start(trainer, repeat).cost() + run.cost() + tuning_cost
        sample = functools.partial(self._sample, trainer, run.summary(), run.weights().stats)
        return Members(lambda index, key: sample(key), lambda count: cost)

    def _collect(self, trainer: Trainer, rate: float, repeat: int) -> Run:
        recipe = self._start_recipe(trainer)
        no_moments = functools.partial(_no_moments, min(self.rank, self.epochs))
        plan = Plan(
            self.epochs,
            min(recipe.batch_size, len(trainer.data.train)),
            recipe.make_optimizer(rate),
            summary=Summary(no_moments, _add_iterate, range(1, self.epochs + 1)),
            name=f"rate_{rate:.6g}",
        )
        return trainer.train_repeat(
            plan, repeat, lambda index: self.start(trainer, index).weights()
        )

    def _tune(self, trainer: Trainer) -> tuple[float, Cost]:
        """The best rate in the first repeat, which serves all, and what the search added."""
        peak = self._start_recipe(trainer).peak_rate(len(trainer.data.train))
        rates = list(self.learning_rates) or [share * peak for share in _SHARES_OF_RECIPE_RATE]
        if len(rates) == 1:
            return rates[0], Cost()
        alone = trainer.named(trainer.name)
        runs = [self._collect(alone, rate, 0) for rate in rates]
        stored, cost = trainer.once(
            "tuning", 0, lambda: {"scores": np.array([self._score(trainer, r) for r in runs])}
        )
        best = int(np.argmax(stored["scores"]))
        logging.info("%s: rates %s score %s on validation.", self.name, rates, stored["scores"])
        return rates[best], sum((run.cost() for run in runs if run is not runs[best]), cost)

    def _score(self, trainer: Trainer, run: Run) -> float:
        moments, stats = run.summary(), run.weights().stats
        logits = []
        for member in range(_TUNING_MEMBERS):
            key = trainer.key("tune", member)
            weights = self._sample(trainer, moments, stats, key)
            logits.append(trainer.predict(Network.logits, weights, trainer.data.validation, key))
        return validation_cll(trainer, logits)

    def _sample(
        self, trainer: Trainer, moments: _Moments, stats: Arrays, key: jax.Array
    ) -> Weights:
        noise_key, refresh_key = jax.random.split(key)
        params = jax.device_get(_sample_params(moments, self.scale, noise_key))
        return refresh_batch_norm(trainer, Weights(params, stats), refresh_key)


def _no_moments(rank: int, weights: Weights) -> _Moments:
    def zeros(*leading: int) -> Arrays:
        return {name: jnp.zeros((*leading, *p.shape)) for name, p in weights.params.items()}

    return _Moments(jnp.int32(0), zeros(), zeros(), zeros(rank))


def _add_iterate(moments: _Moments, weights: Weights) -> _Moments:
    """Welford's update: in float32, mean square minus squared mean would lose a small variance."""
    count = moments.num_iterates + 1
    mean, variance, deviations = {}, {}, {}
    for name, value in weights.params.items():
        before = value - moments.mean[name]
        mean[name] = moments.mean[name] + before / count
        after = value - mean[name]
        variance[name] = moments.variance[name] + (before * after - moments.variance[name]) / count
        deviations[name] = jnp.concatenate([moments.deviations[name][1:], after[None]])
    return _Moments(count, mean, variance, deviations)


@jax.jit
def _sample_params(moments: _Moments, scale: float, key: jax.Array) -> Arrays:
    diagonal_key, low_rank_key = jax.random.split(key)
    rank = len(next(iter(moments.deviations.values())))
    # One draw for all layers, since D is how they move together.
    mixing = jax.random.normal(low_rank_key, (rank,)) / math.sqrt(rank - 1)
    params = {}
    for name, noise in normal_like(diagonal_key, moments.mean).items():
        diagonal = jnp.sqrt(jnp.maximum(moments.variance[name], 0)) * noise
        low_rank = jnp.tensordot(mixing, moments.deviations[name], 1, precision="highest")
        params[name] = moments.mean[name] + jnp.sqrt(scale) * (diagonal + low_rank)
    return params
