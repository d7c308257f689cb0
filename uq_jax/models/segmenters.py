"""From a config to a segmentation network, and to its published weights."""

import dataclasses
import os
import re

from flax import nnx

from uq_jax.errors import InputError
from uq_jax.models.layers import Layers
from uq_jax.models.segformer import SIZES, SegFormer
from uq_jax.models.unet import UNet
from uq_jax.models.weights import load_weights
from uq_jax.settings import Settings

# From our names of SegFormer's arrays to those in the files of Hugging Face's `transformers`.
_PUBLISHED_NAMES = {
    r"^encoder\.": "segformer.encoder.",
    r"\.attention\.(?!out\.)": ".attention.self.",
    r"\.attention\.out\.": ".attention.output.dense.",
    r"\.dwconv\.": ".dwconv.dwconv.",
    r"(\.linear_c\.\d)\.": r"\1.proj.",
}


@dataclasses.dataclass
class SegmenterConfig(Settings):
    """Which segmentation network.

    Attributes:
        name: `unet` and the channels of its first level, such as `unet16`; or `segformer_tiny`,
            or `segformer_b0` to `segformer_b5`.
        decoder_width: The channels of SegFormer's decoder. 0 means the paper's.
        dtype: What convolutions and hidden layers compute in: `float32` or `bfloat16`.
    """

    name: str = "unet16"
    decoder_width: int = 0
    dtype: str = "float32"


def build_segmenter(config: SegmenterConfig, num_classes: int, rngs: nnx.Rngs) -> nnx.Module:
    """Builds a network that maps images `[B, H, W, 3]` to coarser logits `[B, h, w, num_classes]`.

    Args:
        config: Which network.
        num_classes: The number of logits for each pixel.
        rngs: For its first weights and its dropout.

    Returns:
        An NNX module, which takes images of any size.

    Example:
        >>> from flax import nnx
        >>> from uq_jax.models import SegmenterConfig, build_segmenter
        >>> model = nnx.eval_shape(lambda: build_segmenter(SegmenterConfig(), 11, nnx.Rngs(0)))
        >>> model.classifier.out_features
        11

    Reference:
        Ronneberger et al. (2015), arXiv:1505.04597; Xie et al. (2021), arXiv:2105.15203.
    """
    if config.decoder_width < 0:
        raise InputError(f"model.decoder_width={config.decoder_width} is negative. Use 0 or more.")
    layers = Layers(rngs, config.dtype, width=1, dropout_rate=0)
    if match := re.fullmatch(r"unet([1-9]\d*)", config.name):
        return UNet(layers, int(match[1]), num_classes)
    family, _, variant = config.name.partition("_")
    if family != "segformer" or variant not in SIZES:
        raise InputError(
            f"{config.name!r} is no segmentation network. Use a name like unet16, segformer_tiny, "
            "or segformer_b0 to segformer_b5."
        )
    size = SIZES[variant]
    size = dataclasses.replace(size, decoder=config.decoder_width or size.decoder)
    return SegFormer(layers, size, num_classes)


def load_segformer(
    model: nnx.Module, path: str | os.PathLike[str], *, encoder_only: bool = False
) -> None:
    """Fills a SegFormer from a safetensors file with the names of Hugging Face's `transformers`.

    Args:
        model: From `build_segmenter`. It is changed in place.
        path: The file.
        encoder_only: Ignores whatever head the file has, and leaves the model's as it is.

    Raises:
        InputError: If a tensor is missing, extra or misshapen.
    """
    if not isinstance(model, SegFormer):
        raise InputError(f"{path}: only a SegFormer takes published weights. Choose that network.")
    if encoder_only:
        load_weights(
            model.encoder,
            path,
            rename=lambda name: _published_name(f"encoder.{name}"),
            ignore=lambda name: name.startswith(("classifier.", "decode_head.")),
        )
    else:
        load_weights(model, path, rename=_published_name)


def _published_name(name: str) -> str:
    for ours, theirs in _PUBLISHED_NAMES.items():
        name = re.sub(ours, theirs, name)
    return name
