"""The training loop."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from uq_jax.errors import InputError
from uq_jax.training import devices, hosts, randomness
from uq_jax.training.checkpoints import Store
from uq_jax.training.curves import Curves
from uq_jax.training.examples import Request, read_examples
from uq_jax.training.optimizers import params_for_evaluation
from uq_jax.training.plan import Plan
from uq_jax.training.running_statistics import find_momenta, settled
from uq_jax.training.runs import Run, State
from uq_jax.training.step import GroupStep
from uq_jax.training.validation import Validator, better_of
from uq_jax.training.weights import Arrays, Weights

CHECKPOINT_SECONDS = 120.0
# The host waits for the devices about this often, to check the loss, log it and look at the clock.
_SYNC_SECONDS = 1.0
_STATISTICS_BATCHES = 32


class DivergedError(InputError):
    """Training has led to NaN or infinity."""


@dataclasses.dataclass(frozen=True)
class Loop:
    """Trains groups of runs by one plan.

    Attributes:
        name: Names the plan in messages, and is the purpose from which its randomness derives.
        first_state: A run's state before its first step, from its index.
        store: Holds the runs. The last checkpoint may still be on its way when `train` returns.
        curves: The folder for TensorBoard, if any.
        recompute_before: Weights that are kept before this step get running statistics that fit.
        validator: Scores the members after each epoch, if anything reads those scores.
        prefix_seconds: What the features of a frozen prefix took. Run 0 bears that time.
    """

    name: str
    seed: int
    plan: Plan
    step: GroupStep
    first_state: Callable[[int], State]
    store: Store
    curves: Path | None
    progress: tqdm
    recompute_before: float
    validator: Validator | None = None
    prefix_seconds: float = 0.0

    @property
    def steps_per_epoch(self) -> int:
        return len(self.step.split) // self.plan.batch_size

    def train(self, runs: Sequence[Run], step: int) -> None:
        """Takes runs that all stand at `step` to the end of the plan."""
        indices = self._padded([run.index for run in runs])
        keys = np.stack([randomness.key_data(self.seed, self._purpose("step"), i) for i in indices])
        keys = devices.put(keys, self.step.layout.by_member)
        state = self._stack([r.state_at(step) if step else self.first_state(r.index) for r in runs])
        seconds = np.array([run.seconds_at(step) for run in runs])
        seconds += [self.prefix_seconds if run.index == step == 0 else 0 for run in runs]
        last_save = time.monotonic()

        with contextlib.ExitStack() as stack:
            batches = stack.enter_context(contextlib.closing(self._batches(indices, step)))
            curves = [stack.enter_context(log) for log in self._open_curves(runs, step)]
            steps_per_sync = 1
            while step < self.plan.epochs * self.steps_per_epoch:
                began, history = time.monotonic(), []
                left_in_epoch = self.steps_per_epoch - step % self.steps_per_epoch
                num_steps = min(steps_per_sync, left_in_epoch)
                for inputs, labels in itertools.islice(batches, num_steps):
                    state, scalars = self.step.advance(state, keys, inputs, labels, np.int32(step))
                    history.append(scalars)
                    step += 1
                means = jax.tree.map(lambda *steps: np.mean(steps, 0), *jax.device_get(history))
                elapsed = time.monotonic() - began
                seconds += elapsed / len(runs)
                if len(history) == steps_per_sync and hosts.agree(elapsed < _SYNC_SECONDS / 2):
                    steps_per_sync *= 2
                self._report(runs, curves, step, len(history), means)

                epoch = step // self.steps_per_epoch if len(history) == left_in_epoch else None
                if self.plan.summary and epoch in self.plan.summary.epochs:
                    state = self.step.summarise(state)
                overdue = hosts.agree(time.monotonic() - last_save >= CHECKPOINT_SECONDS)
                # A chain may grow, and must then continue from the weights that it trains.
                if epoch == self.plan.epochs and not self.plan.snapshots:
                    state = state._replace(
                        params=params_for_evaluation(state.params, state.optimizer)
                    )
                is_kept = epoch == self.plan.epochs or epoch in self.plan.snapshots
                if is_kept and state.stats and step < self.recompute_before:
                    began = time.monotonic()
                    state = self._with_fitting_statistics(state, keys, indices, step)
                    seconds += (time.monotonic() - began) / len(runs)
                if epoch is not None:
                    state = self._validate(state, len(runs), curves, step, is_kept)
                if is_kept or overdue:
                    self._save(runs, step, state, seconds)
                    last_save = time.monotonic()

    def _validate(
        self, state: State, count: int, curves: list[Curves], step: int, is_kept: bool
    ) -> State:
        """Logs an epoch's validation scores. A state that keeps its best weights follows them."""
        if self.validator is None:
            return state
        params = state.params if is_kept else params_for_evaluation(state.params, state.optimizer)
        group, best = jax.device_get(self.step.gather((Weights(params, state.stats), state.best)))
        scores = self.validator(group, count)
        for member, log in enumerate(curves):
            log.add(step, {f"validation/{name}": float(scores[name][member]) for name in scores})
        if best is None:
            return state
        best = better_of(best, group, np.array(self._padded(list(scores["cll"]))))
        best = devices.put(best, self.step.layout.by_member)
        if step == self.plan.epochs * self.steps_per_epoch:
            state = state._replace(**best.weights._asdict())
        return state._replace(best=best)

    def _with_fitting_statistics(
        self, state: State, keys: jax.Array, indices: list[int], steps_taken: int
    ) -> State:
        """Uses the training step and drops its updates, so that nothing more is compiled."""
        held, by_member = (
            jax.tree.map(np.array, self.step.gather(state)),
            self.step.layout.by_member,
        )

        def advance(stats: Arrays, num_steps: int) -> Arrays:
            with contextlib.closing(self._batches(indices, 0)) as batches:
                for step, examples in enumerate(itertools.islice(batches, num_steps)):
                    before = devices.put(held._replace(stats=stats), by_member)
                    after, _ = self.step.advance(before, keys, *examples, np.int32(step))
                    stats = jax.tree.map(np.array, self.step.gather(after).stats)
            return stats

        momenta = find_momenta(advance, held.stats)
        num_steps = min(_STATISTICS_BATCHES, steps_taken)
        stats = settled(advance, held.stats, momenta, num_steps)
        return devices.put(held._replace(stats=stats), by_member)

    def _purpose(self, use: str) -> str:
        return f"{self.plan.randomness or self.name}/{use}"

    def _padded(self, items: list[Any]) -> list[Any]:
        """Copies of the last member fill the member axis. Their results are dropped."""
        return items + items[-1:] * (self.step.layout.size - len(items))

    def _stack(self, states: list[State]) -> State:
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *self._padded(states))
        return devices.put(stacked, self.step.layout.by_member)

    def _batches(self, indices: Sequence[int], first_step: int) -> Any:
        """Yields the inputs and labels `[members, batch, ...]` of each step from `first_step`."""
        sharding, shape = self.step.layout.by_both, (len(indices), self.plan.batch_size)
        local = devices.local_part(sharding, shape)
        requests = self._requests(indices, first_step)
        for examples in read_examples(self.step.split, ((r[local], s[local]) for r, s in requests)):
            yield [devices.assemble(part, sharding, shape) for part in examples]

    def _requests(self, indices: Sequence[int], first_step: int) -> Iterator[Request]:
        first_epoch, skipped = divmod(first_step, self.steps_per_epoch)
        size, count = self.plan.batch_size, len(self.step.split)
        for epoch in range(first_epoch, self.plan.epochs):
            orders, seeds = (
                np.stack([draw(count, self.seed, self._purpose(use), i, epoch) for i in indices])
                for draw, use in [(randomness.permutation, "order"), (randomness.seeds, "draw")]
            )
            for batch in range(skipped if epoch == first_epoch else 0, self.steps_per_epoch):
                part = np.s_[:, batch * size : (batch + 1) * size]
                yield orders[part], seeds[part]

    def _open_curves(self, runs: Sequence[Run], step: int) -> Iterator[Any]:
        if self.curves is not None and hosts.is_first():
            for run in runs:
                yield contextlib.closing(Curves(self.curves / str(run.index), step))

    def _report(
        self, runs: Sequence[Run], curves: list[Curves], step: int, steps: int, means: Arrays
    ) -> None:
        for member, log in enumerate(curves):
            log.add(step, {name: float(values[member]) for name, values in means.items()})
        for run, loss in zip(runs, means["loss"], strict=False):
            if not np.isfinite(loss):
                raise self._diverged(run, step, f"its loss is {loss}")
        self.progress.set_postfix_str(f"loss {means['loss'][: len(runs)].mean():.3f}", False)
        self.progress.update(steps * len(runs))

    def _save(self, runs: Sequence[Run], step: int, state: State, seconds: np.ndarray) -> None:
        group = jax.tree.map(np.array, self.step.gather(state))
        states = [jax.tree.map(itemgetter(member), group) for member in range(len(runs))]
        for run, own in zip(runs, states, strict=True):
            # The last loss was computed before the last update, so it vouches for nothing here.
            if not all(np.isfinite(leaf).all() for leaf in own.params.values()):
                raise self._diverged(run, step, "its weights hold NaN or infinity")
        taken = seconds.tolist()

        def write() -> None:
            for run, own, own_seconds in zip(runs, states, taken, strict=True):
                run.save(step, own, own_seconds)

        self.store.start(write)

    def _diverged(self, run: Run, step: int, symptom: str) -> DivergedError:
        epoch = (step - 1) // self.steps_per_epoch + 1
        return DivergedError(
            f"Member {run.index} of {self.name.removesuffix('/train')} diverged in epoch {epoch}: "
            f"{symptom}. Lower the learning rate, or scale the inputs."
        )
