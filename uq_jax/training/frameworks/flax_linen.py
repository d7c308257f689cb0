"""A Flax Linen module. Its layers exist only while it runs, so they are reached by interception."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
from flax import linen

from uq_jax.data.dataset import Inputs
from uq_jax.training.frameworks.base import (
    SWITCHES,
    Bound,
    Framework,
    Kind,
    Mode,
    describe_layer,
    missing_switches,
)
from uq_jax.training.layer_hooks import array_name
from uq_jax.training.weights import Arrays, Weights, fill_leaves, named_leaves

_KINDS: dict[type, Kind] = {
    linen.Dense: "dense",
    linen.Conv: "conv",
    linen.Dropout: "dropout",
    linen.BatchNorm: "batch_norm",
}
_TRAINING = Mode(training=True, dropout=False, fresh_statistics=False, hooks={})


class Linen(Framework):
    def __init__(self, module: linen.Module, inputs: Inputs) -> None:
        self._module, self._inputs, self.parts = module, inputs, {}
        self._arguments = SWITCHES.keys() & inspect.signature(module.__call__).parameters.keys()
        fields = {field.name for field in dataclasses.fields(module)}
        self._fields = (SWITCHES.keys() & fields) - self._arguments
        with linen.intercept_methods(self._note_part):
            self._variables = jax.eval_shape(self._init_variables, jax.random.key(0))
        self.shapes = self.weights_from(self._variables)
        norms = [path for path, part in self.parts.items() if part.kind == "batch_norm"]
        known = {array_name(path, moment) for path in norms for moment in ("mean", "var")}
        statistics = named_leaves(self._variables.get("batch_stats"))
        self.has_unknown_statistics = bool(statistics.keys() - known)

    def init(self, key: jax.Array) -> Weights:
        return self.weights_from(self._init_variables(key))

    def build(self, weights: Weights, key: jax.Array, mode: Mode) -> Bound:
        # Dropout may stand under an `if train:`, so it takes training mode, with batch norm held.
        module, switches = self._in_mode(mode.has_dropout)
        others = [name for name in self._variables if name != "params"]

        def apply(inputs: Inputs, stats: Arrays) -> tuple[Any, Arrays]:
            variables = self._variables_from(Weights(weights.params, stats))
            with linen.intercept_methods(functools.partial(self._run_layer, mode)):
                logits, changed = module.apply(
                    variables, inputs, **switches, rngs=_streams(key), mutable=others
                )
            return logits, self.weights_from({"params": {}, **changed}).stats

        return Bound(apply, weights.stats)

    def weights_from(self, trained: Mapping[str, Any]) -> Weights:
        others = dict(trained) if "params" in trained else {"params": trained}
        params, statistics = others.pop("params"), others.pop("batch_stats", {})
        return Weights(named_leaves(params), named_leaves(statistics) | named_leaves(others))

    def _variables_from(self, weights: Weights) -> dict[str, Any]:
        like = dict(self._variables)
        own = {"params": weights.params, "batch_stats": weights.stats}
        variables = {name: fill_leaves(like.pop(name), own[name]) for name in own if name in like}
        return variables | fill_leaves(like, weights.stats)

    def _init_variables(self, key: jax.Array) -> Mapping[str, Any]:
        module, switches = self._in_mode(training=True)
        inputs = jax.tree.map(jax.numpy.ones_like, self._inputs)
        with linen.intercept_methods(functools.partial(self._run_layer, _TRAINING)):
            return module.init(_streams(key), inputs, **switches)

    def _in_mode(self, training: bool) -> tuple[linen.Module, dict[str, Any]]:
        fields, arguments = (
            {name: SWITCHES[name] == training for name in names}
            for names in (self._fields, self._arguments)
        )
        return dataclasses.replace(self._module, **fields), arguments

    def _note_part(self, call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if context.method_name == "__call__" and (part := describe_layer(context.module, _KINDS)):
            self.parts[".".join(context.module.path)] = part
        return call(*args, **kwargs)

    def _run_layer(
        self, mode: Mode, call: Callable[..., Any], args: Any, kwargs: Any, context: Any
    ) -> Any:
        layer = context.module
        if context.method_name != "__call__":
            return call(*args, **kwargs)
        # A module with no switch has its layers set, as `train()` and `eval()` do in NNX.
        has_switch = bool(self._arguments or self._fields)
        if isinstance(layer, linen.BatchNorm):
            if mode.fresh_statistics:
                object.__setattr__(layer, "momentum", 0.0)
            if ".".join(layer.path) in mode.held:
                args, kwargs = _switch(layer, args, kwargs, use_running_average=True)
            elif not has_switch or (mode.dropout and not mode.training):
                args, kwargs = _switch(layer, args, kwargs, use_running_average=not mode.training)
        elif isinstance(layer, linen.Dropout) and not has_switch:
            args, kwargs = _switch(layer, args, kwargs, deterministic=not mode.has_dropout)
        elif isinstance(layer, linen.MultiHeadDotProductAttention) and not has_switch:
            # Its further positional arguments are inputs.
            kwargs = _switch(layer, (), kwargs, deterministic=not mode.has_dropout)[1]
        elif not has_switch:
            missing = missing_switches(type(layer).__call__, args, kwargs, mode.has_dropout)
            for name, value in missing.items():
                kwargs = _switch(layer, (), kwargs, **{name: value})[1]
        outputs = call(*args, **kwargs)
        if hook := mode.hooks.get(".".join(layer.path)):
            return hook(args[0] if args else kwargs["inputs"], outputs)
        return outputs


def _switch(layer: linen.Module, args: Any, kwargs: Any, **setting: bool) -> tuple[Any, Any]:
    """Overrides a layer's mode, which is a field, its second argument or a keyword."""
    (name,) = setting
    # The layer is a copy that lives for one pass of the model.
    object.__setattr__(layer, name, None)
    if len(args) > 1:
        return (args[0], setting[name], *args[2:]), kwargs
    return args, {**kwargs, **setting}


def _streams(key: jax.Array) -> dict[str, jax.Array]:
    """Linen takes a stream of any other name from `params`."""
    return {"params": key, "dropout": jax.random.fold_in(key, 1)}
