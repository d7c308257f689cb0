"""What the ensembles within one network share."""

import abc
import dataclasses
import functools
from collections.abc import Callable

import jax

from uq_jax.errors import InputError, explaining, require_counts
from uq_jax.methods.method import Members, Method
from uq_jax.sampling import Sampling
from uq_jax.training import Cost, Plan, Trainer, Weights
from uq_jax.training.network import random_weights
from uq_jax.training.objective import Batch
from uq_jax.training.runs import Run

# An ordinary network's random weights, from a key.
Init = Callable[[jax.Array], Weights]


@dataclasses.dataclass
class WithinOneNetwork(Method):
    """Members that are trained together. Each repeat is a run of its own, from random weights.

    Attributes:
        num_members: Its size in `compare`. 0 takes the study's.
    """

    sampling = Sampling("joint")

    num_members: int = dataclasses.field(default=0, kw_only=True)

    @property
    def fixed_size(self) -> int | None:
        return self.num_members or None

    @abc.abstractmethod
    def _plan(self, trainer: Trainer, size: int) -> Plan: ...

    @abc.abstractmethod
    def _first_weights(self, trainer: Trainer, size: int, init: Init, key: jax.Array) -> Weights:
        """From as many ordinary networks as it asks `init` for. It must be traceable."""

    @abc.abstractmethod
    def _members(self, trainer: Trainer, size: int, run: Run) -> Members: ...

    def check(self, trainer: Trainer) -> None:
        if self.num_members:
            require_counts(f"{self.name}.", num_members=self.num_members)
        if not trainer.network.is_nnx:
            raise InputError(
                f"{self.name} changes a model's layers, which it can do only in an NNX module. "
                "Give one, or leave the method out."
            )
        with explaining(f"{self.name} cannot train this model with this optimiser and loss"):
            self._trace_a_step(trainer)

    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        if self.num_members not in (0, num_members):
            raise InputError(
                f"{self.name}.num_members is {self.num_members}, but {num_members} members are "
                "asked for. Make the two agree, or leave the first at 0."
            )

        def start(index: int) -> Weights:
            key = trainer.key("init", index)
            init = functools.partial(random_weights, trainer.network)
            return self._first_weights(trainer, num_members, init, key)

        run = trainer.train_repeat(self._plan(trainer, num_members), repeat, start)
        return self._members(trainer, num_members, run)

    def _trace_a_step(self, trainer: Trainer) -> None:
        plan, network = self._plan(trainer, 2), trainer.network

        def step(batch: Batch, key: jax.Array) -> jax.Array:
            weights = self._first_weights(trainer, 2, network.init, key)
            plan.optimizer.init(weights.params)
            return plan.loss(network, weights, batch, key)[0]

        jax.eval_shape(step, trainer.example_batch, jax.random.key(0))


def cost_of(run: Run, passes: int) -> Cost:
    """That of a run whose every epoch sends the training set through the network `passes` times."""
    cost = run.cost()
    return Cost(passes * cost.epochs, cost.seconds)
