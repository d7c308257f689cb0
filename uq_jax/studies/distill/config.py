"""The settings of the distillation study. By default every network fits its training set."""

import dataclasses
from dataclasses import field
from pathlib import Path

from uq_jax.data import DataConfig, Dataset
from uq_jax.distillation.quality import QualityConfig
from uq_jax.models import ModelConfig
from uq_jax.settings import StudySettings
from uq_jax.store.paths import local_path
from uq_jax.store.workdir import binding_config
from uq_jax.studies.distill.arms import WAYS, Arm, Ways, named_arms
from uq_jax.studies.distill.teachers import TEACHING_STUDIES, TeacherConfig
from uq_jax.studies.finished_comparison import data_settings
from uq_jax.studies.preparation import sample_defaults, uses_sample
from uq_jax.training import DeviceConfig, Recipe
from uq_jax.training.network import MakeModel


@dataclasses.dataclass
class Config(StudySettings):
    """Who teaches whom, and how.

    Attributes:
        data: The data set and its augmentation.
        teacher: The teachers.
        student: The students' network.
        train: How each student is trained.
        arms: Ways to teach, alone or joined as in `oracle+attention`, and your own `Arm` objects.
        ways: The settings of the named ways.
        num_seeds: Students in each arm. The i-th of every arm shares its seed.
        quality: How knowledge is measured.
        num_bins: For ECE.
        seed: The same seed gives the same results.
        devices: How the work is spread over devices and hosts.
    """

    data: DataConfig = field(default_factory=lambda: DataConfig(train_split="train[:1024]"))
    teacher: TeacherConfig = field(default_factory=TeacherConfig)
    student: ModelConfig = field(default_factory=lambda: ModelConfig(width=0.5, dropout=0.0))
    train: Recipe = field(default_factory=lambda: Recipe(epochs=60, batch_size=64))
    arms: tuple[str | Arm, ...] = WAYS
    ways: Ways = field(default_factory=Ways)
    num_seeds: int = 3
    quality: QualityConfig = field(default_factory=QualityConfig)
    num_bins: int = 15
    seed: int = 0
    devices: DeviceConfig = field(default_factory=DeviceConfig)

    not_resumed = ("arms",)


def suitable_defaults(
    config: Config, workdir: Path, data: Dataset | None, make_teacher: MakeModel | None
) -> dict[str, object]:
    """The defaults that take the place of those that were tuned for the embedded sample."""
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
