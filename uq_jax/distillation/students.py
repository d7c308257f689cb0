"""Students, trained by the one loop with the teacher's passes inside their step."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from uq_jax.data import Dataset
from uq_jax.data.dataset import Inputs
from uq_jax.distillation.dirichlet import distribution_loss
from uq_jax.distillation.losses import attention_loss, hint_loss, response_loss
from uq_jax.distillation.teacher import Teacher, logits_and_maps
from uq_jax.distillation.teaching import Teaching
from uq_jax.errors import InputError, explaining
from uq_jax.methods import Members, Method
from uq_jax.sampling import Sampling
from uq_jax.training import Plan, Recipe, Trainer, Weights
from uq_jax.training.checks import check_recipe
from uq_jax.training.examples import abstract_batch
from uq_jax.training.network import Network, random_weights
from uq_jax.training.objective import Batch, Objective, mean_cross_entropy
from uq_jax.training.weights import Arrays

_RANDOMNESS = "student"
_CROSS_ENTROPY = Objective()


class PairedInputs(NamedTuple):
    """The same examples, as each network preprocesses them."""

    student: Inputs
    teacher: Inputs


@dataclasses.dataclass
class Distillation(Method):
    """A method for `train_ensemble` whose members are students of one teacher.

    Student i has the same first weights, order of examples, augmentation and dropout however it is
    taught, so that ways of teaching can be compared in pairs.

    Attributes:
        teacher: Who teaches.
        teaching: How.
        recipe: The students' own recipe, in place of the usual one.
        name: Names the checkpoints.
    """

    sampling = Sampling("independent")

    teacher: Teacher
    teaching: Teaching = dataclasses.field(default_factory=Teaching)
    recipe: Recipe | None = None
    _: dataclasses.KW_ONLY
    name: str = "distillation"  # pyright: ignore[reportIncompatibleVariableOverride]

    def check(self, trainer: Trainer) -> None:
        self.teaching.check(f"{self.name}: ")
        if self.recipe is not None:
            check_recipe(trainer, self.recipe, f"{self.name}: recipe.")
        teaching, objective, key = self.teaching, trainer.objective, jax.random.key(0)
        if teaching.label_smoothing and objective.loss:
            raise InputError(f"{self.name}: label_smoothing is for cross-entropy. Put it in loss.")
        if objective.loss and not teaching.label_weight:
            raise InputError(f"{self.name}: label_weight is 0, so loss would do nothing. Raise it.")
        if teaching.distribution_weight:
            self._check_distribution(trainer)
        batch = abstract_batch(self._paired(trainer.data), trainer.batch_size)
        own = Batch(batch.inputs.student, batch.labels)
        labels = jax.eval_shape(objective.augmented, key, own).labels
        are_classes = getattr(labels, "shape", None) == batch.labels.shape
        if (teaching.gamma or teaching.logit_raise) and not are_classes:
            raise InputError(
                f"{self.name}: gamma and logit_raise need each example's class, which "
                "augment_batch replaces. Leave out one of them."
            )

        def loss(teacher: Teacher, weights: Weights, batch: Batch) -> object:
            weights = self._with_adapter(trainer, batch, weights, key)
            return student_loss(teaching, teacher, trainer.network, weights, batch, key, objective)

        with explaining("The teacher must take the student's inputs"):
            jax.eval_shape(loss, self.teacher, trainer.network.shapes, batch)

    def fingerprints(self, trainer: Trainer) -> dict[str, str]:
        """What lets a work directory notice another teacher's code or preprocessing."""
        return self.teacher.record(trainer.data) if self.teaching.needs_teacher else {}

    def plan(self, trainer: Trainer) -> Plan:
        """The recipe's plan, with the teaching as its loss."""
        # As arguments of the step, a large teacher's weights stay out of the compiled program.
        teacher = self.teacher if self.teaching.needs_teacher else None
        taught = functools.partial(student_loss, self.teaching, objective=trainer.objective)
        loss = jax.tree_util.Partial(taught, teacher)
        plan = trainer.ordinary_plan(self.recipe)
        preprocess = self._paired(trainer.data).preprocess
        return dataclasses.replace(plan, loss=loss, randomness=_RANDOMNESS, preprocess=preprocess)

    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        example = abstract_batch(self._paired(trainer.data), 2)

        def start(index: int) -> Weights:
            key = trainer.named(_RANDOMNESS).key
            weights = random_weights(trainer.network, key("init", index))
            return self._with_adapter(trainer, example, weights, key("adapter", index))

        runs = trainer.train(self.plan(trainer), range(num_members), start)
        return Members.from_runs(runs)

    def _check_distribution(self, trainer: Trainer) -> None:
        if len(self.teacher.members) < 2:
            raise InputError(
                f"{self.name}: distribution_weight teaches how an ensemble's members disagree, "
                "but the teacher is one network. Give it two or more."
            )
        if trainer.trial.gives_log_probabilities():
            raise InputError(
                f"{self.name}: the student ends in log_softmax, so the level of its logits cannot "
                "say how much the teachers agree. Let it return plain logits."
            )

    def _paired(self, data: Dataset) -> Dataset:
        """The student's data, with `PairedInputs`."""
        needed = self.teaching.needs_teacher
        for_teacher = self.teacher.preprocess_for(data) if needed else data.preprocess
        return dataclasses.replace(
            data, preprocess=lambda raw: PairedInputs(data.preprocess(raw), for_teacher(raw))
        )

    def _with_adapter(
        self, trainer: Trainer, example: Batch, weights: Weights, key: Array
    ) -> Weights:
        """Hints train a layer from the student's channels to the teacher's, with the student."""
        if not self.teaching.hint_weight:
            return weights

        def hinted_maps(teacher: Teacher, weights: Weights, batch: Batch) -> tuple[Array, Array]:
            student = trainer.network.build(weights, jax.random.key(0))
            _, maps = logits_and_maps(student, batch.inputs.student, with_maps=True)
            targets = teacher.targets(Batch(batch.inputs.teacher, batch.labels), self.teaching)
            return _hinted(maps, targets.maps)

        own, target = jax.eval_shape(hinted_maps, self.teacher, weights, example)
        shape = own.shape[-1], target.shape[-1]
        adapter = {
            "_hint.kernel": jax.nn.initializers.lecun_uniform()(key, shape),
            "_hint.scale": jnp.ones(shape[1:], jnp.float32),
            "_hint.bias": jnp.zeros(shape[1:], jnp.float32),
        }
        return weights._replace(params=weights.params | adapter)


def student_loss(
    teaching: Teaching,
    teacher: Teacher | None,
    network: Network,
    weights: Weights,
    paired: Batch,
    key: Array,
    objective: Objective = _CROSS_ENTROPY,
) -> tuple[Array, tuple[Arrays, Arrays]]:
    """A `Plan.loss`, given its first two arguments, for a batch of `PairedInputs`."""
    # One key mixes both networks' inputs alike.
    batch, teachers_batch = (
        objective.augmented(key, Batch(inputs, paired.labels)) for inputs in paired.inputs
    )
    student = network.build(weights, key, training=True)
    logits, maps = logits_and_maps(student, batch.inputs, teaching.needs_maps)
    logits = logits.astype(jnp.float32)
    label_loss, logged = objective.of_logits(logits, batch)
    shares = _label_shares(batch.labels, logits)
    if objective.loss is None:
        smoothed = optax.smooth_labels(shares, teaching.label_smoothing)
        label_loss = mean_cross_entropy(logits, smoothed * shares.sum(axis=-1, keepdims=True))
    terms = {"label": label_loss}
    if teacher is not None:
        targets = teacher.targets(teachers_batch, teaching)
        # Each token or pixel is an example, unless its label is ignored.
        where = shares.any(axis=-1).ravel() if logits.ndim > 2 else None
        rows = logits.reshape(-1, logits.shape[-1])
        members = targets.logits.reshape(len(targets.logits), -1, targets.logits.shape[-1])
        if teaching.response_weight:
            terms["response"] = response_loss(rows, members, teaching.temperature, where=where)
        if teaching.distribution_weight:
            terms["distribution"] = distribution_loss(rows, members, where=where)
        if teaching.hint_weight:
            own, target = _hinted(maps, targets.maps)
            terms["hint"] = hint_loss(_adapt(weights.params, own), target)
        if teaching.attention_weight:
            by_stage = [attention_loss(own, _nearest(own, targets.maps)) for own in maps]
            terms["attention"] = jnp.stack(by_stage).sum()
    weighted = [getattr(teaching, f"{name}_weight") * term for name, term in terms.items()]
    scalars = {f"{name}_loss": term for name, term in terms.items()}
    return jnp.stack(weighted).sum(), (network.stats_of(student), scalars | logged)


def _label_shares(labels: Array, logits: Array) -> Array:
    """Each class's probability, with none where a label is ignored."""
    shape = getattr(labels, "shape", None)
    if shape == logits.shape[:-1]:
        return jax.nn.one_hot(labels, logits.shape[-1])
    # Labels in a form that only the user's loss reads leave nothing out.
    return labels if shape == logits.shape else jnp.ones_like(logits)


def _hinted(own: Sequence[Array], targets: Sequence[Array]) -> tuple[Array, Array]:
    middle = own[len(own) // 2]
    return middle, _nearest(middle, targets)


def _nearest(own: Array, targets: Sequence[Array]) -> Array:
    """The teacher's map whose height is nearest to that of the student's; of two, the deeper."""
    return min(reversed(targets), key=lambda target: abs(math.log(target.shape[1] / own.shape[1])))


def _adapt(params: Arrays, features: Array) -> Array:
    """A 1×1 convolution, batch norm and ReLU. It only ever trains, so it keeps no statistics."""
    features = jax.nn.standardize(features @ params["_hint.kernel"], axis=(0, 1, 2), epsilon=1e-5)
    scale, bias = (params[f"_hint.{name}"][None, None, None] for name in ("scale", "bias"))
    return jax.nn.relu(features * scale + bias)
