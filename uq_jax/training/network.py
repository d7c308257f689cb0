"""A user's network as pure functions of plain dictionaries of arrays."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, Self, cast

import jax
import numpy as np
from flax import linen, nnx

from uq_jax.data.dataset import Inputs, describe_shapes
from uq_jax.errors import InputError, explaining
from uq_jax.models.pretrained import Pretrained
from uq_jax.training.devices import jit_once
from uq_jax.training.fine_tuning import FineTune, FineTuned, unwrapped
from uq_jax.training.frameworks.base import Framework, Kind, Mode, StandardLayer
from uq_jax.training.frameworks.flax_linen import Linen
from uq_jax.training.frameworks.flax_nnx import Layer, Nnx, layers_of
from uq_jax.training.frameworks.functions import Apply, Functions, Init
from uq_jax.training.layer_hooks import Hook
from uq_jax.training.weights import Arrays, Weights

MakeModel = (
    Callable[[nnx.Rngs], nnx.Module] | linen.Module | tuple[Init, Apply] | Pretrained | FineTune
)


class Network:
    """An architecture, apart from any weights.

    Random streams are no part of the weights. Every pass gets a key, so no mask can repeat by
    accident and none depends on what ran before.

    Args:
        make_model: A function that builds an NNX module from `rngs`, a Linen module, or a pair
            `init(key, inputs) -> (params, state)` and
            `apply(params, state, key, inputs, training) -> (logits, state)`. Or a pretrained
            network, or a `FineTune` of any of these.
        inputs: A batch as the model takes it, or its shapes. An NNX module needs none.

    Attributes:
        shapes: The `Weights`, without their values.
        init: Maps a key to random `Weights`.
        as_fine_tune: `make_model` in that form, whichever it has.
    """

    def __init__(self, make_model: MakeModel, inputs: Inputs = None) -> None:
        self.as_fine_tune = tuning = unwrapped(FineTune(make_model))
        self.framework = _framework(tuning.model, inputs)
        if tuning.frozen or tuning.new or tuning.trained is not None:
            self.framework = FineTuned(self.framework, tuning)
        self.shapes = self.framework.shapes
        self.init = self.framework.compiled_init(jax.jit)
        self._init_once = self.framework.compiled_init(jit_once)
        self._jitted: dict[Callable[..., Any], Callable[..., Any]] = {}

    @property
    def num_parameters(self) -> int:
        """How many numbers the optimiser changes."""
        return sum(leaf.size for leaf in self.shapes.params.values())

    @property
    def is_nnx(self) -> bool:
        """Whether `build` returns an NNX module, whose layers a method may replace."""
        return self.framework.abstract is not None

    @property
    def frozen(self) -> Arrays:
        """The arrays that all members share, and which `build` adds to their own."""
        return dict(self.framework.frozen)

    def holding(self, frozen: Arrays) -> Self:
        """A copy that uses these traced `frozen` arrays, which are then not compiled in."""
        framework = copy.copy(self.framework)
        framework.frozen = frozen
        return self.with_framework(framework) if frozen else self

    def with_framework(self, framework: Framework) -> Self:
        """A copy that builds its models otherwise, from the same weights."""
        network = copy.copy(self)
        network.framework, network._jitted = framework, {}
        return network

    def build(
        self,
        weights: Weights,
        key: jax.Array,
        *,
        training: bool = False,
        dropout: bool = False,
        fresh_statistics: bool = False,
        hooks: Mapping[str, Hook] | None = None,
    ) -> Any:
        """Makes a model that maps inputs to logits. An NNX module is yours to change.

        Args:
            weights: Its arrays.
            key: Sets its random streams.
            training: Whether dropout is on, and batch norm uses and gathers batch statistics.
            dropout: Turns dropout on outside training too.
            fresh_statistics: In training, batch norm stores those of the batch alone.
            hooks: By the path of a layer, `hook(its input, its output) -> another output`.

        Returns:
            A fresh model. `stats_of` reads back the statistics that its calls leave.
        """
        mode = Mode(training, dropout, fresh_statistics, hooks or {})
        return self.framework.build(weights, key, mode)

    def logits(self, weights: Weights, inputs: Inputs, key: jax.Array) -> jax.Array:
        """Predicts with dropout off and batch norm's stored statistics."""
        return self.build(weights, key)(inputs)

    def stats_of(self, model: Any) -> Arrays:
        """Reads the statistics back from a built model, as its passes left them."""
        stats = self.framework.stats_of(model)
        return {name: stats[name] for name in self.shapes.stats}

    def layers(self, kind: type[Layer], model: nnx.Module | None = None) -> dict[str, Layer]:
        """The NNX layers of one type by path: of a built `model`, or else without their arrays."""
        if self.framework.abstract is None:
            return {}
        return layers_of(self.framework.abstract if model is None else model, kind)

    def parts(self, kind: Kind) -> dict[str, StandardLayer]:
        """The layers "dense", "conv", "dropout" or "batch_norm" by path, in NNX or in Linen."""
        return {path: part for path, part in self.framework.parts.items() if part.kind == kind}

    def checked_weights(self, trained: Any, name: str) -> Weights:
        """`Weights` on the host, from a trained network that errors call `name`."""
        with explaining(f"{name} is not a trained network of this model's library"):
            weights = trained
            if not isinstance(trained, Weights):
                weights = self.framework.weights_from(trained)
            want, got = (
                {path: np.shape(array) for arrays in each for path, array in arrays.items()}
                for each in (self.shapes, weights)
            )
        if wrong := [path for path in want | got if want.get(path) != got.get(path)]:
            has, needs = (shapes.get(wrong[0], "absent") for shapes in (got, want))
            raise InputError(
                f"{wrong[0]} is {has} in {name}, but {needs} in the model. "
                "Give all of a network's parameters and statistics, and the model that has them."
            )
        weights = jax.tree.map(lambda like, own: np.array(own, like.dtype), self.shapes, weights)
        if not all(np.isfinite(array).all() for array in weights.params.values()):
            raise InputError(f"{name} holds NaN or infinity. Leave it out.")
        return weights


def random_weights(network: Network, key: jax.Array) -> Weights:
    """`network.init(key)` outside any trace, where it is far quicker to compile."""
    return network._init_once(key)


def jit_for_network(*static: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`jax.jit` for `function(network, ...)`, whose further `static` arguments are counted from 0.

    The network keeps the compiled function. As a static argument it would live for ever, with
    whatever its `make_model` refers to.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(network: Network, *arguments: Any) -> Any:
            if function not in network._jitted:

                @functools.wraps(function)
                def bound(frozen: Arrays, *arguments: Any) -> Any:
                    return function(network.holding(frozen), *arguments)

                positions = [position + 1 for position in static]
                network._jitted[function] = jax.jit(bound, static_argnums=positions)
            return network._jitted[function](network.frozen, *arguments)

        return call

    return decorate


def _framework(make_model: Any, inputs: Inputs) -> Framework:
    if isinstance(make_model, nnx.Module):
        raise InputError("make_model is a module. Give a function: lambda rngs: Model(rngs).")
    is_linen = isinstance(make_model, linen.Module)
    if callable(make_model) and not is_linen:
        return Nnx(cast(Any, make_model))
    if not is_linen and not (isinstance(make_model, tuple) and len(make_model) == 2):
        raise InputError(
            f"make_model is {type(make_model).__name__}. Give a function that builds an NNX "
            "module from rngs, a Linen module, or a pair (init, apply)."
        )
    if inputs is None:
        raise InputError(
            "Without a batch of inputs, only an NNX module can be built. Give Network one, or make "
            "a teacher with Teacher.from_ensemble."
        )
    with explaining(f"The model fails on inputs of shape {describe_shapes(inputs)}"):
        return Linen(make_model, inputs) if is_linen else Functions(*make_model, inputs)
