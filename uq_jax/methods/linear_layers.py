"""The dense layers and convolutions of a user's module, and the order in which it calls them."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx

from uq_jax.data.dataset import Inputs
from uq_jax.errors import InputError
from uq_jax.training import Trainer, Weights
from uq_jax.training.layer_hooks import LayerCall, array_name, hook_call
from uq_jax.training.network import Network

_KINDS: Any = (nnx.Linear, nnx.LinearGeneral, nnx.Conv, nnx.ConvTranspose, nnx.Einsum)


class Call(NamedTuple):
    """One call of a layer in a forward pass.

    Attributes:
        path: The layer's.
        inputs: The shape of what it is given.
        is_result: Whether the model returns its output as it is.
    """

    path: str
    inputs: tuple[int, ...]
    is_result: bool


def linear_layers(network: Network, model: nnx.Module | None = None) -> dict[str, Any]:
    """Those with a trained kernel, by path: of a built `model`, or else without their arrays."""
    layers = network.layers(_KINDS, model).items()
    trained = network.shapes.params
    return {path: layer for path, layer in layers if array_name(path, "kernel") in trained}


def features_of(layer: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The last axes of its inputs and of its outputs, which its kernel connects."""
    inputs, outputs = (np.atleast_1d(n).tolist() for n in (layer.in_features, layer.out_features))
    return tuple(inputs), tuple(outputs)


def window_rank(layer: Any) -> int:
    """The number of axes that a convolution slides along, and 0 for a dense layer."""
    return np.size(getattr(layer, "kernel_size", ()))


def check_plain(trainer: Trainer) -> None:
    """Refuses a model with no such layer, or with one whose features are not its last axes."""
    layers = linear_layers(trainer.network)
    if not layers:
        raise InputError(
            f"{trainer.name} needs an nnx.Linear or an nnx.Conv, and the model has neither. "
            "Leave the method out."
        )
    for path, layer in layers.items():
        kernel = trainer.network.shapes.params[array_name(path, "kernel")]
        if fault := _fault(layer, kernel.ndim):
            raise InputError(
                f"{trainer.name} cannot handle the layer {path or type(layer).__name__}, which "
                f"{fault}. Write it as a plain nnx.Linear or nnx.Conv, or leave the method out."
            )


def trace_calls(trainer: Trainer) -> list[Call]:
    """Every call of such a layer in one forward pass, in order. Nothing is computed."""
    network, seen, calls = trainer.network, [], []

    def record(path: str, forward: LayerCall, inputs: jax.Array) -> jax.Array:
        seen.append((path, inputs.shape, outputs := forward(inputs)))
        return outputs

    def run(weights: Weights, inputs: Inputs) -> None:
        model = network.build(weights, jax.random.key(0))
        for path, layer in linear_layers(network, model).items():
            hook_call(layer, functools.partial(record, path))
        result = model(inputs)
        calls.extend(Call(path, shape, outputs is result) for path, shape, outputs in seen)

    jax.eval_shape(run, network.shapes, trainer.example_batch.inputs)
    return calls


def classifier_call(trainer: Trainer, calls: list[Call]) -> Call:
    """The call of the `nnx.Linear` that gives the logits, which a method may then replace."""
    layers = linear_layers(trainer.network)
    for call in calls:
        if call.is_result and type(layers[call.path]) is nnx.Linear and is_only(call, calls):
            return call
    raise InputError(
        f"{trainer.name} needs the model to return, unchanged, the output of an nnx.Linear that it "
        "calls once. End it so, or leave the method out."
    )


def is_only(call: Call, calls: list[Call]) -> bool:
    """Whether its layer is called no other time."""
    return [each.path for each in calls].count(call.path) == 1


def _fault(layer: Any, kernel_rank: int) -> str:
    if isinstance(layer, nnx.Einsum):
        return "is an nnx.Einsum"
    inputs, outputs = features_of(layer)
    if isinstance(layer, nnx.LinearGeneral) and tuple(layer.axis) != tuple(range(-len(inputs), 0)):
        return "reads other axes than the last"
    if kernel_rank != window_rank(layer) + len(inputs) + len(outputs):
        return "is a stack of layers"
    return ""
