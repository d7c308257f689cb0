"""Several runs in one table and figure."""

from uq_jax.studies.merge.study import run

__all__ = ["run"]
