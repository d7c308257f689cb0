"""Image classifiers that timm or transformers saved, with their own preprocessing."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import nnx
from PIL import Image

from uq_jax.errors import InputError
from uq_jax.models import hub, sources
from uq_jax.models.layers import Layers
from uq_jax.models.weights import load_weights

_WEIGHTS = "model.safetensors"
_SUPPORTED = (
    "Use timm's resnet18, 34, 50, 101 or 152, its mixer_b16_224 or another size of it, or a "
    "ViTForImageClassification of transformers, with their usual settings."
)


@dataclasses.dataclass(frozen=True)
class Description:
    """What a pretrained network is, and what it expects.

    Attributes:
        family: `resnet`, `vit` or `mixer`.
        num_classes: The number of logits.
        image_size: The side of the square images that it takes.
        resize: Maps one image to uint8 `[image_size, image_size, 3]`, on the host.
        standardise: Maps a batch of those to the network's input. It is hashable and jittable.
    """

    family: str
    num_classes: int
    image_size: int
    resize: Callable[[Image.Image], np.ndarray]
    standardise: Callable[[Any], jax.Array]

    def preprocess(self, images: jax.Array) -> jax.Array:
        """Maps uint8 images `[B, H, W, 1 or 3]` of any one size to the network's input."""
        shape = (len(images), self.image_size, self.image_size, 3)
        return self.standardise(jax.image.resize(images.astype(np.float32), shape, "linear"))


@dataclasses.dataclass(frozen=True)
class Pretrained(Description):
    """A `Description` with its network.

    Attributes:
        model: In evaluation mode. It maps `standardise`'s output to logits `[B, num_classes]`.
    """

    model: nnx.Module


def describe(name_or_folder: str | os.PathLike[str]) -> Description:
    """Checks a model's configs as `load_pretrained` does, without fetching or reading weights."""
    source = _read(name_or_folder)
    if hub.is_folder(name_or_folder):
        hub.fetch(name_or_folder, _WEIGHTS)
    return _description(source)


def load_pretrained(name_or_folder: str | os.PathLike[str]) -> Pretrained:
    """Builds the network that a model's `config.json` describes, and fills it with its weights.

    Args:
        name_or_folder: A name on the Hugging Face hub, such as `timm/resnet50.a1_in1k` or
            `google/vit-base-patch16-224`, or a folder with the same files, which comes first.

    Returns:
        The network in evaluation mode, with the resizing and standardising that it expects.

    Raises:
        InputError: If the files cannot be had, or describe a network that is not supported.
    """
    source = _read(name_or_folder)
    shape = source.resize.size, source.resize.size, 3
    model = nnx.eval_shape(
        lambda: source.make_model(Layers(nnx.Rngs(0), "float32", 1, 0), shape, source.num_classes)
    )
    load_weights(model, hub.fetch(name_or_folder, _WEIGHTS), rename=source.rename)
    model.eval()
    return Pretrained(**vars(_description(source)), model=model)


def _description(source: sources.SavedNetwork) -> Description:
    return Description(
        source.family, source.num_classes, source.resize.size, source.resize, source.standardise
    )


def _read(name: str | os.PathLike[str]) -> sources.SavedNetwork:
    def read(filename: str) -> sources.JsonConfig:
        return hub.read_json(hub.fetch(name, filename))

    config = read("config.json")
    try:
        if "architecture" in config:
            source = sources.from_timm(config)
        else:
            source = sources.from_transformers(config, lambda: read("preprocessor_config.json"))
    except InputError:
        raise
    except sources.UnsupportedError as error:
        raise InputError(f"{name} has {error}, which is not supported. {_SUPPORTED}") from None
    except KeyError as error:
        raise InputError(f"{name} has no {error} in its config.json. {_SUPPORTED}") from None
    except (TypeError, ValueError, LookupError, AttributeError, ZeroDivisionError) as error:
        raise InputError(f"{name} has a malformed setting ({error}). {_SUPPORTED}") from None
    if source.num_classes < 2:
        raise InputError(
            f"{name} has {source.num_classes} outputs. Give a classifier of 2 classes or more."
        )
    return source
