"""What a user brought is tried once, so that a mistake in it shows before any training."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from absl import logging

from uq_jax.data.alignment import moves_positions
from uq_jax.data.dataset import IGNORED, Dataset, Inputs, describe_shapes
from uq_jax.errors import InputError, explaining
from uq_jax.training.devices import jit_once
from uq_jax.training.examples import abstract_batch
from uq_jax.training.fingerprints import weights_fingerprint
from uq_jax.training.objective import Batch
from uq_jax.training.optimizers import descend
from uq_jax.training.randomness import as_key, key_data
from uq_jax.training.recipe import Recipe
from uq_jax.training.trainer import Trainer
from uq_jax.training.weights import Arrays, Weights


def check_network(trainer: Trainer) -> None:
    """Refuses a model, a loss or an optimiser that does not suit the data or the others."""
    (inputs, labels), classes = trainer.example_batch, trainer.data.num_classes
    shape, needed = logits_shape(trainer), (*labels.shape, classes)
    if shape != needed:
        cure = "Change its last layer, or list every class in from_arrays(class_names=)."
        if shape == labels.shape:
            cure = "If the labels are one-hot, give their argmax."
        elif shape[:-1] != labels.shape:
            cure = "Return one row of logits for each label, with the classes last."
        raise InputError(
            f"The model maps inputs {describe_shapes(inputs)} to {shape}, but labels "
            f"{labels.shape} of {classes} classes need logits {needed}. {cure}"
        )
    check_behaviour(trainer, labels.shape[1:])
    _check_trained_differ(trainer)
    if trainer.objective.loss or trainer.objective.augment_batch:
        _check_objective(trainer)
    if trainer.objective.loss and labels.ndim > 1:
        _check_loss_is_masked(trainer)
    check_recipe(trainer, trainer.recipe)


def check_behaviour(trainer: Trainer, label_shape: tuple[int, ...]) -> None:
    """Refuses a model or an augmentation whose predictions would be scored wrongly."""
    if label_shape and trainer.data.augment is not None:
        _check_augmentation_in_place(trainer.data, label_shape)
    if trainer.network.framework.is_built_in:
        return
    with explaining("model(inputs) fails on a few examples"):
        is_random, is_mixed = trainer.trial.depends_on_key(), trainer.trial.depends_on_batch()
    cure = "Let it follow an argument train or training, which is False for predictions."
    if is_random:
        raise InputError(
            "In evaluation mode, the model's output depends on the random key. Its dropout or "
            f"noise stays on. {cure}"
        )
    if is_mixed:
        raise InputError(
            "In evaluation mode, the model's output for an example depends on the rest of its "
            f"batch. A layer or the preprocessing uses the batch's statistics. {cure}"
        )


def logits_shape(trainer: Trainer) -> tuple[int, ...]:
    """For `trainer.example_batch`."""
    network, inputs = trainer.network, trainer.example_batch.inputs
    with explaining(f"model(inputs) fails on inputs of shape {describe_shapes(inputs)}"):
        logits = jax.eval_shape(network.logits, network.shapes, inputs, jax.random.key(0))
    if not isinstance(logits, jax.ShapeDtypeStruct):
        raise InputError(f"The model returns {type(logits).__name__}. Return the logits alone.")
    return logits.shape


def check_recipe(trainer: Trainer, recipe: Recipe, prefix: str = "train.") -> None:
    recipe.check(prefix)
    if isinstance(recipe.optimizer, str) and isinstance(recipe.schedule, str):
        return

    def step(params: Arrays) -> Any:
        optimizer, loss = trainer.ordinary_plan(recipe).optimizer, jnp.float32(0)
        state, key = optimizer.init(params), jax.random.key(0)
        return descend(optimizer, state, params, key, lambda _: loss, (loss, params))

    with explaining(f"{prefix}optimizer or schedule fails on a flat dictionary of parameters"):
        jax.eval_shape(step, trainer.network.shapes.params)


def _check_augmentation_in_place(data: Dataset, label_shape: tuple[int, ...]) -> None:
    assert data.augment is not None
    own = data.augment
    compiled = jit_once(lambda key, raw: own(as_key(key), raw))
    raw = next(data.train.batches([np.arange(4) * len(data.train) // 4]))
    with explaining(f"augment(key, batch) fails on a batch {describe_shapes(raw)}"):
        moves = moves_positions(lambda n, x: compiled(key_data(n, "trial"), x), raw, label_shape)
    if moves:
        raise InputError(
            "augment moves pixels or tokens away from their labels, and test-time augmentation "
            "would average different positions. Give one that changes values in place. To crop or "
            "mirror in training, change inputs and labels together in augment_batch."
        )


def _check_trained_differ(trainer: Trainer) -> None:
    firsts: dict[str, int] = {}
    for run in trainer.trained:
        if (first := firsts.setdefault(weights_fingerprint(run.weights()), run.index)) != run.index:
            raise InputError(
                f"trained[{run.index}] has the same weights as trained[{first}], so they are not "
                "two training runs. Give each network once."
            )


def _check_objective(trainer: Trainer) -> None:
    network, objective, key = trainer.network, trainer.objective, jax.random.key(0)
    with explaining("augment_batch(key, batch) must return a pair (inputs, labels), and fails"):
        batch = jax.eval_shape(
            objective.augmented, key, abstract_batch(trainer.data, trainer.batch_size)
        )

    def loss_of(weights: Weights, batch: Batch) -> jax.Array:
        return objective.of_logits(network.logits(weights, batch.inputs, key), batch)[0]

    with explaining(f"loss(logits, batch) fails on labels {describe_shapes(batch.labels)}"):
        loss = jax.eval_shape(loss_of, network.shapes, batch)
    if getattr(loss, "shape", None) != () or not jnp.issubdtype(loss.dtype, jnp.floating):
        kind = f"{loss.dtype}{list(loss.shape)}" if hasattr(loss, "shape") else type(loss).__name__
        raise InputError(f"loss returns {kind}. Return one float, such as the batch's mean.")


def _check_loss_is_masked(trainer: Trainer) -> None:
    """Indexing takes a label of -1 for the last class, so such a loss raises no error."""
    data, objective = trainer.data, trainer.objective
    has_ignored = (data.train.labels == IGNORED).reshape(len(data.train), -1).any(axis=1)
    if not has_ignored.any():
        return
    rows = np.full(trainer.batch_size, has_ignored.argmax())

    @jax.jit
    def gradient_where_ignored(raw: Inputs, labels: jax.Array) -> jax.Array:
        batch = objective.augmented(jax.random.key(0), Batch(data.preprocess(raw), labels))
        logits = jnp.zeros((*labels.shape, data.num_classes))
        if getattr(batch.labels, "shape", None) != labels.shape:
            return logits
        gradient = jax.grad(lambda logits: objective.of_logits(logits, batch)[0])(logits)
        return jnp.where((batch.labels == IGNORED)[..., None], gradient, 0)

    raw = next(data.train.batches([rows]))
    gradient = np.asarray(gradient_where_ignored(raw, data.train.labels[rows]))
    if np.any(gradient[..., -1] < gradient[..., :-1].min(axis=-1)):
        raise InputError(
            "loss takes the label -1 of ignored tokens or pixels for the last class. Average it "
            "with where=batch.labels >= 0."
        )
    # This may be meant, as in training on pseudo-labels.
    if gradient.any():
        logging.warning("loss learns from ignored tokens or pixels, whose label is -1.")
