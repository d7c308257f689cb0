"""The trainer of a user's own method. It notes what the method trains, and notices an edit."""

import dataclasses
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import numpy as np

from uq_jax.errors import InputError
from uq_jax.store.atomic import write_text
from uq_jax.store.member_logits import REFERENCE
from uq_jax.training import hosts
from uq_jax.training.code_digest import code_digest
from uq_jax.training.devices import jit_once
from uq_jax.training.examples import read_examples
from uq_jax.training.objective import Batch
from uq_jax.training.plan import Plan, cross_entropy
from uq_jax.training.randomness import derive_key
from uq_jax.training.runs import Cost, Run
from uq_jax.training.sketches import LOOSE_TOLERANCE, Sketch, sketch_optimizer, sketch_values
from uq_jax.training.trainer import Trainer
from uq_jax.training.trial import made_up
from uq_jax.training.weights import Arrays, Weights
from uq_jax.training.workdir import fingerprints_path, redo_advice

Start = Callable[[int], Weights] | None


@dataclasses.dataclass(frozen=True)
class _WatchedRun(Run):
    on_cost: Callable[[], None]

    def cost(self, epoch: int | None = None) -> Cost:
        self.on_cost()
        return super().cost(epoch)


class AuditedTrainer(Trainer):
    """Trains as `trainer` does, for one repeat of the method whose class is `kind`.

    Attributes:
        used: The runs that the method has asked for, by their plans and indices.
    """

    def __init__(self, trainer: Trainer, kind: type) -> None:
        vars(self).update(vars(trainer))
        self._kind = kind
        self._forget_use()

    def named(self, name: str, repeats: int = 1) -> Self:
        trainer = super().named(name, repeats)
        trainer._forget_use()
        return trainer

    def reference(self, indices: Sequence[int]) -> list[Run]:
        return [self._note(REFERENCE, run) for run in super().reference(indices)]

    def train(self, plan: Plan, indices: Sequence[int], start: Start = None) -> list[Run]:
        if self.name == REFERENCE:
            return super().train(plan, indices, start)
        self._check_plan(plan)
        # Asking for every run's first weights also notes the networks that they come from.
        first_weights = {i: sketch_values(start(i)) if start else "random" for i in indices}
        if self.workdir is not None:
            self._check_runs(plan, first_weights, start)
        return [self._note(plan.name, run) for run in super().train(plan, indices, start)]

    def train_repeat(self, plan: Plan, repeat: int, start: Start = None) -> Run:
        # Other repeats may train beside this one, and are no part of its cost.
        before = dict(self.used)
        run = super().train_repeat(plan, repeat, start)
        self.used = before | {(plan.name, repeat): self.used[plan.name, repeat]}
        if start:
            start(repeat)
        return run

    def once(self, name: str, index: int, compute: Callable[[], Arrays]) -> tuple[Arrays, Cost]:
        arrays, cost = super().once(name, index, compute)
        self._fitting_seconds += cost.seconds
        if self.workdir is not None:
            key, digest = f"{name}/{index}/code", code_digest(self._kind, compute)
            if self._read_fingerprints().get(key, digest) != digest:
                again = sketch_values(compute(), LOOSE_TOLERANCE)
                if not again.matches(sketch_values(arrays)):
                    raise self._edited(f"the result of once({name!r})")
            self._write_fingerprints({key: digest})
        return arrays, cost

    def full_cost(self, declared: Callable[[int], Cost], size: int) -> Callable[[int], Cost]:
        """The cost that the method declares, plus that of the training which it leaves out."""
        counted = declared(size)
        by_plan: dict[str, list[Cost]] = defaultdict(list)
        for key, run in self.used.items():
            by_plan[key[0]].append(Cost() if key in self._costed else run.cost())

        def left_out(count: int) -> Cost:
            # A plan with a run for each member grows with the ensemble. All others are shared.
            needed = (costs[:count] if len(costs) == size else costs for costs in by_plan.values())
            return sum((cost for costs in needed for cost in costs), fitting)

        fitting = Cost(seconds=self._fitting_seconds)
        spent = sum((run.cost() for run in self.used.values()), fitting)
        # The method may have counted some of that by hand.
        epochs = _share(spent.epochs - counted.epochs, left_out(size).epochs)
        seconds = _share(spent.seconds - counted.seconds, left_out(size).seconds)

        def cost(count: int) -> Cost:
            extra = left_out(count)
            return declared(count) + Cost(epochs * extra.epochs, seconds * extra.seconds)

        return cost

    def _forget_use(self) -> None:
        self.used: dict[tuple[str, int], Run] = {}
        self._costed: set[tuple[str, int]] = set()
        self._fitting_seconds = 0.0

    def _note(self, plan_name: str, run: Run) -> Run:
        key = plan_name, run.index
        fields = {field.name: getattr(run, field.name) for field in dataclasses.fields(Run)}
        self.used[key] = Run(**fields)
        return _WatchedRun(**fields, on_cost=lambda: self._costed.add(key))

    def _check_runs(self, plan: Plan, first_weights: dict[int, str], start: Start) -> None:
        """Refuses a run that has checkpoints and would now be trained otherwise."""
        stored, fingerprints = self._read_fingerprints(), {}
        like = start(next(iter(first_weights))) if start else self.network.shapes
        shared = {"batch size": str(plan.batch_size), "randomness": plan.randomness}
        shared |= self._sketch_functions(plan, like)
        optimizers: dict[int, Sketch] = {}
        for index, weights in first_weights.items():
            key = f"{plan.name}/{index}"
            before = stored.get(key, {}) if self._store.names(f"{self.name}/{key}") else {}
            # A run may grow, so its optimiser is always tried over the steps that it first had.
            steps = before.get("steps", plan.epochs * self.steps_per_epoch(plan.batch_size))
            if steps not in optimizers:
                optimizers[steps] = sketch_optimizer(plan.optimizer, like.params, steps)
            now = shared | {"optimiser": optimizers[steps], "first weights": weights}
            changed = [
                part for part in now if part in before and not _same(now[part], before[part])
            ]
            if changed:
                raise self._edited(f"the {' and '.join(changed)} of its plan {plan.name!r}")
            fingerprints[key] = before or now | {"steps": steps}
        self._write_fingerprints(fingerprints)

    def _sketch_functions(self, plan: Plan, like: Weights) -> dict[str, str]:
        """Of the plan's loss and summary, for made-up weights and real examples."""
        sketches = {"loss": "the usual", "summary": "none"}
        params = made_up(like.params)
        stats = {name: np.ones(array.shape, array.dtype) for name, array in like.stats.items()}
        small = Weights(params, stats)
        large = Weights({name: 2 * array for name, array in params.items()}, stats)

        def loss_of(weights: Weights, raw: Any, labels: jax.Array) -> jax.Array:
            batch = Batch((plan.preprocess or self.data.preprocess)(raw), labels)
            return plan.loss(self.network, weights, batch, derive_key(0, "sketch"))[0]

        with jax.default_matmul_precision("highest"):
            if plan.loss is not cross_entropy:
                rows = np.arange(plan.batch_size) * len(self.data.train) // plan.batch_size
                examples = next(read_examples(self.data.train, [(rows, rows)]))
                compiled = jit_once(loss_of)
                losses = [compiled(weights, *examples) for weights in (small, large)]
                sketches["loss"] = sketch_values(losses, self.trial.tolerance)
            if (summary := plan.summary) is not None:
                follow = jit_once(lambda first, later: summary.update(summary.init(first), later))
                sketches["summary"] = sketch_values(follow(small, large))
        return sketches

    def _edited(self, what: str) -> InputError:
        return InputError(
            f"The method {self.name} has changed since {self.workdir} stored its training: {what}. "
            f"{redo_advice([self.name])}"
        )

    def _read_fingerprints(self) -> dict[str, Any]:
        assert self.workdir is not None
        path = fingerprints_path(self.workdir, self.name)
        return json.loads(path.read_bytes()) if path.exists() else {}

    def _write_fingerprints(self, changes: dict[str, Any]) -> None:
        assert self.workdir is not None
        path = fingerprints_path(self.workdir, self.name)
        text = json.dumps(self._read_fingerprints() | changes, indent=2)
        hosts.on_first(lambda: write_text(path, text))


def _same(now: str, before: str) -> bool:
    return now.matches(before) if isinstance(now, Sketch) else now == before


def _share(part: float, whole: float) -> float:
    return min(max(part / whole, 0), 1) if whole else 0
