"""Which architectures are calibrated, does size help, and what survives when the data shifts?"""

from uq_jax.studies.shift.config import Config
from uq_jax.studies.shift.ensembles import EnsembleConfig
from uq_jax.studies.shift.networks import Candidate, Sweep
from uq_jax.studies.shift.study import run

__all__ = ["Candidate", "Config", "EnsembleConfig", "Sweep", "run"]
