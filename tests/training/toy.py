"""Networks and data small enough to train in a test."""

import jax
import numpy as np
from flax import nnx

from uq_jax.data import PadCropFlip, from_arrays


class MLP(nnx.Module):
    def __init__(self, rngs, width=8):
        self.hidden = nnx.Linear(4, width, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(width, momentum=0.9, rngs=rngs)
        self.dropout = nnx.Dropout(0.2, rngs=rngs)
        self.fc = nnx.Linear(width, 3, rngs=rngs)

    def __call__(self, x):
        return self.fc(self.dropout(nnx.tanh(self.norm(self.hidden(x)))))


class CNN(nnx.Module):
    def __init__(self, rngs):
        self.conv = nnx.Conv(1, 4, (3, 3), 2, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(4, momentum=0.9, rngs=rngs)
        self.dropout = nnx.Dropout(0.2, rngs=rngs)
        self.fc = nnx.Linear(36, 3, rngs=rngs)

    def __call__(self, x):
        return self.fc(self.dropout(nnx.tanh(self.norm(self.conv(x))).reshape(len(x), -1)))


def linear(rngs):
    return nnx.Linear(4, 3, rngs=rngs)


def jitter(key, batch):
    return batch + 0.1 * jax.random.normal(key, batch.shape)


def vectors(augment=None, seed=0):
    """Three overlapping clusters. No split is a multiple of the batch sizes that tests use."""
    rng = np.random.default_rng(seed)

    def split(size):
        labels = rng.integers(3, size=size)
        return (2 * np.eye(3, 4)[labels] + rng.normal(size=(size, 4))).astype(np.float32), labels

    return from_arrays(split(100), split(61), validation=split(27), augment=augment)


def images():
    rng = np.random.default_rng(0)

    def split(size):
        labels = rng.integers(3, size=size)
        pixels = rng.integers(150, size=(size, 6, 6, 1)) + 40 * labels[:, None, None, None]
        return pixels.astype(np.uint8), labels

    return from_arrays(split(100), split(61), validation=split(27), augment=PadCropFlip(1))


def assert_same(got, want, atol=0.0):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=0, atol=atol), got, want)
