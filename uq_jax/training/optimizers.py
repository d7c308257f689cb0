"""A user's Optax transformation, made fit for the loop."""

from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import optax

from uq_jax.errors import InputError
from uq_jax.training.weights import Arrays


class OwnOptimizer(optax.GradientTransformationExtraArgs):
    """One whose state is plain arrays, and which is shown the loss, as a line search must be."""


def adopt(optimizer: Any) -> OwnOptimizer:
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise InputError(
            f"optimizer(rate) returns {type(optimizer).__name__}. "
            "Return an Optax transformation, as optax.lion does."
        )
    # `MultiSteps` passes further arguments on, though its type does not say so.
    is_wrapper = isinstance(optimizer, optax.MultiSteps)
    inner: Any = optimizer if is_wrapper else optax.with_extra_args_support(optimizer)

    # Random keys in a state, as in `optax.add_noise`'s, are no arrays that NumPy could store.
    def as_data(state: Any) -> Any:
        return jax.tree.map(lambda x: jax.random.key_data(x) if _is_key(x) else x, state)

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        def as_made(like: Any, leaf: Any) -> Any:
            return jax.random.wrap_key_data(leaf, dtype=like.dtype) if _is_key(like) else leaf

        state = jax.tree.map(as_made, jax.eval_shape(inner.init, params), state)
        try:
            updates, state = inner.update(updates, state, params, **extra)
        except TypeError:
            # Some declare that they take further arguments and then do not, as `contrib.sam` does.
            updates, state = inner.update(updates, state, params)
        return updates, as_data(state)

    return OwnOptimizer(lambda params: as_data(inner.init(params)), update)


def descend(
    optimizer: optax.GradientTransformation,
    state: Any,
    params: Arrays,
    key: jax.Array,
    loss_of: Callable[[Arrays], jax.Array],
    loss_and_grads: tuple[jax.Array, Arrays],
) -> tuple[Any, Any]:
    """The updates of one step, and the optimiser's next state."""
    (loss, grads), extra = loss_and_grads, {"key": key}
    if isinstance(optimizer, OwnOptimizer):
        # A line search refuses any argument that it does not know, such as the key.
        extra = {"value": loss, "grad": grads, "value_fn": loss_of}
    return optax.with_extra_args_support(optimizer).update(grads, state, params, **extra)


def params_for_evaluation(params: Arrays, state: Any) -> Arrays:
    """A group's `params`, or the averages that a schedule-free optimiser keeps for evaluation."""

    def is_schedule_free(node: Any) -> bool:
        return isinstance(node, optax.contrib.ScheduleFreeState)

    for node in filter(is_schedule_free, jax.tree.leaves(state, is_leaf=is_schedule_free)):
        return cast(Arrays, jax.vmap(optax.contrib.schedule_free_eval_params)(node, params))
    return params


def _is_key(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
