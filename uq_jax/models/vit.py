"""The Vision Transformer of Dosovitskiy et al. (2021), arXiv:2010.11929."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from uq_jax.models.layers import Layers
from uq_jax.models.patches import MLP, Patches, layer_norm


class ViTSize(NamedTuple):
    width: int
    depth: int
    heads: int
    hidden: int


# The paper's B, L and H, and Ti and S from Touvron et al. (2021), arXiv:2012.12877.
SIZES = {
    "xxs": ViTSize(32, 2, 2, 128),
    "xs": ViTSize(64, 4, 4, 256),
    "ti": ViTSize(192, 12, 3, 768),
    "s": ViTSize(384, 12, 6, 1536),
    "b": ViTSize(768, 12, 12, 3072),
    "l": ViTSize(1024, 24, 16, 4096),
    "h": ViTSize(1280, 32, 16, 5120),
}


class ViTBlock(nnx.Module):
    """Self-attention, then an MLP, each after layer norm and beside a shortcut."""

    def __init__(self, layers: Layers, width: int, heads: int, hidden: int, epsilon: float) -> None:
        self.heads = heads
        self.norm1 = layer_norm(layers, width, epsilon)
        self.query, self.key = layers.dense(width, width), layers.dense(width, width)
        self.value, self.out = layers.dense(width, width), layers.dense(width, width)
        self.dropout = layers.dropout()
        self.norm2 = layer_norm(layers, width, epsilon)
        self.mlp = MLP(layers, width, hidden)

    def __call__(self, x: jax.Array, keep: int | None = None) -> jax.Array:
        """Computes only the first `keep` tokens, which still attend to all."""
        y = self.norm1(x)
        query, key, value = (
            part.reshape(*part.shape[:2], self.heads, x.shape[-1] // self.heads).swapaxes(1, 2)
            for part in (self.query(y[:, :keep]), self.key(y), self.value(y))
        )
        scores = (query @ key.swapaxes(2, 3)).astype(jnp.float32) * key.shape[-1] ** -0.5
        x = x[:, :keep]
        y = (nnx.softmax(scores).astype(value.dtype) @ value).swapaxes(1, 2).reshape(x.shape)
        x = x + self.dropout(self.out(y))
        return x + self.mlp(self.norm2(x))


class ViT(nnx.Module):
    """Patches and a class token with learned positions, blocks, and a classifier of that token."""

    def __init__(
        self,
        layers: Layers,
        input_shape: tuple[int, ...],
        num_classes: int,
        size: ViTSize,
        patch: int,
        epsilon: float = 1e-6,
    ) -> None:
        width, hidden = size.heads * layers.scaled(size.width // size.heads), size.hidden
        self.stem = Patches(layers, input_shape, patch, width)
        self.cls_token = nnx.Param(jnp.zeros((1, 1, width)))
        noise = jax.random.normal(layers.rngs.params(), (1, 1 + self.stem.count, width))
        self.position_embeddings = nnx.Param(noise * width**-0.5)
        self.blocks = nnx.List(
            ViTBlock(layers, width, size.heads, layers.scaled(hidden), epsilon)
            for _ in range(size.depth)
        )
        self.norm = layer_norm(layers, width, epsilon)
        self.fc = layers.classifier(width, num_classes)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.classify(self.feature_maps(x)[-1])

    def feature_maps(self, x: jax.Array) -> list[jax.Array]:
        """The patches after each block. Of the last only the class token is used, as a 1×1 map."""
        token = jnp.repeat(self.cls_token[...], x.shape[0], axis=0)
        x = jnp.concatenate([token, self.stem(x)], axis=1) + self.position_embeddings[...]
        *blocks, last = self.blocks
        maps = []
        for block in blocks:
            x = block(x)
            maps.append(self.stem.as_map(x[:, 1:]))
        return [*maps, last(x, keep=1)[:, None]]

    def classify(self, x: jax.Array) -> jax.Array:
        return self.fc(self.norm(x[:, 0, 0]))
