"""One network's training: its checkpoints, where it resumes, and what it leaves."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import optax
from absl import logging

from uq_jax.errors import InputError
from uq_jax.training.checkpoints import MemoryStore, Store
from uq_jax.training.plan import Plan
from uq_jax.training.validation import Best
from uq_jax.training.weights import Arrays, Weights, fill_leaves, named_leaves


class State(NamedTuple):
    """With the step's number, all that the next step depends on."""

    params: Arrays
    stats: Arrays
    optimizer: Any
    summary: Any
    best: Best | None = None

    @property
    def weights(self) -> Weights:
        return Weights(self.params, self.stats)


@dataclasses.dataclass(frozen=True)
class Cost:
    """What training took. Costs can be added.

    Attributes:
        epochs: Passes over the training set.
        seconds: Without the step's compilation and the checkpoints.
    """

    epochs: float = 0.0
    seconds: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.epochs + other.epochs, self.seconds + other.seconds)


@dataclasses.dataclass(frozen=True)
class Run:
    """One network trained by one plan. Its arrays are read when they are asked for.

    `epoch` counts finished epochs. It is one of the plan's snapshots, or None for the end.

    Attributes:
        index: Its number, from which its randomness derives.
        shapes: Its state, without the values.
    """

    index: int
    shapes: State
    _store: Store
    _folder: str
    _plan: Plan
    _steps_per_epoch: int
    # By step, from checkpoints that were written or checked. A cost then needs no weights read.
    _seconds: dict[int, float] = dataclasses.field(default_factory=dict, kw_only=True)

    @classmethod
    def of_trained(cls, index: int, weights: Weights) -> "Run":
        """A network that was trained elsewhere: a run of no steps and no cost."""
        state = State(*weights, optimizer=(), summary=None)
        run = cls(index, state, MemoryStore(), "trained", Plan(0, 1, optax.identity()), 1)
        run.save(0, state, 0.0)
        return run

    def weights(self, epoch: int | None = None) -> Weights:
        """The network's arrays."""
        return self.state_at(self._step(epoch)).weights

    def summary(self, epoch: int | None = None) -> Any:
        """The value of the plan's `Summary`."""
        return self.state_at(self._step(epoch)).summary

    def cost(self, epoch: int | None = None) -> Cost:
        """What the run had taken by then."""
        step = self._step(epoch)
        return Cost(step / self._steps_per_epoch, self.seconds_at(step))

    def state_at(self, step: int) -> State:
        """All that is stored of a step."""
        return fill_leaves(self.shapes, self._read(step))

    def seconds_at(self, step: int) -> float:
        """The time that training had taken by a stored step."""
        if step and step not in self._seconds:
            self._seconds[step] = float(self._read(step)["seconds"])
        return self._seconds[step] if step else 0.0

    def resume_step(self) -> int:
        """The latest step with a whole checkpoint and whole snapshots before it, or 0."""
        last = self._step(None)
        snapshots = sorted(step for step in self._snapshot_steps() if step <= last)
        first_missing = next((step for step in snapshots if not self._is_whole(step)), last + 1)
        candidates = [step for step in reversed(self._stored_steps()) if step < first_missing]
        return next((step for step in candidates if self._is_whole(step)), 0)

    def save(self, step: int, state: State, seconds: float) -> None:
        """Keeps the snapshots, and the checkpoint before this one in case this one is cut off."""
        self._store.save(self._name(step), named_leaves(state) | {"seconds": np.float64(seconds)})
        self._seconds[step] = float(seconds)
        earlier = [stored for stored in self._stored_steps() if stored < step]
        for stale in sorted(set(earlier[:-1]) - self._snapshot_steps()):
            self._store.delete(self._name(stale))

    def _step(self, epoch: int | None) -> int:
        if epoch not in (None, self._plan.epochs, *self._plan.snapshots):
            raise InputError(f"Epoch {epoch} was not kept. List it in the plan's snapshots.")
        return (self._plan.epochs if epoch is None else epoch) * self._steps_per_epoch

    def _snapshot_steps(self) -> set[int]:
        return {epoch * self._steps_per_epoch for epoch in self._plan.snapshots}

    def _stored_steps(self) -> list[int]:
        return sorted(map(int, self._store.names(self._folder)))

    def _name(self, step: int) -> str:
        return f"{self._folder}/{step}"

    def _is_whole(self, step: int) -> bool:
        if step not in self._stored_steps():
            return False
        arrays = self._store.load(self._name(step))
        if arrays is None:
            logging.warning("Checkpoint %s is damaged, so its steps run again.", self._name(step))
            return False
        stored = {name: np.shape(array) for name, array in arrays.items() if name != "seconds"}
        if not named_leaves(self.shapes.optimizer):  # Then none of an optimiser's state is read.
            stored = {name: stored[name] for name in stored if name.split(".")[0] != "optimizer"}
        if stored != {name: leaf.shape for name, leaf in named_leaves(self.shapes).items()}:
            raise InputError(
                f"Checkpoint {self._name(step)} is of another network or optimiser. "
                "Use a new work directory."
            )
        self._seconds[step] = float(arrays["seconds"])
        return True

    def _read(self, step: int) -> Arrays:
        arrays = self._store.load(self._name(step))
        if arrays is None:
            raise InputError(
                f"Checkpoint {self._name(step)} is gone or damaged. Run again to restore it."
            )
        return arrays
