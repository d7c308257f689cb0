"""Shallow networks that train in a few epochs, after Jordan (2024), arXiv:2404.00498.

Theirs begins by whitening 2 × 2 patches with the training set's eigenvectors. For photographs
those lie close to the cosine basis, so here that basis and a batch norm do it, for any data.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from scipy import fft

from uq_jax.models.layers import Layers
from uq_jax.models.patches import gelu

# Patterns with less variance than this are mostly noise, and are not raised to the others' scale.
_WHITENING_EPSILON = 5e-3
_FEATURE_SCALE = 0.5


class Size(NamedTuple):
    """`stages` has the widths of each stage's convolutions. The first of them is pooled."""

    patch_stride: int
    stages: tuple[tuple[int, ...], ...]
    activation: Callable[[jax.Array], jax.Array]


SIZES = {
    "airbench": Size(1, ((64, 64), (256, 256), (256, 256)), gelu),
    "airbench_small": Size(2, ((64,), (128, 128, 256)), nnx.relu),
}


class Block(nnx.Module):
    def __init__(self, layers: Layers, inputs: int, outputs: int, is_pooled: bool) -> None:
        self.conv = layers.quick_conv(inputs, outputs)
        self.bn = layers.batch_norm(outputs, use_scale=False)
        self.is_pooled = is_pooled

    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.conv(x)
        return self.bn(_max_pool(x) if self.is_pooled else x)


class Airbench(nnx.Module):
    """Whitened patches, stages of 3 × 3 convolutions, and a dense layer on the last map's mean."""

    def __init__(
        self, layers: Layers, input_shape: tuple[int, ...], num_classes: int, size: Size
    ) -> None:
        self.patch_stride, self.activation = size.patch_stride, size.activation
        patterns = 4 * input_shape[-1]
        # With nothing to train before it, the first convolution needs no gradient of its inputs.
        self.whiten = layers.batch_norm(
            patterns, use_scale=False, use_bias=False, epsilon=_WHITENING_EPSILON
        )
        self.stages, channels = nnx.List(), 2 * patterns
        for widths in size.stages:
            self.stages.append(stage := nnx.List())
            for index, width in enumerate(map(layers.scaled, widths)):
                stage.append(Block(layers, channels, width, is_pooled=index == 0))
                channels = width
        self.dropout = layers.dropout()
        self.fc = layers.classifier(channels, num_classes)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.classify(self.feature_maps(x)[-1])

    def feature_maps(self, x: jax.Array) -> list[jax.Array]:
        x = self.whiten(_patches(x, self.patch_stride) @ _cosine_basis(x.shape[-1]))
        # Both signs, so that the activation loses nothing.
        x, maps = self.activation(jnp.concatenate([x, -x], axis=-1)), []
        for stage in self.stages:
            for block in stage:
                x = self.activation(block(x))
            maps.append(x)
        return maps

    def classify(self, x: jax.Array) -> jax.Array:
        return self.fc(self.dropout(_FEATURE_SCALE * x.mean(axis=(1, 2))))


def _patches(images: jax.Array, stride: int) -> jax.Array:
    """Each 2 × 2 patch as a pixel with four times the channels."""
    if stride == 2:
        windows = _windows(images).swapaxes(2, 3)
        return windows.reshape(*windows.shape[:3], -1)
    corners = images[:, :-1, :-1], images[:, :-1, 1:], images[:, 1:, :-1], images[:, 1:, 1:]
    return jnp.concatenate(corners, axis=-1)


def _cosine_basis(channels: int) -> np.ndarray:
    """Orthonormal patterns over a patch's rows, columns and channels, one in each column."""
    spatial, colour = (
        np.asarray(fft.dct(np.eye(size), norm="ortho"), np.float32) for size in (2, channels)
    )
    return np.kron(np.kron(spatial, spatial), colour)


def _windows(x: jax.Array) -> jax.Array:
    """`[B, H/2, 2, W/2, 2, C]`. An odd side loses its last line."""
    batch, height, width, channels = x.shape
    even = x[:, : height // 2 * 2, : width // 2 * 2]
    return even.reshape(batch, height // 2, 2, width // 2, 2, channels)


def _max_pool(x: jax.Array) -> jax.Array:
    # A CPU differentiates this far quicker than `reduce_window`.
    return _windows(x).max(axis=(2, 4)) if min(x.shape[1:3]) > 1 else x
