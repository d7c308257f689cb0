"""Segmentation networks in the one training loop: the loss of a pixel, and crops as data."""

from typing import Any

import jax
import jax.numpy as jnp

from uq_jax.data import Dataset
from uq_jax.data.crops import Augmentation, Crops
from uq_jax.data.dataset import IGNORED
from uq_jax.data.scenes import STANDARDISE, VOID, SceneSet
from uq_jax.models.resizing import resize
from uq_jax.training import Weights
from uq_jax.training.network import Network
from uq_jax.training.objective import Batch, Objective
from uq_jax.training.weights import Arrays


def pixel_cross_entropy(
    network: Network, weights: Weights, batch: Batch, key: jax.Array
) -> tuple[jax.Array, tuple[Arrays, Arrays]]:
    """The mean negative log-likelihood of the batch's labelled pixels, or 0 if it has none.

    Classes have no weights, since a weighted loss is least at distorted probabilities.
    """
    model = network.build(weights, key, training=True)
    logits = resize(model(batch.inputs).astype(jnp.float32), batch.labels.shape[1:])
    labels = jnp.where(batch.labels == VOID, IGNORED, batch.labels.astype(jnp.int32))
    loss, scalars = Objective().of_logits(logits, Batch(batch.inputs, labels))
    return loss, (network.stats_of(model), scalars)


def as_dataset(scenes: SceneSet, side: int, augmentation: Augmentation) -> Dataset:
    """What `Trainer` needs to train on crops. Whole scenes are predicted by `predict_image`."""
    crops: Any = Crops(scenes.splits["train"], side, augmentation)
    return Dataset(scenes.name, crops, crops, crops, scenes.class_names, STANDARDISE, None)
