"""Pre-activation residual networks, deep or wide.

He et al. (2016), arXiv:1603.05027, and Zagoruyko and Komodakis (2016), arXiv:1605.07146.
"""

import jax
import jax.numpy as jnp
from flax import nnx

from uq_jax.models.layers import Layer, Layers


def _shortcut(layers: Layers, inputs: int, outputs: int, stride: int) -> Layer:
    if stride == 1 and inputs == outputs:
        return nnx.identity
    return layers.conv(inputs, outputs, 1, stride)


class PreBottleneck(nnx.Module):
    """Convolutions of 1×1, 3×3 and 1×1, each after batch norm and ReLU."""

    def __init__(self, layers: Layers, inputs: int, width: int, stride: int) -> None:
        self.outputs = 4 * width
        self.bn1, self.conv1 = layers.batch_norm(inputs), layers.conv(inputs, width, 1)
        self.bn2, self.conv2 = layers.batch_norm(width), layers.conv(width, width, 3, stride)
        self.dropout = layers.dropout()
        self.bn3 = layers.batch_norm(width)
        self.conv3 = layers.conv(width, self.outputs, 1, ends_branch=True)
        self.shortcut = _shortcut(layers, inputs, self.outputs, stride)

    def __call__(self, x: jax.Array) -> jax.Array:
        y = self.conv1(nnx.relu(self.bn1(x)))
        y = self.dropout(self.conv2(nnx.relu(self.bn2(y))))
        return self.conv3(nnx.relu(self.bn3(y))).astype(jnp.float32) + self.shortcut(x)


class WideBlock(nnx.Module):
    """Two 3×3 convolutions, each after batch norm and ReLU, with dropout between them."""

    def __init__(self, layers: Layers, inputs: int, width: int, stride: int) -> None:
        self.outputs = width
        self.bn1, self.conv1 = layers.batch_norm(inputs), layers.conv(inputs, width, 3, stride)
        self.dropout = layers.dropout()
        self.bn2 = layers.batch_norm(width)
        self.conv2 = layers.conv(width, width, 3, ends_branch=True)
        self.shortcut = _shortcut(layers, inputs, width, stride)

    def __call__(self, x: jax.Array) -> jax.Array:
        y = self.dropout(self.conv1(nnx.relu(self.bn1(x))))
        return self.conv2(nnx.relu(self.bn2(y))).astype(jnp.float32) + self.shortcut(x)


class PreResNet(nnx.Module):
    """A stem, three stages, batch norm, average pooling and the classifier.

    Args:
        block: `PreBottleneck` or `WideBlock`.
        depth: The number of blocks in each stage.
        widen: Multiplies the stages' widths of 16, 32 and 64.
    """

    def __init__(
        self,
        layers: Layers,
        input_shape: tuple[int, ...],
        num_classes: int,
        block: type[PreBottleneck | WideBlock],
        depth: int,
        widen: int = 1,
    ) -> None:
        channels = layers.scaled(16)
        self.conv1 = layers.conv(input_shape[-1], channels, 3)
        self.blocks = nnx.List()
        for stage, width in enumerate((16, 32, 64)):
            for index in range(depth):
                stride = 2 if stage > 0 and index == 0 else 1
                self.blocks.append(block(layers, channels, layers.scaled(width * widen), stride))
                channels = self.blocks[-1].outputs
        self.bn = layers.batch_norm(channels)
        self.fc = layers.classifier(channels, num_classes)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.classify(self.feature_maps(x)[-1])

    def feature_maps(self, x: jax.Array) -> list[jax.Array]:
        x, maps = self.conv1(x), []
        for block in self.blocks:
            maps.append(x := block(x))
        depth = len(maps) // 3
        return maps[depth - 1 :: depth]

    def classify(self, x: jax.Array) -> jax.Array:
        return self.fc(nnx.relu(self.bn(x)).mean(axis=(1, 2)))
