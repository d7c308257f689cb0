"""BatchEnsemble: members that share every kernel, and differ by a rank-one factor of it."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax

from uq_jax.data.dataset import Inputs
from uq_jax.errors import require_from_zero
from uq_jax.methods.joint import Init, WithinOneNetwork, cost_of
from uq_jax.methods.linear_layers import check_plain, features_of, linear_layers
from uq_jax.methods.method import Members
from uq_jax.methods.posteriors import normal_like
from uq_jax.training import Plan, Trainer, Weights
from uq_jax.training.layer_hooks import LayerCall, array_name, hook_call
from uq_jax.training.network import Network
from uq_jax.training.objective import Batch, Objective
from uq_jax.training.runs import Run
from uq_jax.training.weights import Arrays

# A factor is its first value, in `stats`, plus a trained offset of the same name, in `params`. So
# whatever weight decay an optimiser has cannot shrink it towards 0.
_FACTORS = "input_factor", "output_factor"


@dataclasses.dataclass
class BatchEnsemble(WithinOneNetwork):
    """In each dense layer and convolution, member i has the kernel `W ∘ (rᵢ sᵢᵀ)`.

    It also has its own biases there, and its own batch norm statistics. All else is shared. Every
    member sees every batch, so an epoch costs as many passes as there are members.

    The authors pool all members' batch norm statistics, and their weight decay pulls r and s
    towards 0. Here it pulls them towards their first values.

    Attributes:
        deviation: The factors r and s start from a normal distribution around 1, of this width.
        fast_rate: Multiplies the learning rate of the factors and of the members' biases.

    Reference:
        Wen et al. (2020), arXiv:2002.06715.
    """

    name = "batch_ensemble"

    deviation: float = 0.5
    fast_rate: float = 0.5

    def check(self, trainer: Trainer) -> None:
        require_from_zero(f"{self.name}.", deviation=self.deviation, fast_rate=self.fast_rate)
        super().check(trainer)

    def _plan(self, trainer: Trainer, size: int) -> Plan:
        check_plain(trainer)
        plan, own = trainer.ordinary_plan(name=f"size{size}"), _own_names(trainer.network)

        def is_own(parameters: Any) -> dict[str, bool]:
            return {name: name in own for name in parameters}

        slower = optax.masked(optax.scale(self.fast_rate), is_own)
        loss = functools.partial(_loss, trainer.objective, size)
        return dataclasses.replace(plan, optimizer=optax.chain(plan.optimizer, slower), loss=loss)

    def _first_weights(self, trainer: Trainer, size: int, init: Init, key: jax.Array) -> Weights:
        network_key, factor_key = jax.random.split(key)
        (params, stats), own = init(network_key), _own_names(trainer.network)
        offsets = {
            array_name(path, factor): jnp.zeros((size, *features))
            for path, layer in linear_layers(trainer.network).items()
            for factor, features in zip(_FACTORS, features_of(layer), strict=True)
        }
        noise = normal_like(factor_key, offsets)
        biases, stats = jax.tree.map(
            lambda array: jnp.broadcast_to(array, (size, *array.shape)),
            ({name: params[name] for name in own & params.keys()}, stats),
        )
        first = {name: 1 + self.deviation * draws for name, draws in noise.items()}
        return Weights(params | biases | offsets, stats | first)

    def _members(self, trainer: Trainer, size: int, run: Run) -> Members:
        weights, cost = run.weights(), cost_of(run, passes=size)
        axes = _member_axes(trainer.network, weights)

        def draw(index: int, key: jax.Array) -> Weights:
            return jax.tree.map(
                lambda all_, axis: all_[index] if axis == 0 else all_, weights, axes
            )

        return Members(draw, lambda count: cost, _logits)


def _own_names(network: Network) -> set[str]:
    """The parameters of which each member has its own."""
    paths = linear_layers(network)
    biases = {array_name(path, "bias") for path in paths} & network.shapes.params.keys()
    return biases | {array_name(path, factor) for path in paths for factor in _FACTORS}


def _member_axes(network: Network, weights: Weights) -> Weights:
    own = _own_names(network)
    params = {name: 0 if name in own else None for name in weights.params}
    return Weights(params, dict.fromkeys(weights.stats, 0))


def _build(network: Network, member: Weights, key: jax.Array, training: bool) -> Any:
    """The factors scale each layer's inputs and outputs, so no member's kernel is ever formed."""
    params, stats = member
    # The bias is added after the output's factor.
    no_biases = {name: jnp.zeros_like(params[name]) for name in _own_names(network)}
    model = network.build(Weights(params | no_biases, stats), key, training=training)
    for path, layer in linear_layers(network, model).items():
        r, s = (stats[name] + params[name] for name in (array_name(path, f) for f in _FACTORS))
        hook_call(layer, functools.partial(_scaled, r, s, params.get(array_name(path, "bias"), 0)))
    return model


def _scaled(
    r: jax.Array, s: jax.Array, bias: jax.Array, forward: LayerCall, inputs: jax.Array
) -> jax.Array:
    outputs = forward(inputs * r)
    return (outputs * s + bias).astype(outputs.dtype)


def _logits(network: Network, member: Weights, inputs: Inputs, key: jax.Array) -> jax.Array:
    return _build(network, member, key, training=False)(inputs)


def _loss(
    objective: Objective,
    size: int,
    network: Network,
    weights: Weights,
    batch: Batch,
    key: jax.Array,
) -> tuple[jax.Array, tuple[Arrays, Arrays]]:
    keys = jax.random.split(key, size + 1)
    batch = objective.augmented(keys[size], batch)

    def of_member(member: Weights, key: jax.Array) -> tuple[jax.Array, Arrays, Arrays]:
        model = _build(network, member, key, training=True)
        loss, scalars = objective.of_logits(model(batch.inputs), batch)
        return loss, member.stats | network.stats_of(model), scalars

    # The kernels have no member axis, so each layer is one product over all members' examples.
    of_all = jax.vmap(of_member, (_member_axes(network, weights), 0))
    losses, stats, scalars = of_all(weights, keys[:size])
    return losses.mean(), (stats, jax.tree.map(jnp.mean, scalars))
