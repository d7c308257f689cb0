"""SegFormer: a hierarchy of transformer stages, and a decoder of linear layers."""

import dataclasses
import itertools
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from uq_jax.models.layers import Layers
from uq_jax.models.patches import gelu, layer_norm
from uq_jax.models.resizing import resize

# The side of the squares that each stage merges into one key.
_REDUCTIONS = (8, 4, 2, 1)
_EPSILON = 1e-5
_DROP_PATH = 0.1
_SMALL_NORMAL = nnx.initializers.normal(0.02)


@dataclasses.dataclass(frozen=True)
class SegformerSize:
    """The channels, blocks and heads of the four stages, and the decoder's channels."""

    widths: tuple[int, ...]
    depths: tuple[int, ...]
    decoder: int
    heads: tuple[int, ...] = (1, 2, 5, 8)


_WIDE = (64, 128, 320, 512)
SIZES = {
    "tiny": SegformerSize((16, 32, 48, 64), (1, 1, 1, 1), 32, heads=(1, 2, 3, 4)),
    "b0": SegformerSize((32, 64, 160, 256), (2, 2, 2, 2), 256),
    "b1": SegformerSize(_WIDE, (2, 2, 2, 2), 256),
    "b2": SegformerSize(_WIDE, (3, 4, 6, 3), 768),
    "b3": SegformerSize(_WIDE, (3, 4, 18, 3), 768),
    "b4": SegformerSize(_WIDE, (3, 8, 27, 3), 768),
    "b5": SegformerSize(_WIDE, (3, 6, 40, 3), 768),
}


def _dense(layers: Layers, inputs: int, outputs: int) -> nnx.Linear:
    return nnx.Linear(
        inputs, outputs, kernel_init=_SMALL_NORMAL, dtype=layers.dtype, rngs=layers.rngs
    )


class _Attention(nnx.Module):
    def __init__(self, layers: Layers, width: int, heads: int, reduction: int) -> None:
        self.heads, self.reduction = heads, reduction
        self.query, self.key, self.value, self.out = (
            _dense(layers, width, width) for _ in range(4)
        )
        if reduction > 1:
            self.sr = layers.conv(width, width, reduction, reduction, use_bias=True, padded=False)
            self.layer_norm = layer_norm(layers, width, _EPSILON)

    def __call__(self, x: jax.Array) -> jax.Array:
        merged = x
        if self.reduction > 1:
            # A map smaller than one square would leave no key at all.
            lacking = [(0, max(self.reduction - side, 0)) for side in x.shape[1:3]]
            merged = self.layer_norm(self.sr(jnp.pad(x, [(0, 0), *lacking, (0, 0)])))
        by_head = (x.shape[0], -1, self.heads, x.shape[-1] // self.heads)
        parts = self.query(x), self.key(merged), self.value(merged)
        mixed = jax.nn.dot_product_attention(*(part.reshape(by_head) for part in parts))
        return self.out(mixed.reshape(x.shape))


class _MixMLP(nnx.Module):
    """Its depthwise convolution is all that tells the network where a token is."""

    def __init__(self, layers: Layers, width: int) -> None:
        hidden = 4 * width
        self.dense1, self.dense2 = _dense(layers, width, hidden), _dense(layers, hidden, width)
        self.dwconv = nnx.Conv(
            hidden,
            hidden,
            (3, 3),
            feature_group_count=hidden,
            kernel_init=nnx.initializers.he_normal(),
            dtype=layers.dtype,
            conv_general_dilated=_depthwise,
            rngs=layers.rngs,
        )

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.dense2(gelu(self.dwconv(self.dense1(x))))


def _depthwise(maps: jax.Array, kernel: jax.Array, *_window: Any, **_defaults: Any) -> jax.Array:
    """A 3 × 3 convolution of each channel as nine shifted products, which a CPU does quicker."""
    padded, (height, width) = jnp.pad(maps, ((0, 0), (1, 1), (1, 1), (0, 0))), maps.shape[1:3]
    terms = (
        padded[:, y : y + height, x : x + width] * kernel[y : y + 1, x : x + 1]
        for y, x in itertools.product(range(3), repeat=2)
    )
    return sum(terms, start=jnp.zeros_like(maps))


class _Block(nnx.Module):
    def __init__(self, layers: Layers, width: int, heads: int, reduction: int, drop: float) -> None:
        self.layer_norm_1 = layer_norm(layers, width, _EPSILON)
        self.attention = _Attention(layers, width, heads, reduction)
        self.layer_norm_2 = layer_norm(layers, width, _EPSILON)
        self.mlp = _MixMLP(layers, width)
        self.drop_path = nnx.Dropout(drop, broadcast_dims=(1, 2, 3), rngs=layers.rngs)

    def __call__(self, x: jax.Array) -> jax.Array:
        x = x + self.drop_path(self.attention(self.layer_norm_1(x)))
        return x + self.drop_path(self.mlp(self.layer_norm_2(x)))


class _Embedding(nnx.Module):
    def __init__(self, layers: Layers, inputs: int, width: int, stride: int) -> None:
        self.proj = layers.conv(inputs, width, 2 * stride - 1, stride, use_bias=True)
        self.layer_norm = layer_norm(layers, width, _EPSILON)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.layer_norm(self.proj(x))


class Encoder(nnx.Module):
    """The Mix Transformer: feature maps at 1/4, 1/8, 1/16 and 1/32 of the image's side."""

    def __init__(self, layers: Layers, size: SegformerSize) -> None:
        steps = zip(itertools.pairwise((3, *size.widths)), (4, 2, 2, 2), strict=True)
        self.patch_embeddings = nnx.List([_Embedding(layers, *io, stride) for io, stride in steps])
        drops = (_DROP_PATH * block / (sum(size.depths) - 1) for block in itertools.count())
        stages = zip(size.depths, size.widths, size.heads, _REDUCTIONS, strict=True)
        self.block = nnx.List(
            [
                nnx.List([_Block(layers, *stage, next(drops)) for _ in range(depth)])  # pyright: ignore[reportCallIssue]
                for depth, *stage in stages
            ]
        )
        self.layer_norm = nnx.List([layer_norm(layers, width, _EPSILON) for width in size.widths])

    def __call__(self, x: jax.Array) -> list[jax.Array]:
        maps = []
        for embed, blocks, norm in zip(
            self.patch_embeddings, self.block, self.layer_norm, strict=True
        ):
            x = embed(x)
            for block in blocks:
                x = block(x)
            maps.append(x := norm(x))
        return maps


class _Decoder(nnx.Module):
    def __init__(self, layers: Layers, size: SegformerSize, num_classes: int) -> None:
        self.linear_c = nnx.List([_dense(layers, width, size.decoder) for width in size.widths])
        self.linear_fuse = layers.conv(4 * size.decoder, size.decoder, 1)
        self.batch_norm = layers.batch_norm(size.decoder)
        self.dropout = nnx.Dropout(0.1, broadcast_dims=(1, 2), rngs=layers.rngs)
        self.classifier = nnx.Conv(
            size.decoder, num_classes, (1, 1), kernel_init=_SMALL_NORMAL, rngs=layers.rngs
        )

    def __call__(self, maps: list[jax.Array]) -> jax.Array:
        # Fusing commutes with upsampling, so each map is fused while it is still small.
        kernels = jnp.split(self.linear_fuse.kernel[0, 0], 4)[::-1]
        first, *others = (
            resize(project(x) @ kernel, maps[0].shape[1:3])
            for x, project, kernel in zip(maps, self.linear_c, kernels, strict=True)
        )
        return self.classifier(self.dropout(nnx.relu(self.batch_norm(sum(others, start=first)))))


class SegFormer(nnx.Module):
    """Maps images of any size to logits at a quarter of their resolution.

    Reference:
        Xie et al. (2021), arXiv:2105.15203.
    """

    def __init__(self, layers: Layers, size: SegformerSize, num_classes: int) -> None:
        self.encoder = Encoder(layers, size)
        self.decode_head = _Decoder(layers, size, num_classes)

    def __call__(self, images: jax.Array) -> jax.Array:
        return self.decode_head(self.encoder(images))
