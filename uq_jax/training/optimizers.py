"""Optax's Muon and a user's own transformations, made fit for the loop."""

from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import optax

from uq_jax.errors import InputError
from uq_jax.training.weights import Arrays

_ADAM_SHARE_OF_MUON_RATE = 0.3


def muon(
    learning_rate: optax.ScalarOrSchedule, momentum: float, weight_decay: float
) -> optax.GradientTransformation:
    """Jordan et al. (2024), "Muon: an optimizer for hidden layers in neural networks"."""
    rates = learning_rate if callable(learning_rate) else optax.constant_schedule(learning_rate)
    as_matrix = optax.contrib.MuonDimensionNumbers(reduction_axis=(0, 1, 2), output_axis=3)
    return optax.contrib.muon(
        rates,
        ns_steps=3,
        beta=momentum,
        weight_decay=weight_decay,
        adam_learning_rate=lambda step: _ADAM_SHARE_OF_MUON_RATE * rates(step),
        adam_b2=0.99,
        muon_weight_dimension_numbers=lambda params: jax.tree.map(
            lambda array: as_matrix if array.ndim == 4 else None, params
        ),
    )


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
