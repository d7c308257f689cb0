"""A convolutional network small enough to train in seconds on a CPU."""

import math

import jax
from flax import nnx


class SmallCNN(nnx.Module):
    """Two strided convolutions with batch norm, a dense layer, dropout and the classifier."""

    def __init__(
        self, input_shape: tuple[int, ...], num_classes: int, *, dropout: float, rngs: nnx.Rngs
    ) -> None:
        height, width, channels = input_shape
        self.conv1 = nnx.Conv(channels, 16, (3, 3), 2, padding=1, use_bias=False, rngs=rngs)
        self.bn1 = nnx.BatchNorm(16, momentum=0.9, rngs=rngs)
        self.conv2 = nnx.Conv(16, 32, (3, 3), 2, padding=1, use_bias=False, rngs=rngs)
        self.bn2 = nnx.BatchNorm(32, momentum=0.9, rngs=rngs)
        self.hidden = nnx.Linear(math.ceil(height / 4) * math.ceil(width / 4) * 32, 128, rngs=rngs)
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        self.fc = nnx.Linear(128, num_classes, rngs=rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = nnx.relu(self.bn1(self.conv1(x)))
        x = nnx.relu(self.bn2(self.conv2(x)))
        x = nnx.relu(self.hidden(x.reshape(len(x), -1)))
        return self.fc(self.dropout(x))
