"""A pair of functions `init` and `apply`, which Haiku makes and Equinox needs few lines for."""

from collections.abc import Callable
from typing import Any

import jax

from uq_jax.data.dataset import Inputs
from uq_jax.errors import InputError
from uq_jax.training.frameworks.base import Bound, Framework, Mode
from uq_jax.training.weights import Arrays, Weights, fill_leaves, named_leaves

# (key, inputs) -> (params, state)
Init = Callable[[jax.Array, Inputs], tuple[Any, Any]]
# (params, state, key, inputs, training) -> (logits, state)
Apply = Callable[[Any, Any, jax.Array, Inputs, bool], tuple[jax.Array, Any]]


class Functions(Framework):
    def __init__(self, init: Init, apply: Apply, inputs: Inputs) -> None:
        self._init, self._apply, self._inputs, self.parts = init, apply, inputs, {}
        like = jax.eval_shape(init, jax.random.key(0), inputs)
        self._params, self._state = _as_pair(like, "init(key, inputs) must return (params, state)")
        self.shapes = self.weights_from(like)
        if len(jax.tree.leaves(self.shapes)) < len(jax.tree.leaves(like)):
            raise InputError("Two arrays from init have the same dotted path. Rename one.")
        self.has_unknown_statistics = bool(self.shapes.stats)

    def init(self, key: jax.Array) -> Weights:
        return self.weights_from(self._init(key, jax.tree.map(jax.numpy.ones_like, self._inputs)))

    def build(self, weights: Weights, key: jax.Array, mode: Mode) -> Bound:
        def apply(inputs: Inputs, stats: Arrays) -> tuple[jax.Array, Arrays]:
            trees = fill_leaves(self._params, weights.params), fill_leaves(self._state, stats)
            results = self._apply(*trees, key, inputs, mode.has_dropout)
            logits, state = _as_pair(results, "apply must return (logits, state)")
            return logits, named_leaves(state)

        return Bound(apply, weights.stats)

    def weights_from(self, trained: Any) -> Weights:
        params, state = _as_pair(trained, "A trained network must be (params, state)")
        return Weights(named_leaves(params), named_leaves(state))


def _as_pair(results: Any, rule: str) -> tuple[Any, Any]:
    if not isinstance(results, tuple) or len(results) != 2:
        raise InputError(f"{rule}, not {type(results).__name__}. With no state, give {{}} for it.")
    return results
