"""Compares calibrators by cross-validation, saves one, and applies it to new predictions."""

from uq_jax.studies.calibrate.study import Config, run

__all__ = ["Config", "run"]
