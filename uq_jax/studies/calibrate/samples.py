"""One model's labelled examples, as calibrators are fitted on them and their output is scored."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from uq_jax.calibrators.platt import outcome_counts
from uq_jax.calibrators.scarce import class_counts, is_scarce
from uq_jax.evaluation.examples import Examples, make_examples
from uq_jax.predictions import BinaryOutcomes, Logits, Predictions
from uq_jax.predictions.answers import log_odds_of
from uq_jax.predictions.read import Inputs

_FEW_LOGITS = 100_000


class Sample(NamedTuple):
    """A model with what a calibrator sees of it.

    Attributes:
        model: As it was read.
        logits: `[N, C]`, of its members' mean. Those of answers are of being wrong and right.
        targets: What a calibrator is to predict: the labels, or whether each answer was right.
        examples: Their weights, groups and resamples.
    """

    model: Predictions
    logits: Array
    targets: np.ndarray
    examples: Examples

    @property
    def metrics(self) -> tuple[str, str, str]:
        """The loss that chooses a calibrator, the accuracy, and the squared loss."""
        return _METRICS[self.model.noun]

    @property
    def is_small(self) -> bool:
        """Whether compiling the scores takes longer than running them."""
        return self.logits.size <= _FEW_LOGITS

    def with_logits(self, calibrated: Callable[[], np.ndarray], identity: str) -> Predictions:
        """Predictions of the model's kind. Cached scores spare it the call of `calibrated`."""
        if isinstance(self.model, BinaryOutcomes):
            return BinaryOutcomes(log_odds_of(calibrated()), self.targets)
        shape = (1, 1, *self.logits.shape)
        return type(self.model).lazy(lambda *_: calibrated(), shape, identity=identity)

    def counts(self) -> np.ndarray:
        """`[C]` examples of each class, or `[L, 2]` that lack and that have each label."""
        if self.targets.ndim > 1:
            return outcome_counts(self.targets, self.examples.scored)
        weights = jnp.asarray(self.examples.scored)
        return np.asarray(class_counts(self.targets, weights, self.logits.shape[1]))

    def scarce_classes(self) -> tuple[int, ...]:
        """The classes or labels with too few examples. Answers have no class to lose."""
        if isinstance(self.model, BinaryOutcomes):
            return ()
        scarce = np.asarray(is_scarce(self.counts())).reshape(self.logits.shape[1], -1)
        return tuple(np.flatnonzero(scarce.any(-1)).tolist())


_METRICS = {
    "classes": ("nll", "accuracy", "brier"),
    "labels": ("nll", "label_accuracy", "brier"),
    "answers": ("confidence_nll", "accuracy", "confidence_brier"),
}


def sample_of(inputs: Inputs, normalised: bool) -> Sample:
    (model,) = inputs.models.values()
    logits, targets = logits_of(model, normalised), inputs.labels
    if isinstance(model, BinaryOutcomes):
        targets = model.read()[:, 1].astype(np.int32)
    examples = make_examples(
        inputs.labels, weights=inputs.weights, groups=inputs.groups, class_names=inputs.class_names
    )
    return Sample(model, logits, targets, examples)


def logits_of(model: Predictions, normalised: bool) -> Array:
    """One network's logits keep their offset, which vector scaling can use, unless `normalised`."""
    if isinstance(model, Logits) and not normalised:
        return jnp.asarray(model.read(), jnp.float32)
    return model.mean_logits()
