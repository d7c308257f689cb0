"""A network's scores on the validation set while it trains, and its best weights so far."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from uq_jax.data import Dataset, Split
from uq_jax.data.dataset import IGNORED
from uq_jax.data.views import spaced
from uq_jax.evaluation.compilation import quick_jit
from uq_jax.evaluation.curve import ensemble_curve
from uq_jax.evaluation.plan import FLOOR
from uq_jax.training.weights import Arrays, Weights

SCORES = ("accuracy", "nll", "cll", "ece")
# Predicting an example costs about a third of training on it, so this adds about a twelfth.
_SHARE_OF_TRAINING_SET = 0.25
_FEWEST_EXAMPLES, _MOST_LOGITS = 256, 2**24
# Up to here, optimising the compiled scores takes longer than it saves.
_FEW_LOGITS = 10_000


class Best(NamedTuple):
    """The weights of the epoch with the best validation CLL so far."""

    weights: Weights
    cll: jax.Array | np.ndarray


@dataclasses.dataclass(frozen=True)
class Validator:
    """Scores the members of a group. `predict` gives one member's logits for a split."""

    predict: Callable[[Weights, Split], np.ndarray]
    split: Split

    def __call__(self, group: Weights, count: int) -> Arrays:
        """Each of `SCORES` for the first `count` members."""
        rows = []
        for member in range(count):
            weights = jax.tree.map(lambda leaf, member=member: leaf[member], group)
            logits = self.predict(weights, self.split)
            score = quick_jit(_scores, optimised=logits.size > _FEW_LOGITS)
            rows.append(score(logits, self.split.labels))
        return jax.tree.map(lambda *scores: np.concatenate(scores), *jax.device_get(rows))


def _scores(logits: jax.Array, labels: jax.Array) -> Arrays:
    labelled = labels != IGNORED
    return ensemble_curve(logits[None], labels, metrics=SCORES, floor=FLOOR, where=labelled)


def can_validate(data: Dataset) -> bool:
    """CLL needs two halves of examples that are not trained on."""
    return len(data.validation) > 1 and data.validation is not data.train


def validation_sample(data: Dataset) -> Split:
    """As much of the validation set as can be scored in each epoch at little cost."""
    count = max(int(_SHARE_OF_TRAINING_SET * len(data.train)), _FEWEST_EXAMPLES)
    logits_per_example = data.validation.labels[0].size * data.num_classes
    count = min(count, max(_MOST_LOGITS // logits_per_example, 2))
    return data.validation if count >= len(data.validation) else spaced(data.validation, count)


def better_of(best: Best, group: Weights, cll: np.ndarray) -> Best:
    """For each member, its present weights unless those so far have a higher CLL."""
    now = Best(group, np.where(np.isnan(cll), -np.inf, cll).astype(np.float32))
    is_better = now.cll >= best.cll
    return jax.tree.map(lambda new, old: np.where(is_better, new.T, old.T).T, now, best)
