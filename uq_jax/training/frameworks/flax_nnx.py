"""A Flax NNX module, from the function that builds it."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx

from uq_jax.errors import InputError
from uq_jax.training.frameworks.base import Framework, Kind, Mode, describe_layer
from uq_jax.training.frameworks.nnx_modes import set_mode
from uq_jax.training.layer_hooks import hook_output
from uq_jax.training.weights import Arrays, Weights, fill_leaves, named_leaves

Layer = TypeVar("Layer")

_KINDS: dict[type, Kind] = {
    nnx.Linear: "dense",
    nnx.Conv: "conv",
    nnx.Dropout: "dropout",
    nnx.BatchNorm: "batch_norm",
}


class Nnx(Framework):
    def __init__(self, make_model: Callable[[nnx.Rngs], nnx.Module]) -> None:
        def checked() -> nnx.Module:
            if not isinstance(model := make_model(nnx.Rngs(0)), nnx.Module):
                raise InputError(
                    f"make_model returns {type(model).__name__}, which is no NNX module. Give a "
                    "Linen module itself, or any other network as a pair (init, apply)."
                )
            return model

        self._make_model, self.abstract = make_model, nnx.eval_shape(checked)
        self._graph, self._params, self._streams, self._stats = _split(self.abstract)
        self.shapes = Weights(named_leaves(self._params), named_leaves(self._stats))
        layers = layers_of(self.abstract, nnx.Module)
        parts = {path: describe_layer(layer, _KINDS) for path, layer in layers.items()}
        self.parts = {path: part for path, part in parts.items() if part is not None}
        own = [layer for layer in layers.values() if not _comes_from(layer, "flax.", "uq_jax.")]
        self.is_built_in = _comes_from(self.abstract, "uq_jax.") and not own
        self.has_unknown_statistics = any(
            isinstance(value, nnx.BatchStat)
            for layer in own
            if not isinstance(layer, nnx.BatchNorm)
            for value in vars(layer).values()
        )

    def init(self, key: jax.Array) -> Weights:
        return weights_of(self._make_model(nnx.Rngs(key)))

    def build(self, weights: Weights, key: jax.Array, mode: Mode) -> nnx.Module:
        streams, structure = jax.tree.flatten(self._streams)
        streams = [_restart(stream, key, index) for index, stream in enumerate(streams)]
        model = nnx.merge(
            self._graph,
            fill_leaves(self._params, weights.params),
            jax.tree.unflatten(structure, streams),
            # A layer would update a NumPy array in place, and so change the caller's weights.
            jax.tree.map(jnp.asarray, fill_leaves(self._stats, weights.stats)),
            copy=True,
        )
        set_mode(model, mode)
        for path, layer in layers_of(model, nnx.Module).items():
            if mode.fresh_statistics and isinstance(layer, nnx.BatchNorm):
                layer.momentum = 0.0
            if path in mode.hooks:
                hook_output(layer, mode.hooks[path])
        return model

    def weights_from(self, trained: Any) -> Weights:
        if isinstance(trained, nnx.Module):
            return weights_of(trained)
        # A state, or the plain dictionary that a checkpoint gives back, may hold random streams.
        arrays, streams = named_leaves(trained), named_leaves(self._streams)
        stats = {name: arrays.pop(name) for name in self.shapes.stats if name in arrays}
        return Weights({name: arrays[name] for name in arrays if name not in streams}, stats)

    def stats_of(self, model: nnx.Module) -> Arrays:
        return named_leaves(_split(model)[3])


def weights_of(model: nnx.Module) -> Weights:
    _, params, _, stats = _split(model)
    return Weights(named_leaves(params), named_leaves(stats))


def layers_of(model: nnx.Module, kind: type[Layer]) -> dict[str, Layer]:
    modules = nnx.iter_modules(model)
    return {".".join(map(str, path)): layer for path, layer in modules if isinstance(layer, kind)}


def _comes_from(layer: nnx.Module, *packages: str) -> bool:
    return type(layer).__module__.startswith(packages)


def _split(model: nnx.Module) -> Any:
    return nnx.split(model, nnx.Param, nnx.RngState, ...)


def _restart(stream: jax.ShapeDtypeStruct, key: jax.Array, index: int) -> jax.Array:
    """A stream is a key and a counter. Each key becomes a different one, each counter 0."""
    if not jnp.issubdtype(stream.dtype, jax.dtypes.prng_key):
        return jnp.zeros(stream.shape, stream.dtype)
    key = jax.random.fold_in(key, index)
    return jax.random.split(key, stream.shape) if stream.shape else key
