"""MLP-Mixer (Tolstikhin et al., 2021, arXiv:2105.01601). Its layers have timm's names."""

from typing import NamedTuple

import jax
from flax import nnx

from uq_jax.models.layers import Layers
from uq_jax.models.patches import MLP, Patches, layer_norm


class MixerSize(NamedTuple):
    width: int
    depth: int


SIZES = {
    "xxs": MixerSize(32, 2),
    "xs": MixerSize(64, 4),
    "s": MixerSize(512, 8),
    "b": MixerSize(768, 12),
    "l": MixerSize(1024, 24),
    "h": MixerSize(1280, 32),
}


class MixerBlock(nnx.Module):
    """An MLP across patches, then one across channels, each after layer norm, with a shortcut."""

    def __init__(self, layers: Layers, patches: int, width: int) -> None:
        self.norm1 = layer_norm(layers, width)
        self.mlp_tokens = MLP(layers, patches, max(1, width // 2))
        self.norm2 = layer_norm(layers, width)
        self.mlp_channels = MLP(layers, width, 4 * width)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = x + self.mlp_tokens(self.norm1(x).swapaxes(1, 2)).swapaxes(1, 2)
        return x + self.mlp_channels(self.norm2(x))


class Mixer(nnx.Module):
    """Patches, blocks, layer norm, average pooling and the classifier."""

    def __init__(
        self,
        layers: Layers,
        input_shape: tuple[int, ...],
        num_classes: int,
        size: MixerSize,
        patch: int,
    ) -> None:
        width = layers.scaled(size.width)
        self.stem = Patches(layers, input_shape, patch, width)
        self.blocks = nnx.List(
            MixerBlock(layers, self.stem.count, width) for _ in range(size.depth)
        )
        self.norm = layer_norm(layers, width)
        self.head = layers.classifier(width, num_classes)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.classify(self.feature_maps(x)[-1])

    def feature_maps(self, x: jax.Array) -> list[jax.Array]:
        x, maps = self.stem(x), []
        for block in self.blocks:
            maps.append(self.stem.as_map(x := block(x)))
        return maps

    def classify(self, x: jax.Array) -> jax.Array:
        return self.head(self.norm(x).mean(axis=(1, 2)))
