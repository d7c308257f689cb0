"""Flax NNX networks, one family to a file."""

from uq_jax.models.catalogue import ModelConfig, build
from uq_jax.models.pretrained import load_pretrained
from uq_jax.models.segmenters import SegmenterConfig, build_segmenter, load_segformer
from uq_jax.models.weights import load_variables, load_weights

__all__ = [
    "ModelConfig",
    "SegmenterConfig",
    "build",
    "build_segmenter",
    "load_pretrained",
    "load_segformer",
    "load_variables",
    "load_weights",
]
