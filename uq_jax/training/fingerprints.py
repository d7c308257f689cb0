"""What a work directory records of a user's network, data and functions, to notice a change."""

import hashlib
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from uq_jax.data import Dataset, Split
from uq_jax.data.dataset import ArraySplit
from uq_jax.data.sources import MAX_BYTES_IN_MEMORY
from uq_jax.store.workdir import (
    flatten,
)
from uq_jax.training.examples import abstract_batch
from uq_jax.training.network import Network
from uq_jax.training.objective import Batch
from uq_jax.training.randomness import derive_key
from uq_jax.training.recipe import Recipe
from uq_jax.training.sketches import (
    Sketch,
    sketch,
    sketch_objective,
    sketch_optimizer,
    sketch_schedule,
)
from uq_jax.training.trainer import Trainer
from uq_jax.training.trial import Trial
from uq_jax.training.weights import Weights, named_leaves

_SAMPLED_INPUTS = 256
# Of large images, fewer go through the preprocessing and the augmentation.
_SKETCHED_VALUES = 2**22
MODEL_OUTPUTS = "fingerprint.model_outputs"
_HASHED_BYTES_AT_ONCE = 2**26
_USUAL = {"loss": "cross-entropy", "augment_batch": "none", "members": "trained here"}


def with_stored_sketches(fields: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, Any]:
    """`fields`, with the stored sketches in place of those that differ only by rounding."""
    same = (
        name
        for name, value in fields.items()
        if isinstance(value, Sketch) and value.matches(stored.get(name))
    )
    return {**fields, **{name: stored[name] for name in same}}


def objective_record(trainer: Trainer) -> dict[str, Any]:
    """The user's loss and trained networks, of which more may be added later."""
    record: dict[str, Any] = dict(_USUAL)
    data, objective = trainer.data, trainer.objective
    if objective.loss or objective.augment_batch:
        rows = np.arange(trainer.batch_size) * len(data.train) // trainer.batch_size
        raw, labels = next(data.train.batches([rows])), jnp.asarray(data.train.labels[rows])
        batch = Batch(data.preprocess(raw), labels)
        record |= sketch_objective(objective, batch, data.num_classes)
    if trainer.trained:
        digests = {run.index: weights_fingerprint(run.weights()) for run in trainer.trained}
        record |= {"members": "given", "trained": digests}
    return record


def recipe_sketches(trainer: Trainer, recipe: Recipe) -> dict[str, Sketch]:
    plan, sketches = trainer.ordinary_plan(recipe), {}
    steps = plan.epochs * trainer.steps_per_epoch(plan.batch_size)
    if not isinstance(recipe.schedule, str):
        sketches["schedule"] = sketch_schedule(recipe.schedule, steps)
    if not isinstance(recipe.optimizer, str):
        params = trainer.network.shapes.params
        sketches["optimizer"] = sketch_optimizer(plan.optimizer, params, steps)
    return sketches


def outputs_record(trainer: Trainer) -> dict[str, Sketch]:
    """What notices a change in the code of a user's network, under `fingerprint`."""
    is_ours = trainer.network.framework.is_built_in
    return {} if is_ours else {"model_outputs": trainer.trial.sketch()}


def has_same_outputs(stored: Mapping[str, Any], trial: Trial) -> bool | None:
    """Whether a work directory's network computes as this one does. None if it does not say."""
    return trial.sketch().matches(stored[MODEL_OUTPUTS]) if MODEL_OUTPUTS in stored else None


def model_fingerprint(network: Network) -> str:
    """Covers the arrays' names and shapes, the dropout rates, and any shared first weights."""
    shapes = sorted((name, leaf.shape) for name, leaf in named_leaves(network.shapes).items())
    rates = sorted((path, float(part.rate)) for path, part in network.parts("dropout").items())
    start = (array.tobytes() for _, array in sorted(network.framework.start.items()))
    return _digest(itertools.chain([repr((shapes, rates)).encode()], start))


def weights_fingerprint(weights: Weights) -> str:
    return _digest(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(weights))


def data_record(data: Dataset) -> dict[str, Any]:
    """What a work directory holds fixed of the data, under `fingerprint`."""
    size = sum(leaf.size for leaf in jax.tree.leaves(abstract_batch(data, 1).inputs))
    count = min(max(_SKETCHED_VALUES // size, 8), _SAMPLED_INPUTS)
    raw = next(data.train.batches([np.arange(count) * len(data.train) // count]))
    augmented = data.augment and sketch(data.augment, derive_key(0, "sketch"), raw)
    return {
        "data": _data_digest(data),
        "inputs": {
            role: digest
            for role in ("train", "validation", "test")
            if (digest := _whole_digest(getattr(data, role)))
        },
        "preprocess": sketch(data.preprocess, raw),
        "augment": augmented or "none",
    }


def is_same_data(stored: Mapping[str, Any], data: Dataset) -> bool:
    """Whether a work directory's config was made with this data, as far as it records that."""
    own = with_stored_sketches(flatten(data_record(data), "fingerprint"), stored)
    return all(stored.get(name, value) == value for name, value in own.items())


def _data_digest(data: Dataset) -> str:
    """Covers every label, evenly spaced inputs and the augmentation's plain settings."""
    parts = [part for split in (data.train, data.validation, data.test) for part in _sample(split)]
    settings = flatten(data.augment, "augment").values()
    plain = [value if isinstance(value, int | float | None) else "" for value in settings]
    return _digest([*(part.tobytes() for part in parts), repr(plain).encode()])


def _whole_digest(split: Split) -> str | None:
    """Covers every input, unless the split is so large that it is streamed."""
    if len(split) == 0:
        return None
    example = jax.tree.leaves(next(split.batches([np.arange(1)])))
    size = len(split) * sum(leaf.nbytes for leaf in example)
    if size > MAX_BYTES_IN_MEMORY and not isinstance(split, ArraySplit):
        return None
    parts = np.array_split(
        np.arange(len(split)), min(size // _HASHED_BYTES_AT_ONCE + 1, len(split))
    )
    arrays = (leaf for inputs in split.batches(parts) for leaf in jax.tree.leaves(inputs))
    return _digest(np.asarray(array).tobytes() for array in arrays)


def split_fingerprint(split: Split) -> str:
    return _digest(part.tobytes() for part in _sample(split))


def _sample(split: Split) -> list[np.ndarray]:
    if len(split) == 0:
        return []
    rows = np.unique(np.arange(_SAMPLED_INPUTS) * len(split) // _SAMPLED_INPUTS)
    return list(map(np.asarray, jax.tree.leaves([split.labels, *split.batches([rows])])))


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]
