"""From a config to a network."""

import dataclasses
import math
import re
from typing import TypeVar

from flax import nnx

from uq_jax.errors import InputError
from uq_jax.models import airbench, mixer, vit
from uq_jax.models.layers import Layers
from uq_jax.models.lenet import LeNet
from uq_jax.models.preresnet import PreBottleneck, PreResNet, WideBlock
from uq_jax.models.pretrained import Pretrained, is_pretrained, load_pretrained
from uq_jax.models.resnet import IMAGENET_DEPTHS, ResNet
from uq_jax.models.small_cnn import SmallCNN
from uq_jax.models.vgg import VGG16
from uq_jax.settings import Settings

_Size = TypeVar("_Size")

_USUAL_DROPOUT = {"small_cnn": 0.2, "vgg16": 0.5}


@dataclasses.dataclass
class ModelConfig(Settings):
    """Which network, and how large.

    Attributes:
        name: `small_cnn`, `airbench_small`, `airbench`, `lenet`, `vgg16`, a family with its depth,
            such as `resnet20`, `resnet50`, `preresnet110` or `wrn28x10`, or one with its size and
            the side of its patches, such as `vit_b16` or `mixer_xs4`. Or a pretrained network to
            fine-tune, by its name on the Hugging Face hub, such as `timm/resnet18.a1_in1k`, or its
            folder.
        width: Multiplies the number of channels in every layer.
        dropout: The rate. None means 0.2 for `small_cnn`, 0.5 for `vgg16` and 0 for the others.
        dtype: What convolutions and hidden layers compute in: `float32` or `bfloat16`.
        batch_norm: False leaves it out of the networks that have it, and gives them biases.
        frozen: Patterns for the layers or arrays that are not trained, such as `conv1,layer[12]`.
            One that begins with `!` exempts what it matches.
    """

    name: str = "small_cnn"
    width: float = 1.0
    dropout: float | None = None
    dtype: str = "float32"
    batch_norm: bool = True
    frozen: tuple[str, ...] = ()


def build(
    config: ModelConfig, input_shape: tuple[int, ...], num_classes: int, rngs: nnx.Rngs
) -> nnx.Module:
    """Builds a network that maps images `[B, *input_shape]` to float32 logits `[B, num_classes]`.

    Args:
        config: Which network.
        input_shape: `(H, W, C)` of one image.
        num_classes: The number of logits.
        rngs: For its first weights and its dropout.

    Returns:
        An NNX module. For distillation, `model.feature_maps(images)` lists each stage's output,
        and `model.classify(last_map)` gives the logits.

    Example:
        >>> from flax import nnx
        >>> from uq_jax.models import ModelConfig, build
        >>> model = nnx.eval_shape(lambda: build(ModelConfig(), (28, 28, 1), 10, nnx.Rngs(0)))
        >>> model.fc.out_features
        10
    """
    name = config.name
    if is_pretrained(name):
        return pretrained_network(config, input_shape, num_classes, rngs).model
    _check(config, input_shape)
    dropout = _USUAL_DROPOUT.get(name, 0.0) if config.dropout is None else config.dropout
    layers = Layers(rngs, config.dtype, config.width, dropout, config.batch_norm)
    shared = layers, input_shape, num_classes
    if name == "small_cnn":
        return SmallCNN(*shared)
    if name == "lenet":
        return LeNet(*shared)
    if name == "vgg16":
        return VGG16(*shared)
    if name in airbench.SIZES:
        return airbench.Airbench(*shared, airbench.SIZES[name])
    if name in IMAGENET_DEPTHS:
        return ResNet(*shared, IMAGENET_DEPTHS[name], large_images=True)
    if match := re.fullmatch(r"resnet(\d+)", name):
        return ResNet(*shared, [_blocks_per_stage(name, int(match[1]), 6, 2)] * 3)
    if match := re.fullmatch(r"preresnet(\d+)", name):
        return PreResNet(*shared, PreBottleneck, _blocks_per_stage(name, int(match[1]), 9, 2))
    if match := re.fullmatch(r"wrn(\d+)x([1-9]\d*)", name):
        depth = _blocks_per_stage(name, int(match[1]), 6, 4)
        return PreResNet(*shared, WideBlock, depth, widen=int(match[2]))
    if name.startswith("vit"):
        return vit.ViT(*shared, *_size_and_patch(name, "vit", vit.SIZES))
    if name.startswith("mixer"):
        return mixer.Mixer(*shared, *_size_and_patch(name, "mixer", mixer.SIZES))
    raise InputError(
        f"model.name={name!r} is unknown. Use small_cnn, airbench_small, airbench, lenet, vgg16, "
        "or a name like resnet20, resnet50, preresnet110, wrn28x10, vit_b16, mixer_b16 or "
        "timm/resnet18.a1_in1k."
    )


def pretrained_network(
    config: ModelConfig,
    input_shape: tuple[int, ...],
    num_classes: int,
    rngs: nnx.Rngs | None = None,
) -> Pretrained:
    """The pretrained network that `config` names, with a new head."""
    _check(config, input_shape)
    if config.width != 1 or not config.batch_norm:
        raise InputError(f"{config.name} is pretrained. Leave out model.width and batch_norm.")
    options = {"rngs": rngs, "dropout": config.dropout or 0.0, "dtype": config.dtype}
    return load_pretrained(config.name, num_classes, **options)


def _size_and_patch(name: str, family: str, sizes: dict[str, _Size]) -> tuple[_Size, int]:
    match = re.fullmatch(rf"{family}_([a-z]+)([1-9]\d*)", name)
    if not match or match[1] not in sizes:
        raise InputError(
            f"model.name={name!r} is unknown. After {family}_, give a size ({', '.join(sizes)}) "
            f"and the side of a patch, as in {family}_b16."
        )
    return sizes[match[1]], int(match[2])


def _blocks_per_stage(name: str, depth: int, step: int, offset: int) -> int:
    blocks, remainder = divmod(depth - offset, step)
    if blocks < 1 or remainder:
        below = max(blocks, 1) * step + offset
        raise InputError(
            f"model.name={name!r} needs a depth of {step}n + {offset}. "
            f"Use {below} or {below + step}."
        )
    return blocks


def _check(config: ModelConfig, input_shape: tuple[int, ...]) -> None:
    if len(input_shape) != 3:
        raise InputError(
            f"{config.name} takes images [H, W, C], but an example has shape {input_shape}. "
            "Add a channel axis to grey images, or use a network of your own."
        )
    if not 0 < config.width < math.inf:
        raise InputError(f"model.width={config.width} is no size. Use a number above 0.")
    if config.dropout is not None and not 0 <= config.dropout < 1:
        raise InputError(f"model.dropout={config.dropout} is no rate. Use one from 0 to under 1.")
