"""A multi-label model: each label is a forecast of its own, and scores are the mean over them."""

from collections.abc import Iterator

import jax
import numpy as np
import scipy.special
from jax import Array

from uq_jax.evaluation.examples import Examples
from uq_jax.evaluation.predictions import Component, Predictions
from uq_jax.predictions.binary import BinaryOutcomes, mean_log_odds

# The members are read once for as many labels as fit in this many numbers.
_BLOCK_ELEMENTS = 2**25


class MultiLabel(Predictions, axis="l"):
    """A row holds the log-odds of each of one example's labels, of which any may be true."""

    noun = "labels"
    holds_scores = True
    lacks = BinaryOutcomes.lacks
    verdict_metrics = (
        *("cll", "nll", "brier", "label_accuracy"),
        *("refinement", "calibration_loss", "auroc", "auprc"),
    )
    curve_metrics = (*Predictions.curve_metrics, "label_accuracy")
    final_metrics = ("prevalence", "auroc", "auprc")

    @property
    def label_shape(self) -> tuple[int, ...]:
        return (*self.example_shape, self.shape.classes)

    def components(self, examples: Examples) -> Iterator[Component]:
        runs, members, size, count = self.shape
        width = max(_BLOCK_ELEMENTS // (runs * members * size), 1)
        for first in range(0, count, width):
            block = np.stack([np.array(x[:, first : first + width]) for x in self.each_member()])
            for label, odds in enumerate(np.moveaxis(block, -1, 0), first):
                own = examples.of_label(label)
                forecasts = BinaryOutcomes(
                    odds.reshape(runs, members, size), own.task.labels, sampling=self.sampling
                )
                name = examples.class_names[label] if examples.class_names else str(label)
                yield Component({"label": name}, forecasts.with_costs(self.costs), own)

    def mean_logits(self, run: int = 0) -> Array:
        members = [self.read(run, member) for member in range(self.shape.members)]
        return jax.jit(mean_log_odds)(np.stack(members, dtype=np.float32))

    @staticmethod
    def to_probabilities(rows: np.ndarray) -> np.ndarray:
        return scipy.special.expit(rows.astype(np.float32))

    @staticmethod
    def convert_probabilities(probs: np.ndarray) -> np.ndarray:
        return scipy.special.logit(probs.astype(np.float64)).astype(np.float32)
