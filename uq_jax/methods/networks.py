"""From the settings of a network to the way to build it."""

import functools

import numpy as np

from uq_jax import models
from uq_jax.data import Dataset
from uq_jax.data.inputs import is_pytree
from uq_jax.data.transforms import Standardise
from uq_jax.errors import InputError
from uq_jax.models.catalogue import pretrained_network
from uq_jax.models.pretrained import Description, describe, is_pretrained
from uq_jax.training import FineTune
from uq_jax.training.fine_tuning import pretrained_in
from uq_jax.training.network import MakeModel


def network_of(
    config: models.ModelConfig, data: Dataset, own: MakeModel | None
) -> tuple[MakeModel, str]:
    """How to build a network, and what to call it."""
    if own is not None:
        return FineTune(own, config.frozen) if config.frozen else own, "your own"
    if is_pytree(next(data.train.batches([np.arange(1)]))):
        raise InputError(f"{config.name} takes one array of images. Give a network of your own.")
    name = config.name if config.width == 1 else f"{config.name} at width {config.width:g}"
    if is_pretrained(config.name):
        if isinstance(getattr(data.preprocess, "standardise", data.preprocess), Standardise):
            raise InputError(
                f"{config.name} expects its own preprocessing of uint8 images. Give those, and set "
                f"data.pretrained={config.name}."
            )
        model = pretrained_network(config, data.input_shape, data.num_classes)
    else:
        model = functools.partial(models.build, config, data.input_shape, data.num_classes)
    return FineTune(model, config.frozen) if config.frozen else model, name


def pretrained_of(config: models.ModelConfig, make_model: MakeModel | None) -> Description | None:
    """The published network that a run fine-tunes, if any."""
    if make_model is None and is_pretrained(config.name):
        return describe(config.name, num_classes=2)
    return pretrained_in(make_model)
