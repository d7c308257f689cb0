"""A trainer that does a little of each job, and counts what the rest would take."""

import copy
import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from uq_jax.data import Split
from uq_jax.data.views import head
from uq_jax.training.checkpoints import MemoryStore
from uq_jax.training.devices import memory_needed
from uq_jax.training.objective import Batch
from uq_jax.training.plan import Plan
from uq_jax.training.prediction import Forward, Views
from uq_jax.training.prefix import Features
from uq_jax.training.runs import Run, State
from uq_jax.training.step import GroupStep
from uq_jax.training.trainer import Trainer
from uq_jax.training.weights import Weights

# Each job runs this many batches to warm up, and as many again against the clock.
_BATCHES = 8


@dataclasses.dataclass
class Totals:
    """What the jobs of a dry run would take in full.

    Attributes:
        skipped_seconds: The time that was not spent.
        checkpoint_bytes: Their size before compression.
        device_bytes: What the largest training step needs on each device.
    """

    skipped_seconds: float = 0.0
    checkpoint_bytes: int = 0
    device_bytes: int = 0

    def clock(self) -> float:
        """A clock that runs as if nothing were skipped."""
        return time.monotonic() + self.skipped_seconds


class DryRun(Trainer):
    """Any method runs on this unchanged. What it returns has the right shapes and no meaning."""

    def __init__(self, trainer: Trainer) -> None:
        vars(self).update(vars(trainer))
        self.totals = Totals()
        self.progress, self._store, self.workdir = False, MemoryStore(), None
        self._runs: dict[tuple[str, str, int], Run] = {}

    def train(
        self, plan: Plan, indices: Sequence[int], start: Callable[[int], Weights] | None = None
    ) -> list[Run]:
        if new := [i for i in indices if (self.name, plan.name, i) not in self._runs]:
            run = self._try_two_epochs(plan, new, start)
            self._runs.update({(self.name, plan.name, index): run for index in new})
        return [self._runs[self.name, plan.name, index] for index in indices]

    def batches(
        self, key: jax.Array | None = None, batch_size: int | None = None
    ) -> Iterator[Batch]:
        began = 0.0
        for index, batch in enumerate(super().batches(key, batch_size)):
            if index in (_BATCHES, 2 * _BATCHES):
                # The caller's work on earlier batches may still be in the devices' queues.
                jax.block_until_ready(jax.live_arrays())
                if index == 2 * _BATCHES:
                    left = len(self.data.train) / (batch_size or self.batch_size) - index
                    self.totals.skipped_seconds += (time.monotonic() - began) / _BATCHES * left
                    return
                began = time.monotonic()
            yield batch

    def predict(
        self, forward: Forward, weights: Any, split: Split, key: jax.Array, augmentations: Views = 0
    ) -> np.ndarray:
        few = head(split, _BATCHES * self.batch_size)
        super().predict(forward, weights, head(split, 1), key, augmentations)
        began = time.monotonic()
        logits = super().predict(forward, weights, few, key, augmentations)
        self.totals.skipped_seconds += (time.monotonic() - began) * (len(split) / len(few) - 1)
        return np.resize(logits, (len(split), *logits.shape[1:]))

    def _try_two_epochs(
        self, plan: Plan, indices: list[int], start: Callable[[int], Weights] | None
    ) -> Run:
        shortened = copy.copy(self)
        few = head(self.data.train, _BATCHES * plan.batch_size)
        shortened.data = dataclasses.replace(self.data, train=few)
        summary = plan.summary and dataclasses.replace(plan.summary, epochs=(1, 2))
        two_epochs = dataclasses.replace(plan, epochs=2, snapshots=(1,), summary=summary)
        together = indices if self.devices.vectorised else indices[:1]
        run = Trainer.train(shortened, two_epochs, together, start)[0]

        if isinstance(features := shortened.after_prefix().data.train, Features):
            self.totals.skipped_seconds += features.seconds * (len(self.data.train) / len(few) - 1)
        epoch_seconds = run.cost(2).seconds - run.cost(1).seconds
        step_seconds = epoch_seconds / shortened.steps_per_epoch(plan.batch_size)
        steps = plan.epochs * self.steps_per_epoch(plan.batch_size)
        self.totals.skipped_seconds += step_seconds * steps * len(indices)
        self.totals.skipped_seconds -= 2 * epoch_seconds * len(together)
        # Without snapshots, the last checkpoint and the one before it.
        kept = max(len({*plan.snapshots, plan.epochs}), 2)
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(run.shapes))
        self.totals.checkpoint_bytes += kept * size * len(indices)
        return _AnyEpoch(**vars(run))

    def _recompute_before(self, is_from_scratch: bool) -> float:
        # It is done once for a network, and would be taken for the time of every epoch.
        return 0

    def _compile(self, plan: Plan, like: State, members: int) -> GroupStep:
        step = super()._compile(plan, like, members)
        self.totals.device_bytes = max(self.totals.device_bytes, memory_needed(step.compiled))
        return step


class _AnyEpoch(Run):
    """Answers for every epoch with the last one that ran."""

    def _step(self, epoch: int | None) -> int:
        return super()._step(None)
