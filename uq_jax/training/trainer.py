"""What a method works with: a network, its data, and the means to train and to predict."""

import contextlib
import copy
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from uq_jax.data import Dataset, Split
from uq_jax.data.dataset import Augment, Inputs, Preprocess
from uq_jax.data.transforms import Integers, as_int32
from uq_jax.errors import InputError, explaining, require_counts
from uq_jax.store.member_logits import REFERENCE
from uq_jax.store.paths import local_path
from uq_jax.store.workdir import binding_config
from uq_jax.training import randomness
from uq_jax.training.checkpoints import DiskStore, MemoryStore, Store
from uq_jax.training.devices import DeviceConfig, balanced_group_size
from uq_jax.training.examples import abstract_batch
from uq_jax.training.group_size import largest_group
from uq_jax.training.loop import Loop
from uq_jax.training.network import MakeModel, Network, random_weights
from uq_jax.training.objective import AugmentBatch, Batch, LogitLoss, Objective
from uq_jax.training.plan import Plan, cross_entropy
from uq_jax.training.prediction import Forward, Predictor, Views
from uq_jax.training.prefix import Features, Prefix, find_prefix
from uq_jax.training.progress import progress_bar
from uq_jax.training.recipe import Recipe
from uq_jax.training.runs import Cost, Run, State
from uq_jax.training.step import GroupStep, initial_state
from uq_jax.training.trial import Trial, reads_first_argument
from uq_jax.training.validation import Validator, can_validate, validation_sample
from uq_jax.training.weights import Arrays, Weights

# With our own networks' momentum of 0.9, a thousandth of the first statistics remains by then.
_STEPS_TO_FORGET = 66


class Trainer:
    """Trains and runs one architecture on one data set. Nothing is trained twice.

    Args:
        make_model: The network, as `train_ensemble` takes it.
        data: The data set.
        recipe: Epochs, batch size, optimiser and schedule.
        seed: The seed of all its randomness.
        devices: How runs are spread over devices.
        workdir: Where to keep checkpoints. The default is in memory.
        progress: Whether to show a progress bar, in a terminal or a notebook.
        loss: `loss(logits, batch) -> scalar`, in place of the mean cross-entropy.
        augment_batch: `augment_batch(key, batch) -> batch` in each training step.
        trained: Networks that stand for the deep ensemble's members.

    Attributes:
        network: The architecture.
        objective: The loss that it is trained by.
        trained: Those networks as runs.
        name: The method at work. It names the checkpoints and seeds the randomness.
    """

    def __init__(
        self,
        make_model: MakeModel,
        data: Dataset,
        recipe: Recipe | None = None,
        *,
        seed: int = 0,
        devices: DeviceConfig | None = None,
        workdir: Path | None = None,
        progress: bool = True,
        loss: LogitLoss | None = None,
        augment_batch: AugmentBatch | None = None,
        trained: Sequence[Any] | None = None,
    ) -> None:
        self.recipe, self.devices = recipe or Recipe(), devices or DeviceConfig()
        self.recipe.check()
        self.devices.check()
        if not hasattr(seed, "__index__") or seed < 0:
            raise InputError(f"seed={seed} cannot be used. Give a whole number from 0.")
        for name, function in {"loss": loss, "augment_batch": augment_batch}.items():
            if function is not None and not callable(function):
                raise InputError(f"{name}={function!r} cannot be called. Give a function.")
        self._prefixes: list[Prefix] = []
        self._use(*_network_and_data(make_model, data))
        self.objective = Objective(loss, augment_batch)
        self.trained = [] if trained is None else _trained_runs(self.network, trained)
        self.name, self.seed, self.progress = REFERENCE, seed, progress
        self._repeats = 1
        self.workdir = workdir = None if workdir is None else local_path(workdir).resolve()
        self._store: Store = DiskStore(workdir / "checkpoints") if workdir else MemoryStore()

    def named(self, name: str, repeats: int = 1) -> Self:
        """The same trainer, at work for another method.

        Args:
            name: That method's name.
            repeats: How many independent runs of it will be asked for, one after another.

        Returns:
            A copy that shares the checkpoints.
        """
        trainer = copy.copy(self)
        trainer.name, trainer._repeats = name, repeats
        return trainer

    def with_model(self, make_model: MakeModel) -> Self:
        """The same trainer, for another form of its network.

        Args:
            make_model: Such as a `FineTune` that trains fewer of its weights.

        Returns:
            A copy that shares the checkpoints. Name it as the `trainer` of the `Members`.
        """
        return self._with(Network(make_model, self.example_batch.inputs), self.data)

    def unaugmented(self) -> Self:
        """The same trainer, without the data's augmentation.

        Returns:
            A copy that shares the checkpoints.
        """
        trainer = self._with(self.network, dataclasses.replace(self.data, augment=None))
        trainer._prefix = self._prefix
        return trainer

    def after_prefix(self) -> Self:
        """A copy whose data are the features from a frozen prefix, and whose network is the rest.

        Returns:
            The trainer itself if there is no such prefix, or if the augmentation rules that out.
        """
        prefix = self._prefix()
        features = prefix and prefix.as_data(self.data)
        if prefix is None or features is None:
            return self
        trainer = self._with(prefix.suffix(self.network), features)
        trainer._prefix = lambda: None
        return trainer

    @property
    def batch_size(self) -> int:
        """The recipe's, or the size of the training set if that is smaller."""
        return min(self.recipe.batch_size, len(self.data.train))

    @property
    def example_batch(self) -> Batch:
        """The shapes and dtypes of two examples as the network gets them, to trace it with."""
        return abstract_batch(self.data, 2)

    def steps_per_epoch(self, batch_size: int | None = None) -> int:
        """The length of an epoch.

        Args:
            batch_size: The default is the recipe's.

        Returns:
            The number of whole batches in the training set.
        """
        return len(self.data.train) // (batch_size or self.batch_size)

    def key(self, purpose: str, *counters: int) -> jax.Array:
        """Randomness that is the same after an interruption.

        Args:
            purpose: Any name for what it is used for.
            *counters: Such as the repeat and the member.

        Returns:
            A key that depends only on the seed, the method and these arguments.
        """
        return randomness.derive_key(self.seed, f"{self.name}/{purpose}", *counters)

    def ordinary_plan(self, recipe: Recipe | None = None, name: str = "train") -> Plan:
        """How a recipe trains a network.

        Args:
            recipe: The default is the trainer's.
            name: Names its checkpoints.

        Returns:
            A plan for `train`.
        """
        recipe = recipe or self.recipe
        batch_size = min(recipe.batch_size, len(self.data.train))
        rates = recipe.learning_rates(self.steps_per_epoch(batch_size))
        if recipe.keep_best and not can_validate(self.data):
            raise InputError("keep_best needs a validation set like the training set. Turn it off.")
        optimizer = recipe.make_optimizer(rates)
        return Plan(recipe.epochs, batch_size, optimizer, name=name, keep_best=recipe.keep_best)

    def pretrained(self, index: int, recipe: Recipe | None = None) -> Run:
        """A network to start from, trained now if it is not yet stored.

        Args:
            index: Which one, from 0.
            recipe: For a network of the method's own. None takes the deep ensemble's member.

        Returns:
            Its finished run.
        """
        if recipe is None:
            return self.reference([index])[0]
        return self.train_repeat(self.ordinary_plan(recipe, "pretrain"), index)

    def reference(self, indices: Sequence[int]) -> list[Run]:
        """Members of the deep ensemble, trained now if they are not yet stored.

        Args:
            indices: Their numbers, from 0.

        Returns:
            Their finished runs.
        """
        if not self.trained:
            return self.named(REFERENCE).train(self.ordinary_plan(), indices)
        if max(indices) >= (count := len(self.trained)):
            raise InputError(
                f"{max(indices) + 1} members are asked for, but trained has {count}. "
                f"Set num_members={count}, or give more networks."
            )
        return [self.trained[index] for index in indices]

    def train(
        self, plan: Plan, indices: Sequence[int], start: Callable[[int], Weights] | None = None
    ) -> list[Run]:
        """Trains one independent run for each index, or as much of it as is not yet stored.

        Args:
            plan: What to do.
            indices: The numbers of the runs, from which their randomness derives.
            start: A run's first weights, from its index. By default they are random.

        Returns:
            The finished runs, in the order of `indices`.
        """
        self._check_plan(plan)
        if plan.loss is cross_entropy:
            plan = dataclasses.replace(plan, loss=self.objective)
        name, steps_per_epoch = f"{self.name}/{plan.name}", self.steps_per_epoch(plan.batch_size)
        like = self._state_shapes(plan, indices[0], start)
        if (validator := self._validator(plan, like)) is None:
            plan, like = dataclasses.replace(plan, keep_best=False), like._replace(best=None)
        runs = [Run(i, like, self._store, f"{name}/{i}", plan, steps_per_epoch) for i in indices]
        steps, last = [run.resume_step() for run in runs], plan.epochs * steps_per_epoch
        unfinished = sorted({step for step in steps if step < last}, reverse=True)
        if not unfinished:
            return runs

        label = f"Training {name.removesuffix('/train')}"
        progress = progress_bar(label, last * len(runs), done=sum(steps), show=self.progress)
        with progress as bar, self._store.writing():
            worker = self if self._reads_inputs(plan) else self.after_prefix()
            group_step = worker._compile(plan, like, sum(step < last for step in steps))
            # The time left is estimated from the steps alone.
            bar.unpause()
            loop = worker._loop(plan, group_step, start, bar)
            loop = dataclasses.replace(loop, validator=validator)
            # Members share a step counter, so a group holds only those that stopped together.
            for step in unfinished:
                waiting = [run for run, at in zip(runs, steps, strict=True) if at == step]
                for first in range(0, len(waiting), group_step.members):
                    loop.train(waiting[first : first + group_step.members], step)
        return runs

    def train_repeat(
        self, plan: Plan, repeat: int, start: Callable[[int], Weights] | None = None
    ) -> Run:
        """`train` for one repeat of a method. Where members are vectorised, all train with it.

        Args:
            plan: What to do, which must be the same in every repeat.
            repeat: Which one is wanted now.
            start: Any repeat's first weights, from its number. By default they are random.

        Returns:
            That repeat's finished run.
        """
        if self.devices.vectorised and repeat < self._repeats:
            return self.train(plan, range(self._repeats), start)[repeat]
        return self.train(plan, [repeat], start)[0]

    def predict(
        self, forward: Forward, weights: Any, split: Split, key: jax.Array, augmentations: Views = 0
    ) -> np.ndarray:
        """Predicts a whole split, in batches.

        Args:
            forward: `forward(network, weights, inputs, key) -> logits`, such as `Network.logits`.
                Each object is compiled once.
            weights: Passed on to it.
            split: The examples, such as `data.validation`.
            key: Each batch derives its own from it.
            augmentations: How many random ones to average over, or a policy. 0 takes the plain
                inputs.

        Returns:
            Logits `[N, ..., C]`.
        """
        if not augmentations and (features := self.features(forward, split)):
            return self._suffix_predictor(features.prefix)(forward, weights, features, key)
        return self._predictor(forward, weights, split, key, augmentations)

    def features(self, forward: Forward, split: Split) -> Features | None:
        """What `predict` starts from, where it can skip a frozen prefix.

        Args:
            forward: As in `predict`.
            split: The examples.

        Returns:
            Their features, which are computed when they are first read, or else None.
        """
        is_plain = forward is Network.logits or hasattr(forward, "passes_inputs_on")
        prefix = self._prefix() if is_plain else None
        return prefix.of(split) if prefix and prefix.fits(split) else None

    def batches(
        self, key: jax.Array | None = None, batch_size: int | None = None
    ) -> Iterator[Batch]:
        """One pass over every training example.

        Args:
            key: With one they are shuffled and augmented, as in training.
            batch_size: The default is the recipe's.

        Yields:
            Preprocessed batches. The last may be smaller.
        """
        split, size = self.data.train, batch_size or self.batch_size
        order = np.arange(len(split))
        if key is not None:
            order = np.random.RandomState(np.asarray(jax.random.key_data(key))).permutation(order)
        rows = [order[start : start + size] for start in range(0, len(split), size)]
        for index, raw in enumerate(split.batches(rows)):
            inputs = self._prepare(raw, key, index)
            yield Batch(inputs, jax.device_put(split.labels[rows[index]]))

    def once(self, name: str, index: int, compute: Callable[[], Arrays]) -> tuple[Arrays, Cost]:
        """Computes something, unless it is already stored.

        Args:
            name: What it is, within this method.
            index: The repeat that it belongs to.
            compute: Gives a flat dictionary of arrays.

        Returns:
            Those arrays, and the time that they took.
        """
        path = f"{self.name}/{name}/{index}"
        stored = self._store.load(path)
        if stored is None:
            began = time.monotonic()
            stored = {f"value.{key}": np.asarray(array) for key, array in compute().items()}
            stored["seconds"] = np.asarray(time.monotonic() - began)
            with self._store.writing():
                self._store.start(functools.partial(self._store.save, path, stored))
        arrays = {key.removeprefix("value."): stored[key] for key in stored if key != "seconds"}
        return arrays, Cost(seconds=float(stored["seconds"]))

    def _use(self, network: Network, data: Dataset) -> None:
        self.network, self.data, self.trial = network, data, Trial(network, data)
        self._prepare = jax.jit(functools.partial(_prepare, data.augment, data.preprocess))
        self._predictor = Predictor(network, data, self.batch_size)
        self._prefix: Callable[[], Prefix | None] = functools.cache(
            functools.partial(find_prefix, network, data, self.batch_size, self._prefixes)
        )
        self._suffix_predictor = functools.cache(lambda prefix: prefix.predictor(network))

    def _with(self, network: Network, data: Dataset) -> Self:
        trainer = copy.copy(self)
        trainer._use(network, data)
        return trainer

    def _reads_inputs(self, plan: Plan) -> bool:
        """Whether its loss may need the inputs for more than the network's pass."""
        if plan.loss is not self.objective or plan.preprocess or self.objective.augment_batch:
            return True
        if self.objective.loss is None or not self.network.frozen:
            return False
        inputs, labels = abstract_batch(self.data, plan.batch_size)
        logits = jax.ShapeDtypeStruct((*labels.shape, self.data.num_classes), np.float32)

        def loss_of(inputs: Inputs, labels: jax.Array, logits: jax.Array) -> Any:
            return self.objective.of_logits(logits, Batch(inputs, labels))

        return reads_first_argument(loss_of, inputs, labels, logits)

    def _check_plan(self, plan: Plan) -> None:
        require_counts(f"{self.name}: ", epochs=plan.epochs, batch_size=plan.batch_size)
        if self.steps_per_epoch(plan.batch_size) == 0:
            raise InputError(
                f"{self.name} has batches of {plan.batch_size}, but there are only "
                f"{len(self.data.train)} training examples. Lower its batch size."
            )

    def _state_shapes(
        self, plan: Plan, index: int, start: Callable[[int], Weights] | None
    ) -> State:
        weights = start(index) if start else self.network.shapes
        return jax.eval_shape(functools.partial(initial_state, plan), weights)

    def _loop(
        self, plan: Plan, step: GroupStep, start: Callable[[int], Weights] | None, bar: Any
    ) -> Loop:
        name = f"{self.name}/{plan.name}"
        make_state = jax.jit(functools.partial(initial_state, plan))

        def first_state(index: int) -> State:
            key = self.key(f"{plan.name}/init", index)
            return make_state(start(index) if start else random_weights(self.network, key))

        curves = self.workdir and self.workdir / "tensorboard" / name
        recompute_before = self._recompute_before(is_from_scratch=start is None)
        loop = Loop(
            name, self.seed, plan, step, first_state, self._store, curves, bar, recompute_before
        )
        if isinstance(split := self.data.train, Features) and start is None:
            return dataclasses.replace(loop, prefix_seconds=split.seconds)
        return loop

    def _validator(self, plan: Plan, like: State) -> Validator | None:
        """None if nothing reads the scores, or only the method knows how these weights predict."""
        own, plain = jax.tree.map(np.shape, (like.weights, self.network.shapes))
        if own != plain or not can_validate(self.data) or not (plan.keep_best or self.workdir):
            return None
        predict = functools.partial(self.predict, Network.logits, key=self.key("validate"))
        split = self.data.validation if plan.keep_best else validation_sample(self.data)
        return Validator(predict, split)

    def _recompute_before(self, is_from_scratch: bool) -> float:
        """The step before which a network's running statistics may lag behind its weights."""
        if self.workdir and not binding_config(self.workdir).get("recompute_statistics", True):
            return 0
        if not self.network.framework.is_built_in:
            return math.inf
        return _STEPS_TO_FORGET if is_from_scratch else 0

    def _compile(self, plan: Plan, like: State, members: int) -> GroupStep:
        """The step for the largest group that is allowed and fits."""
        compile_for = functools.partial(GroupStep, self.network, self.data, plan, like)
        if not self.devices.vectorised or members == 1:
            return compile_for(1)
        if most := self.devices.group_size:
            return compile_for(balanced_group_size(members, most))
        return largest_group(compile_for, members)


def _network_and_data(make_model: MakeModel, data: Dataset) -> tuple[Network, Dataset]:
    """Integer inputs become floats, unless the model refuses floats, as an embedding does."""
    if isinstance(data.preprocess, Integers):
        with contextlib.suppress(InputError), explaining("The model refuses floats"):
            network = Network(make_model, inputs := abstract_batch(data, 2).inputs)
            jax.eval_shape(network.logits, network.shapes, inputs, jax.random.key(0))
            return network, data
        data = dataclasses.replace(data, preprocess=as_int32)
    return Network(make_model, abstract_batch(data, 2).inputs), data


def _trained_runs(network: Network, trained: Sequence[Any]) -> list[Run]:
    if type(trained) not in (list, tuple) or not trained:
        raise InputError("trained is no list of networks. Give at least one, as in [model].")
    return [
        Run.of_trained(index, network.checked_weights(each, f"trained[{index}]"))
        for index, each in enumerate(trained)
    ]


def _prepare(
    augment: Augment | None, preprocess: Preprocess, raw: Inputs, key: jax.Array | None, index: int
) -> Inputs:
    if key is not None and augment is not None:
        raw = augment(jax.random.fold_in(key, index), raw)
    return preprocess(raw)
