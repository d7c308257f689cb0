"""Flax NNX networks, one family to a file."""

from uq_jax.models.catalogue import ModelConfig, build

__all__ = ["ModelConfig", "build"]
