"""Teaches students in several ways, and compares them over paired seeds."""

from uq_jax.distillation.quality import QualityConfig
from uq_jax.studies.distill.arms import Arm, Ways
from uq_jax.studies.distill.config import Config
from uq_jax.studies.distill.study import run
from uq_jax.studies.distill.teachers import TeacherConfig

__all__ = ["Arm", "Config", "QualityConfig", "TeacherConfig", "Ways", "run"]
