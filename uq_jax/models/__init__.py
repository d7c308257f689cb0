"""Flax NNX networks, one family to a file."""

from uq_jax.models.catalogue import ModelConfig, build
from uq_jax.models.pretrained import Pretrained, load_pretrained
from uq_jax.models.weights import load_weights

__all__ = ["ModelConfig", "Pretrained", "build", "load_pretrained", "load_weights"]
