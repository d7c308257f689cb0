"""ImageNet networks that others trained."""

import re

import jax
from flax import nnx

from uq_jax import models
from uq_jax.data import Dataset, Split
from uq_jax.errors import InputError
from uq_jax.models.pretrained import describe
from uq_jax.store.paths import local_path
from uq_jax.studies.shift.model import Predict, StudyModel
from uq_jax.training.fingerprints import weights_fingerprint
from uq_jax.training.frameworks.flax_nnx import weights_of
from uq_jax.training.network import Network
from uq_jax.training.prediction import Predictor

_BATCH_SIZE = 32


def pretrained_model(source: str, test: Split, class_names: tuple[str, ...]) -> StudyModel:
    """Reads the weights to check them, and again, later, if a prediction is missing."""
    loaded = models.load_pretrained(source)
    if loaded.num_classes != len(class_names):
        raise InputError(
            f"{source} has {loaded.num_classes} classes, but the data has {len(class_names)}. "
            "Give the data that it classifies, such as data.name=imagenet2012."
        )
    weights, description = weights_of(loaded.model), describe(source)

    def start() -> Predict:
        model, key = models.load_pretrained(source).model, jax.random.key(0)
        network, weights = Network(lambda _: nnx.clone(model)), weights_of(model)
        data = Dataset(source, test, test, test, class_names, description.preprocess, None)
        predict = Predictor(network, data, _BATCH_SIZE * jax.device_count())
        return lambda _, __, split: predict(Network.logits, weights, split, key)

    name = re.sub(r"^[\W_]+|[^\w.+-]", "_", local_path(source).resolve().name)
    parameters = sum(leaf.size for leaf in weights.params.values())
    record = {
        "weights": weights_fingerprint(weights),
        "input": repr((loaded.resize, loaded.standardise)),
    }
    return StudyModel(name, loaded.family, parameters, record, start, resize=loaded.resize)
