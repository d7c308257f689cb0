"""A U-Net small enough to train in minutes on a CPU."""

import itertools

import jax
import jax.numpy as jnp
from flax import nnx

from uq_jax.models.layers import Layers


class _Unit(nnx.Module):
    """A convolution, batch norm and ReLU."""

    def __init__(self, layers: Layers, inputs: int, outputs: int, size: int, stride: int) -> None:
        self.conv, self.bn = layers.conv(inputs, outputs, size, stride), layers.batch_norm(outputs)

    def __call__(self, x: jax.Array) -> jax.Array:
        return nnx.relu(self.bn(self.conv(x)))


class _Down(nnx.Module):
    def __init__(self, layers: Layers, inputs: int, outputs: int) -> None:
        self.halve = _Unit(layers, inputs, outputs, 3, 2)
        self.mix = _Unit(layers, outputs, outputs, 3, 1)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = self.halve(x)
        return x + self.mix(x)


class _Up(nnx.Module):
    def __init__(self, layers: Layers, inputs: int, outputs: int) -> None:
        self.narrow = layers.dense(inputs, outputs)
        self.mix = _Unit(layers, outputs, outputs, 3, 1)

    def __call__(self, x: jax.Array, skip: jax.Array) -> jax.Array:
        doubled = jnp.repeat(jnp.repeat(self.narrow(x), 2, axis=1), 2, axis=2)
        # A side of odd length was rounded up on the way down.
        return self.mix(doubled[:, : skip.shape[1], : skip.shape[2]] + skip)


class UNet(nnx.Module):
    """Maps images of any size to logits at half their resolution.

    It has four levels, at 1/2 to 1/16 of the image's side, with `channels` doubling at each.
    Unlike the original, it has no level at full resolution, strides where that pools and adds its
    skips where that concatenates them. Each of those would cost a CPU several times more.

    Reference:
        Ronneberger et al. (2015), arXiv:1505.04597.
    """

    def __init__(self, layers: Layers, channels: int, num_classes: int) -> None:
        widths = [channels * 2**level for level in range(4)]
        steps = list(itertools.pairwise(widths))
        self.stem = _Unit(layers, 3, channels, 3, 2)
        self.down = nnx.List([_Down(layers, fine, coarse) for fine, coarse in steps])
        self.up = nnx.List([_Up(layers, coarse, fine) for fine, coarse in reversed(steps)])
        self.classifier = layers.classifier(channels, num_classes)

    def __call__(self, images: jax.Array) -> jax.Array:
        x, skips = self.stem(images), []
        for down in self.down:
            skips.append(x)
            x = down(x)
        for up in self.up:
            x = up(x, skips.pop())
        return self.classifier(x)
