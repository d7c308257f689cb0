"""One model's examples as calibrators are fitted on them, and as their output is scored."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from uq_jax.evaluation.catalogue import BUILT_IN
from uq_jax.evaluation.examples import Examples, make_examples
from uq_jax.evaluation.metric import Metric
from uq_jax.predictions import (
    BinaryOutcomes,
    Logits,
    Predictions,
)
from uq_jax.predictions.answers import log_odds_of
from uq_jax.predictions.read import Inputs


class Sample(NamedTuple):
    """`examples` has a row for each of `logits`. `scored` has one for each of their labels."""

    kind: str
    logits: Array
    labels: np.ndarray
    examples: Examples
    scored: Examples

    @property
    def metrics(self) -> tuple[Metric, ...]:
        """The loss that chooses a calibrator, the accuracy, and the squared loss."""
        prefix = "confidence_" * (self.kind == "answers")
        accuracy = BUILT_IN["label_accuracy" if self.kind == "labels" else "accuracy"]
        return BUILT_IN[f"{prefix}nll"], accuracy, BUILT_IN[f"{prefix}brier"]

    def predictions(self, calibrated: Callable[[], np.ndarray], identity: str) -> Predictions:
        if self.kind == "classes":
            return Logits.lazy(
                lambda *_: calibrated(), (1, 1, *self.logits.shape), identity=identity
            )
        odds = log_odds_of(calibrated()) if self.kind == "answers" else calibrated()
        return BinaryOutcomes(odds.ravel(), self.labels.ravel(), identity=identity)


def sample_of(inputs: Inputs, normalised: bool) -> Sample:
    (model,), groups = inputs.models.values(), inputs.groups
    labels, zeros = inputs.labels, np.zeros(len(inputs.labels), np.int32)
    examples = make_examples(
        labels if labels.ndim == 1 else zeros, weights=inputs.weights, groups=groups
    )
    scored = examples
    if model.noun == "answers":
        labels = model.read()[:, 1].astype(np.int32)
    elif model.noun == "labels":
        rows = np.repeat(np.arange(len(labels)), labels.shape[1])
        weights = None if inputs.weights is None else inputs.weights[rows]
        units = rows if examples.groups is None else examples.groups[rows]
        scored = make_examples(zeros[rows], weights=weights, groups=units)
    return Sample(model.noun, mean_logits(model, normalised), labels, examples, scored)


def mean_logits(model: Predictions, normalised: bool) -> Array:
    if isinstance(model, Logits) and not normalised:
        return jnp.asarray(model.read(), jnp.float32)
    return model.mean_logits()
