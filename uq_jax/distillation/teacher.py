"""Trained networks that teach."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from uq_jax.data.arrays import is_pixels
from uq_jax.data.dataset import Dataset, Inputs, Preprocess
from uq_jax.distillation.oracle import reinforce
from uq_jax.distillation.teaching import Teaching
from uq_jax.errors import InputError
from uq_jax.methods import Ensemble
from uq_jax.methods.ensemble import plain_network
from uq_jax.metrics.probabilities import ensemble_logits
from uq_jax.models.pretrained import Pretrained
from uq_jax.store.migrations import STUDENTS_INPUTS
from uq_jax.training import Weights
from uq_jax.training.devices import jit_once
from uq_jax.training.fingerprints import weights_fingerprint
from uq_jax.training.frameworks.flax_nnx import weights_of
from uq_jax.training.network import MakeModel, Network
from uq_jax.training.objective import Batch
from uq_jax.training.sketches import LOOSE_TOLERANCE, sketch_values

_COMPARED_EXAMPLES = 8


class Targets(NamedTuple):
    """What a teacher shows for one batch.

    Attributes:
        logits: `[M, B, ..., C]`, of each member.
        maps: The first member's feature maps, if the teaching needs them.
    """

    logits: Array
    maps: list[Array]


@dataclasses.dataclass(frozen=True, eq=False)
class _Definition:
    """All of a teacher but its weights. What is not known of it is None."""

    network: Network
    preprocess: Preprocess | None
    takes_pixels: bool | None = None


@jax.tree_util.register_pytree_node_class
class Teacher:
    """One trained network or an ensemble, always in eval mode. It is a pytree of their weights.

    A teacher preprocesses the student's raw inputs in its own way.

    Args:
        make_model: Builds the NNX module from `rngs`. For any other, see `from_ensemble`.
        members: Each network's weights, such as `ensemble.weights(i)`.
        preprocess: Maps a raw batch to what these networks were trained on. It may be left out
            if neither they nor the student preprocess their inputs.
    """

    def __init__(
        self,
        make_model: MakeModel,
        members: Sequence[Weights],
        *,
        preprocess: Preprocess | None = None,
    ) -> None:
        if not members or not all(isinstance(member, Weights) for member in members):
            raise InputError("A teacher needs a list of weights, such as [ensemble.weights(0)].")
        self._definition = _Definition(Network(make_model), preprocess)
        self.members = tuple(members)

    @classmethod
    def from_model(cls, model: nnx.Module, *, preprocess: Preprocess | None = None) -> Self:
        """A teacher of one network.

        Args:
            model: A trained NNX module.
            preprocess: Maps a raw batch to what it was trained on, as for `Teacher`.

        Returns:
            A teacher with a copy of its present weights.
        """
        model = nnx.clone(model)
        return cls(lambda _: nnx.clone(model), [weights_of(model)], preprocess=preprocess)

    @classmethod
    def from_pretrained(cls, pretrained: Pretrained) -> Self:
        """A teacher of a published image classifier.

        Args:
            pretrained: From `uq.models.load_pretrained`.

        Returns:
            A teacher that resizes and standardises uint8 images as that classifier expects.
        """
        model = nnx.clone(pretrained.model)
        definition = _Definition(Network(lambda _: nnx.clone(model)), pretrained.preprocess, True)
        return cls.tree_unflatten(definition, [weights_of(model)])

    @classmethod
    def from_ensemble(cls, ensemble: Ensemble) -> Self:
        """A teacher of all an ensemble's members.

        Args:
            ensemble: Of plain networks, which rules out such methods as MC dropout.

        Returns:
            A teacher that preprocesses its inputs as the ensemble does.
        """
        if (network := plain_network(ensemble)) is None:
            raise InputError(
                "These members predict in their method's own way, as MC dropout's do, and a "
                "teacher runs plain networks. Give an ensemble of another method."
            )
        members = [ensemble.weights(index) for index in range(ensemble.num_members)]
        return cls.trained_on(ensemble.data, network, members)

    @classmethod
    def trained_on(cls, data: Dataset, network: Network, members: Sequence[Weights]) -> Self:
        """A teacher that takes its inputs as `data` gives them."""
        takes_pixels = is_pixels(_first_examples(data))
        return cls.tree_unflatten(_Definition(network, data.preprocess, takes_pixels), members)

    @property
    def network(self) -> Network:
        """The members' architecture."""
        return self._definition.network

    def with_members(self, members: Sequence[Weights]) -> Self:
        """Other weights in the same network, so that what is compiled for it serves again."""
        return self.tree_unflatten(self._definition, members)

    def preprocess_for(self, data: Dataset) -> Preprocess:
        """What turns the raw inputs of a student's `data` into the teacher's."""
        own, takes_pixels = self._definition.preprocess, self._definition.takes_pixels
        if takes_pixels not in (None, is_pixels(_first_examples(data))):
            which = "teacher's" if takes_pixels else "student's"
            raise InputError(
                f"Only the {which} raw inputs are uint8 images, so the teacher would get inputs of "
                "another scale than it was trained on. Give both the same kind."
            )
        if own is None and changes_inputs(data):
            raise InputError(
                "The student's inputs are preprocessed, and the teacher may expect otherwise. Give "
                "the teacher preprocess=, the function that it was trained with, or make it with "
                "Teacher.from_ensemble."
            )
        return own or data.preprocess

    def record(self, data: Dataset) -> dict[str, str]:
        """What a work directory holds fixed, beside the weights, of a teacher for this data."""
        preprocess = self.preprocess_for(data)

        def logits(teacher: Self, raw: Inputs) -> Array:
            return jax.nn.log_softmax(teacher.models()[0](preprocess(raw)).astype(jnp.float32))

        with jax.default_matmul_precision("highest"):
            outputs = jit_once(logits)(self, _first_examples(data))
        return {
            "teacher_inputs": describe_inputs(preprocess, data),
            "teacher_outputs": sketch_values(outputs, LOOSE_TOLERANCE),
        }

    def models(self) -> list[Any]:
        """Each member as a model that maps inputs to logits."""
        return [self.network.build(member, jax.random.key(0)) for member in self.members]

    def reinforced(self, batch: Batch, gamma: Any) -> Array:
        """The inputs as the oracle reinforces them, by the loss of the members' mixture."""

        def mixture(inputs: Array) -> Array:
            logits = [model(inputs) for model in self.models()]
            return logits[0] if len(logits) == 1 else ensemble_logits(jnp.stack(logits))

        return reinforce(mixture, batch.inputs, batch.labels, gamma)

    def targets(self, batch: Batch, teaching: Teaching) -> Targets:
        """What the members show a student for a batch, which has the teacher's preprocessing."""
        inputs = self.reinforced(batch, teaching.gamma) if teaching.gamma else batch.inputs
        first, *others = self.models()
        logits, maps = logits_and_maps(first, inputs, teaching.needs_maps)
        # A Python loop, because a CPU runs convolutions far slower under vmap or scan.
        logits = jnp.stack([logits, *(model(inputs) for model in others)]).astype(jnp.float32)
        if teaching.logit_raise:
            logits = raise_label(logits, batch.labels, teaching.logit_raise)
        return Targets(logits, maps)

    def tree_flatten(self) -> tuple[tuple[Weights, ...], _Definition]:
        return self.members, self._definition

    @classmethod
    def tree_unflatten(cls, definition: _Definition, members: Sequence[Weights]) -> Self:
        teacher = object.__new__(cls)
        teacher._definition, teacher.members = definition, tuple(members)
        return teacher

    def __repr__(self) -> str:
        """A work directory records this, and so refuses to resume with another teacher."""
        return f"Teacher({', '.join(map(weights_fingerprint, self.members))})"


def changes_inputs(data: Dataset) -> bool:
    """Whether a data set's preprocessing does more than cast its raw inputs."""
    raw = _first_examples(data)
    return not _have_same_values(raw, data.preprocess(raw))


def describe_inputs(preprocess: Preprocess, students_data: Dataset) -> str:
    """What a work directory records of a teacher's preprocessing."""
    raw = _first_examples(students_data)
    own, students = (sketch_values(each(raw)) for each in (preprocess, students_data.preprocess))
    return STUDENTS_INPUTS if own.matches(students) else own


def _first_examples(data: Dataset) -> Inputs:
    return next(data.train.batches([np.arange(min(len(data.train), _COMPARED_EXAMPLES))]))


def _have_same_values(first: Inputs, second: Inputs) -> bool:
    if jax.tree.structure(first) != jax.tree.structure(second):
        return False
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


def logits_and_maps(model: Any, inputs: Array, with_maps: bool) -> tuple[Array, list[Array]]:
    if not with_maps:
        return model(inputs), []
    if not (hasattr(model, "feature_maps") and hasattr(model, "classify")):
        raise InputError(
            "Hints and attention need both networks' stages. Give NNX modules with the methods "
            "feature_maps(inputs), a list of [B, H, W, C], and classify(last_map)."
        )
    maps = model.feature_maps(inputs)
    return model.classify(maps[-1]), maps


def raise_label(logits: Array, labels: Array, amount: Any) -> Array:
    is_label = jax.nn.one_hot(labels, logits.shape[-1])
    return logits + amount * jnp.broadcast_to(is_label, logits.shape)
