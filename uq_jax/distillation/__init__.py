"""Teaching a student from a teacher, and measuring the knowledge that passes between them."""

from uq_jax.distillation.dirichlet import dirichlet_mutual_information, distribution_loss
from uq_jax.distillation.losses import attention_loss, hint_loss, response_loss
from uq_jax.distillation.oracle import reinforce
from uq_jax.distillation.separation import silhouette
from uq_jax.distillation.students import Distillation
from uq_jax.distillation.teacher import Teacher
from uq_jax.distillation.teaching import Teaching

__all__ = [
    "Distillation",
    "Teacher",
    "Teaching",
    "attention_loss",
    "dirichlet_mutual_information",
    "distribution_loss",
    "hint_loss",
    "reinforce",
    "response_loss",
    "silhouette",
]
