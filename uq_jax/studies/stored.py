"""What `compare` has stored of a model, as `Predictions` that know how it was trained."""

from collections.abc import Mapping

import numpy as np

from uq_jax.predictions import (
    Logits,
    Predictions,
)
from uq_jax.sampling import Sampling
from uq_jax.store.member_logits import REFERENCE, TTA, Model


def as_predictions(model: Model, config: Mapping[str, object] | None = None) -> Predictions:
    """`config` is the work directory's. Without it, nothing is known of the members' training."""
    members, *examples, classes = model.runs[0].shape
    method, config = model.name.removesuffix(TTA), config or {}
    # Only a method that starts from a trained network has this setting.
    starts_from = REFERENCE if config.get(f"method.{method}.pretrain", ...) is None else method
    kind = (
        "independent" if method == REFERENCE or config.get(f"independent.{method}") else "samples"
    )
    if model.chain or model.joint:
        kind = "joint" if model.joint else "chain"
    return Logits.lazy(
        lambda run, member: np.asarray(model.runs[run][member]).reshape(-1, classes),
        (len(model.runs), members, np.prod(examples, dtype=int), classes),
        sampling=Sampling(kind, None if starts_from == model.name else starts_from),
        example_shape=examples,
        costs=model.costs,
    )
