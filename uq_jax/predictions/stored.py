"""What `compare` has stored of a model, as `Predictions` that know how it was trained."""

import numpy as np

from uq_jax.evaluation.predictions import Predictions
from uq_jax.predictions.logits import Logits
from uq_jax.store.member_logits import StoredLogits


def as_predictions(model: StoredLogits) -> Predictions:
    members, *examples, classes = model.runs[0].shape
    return Logits.lazy(
        lambda run, member: np.asarray(model.runs[run][member]).reshape(-1, classes),
        (len(model.runs), members, np.prod(examples, dtype=int), classes),
        sampling=model.sampling,
        example_shape=examples,
        costs=model.costs,
    )
