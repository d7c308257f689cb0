"""Telling whether a user's function has changed, by what it returns for fixed arguments.

Code cannot be compared, since it may read anything. Nor can its results be hashed, since another
device rounds them otherwise. So a few random projections of them are compared with a tolerance.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from uq_jax.training.devices import jit_once
from uq_jax.training.objective import Batch, Objective
from uq_jax.training.optimizers import descend
from uq_jax.training.randomness import derive_key
from uq_jax.training.weights import Arrays

_PROJECTIONS = 3
# Shares of the results' length. Each is about a hundred times the rounding: of a short function
# and of a whole network in float32. The last allows for a device that computes in half precision.
_TOLERANCE, NETWORK_TOLERANCE, LOOSE_TOLERANCE = 1e-4, 1e-3, 3e-2
_SCHEDULE_STEPS, _OPTIMIZER_STEPS = 1024, 32
# Made-up arrays repeat so few values that rounding is unlikely to flip the sign of any update.
_PERIOD = 61


class Sketch(str):
    """The length of some results and their projections, as text."""

    tolerance = _TOLERANCE

    def matches(self, stored: object) -> bool:
        try:
            own, other = (np.array(str(text).split(), float) for text in (self, stored))
        except ValueError:
            return False
        return own.shape == other.shape and np.abs(own - other).max() <= self.tolerance * own[0]


def sketch(function: Callable[..., Any], *arguments: Any) -> Sketch:
    """Of the arrays that `function(*arguments)` returns under `jit`."""
    with jax.default_matmul_precision("highest"):
        return sketch_values(jit_once(functools.partial(function))(*arguments))


def sketch_values(arrays: Any, tolerance: float = _TOLERANCE) -> Sketch:
    """Of a pytree of arrays."""
    leaves = [np.zeros(0), *jax.tree.leaves(arrays)]
    values = np.concatenate([np.asarray(leaf, np.float64).ravel() for leaf in leaves])
    values = np.nan_to_num(values, posinf=0, neginf=0)
    # Unlike Generator's, RandomState's stream is frozen across NumPy versions.
    random = np.random.RandomState(0)
    projections = [values @ random.uniform(-2, 2, len(values)) for _ in range(_PROJECTIONS)]
    result = Sketch(" ".join(f"{value:.7g}" for value in (np.linalg.norm(values), *projections)))
    result.tolerance = tolerance
    return result


def sketch_objective(objective: Objective, batch: Batch, num_classes: int) -> dict[str, Sketch]:
    """Of the user's loss and `augment_batch`, whichever there are, on real examples."""
    key, sketches = derive_key(0, "sketch"), {}

    def losses(batch: Batch) -> jax.Array:
        labels, shape = batch.labels, (*batch.labels.shape, num_classes)
        batch = objective.augmented(key, batch)
        # Sure and unsure predictions, which lean to the labels: smoothing shows only then.
        logits = jax.random.normal(key, shape) + 2 * jax.nn.one_hot(labels, num_classes)
        return jnp.stack([objective.of_logits(s * logits, batch)[0] for s in (0.3, 1, 3)])

    if objective.loss:
        sketches["loss"] = sketch(losses, batch)
    if objective.augment_batch:
        sketches["augment_batch"] = sketch(objective.augmented, key, batch)
    return sketches


def sketch_schedule(rates: optax.Schedule, steps: int) -> Sketch:
    return sketch(jax.vmap(rates), _spread(steps, _SCHEDULE_STEPS))


def sketch_optimizer(optimizer: optax.GradientTransformation, like: Arrays, steps: int) -> Sketch:
    """Of its updates at steps across the whole training, for made-up gradients."""

    def filled(pattern: jax.Array) -> Arrays:
        return {name: jnp.resize(pattern, x.shape).astype(x.dtype) for name, x in like.items()}

    def updates(start: jax.Array, gradients: jax.Array, counts: jax.Array) -> Arrays:
        params = filled(start)

        def advance(state: Any, step: tuple[jax.Array, jax.Array]) -> tuple[Any, Arrays]:
            grads, count = filled(step[0]), step[1]
            # Schedules inside the optimiser read its own counters.
            if optax.tree.get_all_with_path(state, "count"):
                state = optax.tree.set(state, count=count)

            def loss_of(moved: Arrays) -> Any:
                change = optax.tree.sub(moved, params)
                return optax.tree.vdot(change, optax.tree.add(grads, change))

            arguments = derive_key(0, "sketch"), loss_of, (jnp.float32(0), grads)
            changes, state = descend(optimizer, state, params, *arguments)
            return state, {name: change.ravel()[:_PERIOD] for name, change in changes.items()}

        return jax.lax.scan(advance, optimizer.init(params), (gradients, counts))[1]

    start, *gradients = np.random.RandomState(0).normal(size=(1 + _OPTIMIZER_STEPS, _PERIOD))
    # Large weights bring out a small decay, and large gradients any clipping.
    return sketch(updates, 100 * start, 3 * np.array(gradients), _spread(steps, _OPTIMIZER_STEPS))


def _spread(steps: int, count: int) -> np.ndarray:
    return np.linspace(0, steps - 1, count).astype(np.int32)
