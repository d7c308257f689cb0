"""Adam on a sample of pixels, for the calibrators that are small networks."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from uq_jax.errors import InputError

BATCH_SIZE = 512

Params = dict[str, Array]


def check_budget(num_steps: int, learning_rate: float) -> None:
    if not (num_steps >= 1 and 0 < learning_rate < np.inf):
        raise InputError(
            f"num_steps and learning_rate must be positive, not {num_steps} and {learning_rate}."
        )


def descend(
    loss: Callable[..., Array],
    params: Params,
    constants: Any,
    draw: Callable[[], Sequence[np.ndarray]],
    rng: np.random.Generator,
    *,
    num_steps: int,
    learning_rate: float,
    num_rounds: int = 1,
) -> Params:
    """Minimises `loss(params, constants, *batch)`, at a rate that falls to 0 as a cosine.

    Each round takes its batches from a new sample, `draw()`. Only one is in memory at a time.
    """
    rates = learning_rate * np.cos(np.pi / 2 * np.arange(num_steps) / num_steps) ** 2
    state = params, _adam().init(params)
    for part in np.array_split(rates.astype(np.float32), min(num_rounds, num_steps)):
        sample = draw()
        # The sample is in random order, and each pass over it takes another.
        size, needed = len(sample[0]), len(part) * BATCH_SIZE
        rows = np.concatenate([rng.permutation(size) for _ in range(-(-needed // size))])
        rows = rows[:needed].reshape(-1, BATCH_SIZE)
        state = jax.block_until_ready(_steps(loss, state, constants, sample, rows, part))
        del sample
    if not all(np.isfinite(value).all() for value in state[0].values()):
        raise InputError(f"The fit diverged. Lower learning_rate from {learning_rate}.")
    return state[0]


def _adam() -> Any:
    import optax  # Scoring alone should not pay for this import.

    return optax.scale_by_adam()


@functools.partial(jax.jit, static_argnums=0)
def _steps(
    loss: Callable[..., Array], state: Any, constants: Any, sample: Any, rows: Array, rates: Array
) -> Any:
    def step(state: Any, inputs: tuple[Array, Array]) -> tuple[Any, None]:
        (params, moments), (rows, rate) = state, inputs
        grads = jax.grad(loss)(params, constants, *(array[rows] for array in sample))
        updates, moments = _adam().update(grads, moments)
        return (jax.tree.map(lambda x, dx: x - rate * dx, params, updates), moments), None

    return lax.scan(step, state, (rows, rates))[0]


def mean_and_deviation(features: Array) -> tuple[Array, Array]:
    """Of each column of `[n, F]`. One that hardly varies is not magnified."""
    values = np.asarray(features, np.float64)
    mean, deviation = values.mean(0), values.std(0)
    deviation = np.where(deviation > 1e-3, deviation, 1)
    return jax.device_put((mean.astype(np.float32), deviation.astype(np.float32)))
