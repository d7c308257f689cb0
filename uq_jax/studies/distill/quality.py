"""Knowledge quality in a distillation study: of each kind of target, and of each student."""

import dataclasses
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from uq_jax.distillation import Teacher, Teaching
from uq_jax.distillation.quality import QualityConfig, measure, observe
from uq_jax.distillation.superclasses import known_superclasses
from uq_jax.evaluation.estimate import constant, mean_over_runs
from uq_jax.evaluation.results import Entry, entries_of
from uq_jax.studies.distill.arms import SCRATCH, Arm, columns_of
from uq_jax.studies.training_fit import TRAIN
from uq_jax.training import Trainer, Weights
from uq_jax.training.progress import progress_bar

# At each γ, the points `[N, 2]` and their labels `[N]`.
Embeddings = dict[float, tuple[np.ndarray, np.ndarray]]


def measure_targets(
    teacher: Teacher, arms: Sequence[Arm], trainer: Trainer, config: QualityConfig, num_bins: int
) -> tuple[list[Entry], Embeddings]:
    """The scores of each kind of target, and the t-SNE of the single teacher's logits.

    Their split is `train`, since the oracle reads the labels. The trainer's data must have the
    teacher's preprocessing.
    """
    kinds = {(arm.num_teachers, arm.teaching.logit_raise, arm.teaching.gamma) for arm in arms}
    kinds.add((1, 0.0, 0.0))
    entries, embeddings = [], {}
    with progress_bar("Measuring the targets", len(kinds)) as bar:
        for size, logit_raise, gamma in sorted(kinds):
            name = _name_of_targets(size, logit_raise, gamma)
            members = teacher.with_members(teacher.members[:size])
            teaching = Teaching(gamma=gamma, logit_raise=logit_raise)
            found = _measure(members, teaching, trainer.named(name), 0, config, num_bins)
            if "embedding" in found and size == 1 and not logit_raise:
                embeddings[gamma] = found["embedding"], found["labels"]
            scores = {metric: value for metric, value in found.items() if value.ndim == 0}
            at = {"split": TRAIN, "size": size, "gamma": gamma, "logit_raise": logit_raise}
            entries += entries_of(name, scores, at)
            bar.update()
    return entries, embeddings


def measure_students(
    students: Mapping[str, Sequence[Weights]],
    arms: Sequence[Arm],
    trainer: Trainer,
    config: QualityConfig,
    num_bins: int,
) -> list[Entry]:
    """Each arm's silhouettes, as means over its seeds."""
    network = Teacher.trained_on(trainer.data, trainer.network, [trainer.network.shapes])
    entries = []
    for arm in arms:
        own = trainer.named(arm.name)
        by_seed = [
            _measure(network.with_members([weights]), Teaching(), own, seed, config, num_bins)
            for seed, weights in enumerate(students[arm.name])
        ]
        silhouettes = {
            metric: mean_over_runs(
                [constant(found[metric]) for found in by_seed if metric in found], arm.name, SCRATCH
            )
            for metric in by_seed[0]
            if metric.startswith("silhouette")
        }
        entries += entries_of(arm.name, silhouettes, {"split": TRAIN, **columns_of(arm)})
    return entries


def describe_quality(config: QualityConfig, num_train: int) -> str:
    text = f"on {min(config.num_examples, num_train):,} augmented training examples"
    if not config.tsne_examples:
        return text
    embedded = min(config.tsne_examples, num_train)
    return f"{text}; t-SNE on {embedded:,} of them, and for each arm's first student only"


def _name_of_targets(size: int, logit_raise: float, gamma: float) -> str:
    settings = {"ensemble": size if size > 1 else 0, "gamma": gamma, "raise": logit_raise}
    return "_".join(["targets", *(f"{key}_{value!r}" for key, value in settings.items() if value)])


def _measure(
    networks: Teacher,
    teaching: Teaching,
    trainer: Trainer,
    seed: int,
    config: QualityConfig,
    num_bins: int,
) -> dict[str, np.ndarray]:
    """It is stored under the trainer's name, and so is measured only once."""
    superclasses = tuple(config.superclasses) or known_superclasses(trainer.data.class_names)
    # t-SNE takes far longer than all the rest, so only the first seed has it.
    embedded = 0 if seed else config.tsne_examples
    config = dataclasses.replace(config, superclasses=superclasses, tsne_examples=embedded)

    def compute() -> dict:
        return measure(observe(networks, teaching, trainer, config.num_examples), config, num_bins)

    settings = zlib.crc32(repr((config, num_bins)).encode())
    scores, _ = trainer.once(f"quality_{settings:08x}", seed, compute)
    return {metric: np.asarray(scores[metric]) for metric in sorted(scores)}
