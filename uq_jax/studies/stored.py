"""What `compare` has stored of a model, as `Predictions` that know how it was trained."""

from collections.abc import Mapping

import numpy as np

from uq_jax.evaluation.predictions import Predictions, lazy
from uq_jax.store.member_logits import REFERENCE, TTA, Model


def as_predictions(model: Model, config: Mapping[str, object] | None = None) -> Predictions:
    """`config` is the work directory's. Without it, nothing is known of the members' training."""
    members, *examples, classes = model.runs[0].shape
    method, config = model.name.removesuffix(TTA), config or {}
    # Only a method that starts from a trained network has this setting.
    starts_from = REFERENCE if config.get(f"method.{method}.pretrain", ...) is None else method
    return lazy(
        lambda run, member: np.asarray(model.runs[run][member]).reshape(-1, classes),
        (len(model.runs), members, np.prod(examples, dtype=int), classes),
        chain=model.chain,
        joint=model.joint,
        independent=method == REFERENCE or bool(config.get(f"independent.{method}")),
        starts_from=None if starts_from == model.name else starts_from,
        _example_shape=tuple(examples),
        _costs=model.costs,
    )
