"""The settings of the distillation study. By default every network fits its training set."""

import dataclasses
from dataclasses import field
from pathlib import Path

from uq_jax.data import DataConfig, Dataset
from uq_jax.distillation.quality import QualityConfig
from uq_jax.errors import require_counts
from uq_jax.evaluation.metric import Metric
from uq_jax.methods.finished import data_settings
from uq_jax.metrics.binning import check_num_bins
from uq_jax.models import ModelConfig
from uq_jax.settings import StudySettings
from uq_jax.store.paths import local_path
from uq_jax.store.workdir import binding_config
from uq_jax.studies.distill.arms import WAYS, Arm, Ways, named_arms
from uq_jax.studies.distill.teachers import TEACHING_STUDIES, TeacherConfig
from uq_jax.studies.preparation import sample_defaults, uses_sample
from uq_jax.training import DeviceConfig, Recipe
from uq_jax.training.network import MakeModel


@dataclasses.dataclass
class Config(StudySettings):
    """Who teaches whom, and how.

    A field that you do not set takes the value that the work directory has stored, if there is one.

    Attributes:
        data: The data set and its augmentation. By default 1,024 images of the embedded sample are
            trained on, and the whole training split of any other data. With `teacher.workdir`, the
            default is that run's data.
        teacher: The teachers.
        student: The students' network.
        train: How each student is trained.
        arms: Ways to teach, alone or joined as in `oracle+attention`, and your own `Arm` objects.
        ways: The settings of the named ways.
        num_seeds: Students in each arm. The i-th of every arm shares its seed.
        quality: How knowledge is measured.
        metrics: More scores for the table: names from `uq.METRICS`, or your own.
        num_bins: The number of bins of ECE.
        seed: The same seed gives the same results.
        devices: How the work is spread over devices and hosts.
        ood: Out-of-distribution (OOD) image sets, which uncertainty should tell from the test set:
            `digits`, `folder:PATH` or a data name. Data other than images has none by default.
    """

    data: DataConfig = field(default_factory=lambda: DataConfig(train_split="train[:1024]"))
    teacher: TeacherConfig = field(default_factory=TeacherConfig)
    student: ModelConfig = field(default_factory=lambda: ModelConfig(width=0.5, dropout=0.0))
    train: Recipe = field(default_factory=lambda: Recipe(epochs=60, batch_size=64))
    arms: tuple[str | Arm, ...] = WAYS
    ways: Ways = field(default_factory=Ways)
    num_seeds: int = 5
    quality: QualityConfig = field(default_factory=QualityConfig)
    metrics: tuple[str | Metric, ...] = field(default=(), metadata={"alias": "metrics"})
    num_bins: int = 15
    seed: int = 0
    devices: DeviceConfig = field(default_factory=DeviceConfig)
    ood: tuple[str, ...] = ("digits",)

    not_resumed = ("arms",)

    def check(self) -> None:
        """Refuses a setting that cannot be used."""
        require_counts(num_seeds=self.num_seeds)
        check_num_bins(self.num_bins)
        self.teacher.check()


def suitable_defaults(
    config: Config, workdir: Path, data: Dataset | None, make_teacher: MakeModel | None
) -> dict[str, object]:
    """The defaults that take the place of those that were tuned for the embedded sample."""
    config.teacher.check()
    defaults, teacher = dict[str, object](sample_defaults(config.data, data)), config.teacher
    is_usual_network = make_teacher is None and teacher.model == ModelConfig()
    is_usual_optimizer = teacher.train.optimizer == "sgd" and isinstance(
        teacher.train.schedule, str
    )
    if not (uses_sample(config.data, data) and is_usual_network and is_usual_optimizer):
        defaults["teacher.train.learning_rate"] = Recipe.learning_rate
    if teacher.workdir:
        defaults |= data_settings(local_path(teacher.workdir), "teacher.workdir", TEACHING_STUDIES)
    if stored := binding_config(workdir, "distill").get("arms"):
        defaults["arms"] = named_arms(stored)
    return defaults
