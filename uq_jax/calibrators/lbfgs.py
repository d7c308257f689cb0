"""L-BFGS for the smooth float32 losses of the affine calibrators.

Optax gives the direction. Its own line searches compile the loss three times, and end every fit
with twenty evaluations that only measure rounding. This loop evaluates the loss in one place.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

_MAX_EVALUATIONS = 600
# As shares of the loss: the rise that rounding can explain, and the gain that is not worth a step.
_ROUNDING, _TOLERANCE = 3e-7, 1e-8


class _State(NamedTuple):
    params: Array
    value: Array
    gradient: Array
    memory: Any
    step: Array
    evaluations: Array


def minimise(loss: Callable[[Array], Array], start: Array) -> Array:
    """The parameters that minimise a positive `loss`, until float32 can show no further gain."""
    import optax  # Scoring alone should not pay for this import.

    lbfgs = optax.scale_by_lbfgs()

    def try_step(state: _State) -> _State:
        params = state.params + state.step
        value, gradient = jax.value_and_grad(loss)(params)
        direction, memory = lbfgs.update(gradient, state.memory, params)
        step = -jnp.asarray(direction, jnp.float32)
        taken = _State(params, value, gradient, memory, step, state.evaluations + 1)
        shortened = state._replace(step=state.step / 3, evaluations=state.evaluations + 1)
        return optax.tree.where(value <= state.value * (1 + _ROUNDING), taken, shortened)

    def goes_on(state: _State) -> Array:
        expected_gain = jnp.abs(jnp.vdot(state.gradient, state.step, precision="highest"))
        can_gain = (expected_gain > _TOLERANCE * state.value) | (state.evaluations == 0)
        return can_gain & (state.evaluations < _MAX_EVALUATIONS)

    zeros = jnp.zeros_like(start)
    state = _State(start, jnp.float32(jnp.inf), zeros, lbfgs.init(start), zeros, jnp.int32(0))
    return lax.while_loop(goes_on, try_step, state).params
