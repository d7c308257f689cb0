"""A bound on how far each dense layer and convolution stretches its input."""

from typing import Any

import jax
import jax.numpy as jnp

from uq_jax.methods.linear_layers import Call, features_of, linear_layers, window_rank
from uq_jax.methods.posteriors import normal_like
from uq_jax.training import Weights
from uq_jax.training.layer_hooks import array_name
from uq_jax.training.network import Network
from uq_jax.training.weights import Arrays

# In `Weights.stats`: the input that a layer stretches most, as far as that is known.
_DIRECTION = "_direction"


def first_directions(network: Network, calls: list[Call], key: jax.Array) -> Arrays:
    """A random input for each layer that is called. A convolution's is one whole feature map."""
    layers, zeros = linear_layers(network), {}
    for path, shape, _ in calls:
        rank = window_rank(layers[path]) + len(features_of(layers[path])[0])
        zeros[array_name(path, _DIRECTION)] = jnp.zeros((1, *shape[-rank:]))
    return normal_like(key, zeros) if zeros else {}


def bounded(network: Network, weights: Weights, bound: float) -> Weights:
    """Takes one step of power iteration, and shrinks each kernel whose norm exceeds `bound`.

    The norm is that of the layer as an operator, and not of its kernel reshaped to a matrix. It
    gets no gradient. Only layers with a direction in `weights.stats` are touched.
    """
    params, stats = dict(weights.params), dict(weights.stats)
    biases = {array_name(path, "bias") for path in linear_layers(network)} & params.keys()
    linear = jax.lax.stop_gradient(params) | {name: jnp.zeros_like(params[name]) for name in biases}
    model = network.build(Weights(linear, stats), jax.random.key(0))
    for path, layer in linear_layers(network, model).items():
        direction, kernel = array_name(path, _DIRECTION), array_name(path, "kernel")
        if direction in stats:
            stats[direction], norm = _iterate(layer, stats[direction])
            params[kernel] = params[kernel] / jnp.maximum(norm / bound, 1).astype(
                params[kernel].dtype
            )
    return Weights(params, stats)


def _iterate(layer: Any, direction: jax.Array) -> tuple[jax.Array, jax.Array]:
    image, transpose = jax.vjp(lambda inputs: layer(inputs).astype(jnp.float32), direction)
    (back,) = transpose(image / jnp.maximum(jnp.linalg.norm(image.ravel()), 1e-30))
    norm = jnp.linalg.norm(back.ravel())
    # A kernel that starts at 0 would lose the direction for good.
    return jnp.where(norm > 0, back / jnp.maximum(norm, 1e-30), direction), norm
