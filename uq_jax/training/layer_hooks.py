"""Reaching inside a user's module, whose code we cannot change."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from flax import nnx

# (the layer's input, its output) -> the output to use instead
Hook = Callable[[jax.Array, jax.Array], jax.Array]
LayerCall = Callable[[jax.Array], jax.Array]
# (the layer's own call, its input) -> its output
CallHook = Callable[[LayerCall, jax.Array], jax.Array]


def hook_output(layer: nnx.Module, hook: Hook) -> None:
    """Passes every output of `layer` through `hook`. Use it on a freshly built module only."""
    hook_call(layer, lambda forward, inputs: hook(inputs, forward(inputs)))


def hook_call(layer: nnx.Module, hook: CallHook) -> None:
    """Lets `hook` make every call of `layer`. Use it on a freshly built module only."""
    if earlier := getattr(layer, "_call_hook", None):
        hook = functools.partial(_around, hook, earlier)
    else:
        object.__setattr__(layer, "__class__", _hooked(type(layer)))
    setattr(layer, "_call_hook", hook)  # noqa: B010  Only the hooked class declares it.


def inputs_of(layer: nnx.Module, model: Callable[[Any], Any], inputs: Any) -> jax.Array:
    """What `layer` is first given in `model(inputs)`. Under `jit`, the rest is not computed."""
    seen = []

    def record(given: jax.Array, outputs: jax.Array) -> jax.Array:
        seen.append(given)
        return outputs

    hook_output(layer, record)
    model(inputs)
    return seen[0]


def array_name(layer_path: str, attribute: str) -> str:
    """The name in `Weights` of a layer's array. A model that is a single layer has no path."""
    return f"{layer_path}.{attribute}" if layer_path else attribute


def _around(outer: CallHook, inner: CallHook, forward: LayerCall, inputs: jax.Array) -> jax.Array:
    return outer(functools.partial(inner, forward), inputs)


@functools.cache
def _hooked(kind: type) -> type:
    class Hooked(kind):
        _call_hook: CallHook

        def __call__(self, inputs: jax.Array, *args: Any, **kwargs: Any) -> jax.Array:
            own = super().__call__
            return self._call_hook(lambda given: own(given, *args, **kwargs), inputs)

    return Hooked
