"""The main study: train ensembles by several methods, score every size and write the report."""

from uq_jax.studies.compare.config import Config
from uq_jax.studies.compare.grid import sweep
from uq_jax.studies.compare.presets import preset
from uq_jax.studies.compare.study import run

__all__ = ["Config", "preset", "run", "sweep"]
