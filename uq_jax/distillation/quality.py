"""The quality of a network's knowledge: how right, how calibrated and how well separated it is."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uq_jax import metrics
from uq_jax.distillation.separation import silhouette
from uq_jax.distillation.teacher import Teacher, raise_label
from uq_jax.distillation.teaching import Teaching
from uq_jax.errors import InputError, require_counts
from uq_jax.metrics.probabilities import ensemble_logits
from uq_jax.settings import Settings
from uq_jax.training import Trainer
from uq_jax.training.network import Network
from uq_jax.training.objective import Batch
from uq_jax.training.weights import Arrays, Weights

_PERPLEXITY = 30
_FEWEST_EMBEDDED = 10


@dataclasses.dataclass
class QualityConfig(Settings):
    """How knowledge is measured.

    Attributes:
        num_examples: Augmented training examples to measure on, the same for every network.
        tsne_examples: How many of them t-SNE embeds. 0 leaves t-SNE out.
        superclasses: Each class's superclass. Those of Fashion-MNIST and CIFAR-100 are known.
    """

    num_examples: int = 2000
    tsne_examples: int = 500
    superclasses: tuple[int, ...] = ()

    def check(self, num_classes: int) -> None:
        require_counts("quality.", num_examples=self.num_examples)
        if self.tsne_examples and not _FEWEST_EMBEDDED <= self.tsne_examples <= self.num_examples:
            raise InputError(
                f"quality.tsne_examples={self.tsne_examples} cannot be used. Give 0, or a number "
                f"from {_FEWEST_EMBEDDED} to quality.num_examples={self.num_examples}."
            )
        if len(self.superclasses) not in (0, num_classes):
            raise InputError(
                f"quality.superclasses has {len(self.superclasses)} entries. "
                f"Give one for each of the {num_classes} classes."
            )


class Knowledge(NamedTuple):
    """What networks make of some examples.

    Attributes:
        logits: `[N, M, C]`, of each member.
        features: `[N, D]`, the inputs of the members' last dense layers, side by side.
        labels: `[N]`.
    """

    logits: Any
    features: Any
    labels: Any


def observe(teacher: Teacher, teaching: Teaching, trainer: Trainer, count: int) -> Knowledge:
    """A teacher's knowledge of `count` augmented training examples, as `teaching` passes it on.

    The trainer's data must have the teacher's preprocessing.
    """
    batches = trainer.batches(trainer.named("quality").key("sample"))
    parts = [
        _respond(teacher, batch, teaching.gamma or None, teaching.logit_raise)
        for batch in itertools.islice(batches, math.ceil(count / trainer.batch_size))
    ]
    return jax.tree.map(lambda *rows: np.concatenate(rows)[:count], *parts)


def measure(knowledge: Knowledge, config: QualityConfig, num_bins: int) -> Arrays:
    """Scores by name, and the t-SNE `embedding` with its `labels`, if one is asked for."""
    mixture, labels = ensemble_logits(knowledge.logits.swapaxes(0, 1)), knowledge.labels
    scores = {
        "target_accuracy": metrics.accuracy(mixture, labels),
        "target_ece": metrics.ece(mixture, labels, num_bins=num_bins),
    }
    spaces = {"logits": knowledge.logits.mean(axis=1), "features": knowledge.features}
    if (size := min(config.tsne_examples, len(labels))) >= _FEWEST_EMBEDDED:
        spaces["tsne"] = embed(spaces["logits"][:size])
        scores |= {"embedding": spaces["tsne"], "labels": labels[:size]}
    for space, points in spaces.items():
        for grouping, groups in _groupings(labels[: len(points)], config.superclasses).items():
            if points.size:
                scores[f"silhouette_{space}{grouping}"] = silhouette(points, groups)
    return scores


def embed(points: np.ndarray) -> np.ndarray:
    """Two t-SNE coordinates, each scaled to [0, 1] as in Lee et al. (2023)."""
    # It takes two seconds to import, which training alone is spared.
    from sklearn.manifold import TSNE
    from sklearn.preprocessing import minmax_scale

    if np.ptp(points, axis=0).max() == 0:  # A collapsed network, which TSNE would divide by.
        return np.zeros((len(points), 2), np.float32)
    perplexity = min(_PERPLEXITY, (len(points) - 1) / 3)
    return np.asarray(
        minmax_scale(TSNE(perplexity=perplexity, random_state=0).fit_transform(points))
    )


def _groupings(labels: np.ndarray, superclasses: Sequence[int]) -> dict[str, np.ndarray]:
    coarse = np.unique(superclasses, return_inverse=True)[1]
    return {"": labels} | ({"_superclass": coarse[labels]} if len(coarse) else {})


@jax.jit
def _respond(teacher: Teacher, batch: Batch, gamma: Array | None, logit_raise: Array) -> Knowledge:
    inputs = batch.inputs if gamma is None else teacher.reinforced(batch, gamma)
    responses = [_logits_and_features(teacher.network, each, inputs) for each in teacher.members]
    logits, features = zip(*responses, strict=True)
    logits = raise_label(jnp.stack(logits).astype(jnp.float32), batch.labels, logit_raise)
    return Knowledge(logits.swapaxes(0, 1), jnp.hstack(features).astype(jnp.float32), batch.labels)


def _logits_and_features(network: Network, weights: Weights, inputs: Array) -> tuple[Array, Array]:
    """A network with no dense layer has no features."""
    seen = [jnp.zeros((len(inputs), 0))]
    hooks = dict.fromkeys(network.parts("dense"), functools.partial(_note, seen))
    logits = network.build(weights, jax.random.key(0), hooks=hooks)(inputs)
    return logits, jax.vmap(jnp.ravel)(seen[-1])


def _note(seen: list[Array], inputs: Array, outputs: Array) -> Array:
    seen.append(inputs)
    return outputs
