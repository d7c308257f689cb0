"""The configs that timm and transformers save, read as networks and preprocessing of ours.

A setting that would change the logits, and that we do not follow, is refused.
"""

import functools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from flax import nnx
from PIL import Image

from uq_jax.models import mixer, resnet, vit
from uq_jax.models.layers import Layers
from uq_jax.models.preprocessing import PixelScaling, Resize

JsonConfig = dict[str, Any]

_TIMM_RESNETS = {
    "resnet18": (resnet.BasicBlock, (2, 2, 2, 2)),
    "resnet34": (resnet.BasicBlock, (3, 4, 6, 3)),
    **{name: (resnet.Bottleneck, depths) for name, depths in resnet.IMAGENET_DEPTHS.items()},
}
_VIT_PROCESSORS = ("ViTImageProcessor", "ViTImageProcessorFast", "ViTFeatureExtractor")
# Applied in turn, they lead from our names to those in transformers' files.
_VIT_NAMES = (
    (r"^stem\.proj", "vit.embeddings.patch_embeddings.projection"),
    (r"^(?=cls_token|position_embeddings)", "vit.embeddings."),
    (r"^norm", "vit.layernorm"),
    (r"^fc", "classifier"),
    (r"^blocks", "vit.encoder.layer"),
    (r"\.norm1", ".layernorm_before"),
    (r"\.norm2", ".layernorm_after"),
    (r"\.(?=query|key|value)", ".attention.attention."),
    (r"\.out\.", ".attention.output.dense."),
    (r"\.mlp\.fc1", ".intermediate.dense"),
    (r"\.mlp\.fc2", ".output.dense"),
)


class UnsupportedError(Exception):
    """Holds the setting, as `name=value`."""


class SavedNetwork(NamedTuple):
    family: str
    num_classes: int
    resize: Resize
    standardise: PixelScaling
    make_model: Callable[[Layers, tuple[int, ...], int], nnx.Module]
    rename: Callable[[str], str] = str


def from_timm(config: JsonConfig) -> SavedNetwork:
    # Early versions of timm wrote everything at the top level.
    name, data = config["architecture"], config.get("pretrained_cfg", config)
    if name in _TIMM_RESNETS:
        family, (block, depths) = "resnet", _TIMM_RESNETS[name]
        make_model = functools.partial(resnet.ResNet, depths=depths, large_images=True, block=block)
    elif match := re.fullmatch(r"mixer_([sbl])(16|32)_224", name):
        family, size = "mixer", mixer.SIZES[match[1]]
        make_model = functools.partial(mixer.Mixer, size=size, patch=int(match[2]))
    else:
        raise UnsupportedError(f"architecture={name!r}")
    side, share = int(data["input_size"][-1]), data["crop_pct"]
    num_classes = int((data | config)["num_classes"])
    _choice(config, "global_pool", "avg")
    # timm records arguments that only repeat the above, and rates that matter only in training.
    usual = {"in_chans": 3, "num_classes": num_classes, "global_pool": "avg"}
    for key, value in (config.get("model_args") or {}).items():
        is_usual = value in (side, [side, side]) if key == "img_size" else value == usual.get(key)
        if not is_usual and not re.fullmatch(r"\w*drop\w*_rate", key):
            raise UnsupportedError(f"model_args.{key}={value!r}")

    _choice(data, "input_size", [3, side, side])
    if not 0 < share <= 1:
        raise UnsupportedError(f"crop_pct={share}")
    keep_shape = _choice(data, "crop_mode", "center", "squash") == "center"
    resample = Image.Resampling[_choice(data, "interpolation", "bicubic", "bilinear").upper()]
    return SavedNetwork(
        family,
        num_classes,
        Resize(side, math.floor(side / share), keep_shape, resample),
        PixelScaling(_per_channel(data["mean"]), _per_channel(data["std"])),
        make_model,
    )


def from_transformers(config: JsonConfig, read_processor: Callable[[], JsonConfig]) -> SavedNetwork:
    if config["model_type"] != "vit":
        raise UnsupportedError(f"model_type={config['model_type']!r}")
    _choice(config, "architectures", ["ViTForImageClassification"])
    _choice(config, "hidden_act", "gelu")
    _choice(config, "qkv_bias", True)
    _choice(config, "num_channels", 3)
    names = "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"
    size = vit.ViTSize(*(int(config[name]) for name in names))
    side, patch = int(config["image_size"]), int(config["patch_size"])
    if side % patch:
        raise UnsupportedError(f"patch_size={patch} with image_size={side}")

    # Its class's defaults stand for whatever the file leaves out.
    processor = {"size": 224, "image_mean": 0.5, "image_std": 0.5} | read_processor()
    _choice(processor, "image_processor_type", *_VIT_PROCESSORS)
    _choice(processor, "feature_extractor_type", *_VIT_PROCESSORS)
    _choice(processor, "size", side, [side, side], {"height": side, "width": side})
    _choice(processor, "do_resize", True)
    _choice(processor, "do_center_crop", False)
    mean, deviation = processor["image_mean"], processor["image_std"]
    if not processor.get("do_normalize", True):
        mean, deviation = 0, 1
    scale = processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    epsilon = float(config["layer_norm_eps"])
    return SavedNetwork(
        "vit",
        # transformers leaves the labels out when they are its default two.
        len(config["id2label"]) if "id2label" in config else int(config.get("num_labels", 2)),
        Resize(side, side, False, Image.Resampling(_choice(processor, "resample", 2, 3))),
        PixelScaling(_per_channel(mean), _per_channel(deviation), float(scale)),
        functools.partial(vit.ViT, size=size, patch=patch, epsilon=epsilon),
        _name_in_transformers,
    )


def _choice(settings: JsonConfig, name: str, default: Any, *others: Any) -> Any:
    value = default if settings.get(name) is None else settings[name]
    if value not in (default, *others):
        raise UnsupportedError(f"{name}={value!r}")
    return value


def _per_channel(values: float | list[float]) -> tuple[float, ...]:
    red, green, blue = map(float, values if isinstance(values, list) else [values] * 3)
    return red, green, blue


def _name_in_transformers(name: str) -> str:
    for ours, theirs in _VIT_NAMES:
        name = re.sub(ours, theirs, name)
    return name
