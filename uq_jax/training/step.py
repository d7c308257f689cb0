"""A plan's step for a group of members, compiled."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
import optax
from jax.tree_util import Partial

from uq_jax.data import Dataset, Split
from uq_jax.data.dataset import ArraySplit, Inputs
from uq_jax.training import devices
from uq_jax.training.devices import DeviceLayout, compiler_options, map_members, put
from uq_jax.training.examples import read_examples
from uq_jax.training.network import Network
from uq_jax.training.objective import Batch
from uq_jax.training.optimizers import descend
from uq_jax.training.plan import Plan
from uq_jax.training.randomness import as_key
from uq_jax.training.runs import State
from uq_jax.training.validation import Best
from uq_jax.training.weights import Arrays, Weights

_MOST_MEMORY_FOR_DATA = 0.1


def initial_state(plan: Plan, weights: Weights) -> State:
    summary = plan.summary.init(weights) if plan.summary else None
    best = Best(weights, jax.numpy.float32(-np.inf)) if plan.keep_best else None
    return State(weights.params, weights.stats, plan.optimizer.init(weights.params), summary, best)


def member_step(
    network: Network,
    data: Dataset,
    plan: Plan,
    state: State,
    key_data: jax.Array,
    inputs: Inputs,
    labels: jax.Array,
    step: jax.Array,
) -> tuple[State, Arrays]:
    """One member's update from one raw batch, and the scalars to log."""
    key = jax.random.fold_in(as_key(key_data), step)
    augment_key, loss_key, optimizer_key = jax.random.split(key, 3)
    if data.augment is not None:
        inputs = data.augment(augment_key, inputs)
    preprocess = plan.preprocess or data.preprocess
    batch = Batch(preprocess(inputs), labels)

    def loss_of(params: Arrays) -> tuple[jax.Array, tuple[Arrays, Arrays]]:
        return plan.loss(network, Weights(params, state.stats), batch, loss_key)

    (loss, (stats, scalars)), grads = jax.value_and_grad(loss_of, has_aux=True)(state.params)
    updates, optimizer = descend(
        plan.optimizer,
        state.optimizer,
        state.params,
        optimizer_key,
        lambda params: loss_of(params)[0],
        (loss, grads),
    )
    params: Any = optax.apply_updates(state.params, updates)
    state = state._replace(params=params, stats=stats, optimizer=optimizer)
    return state, {"loss": loss, **scalars}


class GroupStep:
    """Functions of a state whose leading axis is the members.

    The optimiser is inside the `vmap` too, so that not even gradient clipping couples them.

    Attributes:
        advance: `(state, key_data, inputs, labels, step) -> (state, scalars)`, already compiled,
            so that compilation counts in no member's cost. It consumes `state`.
        compiled: The program behind it, which first takes all that the members share.
        holds_inputs: Whether the training inputs stay on the devices.
        split: Where `advance` gets its examples. If it holds the inputs, their rows stand for them.
        summarise: Updates the plan's summary in a state.
        gather: Makes a state readable by every process.
    """

    def __init__(
        self, network: Network, data: Dataset, plan: Plan, like: State, members: int
    ) -> None:
        self.layout = layout = DeviceLayout(members, plan.batch_size)
        held = _inputs_to_hold(data.train)
        self.members, self.holds_inputs = members, held is not None

        def stacked(leaf: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((layout.size, *leaf.shape), leaf.dtype)

        def of_member(
            common: tuple[Any, jax.Array], state: State, key_data: jax.Array, *examples: Any
        ) -> tuple[State, Arrays]:
            (loss, frozen, held), step = common
            inputs, labels = examples
            if self.holds_inputs:
                inputs = jax.tree.map(lambda array: array[inputs], held)
            traced = network.holding(frozen), data, dataclasses.replace(plan, loss=loss)
            return member_step(*traced, state, key_data, inputs, labels, step)

        def advance(shared: Any, *arguments: Any) -> tuple[State, Arrays]:
            *own, step = arguments
            return layout.over_members(of_member)((shared, step), *own)

        def summarise(state: State) -> State:
            assert plan.summary is not None
            return state._replace(summary=plan.summary.update(state.summary, state.weights))

        self.split = data.train
        if self.holds_inputs:
            self.split = ArraySplit(np.arange(len(data.train), dtype=np.int32), data.train.labels)
        indices = np.zeros(plan.batch_size, int)
        inputs, labels = next(read_examples(self.split, [(indices, indices)]))
        arguments = jax.tree.map(stacked, (like, np.zeros(2, np.uint32), inputs, labels))
        by_member, by_both, replicated = layout.by_member, layout.by_both, layout.replicated
        jitted = jax.jit(
            advance,
            in_shardings=(replicated, by_member, by_member, by_both, by_both, replicated),
            out_shardings=(by_member, replicated),
            donate_argnums=1,
            compiler_options=compiler_options(),
        )
        loss = plan.loss if isinstance(plan.loss, Partial) else Partial(plan.loss)
        shared = put((loss, network.frozen, held), replicated)
        self.compiled = jitted.lower(shared, *arguments, np.int32(0)).compile()
        self.advance = functools.partial(self.compiled, shared)
        self.summarise = jax.jit(map_members(summarise, layout.size), out_shardings=by_member)
        self.gather = jax.jit(lambda state: state, out_shardings=replicated)


def _inputs_to_hold(split: Split) -> Inputs | None:
    """Gathering a batch for each member on the host would starve an accelerator."""
    if not isinstance(split, ArraySplit) or (limit := devices.memory_limit()) is None:
        return None
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(split.inputs))
    return split.inputs if size <= _MOST_MEMORY_FOR_DATA * limit else None
