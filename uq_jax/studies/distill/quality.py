"""Knowledge quality in a distillation study: of each kind of target, and of each student."""

import dataclasses
import zlib
from collections.abc import Sequence

import numpy as np

from uq_jax.distillation import Teacher, Teaching
from uq_jax.distillation.quality import QualityConfig, measure, observe
from uq_jax.distillation.superclasses import known_superclasses
from uq_jax.evaluation.estimate import constant, over_runs
from uq_jax.evaluation.results import Entry
from uq_jax.studies.distill.arms import Arm
from uq_jax.studies.distill.page.figures import Embedding
from uq_jax.studies.distill.page.findings import SCRATCH, TARGETS
from uq_jax.studies.distill.scores import columns_of
from uq_jax.training import Trainer, Weights
from uq_jax.training.network import MakeModel
from uq_jax.training.progress import progress_bar
from uq_jax.training.weights import Arrays


class Examiner:
    """Measures networks on one sample of training examples, and stores what it has measured.

    Attributes:
        entries: For the results. Their split is `train`, since the oracle reads the labels.
        embeddings: The t-SNE of the single teacher's logits at each γ.
    """

    def __init__(
        self, trainer: Trainer, make_student: MakeModel, config: QualityConfig, num_bins: int
    ) -> None:
        groups = tuple(config.superclasses) or known_superclasses(trainer.data.class_names)
        self._config = dataclasses.replace(config, superclasses=groups)
        self._trainer, self._num_bins = trainer, num_bins
        self._student = Teacher(make_student, [trainer.network.shapes])
        self.entries: list[Entry] = []
        self.embeddings: dict[float, Embedding] = {}

    def examine_targets(self, teacher: Teacher, arms: Sequence[Arm]) -> None:
        kinds = {(1, 0.0, 0.0)} | {
            (arm.num_teachers, arm.teaching.logit_raise, arm.teaching.gamma) for arm in arms
        }
        with progress_bar("Measuring the targets", len(kinds)) as bar:
            for size, logit_raise, gamma in sorted(kinds):
                settings = {"ensemble": size * (size > 1), "gamma": gamma, "raise": logit_raise}
                name = "_".join([TARGETS, *(f"{key}_{x!r}" for key, x in settings.items() if x)])
                members = teacher.with_members(teacher.members[:size])
                teaching = Teaching(gamma=gamma, logit_raise=logit_raise)
                scores = self._measure(name, 0, members, teaching)
                if "embedding" in scores and size == 1 and not logit_raise:
                    self.embeddings[gamma] = Embedding(scores["embedding"], scores["labels"])
                columns = {"size": size, "gamma": gamma, "logit_raise": logit_raise}
                self.entries += [
                    Entry(name, metric, constant(value), {"split": "train", **columns})
                    for metric, value in scores.items()
                    if value.ndim == 0
                ]
                bar.update()

    def examine_students(self, arm: Arm, students: Sequence[Weights]) -> None:
        by_seed = [
            self._measure(arm.name, index, self._student.with_members([weights]), Teaching())
            for index, weights in enumerate(students)
        ]
        for metric in sorted(name for name in by_seed[0] if name.startswith("silhouette")):
            runs = [constant(scores[metric]) for scores in by_seed if metric in scores]
            mean = over_runs(runs, SCRATCH) if runs[1:] else runs[0]
            self.entries.append(
                Entry(arm.name, metric, mean, {"split": "train", **columns_of(arm)})
            )

    def describe(self) -> str:
        count, embedded = (
            min(size, len(self._trainer.data.train))
            for size in (self._config.num_examples, self._config.tsne_examples)
        )
        tsne = f"; t-SNE on {embedded:,} of them, and for each arm's first student only"
        return f"on {count:,} augmented training examples{tsne * bool(embedded)}"

    def _measure(self, name: str, index: int, networks: Teacher, teaching: Teaching) -> Arrays:
        # t-SNE takes far longer than all the rest.
        config = dataclasses.replace(self._config, tsne_examples=0) if index else self._config

        def compute() -> Arrays:
            knowledge = observe(networks, teaching, self._trainer, config.num_examples)
            return measure(knowledge, config, self._num_bins)

        settings = zlib.crc32(repr((config, self._num_bins)).encode())
        scores, _ = self._trainer.named(name).once(f"quality_{settings:08x}", index, compute)
        return {metric: np.asarray(scores[metric]) for metric in sorted(scores)}
