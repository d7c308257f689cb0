"""Image classifiers that timm or transformers saved, with their own preprocessing."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from flax import nnx

from uq_jax.errors import InputError, require_counts
from uq_jax.models import hub, sources
from uq_jax.models.layers import Layers
from uq_jax.models.preprocessing import Resize
from uq_jax.models.weights import load_weights

# The last layer of every family.
HEAD = "fc"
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
    resize: Resize
    standardise: Callable[[Any], jax.Array]

    def preprocess(self, images: jax.Array) -> jax.Array:
        """Maps uint8 images `[B, H, W, 1 or 3]` of any one size to the network's input."""
        shape = (images.shape[0], self.image_size, self.image_size, 3)
        return self.standardise(jax.image.resize(images.astype(np.float32), shape, "linear"))

    def with_image_size(self, size: int) -> Self:
        """The same ResNet for images of another size, of which `resize` keeps the same part."""
        require_counts(image_size=size)
        if size != self.image_size and self.family != "resnet":
            raise InputError(
                f"This {self.family} takes only images of side {self.image_size}. "
                f"Set image_size to that, not {size}."
            )
        scaled = self.resize.scaled * size // self.image_size
        resize = dataclasses.replace(self.resize, size=size, scaled=scaled)
        return dataclasses.replace(self, image_size=size, resize=resize)


@dataclasses.dataclass(frozen=True)
class Pretrained(Description):
    """A `Description` with its network. Give it to `train_ensemble` to fine-tune it.

    Attributes:
        model: In evaluation mode. It maps `standardise`'s output to logits `[B, num_classes]`.
        make_model: Builds the same architecture with random weights.
        has_new_head: Whether the last layer is untrained, so that each member draws its own.
    """

    model: nnx.Module
    make_model: Callable[[nnx.Rngs], nnx.Module]
    has_new_head: bool = False


def is_pretrained(name: str) -> bool:
    """Whether a `model.name` means a model on the hub or in a folder."""
    return "/" in name or Path(name, _WEIGHTS).is_file()


def describe(name_or_folder: str | os.PathLike[str], num_classes: int | None = None) -> Description:
    """Checks a model's configs as `load_pretrained` does, without fetching or reading weights."""
    source = _read(name_or_folder, num_classes)
    if hub.is_folder(name_or_folder):
        hub.fetch(name_or_folder, _WEIGHTS)
    return _description(source)


def load_pretrained(
    name_or_folder: str | os.PathLike[str],
    num_classes: int | None = None,
    *,
    rngs: nnx.Rngs | None = None,
    dropout: float = 0.0,
    dtype: str = "float32",
) -> Pretrained:
    """Builds the network that a model's `config.json` describes, and fills it with its weights.

    Args:
        name_or_folder: A name on the Hugging Face hub, such as `timm/resnet50.a1_in1k` or
            `google/vit-base-patch16-224`, or a folder with the same files, which comes first.
        num_classes: Replaces the last layer by a random one with this many outputs.
        rngs: For that layer and for dropout. The default has the seed 0.
        dropout: The rate for fine-tuning and MC dropout.
        dtype: What convolutions and hidden layers compute in: `float32` or `bfloat16`.

    Returns:
        The network in evaluation mode, with the resizing and standardising that it expects.

    Raises:
        InputError: If the files cannot be had, or describe a network that is not supported.
    """
    source, rngs = _read(name_or_folder, num_classes), rngs or nnx.Rngs(0)
    shape = source.resize.size, source.resize.size, 3

    def make_model(rngs: nnx.Rngs) -> nnx.Module:
        return source.make_model(Layers(rngs, dtype, 1, dropout), shape, source.num_classes)

    model: Any = nnx.eval_shape(lambda: make_model(nnx.Rngs(0)))
    path, has_new_head = hub.fetch(name_or_folder, _WEIGHTS), num_classes is not None
    if has_new_head:
        inputs, model.fc = model.fc.in_features, None
        old = {source.rename(f"{HEAD}.{name}") for name in ("weight", "bias")}
        load_weights(model, path, rename=source.rename, ignore=old.__contains__)
        model.fc = Layers(rngs, dtype, 1, dropout).classifier(inputs, source.num_classes)
    else:
        load_weights(model, path, rename=source.rename)
    for _, layer in nnx.iter_modules(model):
        if isinstance(layer, nnx.Dropout):
            layer.rngs = rngs["dropout"].fork()
    model.eval()
    parts = {"model": model, "make_model": make_model, "has_new_head": has_new_head}
    return Pretrained(**vars(_description(source)), **parts)


def _description(source: sources.SavedNetwork) -> Description:
    return Description(
        source.family, source.num_classes, source.resize.size, source.resize, source.standardise
    )


def _read(name: str | os.PathLike[str], num_classes: int | None = None) -> sources.SavedNetwork:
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
    if num_classes is not None:
        if not hasattr(num_classes, "__index__") or num_classes < 2:
            raise InputError(f"num_classes={num_classes} cannot be used. Give 2 or more.")
        return source._replace(num_classes=int(num_classes))
    if source.num_classes < 2:
        raise InputError(
            f"{name} has {source.num_classes} outputs. Give a classifier of 2 classes or more."
        )
    return source
