"""What a way to ensemble is."""

import abc
import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax

from uq_jax.data.policy import Policy
from uq_jax.sampling import Sampling
from uq_jax.settings import Settings
from uq_jax.store.member_logits import REFERENCE
from uq_jax.training import Cost, Recipe, Trainer
from uq_jax.training.network import Network
from uq_jax.training.prediction import Forward
from uq_jax.training.runs import Run


class SharedPass(NamedTuple):
    """A `forward` that gives all members' logits `[B, M, ..., C]` from these `weights`."""

    forward: Forward
    weights: Any


@dataclasses.dataclass(frozen=True)
class Members:
    """How to draw an ensemble's members from what a method trained.

    Attributes:
        draw: Member `index`'s weights, from its index and a key of its own. Runs on the host.
        cost: What it took to train the first `count` members, with any network they start from.
            What a method of your own trains through its trainer, and leaves out here, is added.
        forward: `forward(network, weights, inputs, key) -> logits` for one batch, under `jit`.
            `weights` is any pytree that `draw` returns. The key differs from batch to batch.
        shared_pass: A pair `(forward, weights)`, if one pass gives all members' logits
            `[B, M, ..., C]`. It is used unless each member needs its own augmentation.
        policy: The test-time augmentation that every member predicts with, if any.
        trainer: The one that trained them, if it came from `with_model`.
    """

    draw: Callable[[int, jax.Array], Any]
    cost: Callable[[int], Cost] = lambda count: Cost()
    forward: Forward = Network.logits
    shared_pass: SharedPass | None = None
    policy: Policy | None = None
    trainer: Trainer | None = None

    @classmethod
    def from_runs(cls, runs: Sequence[Run]) -> "Members":
        """Members that are separate networks.

        Args:
            runs: From `Trainer.train`.

        Returns:
            Members whose i-th is the end of run i.
        """
        costs = [run.cost() for run in runs]
        return cls(
            draw=lambda index, key: runs[index].weights(),
            cost=lambda count: sum(costs[:count], Cost()),
        )

    @classmethod
    def from_snapshots(
        cls, run: Run, epochs: Sequence[int], before: Cost | None = None
    ) -> "Members":
        """Members along one run.

        Args:
            run: From `Trainer.train`.
            epochs: In rising order, among its plan's `snapshots`.
            before: The cost of the network that it starts from.

        Returns:
            Members whose i-th is the run after `epochs[i]` epochs.
        """
        return cls(
            draw=lambda index, key: run.weights(epochs[index]),
            cost=lambda count: (before or Cost()) + run.cost(epochs[count - 1]),
        )


@dataclasses.dataclass
class Method(Settings, abc.ABC):
    """A way to ensemble. Subclass it as a dataclass, whose fields are its settings.

    Attributes:
        name: Names its files, and its rows in the report.
        based_on: The name that it had before it was `named`, if it was.
        shown_as: The title that it was then given.
        sampling: How its members arise, such as `Sampling("chain")`. For that and for the kinds
            "independent" and "joint", `chain = True` and its like are short forms.
    """

    name: ClassVar[str]
    based_on: ClassVar[str | None] = None
    shown_as: ClassVar[str | None] = None
    sampling: ClassVar[Sampling] = Sampling("unknown")

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for kind in ("independent", "chain", "joint"):
            if vars(cls).get(kind) is True:
                cls.sampling = dataclasses.replace(cls.sampling, kind=kind)

    def named(self, name: str, title: str = "") -> Self:
        """A copy under a name of its own, so that a study can hold several settings of one method.

        Args:
            name: For its checkpoints, its predictions and its rows in the results.
            title: What pages and tables call it. The default is the name.

        Returns:
            A method to list in `Config.methods`, or to give to `train_ensemble`.
        """
        named = copy.copy(self)
        vars(named).update(name=name, based_on=self.based_on or self.name, shown_as=title or name)
        return named

    @property
    def starts_from(self) -> str | None:
        """The model whose member r this method starts from in repeat r."""
        return self.sampling.starts_from

    @property
    def fixed_size(self) -> int | None:
        """Its number of members in a comparison, if that is not the study's."""
        return None

    def check(self, trainer: Trainer) -> None:
        """Raises `InputError` if a setting, the model or the data will not do. Trains nothing."""

    @abc.abstractmethod
    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        """Trains what `num_members` members need.

        Member i must not depend on `num_members`, so that an ensemble can grow. In a joint
        method it may, and the name of each plan that does must then hold `num_members`.

        Args:
            trainer: The network, its data, and the means to train and to predict.
            num_members: How many members will be drawn.
            repeat: Which independent run of the whole method this is, from 0.

        Returns:
            How to draw the members, and what they cost.
        """


@dataclasses.dataclass
class FromTrained(Method):
    """A method that starts from a trained network: in repeat r, the deep ensemble's member r.

    Attributes:
        pretrain: A recipe for a network of its own to start from instead.
    """

    sampling = Sampling("samples")

    pretrain: Recipe | None = dataclasses.field(default=None, kw_only=True)

    @property
    def starts_from(self) -> str | None:
        return REFERENCE if self.pretrain is None else None

    def _start_recipe(self, trainer: Trainer) -> Recipe:
        """How the network that it starts from is trained."""
        return self.pretrain or trainer.recipe

    def start(self, trainer: Trainer, repeat: int) -> Run:
        """The network that a repeat starts from, trained now if it is not yet stored."""
        return trainer.pretrained(repeat, self.pretrain)
