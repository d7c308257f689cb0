"""MIMO: one network with an input and an output for each member."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx

from uq_jax.data.dataset import Inputs
from uq_jax.errors import InputError, require_counts
from uq_jax.methods.joint import Init, WithinOneNetwork, cost_of
from uq_jax.methods.linear_layers import classifier_call, is_only, linear_layers, trace_calls
from uq_jax.methods.method import Members, SharedPass
from uq_jax.training import Plan, Trainer, Weights
from uq_jax.training.layer_hooks import array_name, hook_call, inputs_of
from uq_jax.training.network import Network
from uq_jax.training.objective import Batch, Objective
from uq_jax.training.runs import Run
from uq_jax.training.trial import reads_first_argument
from uq_jax.training.weights import Arrays


@dataclasses.dataclass
class MIMO(WithinOneNetwork):
    """The first layer reads M examples side by side, and the last has a head for each.

    In training the examples differ, so each head learns to ignore the others' inputs. To predict,
    all get the same one, and a single pass gives every member. The network must have room for M
    subnetworks: the authors use 3 in a WRN-28-10, with 4 repetitions of each batch.

    Attributes:
        input_repetition: The share of a step's rows in which all members get the same example.
        batch_repetitions: How often each example is in a step, each time beside other examples.
            It multiplies the cost.

    Reference:
        Havasi et al. (2021), arXiv:2010.06610.
    """

    name = "mimo"

    input_repetition: float = 0.0
    batch_repetitions: int = 1

    def check(self, trainer: Trainer) -> None:
        require_counts(f"{self.name}.", batch_repetitions=self.batch_repetitions)
        if not 0 <= self.input_repetition <= 1:
            raise InputError(
                f"{self.name}.input_repetition={self.input_repetition} is no share. "
                "Give a number from 0 to 1."
            )
        super().check(trainer)

    def _plan(self, trainer: Trainer, size: int) -> Plan:
        rows = functools.partial(_rows, size, self.batch_repetitions, self.input_repetition)
        loss = functools.partial(_loss, trainer.objective, _ends(trainer)[0], rows)
        return dataclasses.replace(trainer.ordinary_plan(name=f"size{size}"), loss=loss)

    def _first_weights(self, trainer: Trainer, size: int, init: Init, key: jax.Array) -> Weights:
        first, last = _ends(trainer)
        stem, heads = array_name(first, "kernel"), _head_names(trainer.network, last)
        parts: dict[str, list[jax.Array]] = {name: [] for name in (stem, *heads)}
        keys = jax.random.split(key, size)
        params, stats = init(keys[0])
        for index in range(size):
            drawn = init(keys[index]).params if index else params
            for name, arrays in parts.items():
                arrays.append(drawn[name])
        # The first layer's outputs keep their variance.
        wide = {stem: jnp.concatenate(parts[stem], axis=-2) / math.sqrt(size)}
        wide |= {name: jnp.concatenate(parts[name], axis=-1) for name in heads}
        return Weights(params | wide, stats)

    def _members(self, trainer: Trainer, size: int, run: Run) -> Members:
        (params, stats), (first, last) = run.weights(), _ends(trainer)
        stem, heads = array_name(first, "kernel"), _head_names(trainer.network, last)
        # M copies of one input meet the sum of the M kernels, so a member is an ordinary network.
        *window, _, outputs = params[stem].shape
        params = params | {stem: params[stem].reshape(*window, size, -1, outputs).sum(axis=-3)}
        cost, classes = cost_of(run, self.batch_repetitions), trainer.data.num_classes

        def draw(index: int, key: jax.Array) -> Weights:
            own = slice(index * classes, (index + 1) * classes)
            return Weights(params | {name: params[name][..., own] for name in heads}, stats)

        shared = SharedPass(_AllHeads(size), Weights(params, stats))
        return Members(draw, lambda count: cost, shared_pass=shared)


@dataclasses.dataclass(frozen=True)
class _AllHeads:
    size: int

    def __call__(
        self, network: Network, weights: Weights, inputs: Inputs, key: jax.Array
    ) -> jax.Array:
        return _by_member(network.logits(weights, inputs, key), self.size).swapaxes(0, 1)


def _by_member(logits: jax.Array, size: int) -> jax.Array:
    """`[B, ..., M * C]` to `[M, B, ..., C]`."""
    return jnp.moveaxis(logits.reshape(*logits.shape[:-1], size, -1), -2, 0)


def _head_names(network: Network, path: str) -> list[str]:
    names = (array_name(path, attribute) for attribute in ("kernel", "bias"))
    return [name for name in names if name in network.shapes.params]


def _ends(trainer: Trainer) -> tuple[str, str]:
    """The paths of the first layer and of the last."""
    calls = trace_calls(trainer)
    last, first = classifier_call(trainer, calls), calls[0]
    layer = linear_layers(trainer.network)[first.path]
    if first == last or not (is_only(first, calls) and _can_widen(layer)):
        raise InputError(
            f"{trainer.name} needs a first layer, apart from the last, that is one nnx.Linear or "
            "nnx.Conv without groups or a mask, and is called once. Add one, or leave it out."
        )
    if _is_bypassed(trainer, first.path, first.inputs):
        raise InputError(
            f"{trainer.name} joins the members' inputs in the first layer, {first.path}, but they "
            "also reach the logits around it. Remove that shortcut or mask, or leave it out."
        )
    return first.path, last.path


def _can_widen(layer: nnx.Module) -> bool:
    """A subclass might not be linear in its kernel, and a stack of layers has a further axis."""
    if type(layer) is nnx.Conv:
        is_dense = layer.feature_group_count == 1 and layer.mask is None
        return is_dense and layer.kernel.shape == layer.kernel_shape
    return type(layer) is nnx.Linear and layer.kernel.ndim == 2


def _is_bypassed(trainer: Trainer, path: str, shape: tuple[int, ...]) -> bool:
    """Whether the logits still depend on the inputs when the layer at `path` is given zeros."""
    network, inputs = trainer.network, trainer.example_batch.inputs

    def blinded(inputs: Inputs, weights: Weights) -> jax.Array:
        model = network.build(weights, jax.random.key(0))
        layer = linear_layers(network, model)[path]
        hook_call(layer, lambda forward, _: forward(jnp.zeros(shape)))
        return model(inputs)

    return reads_first_argument(blinded, inputs, network.shapes)


def _rows(
    size: int, repetitions: int, shared_share: float, key: jax.Array, count: int
) -> jax.Array:
    """`[M, count * repetitions]`: for each member, every example that often, in its own order."""
    common_key, own_key = jax.random.split(key)
    common = jax.random.permutation(common_key, jnp.tile(jnp.arange(count), repetitions))
    rows, shared = jnp.tile(common, (size, 1)), round(shared_share * len(common))
    own = jax.random.permutation(own_key, rows[:, shared:], axis=1, independent=True)
    return jnp.concatenate([rows[:, :shared], own], axis=1)


def _loss(
    objective: Objective,
    first: str,
    draw_rows: Callable[[jax.Array, int], jax.Array],
    network: Network,
    weights: Weights,
    batch: Batch,
    key: jax.Array,
) -> tuple[jax.Array, tuple[Arrays, Arrays]]:
    """The sum of the members' losses, each on its own shuffle of the batch."""
    rows_key, mix_key, stem_key, model_key = jax.random.split(key, 4)
    rows = draw_rows(rows_key, len(batch.labels))
    size = len(rows)
    shuffled = jax.tree.map(lambda leaf: leaf[rows], batch)
    batches = jax.vmap(objective.augmented, (None, 0))(mix_key, shuffled)

    # What precedes the first layer, such as padding or an embedding, sees each member's own input.
    def reaching_first(inputs: Inputs, key: jax.Array) -> jax.Array:
        stem = array_name(first, "kernel")
        narrow = {stem: jnp.split(weights.params[stem], size, axis=-2)[0]}
        model = network.build(weights._replace(params=weights.params | narrow), key, training=True)
        return inputs_of(linear_layers(network, model)[first], model, inputs)

    parts = jax.vmap(reaching_first)(batches.inputs, jax.random.split(stem_key, size))
    model = network.build(weights, model_key, training=True)
    side_by_side = jnp.concatenate(list(parts), axis=-1)
    hook_call(linear_layers(network, model)[first], lambda forward, _: forward(side_by_side))
    logits = model(jax.tree.map(lambda leaf: leaf[0], batches.inputs))
    losses, scalars = jax.vmap(objective.of_logits)(_by_member(logits, size), batches)
    return losses.sum(), (network.stats_of(model), jax.tree.map(jnp.mean, scalars))
