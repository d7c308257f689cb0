"""Residual networks of He et al. (2016), arXiv:1512.03385, for CIFAR and for ImageNet.

Attributes have the names that PyTorch's ResNets use, so their weights map one to one.
"""

from collections.abc import Sequence

import jax
from flax import nnx

from uq_jax.models.layers import Layers

IMAGENET_DEPTHS = {
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
    "resnet152": (3, 8, 36, 3),
}


def _shortcut(layers: Layers, inputs: int, outputs: int, stride: int) -> nnx.List:
    if stride == 1 and inputs == outputs:
        return nnx.List()
    return nnx.List([layers.conv(inputs, outputs, 1, stride), layers.batch_norm(outputs)])


def _chain(layers: nnx.List, x: jax.Array) -> jax.Array:
    for layer in layers:
        x = layer(x)
    return x


class BasicBlock(nnx.Module):
    """Two 3×3 convolutions."""

    def __init__(self, layers: Layers, inputs: int, width: int, stride: int) -> None:
        self.outputs = width
        self.conv1, self.bn1 = layers.conv(inputs, width, 3, stride), layers.batch_norm(width)
        self.conv2 = layers.conv(width, width, 3, ends_branch=True)
        self.bn2 = layers.batch_norm(width)
        self.downsample = _shortcut(layers, inputs, width, stride)

    def __call__(self, x: jax.Array) -> jax.Array:
        y = nnx.relu(self.bn1(self.conv1(x)))
        return nnx.relu(self.bn2(self.conv2(y)) + _chain(self.downsample, x))


class Bottleneck(nnx.Module):
    """Convolutions of 1×1, 3×3 and 1×1. The 3×3 has the stride, as in torchvision."""

    def __init__(self, layers: Layers, inputs: int, width: int, stride: int) -> None:
        self.outputs = 4 * width
        self.conv1, self.bn1 = layers.conv(inputs, width, 1), layers.batch_norm(width)
        self.conv2, self.bn2 = layers.conv(width, width, 3, stride), layers.batch_norm(width)
        self.conv3 = layers.conv(width, self.outputs, 1, ends_branch=True)
        self.bn3 = layers.batch_norm(self.outputs)
        self.downsample = _shortcut(layers, inputs, self.outputs, stride)

    def __call__(self, x: jax.Array) -> jax.Array:
        y = nnx.relu(self.bn1(self.conv1(x)))
        y = nnx.relu(self.bn2(self.conv2(y)))
        return nnx.relu(self.bn3(self.conv3(y)) + _chain(self.downsample, x))


class ResNet(nnx.Module):
    """A stem, the stages `layer1`, `layer2`, ..., average pooling and the classifier.

    Args:
        depths: The number of blocks in each stage.
        large_images: Use ImageNet's design: a stem that quarters each side, and bottlenecks.
        block: Replaces the kind of block that the design has.
    """

    def __init__(
        self,
        layers: Layers,
        input_shape: tuple[int, ...],
        num_classes: int,
        depths: Sequence[int],
        *,
        large_images: bool = False,
        block: type[BasicBlock | Bottleneck] | None = None,
    ) -> None:
        block = block or (Bottleneck if large_images else BasicBlock)
        base, size, stride = (64, 7, 2) if large_images else (16, 3, 1)
        self.large_images = large_images
        self.stage_names = tuple(f"layer{stage + 1}" for stage in range(len(depths)))
        channels = layers.scaled(base)
        self.conv1 = layers.conv(input_shape[-1], channels, size, stride)
        self.bn1 = layers.batch_norm(channels)
        for stage, (name, depth) in enumerate(zip(self.stage_names, depths, strict=True)):
            blocks = []
            for index in range(depth):
                stride = 2 if stage > 0 and index == 0 else 1
                blocks.append(block(layers, channels, layers.scaled(base * 2**stage), stride))
                channels = blocks[-1].outputs
            setattr(self, name, nnx.List(blocks))
        self.dropout = layers.dropout()
        self.fc = layers.classifier(channels, num_classes)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.classify(self.feature_maps(x)[-1])

    def feature_maps(self, x: jax.Array) -> list[jax.Array]:
        x = nnx.relu(self.bn1(self.conv1(x)))
        if self.large_images:
            x = nnx.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))  # pyright: ignore[reportArgumentType]
        maps = []
        for name in self.stage_names:
            maps.append(x := _chain(getattr(self, name), x))
        return maps

    def classify(self, x: jax.Array) -> jax.Array:
        return self.fc(self.dropout(x.mean(axis=(1, 2))))
