"""From a config to a network."""

import dataclasses

from flax import nnx

from uq_jax.models.small_cnn import SmallCNN


@dataclasses.dataclass
class ModelConfig:
    """Which network, and how large."""

    name: str = "small_cnn"
    dropout: float = 0.2


def build(
    config: ModelConfig, input_shape: tuple[int, ...], num_classes: int, rngs: nnx.Rngs
) -> nnx.Module:
    """Builds the network, which maps a batch `[B, *input_shape]` to float32 logits `[B, C]`."""
    return SmallCNN(input_shape, num_classes, dropout=config.dropout, rngs=rngs)
