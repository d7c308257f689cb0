"""A plan's step for a group of members, compiled."""

import dataclasses
import functools
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import numpy as np
import optax
from jax.sharding import PartitionSpec
from jax.tree_util import Partial

from uq_jax.data import Dataset
from uq_jax.data.dataset import Inputs
from uq_jax.training.devices import DeviceLayout, compiler_options, put
from uq_jax.training.examples import read_examples
from uq_jax.training.network import Network
from uq_jax.training.objective import Batch
from uq_jax.training.optimizers import descend
from uq_jax.training.plan import Plan
from uq_jax.training.randomness import as_key
from uq_jax.training.runs import State
from uq_jax.training.validation import Best
from uq_jax.training.weights import Arrays, Weights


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
        compiled: The program behind it, which first takes the plan's loss and the frozen arrays.
        summarise: Updates the plan's summary in a state.
        gather: Makes a state readable by every process.
    """

    def __init__(
        self, network: Network, data: Dataset, plan: Plan, like: State, members: int
    ) -> None:
        self.layout = layout = DeviceLayout(members, plan.batch_size)
        self.members = members

        def stacked(leaf: Any) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((layout.size, *leaf.shape), leaf.dtype)

        def advance(shared: tuple[Partial, Arrays], *arguments: Any) -> tuple[State, Arrays]:
            traced = network.holding(shared[1]), data, dataclasses.replace(plan, loss=shared[0])
            one = functools.partial(member_step, *traced, step=arguments[-1])
            return _over_members(one, layout.on_each_device, layout.splits_batches)(*arguments[:-1])

        if layout.on_each_device < layout.size:
            # XLA would not split the grouped convolution that vmap makes of all members. The data
            # axis stays with the compiler, so that batch norm and the loss see a whole batch.
            whole, own = PartitionSpec(), PartitionSpec("member")
            advance = jax.shard_map(
                advance,
                mesh=layout.by_member.mesh,
                in_specs=(whole, own, own, own, own, whole),
                out_specs=own,
                axis_names={"member"},
                check_vma=False,
            )

        def summarise(state: State) -> State:
            assert plan.summary is not None
            return state._replace(summary=plan.summary.update(state.summary, state.weights))

        indices = np.zeros(plan.batch_size, int)
        inputs, labels = next(read_examples(data.train, [(indices, indices)]))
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
        shared = put((loss, network.frozen), replicated)
        self.compiled = jitted.lower(shared, *arguments, np.int32(0)).compile()
        self.advance = functools.partial(self.compiled, shared)
        self.summarise = jax.jit(_over_members(summarise, layout.size), out_shardings=by_member)
        self.gather = jax.jit(lambda state: state, out_shardings=replicated)


def _over_members(
    function: Callable[..., Any], size: int, apart: bool = False
) -> Callable[..., Any]:
    """`apart` writes each member out, since a grouped convolution is not split over a batch."""
    # Even over one member, vmap would turn convolutions into slower kinds.
    if size > 1 and not apart:
        return jax.vmap(function)

    def one_by_one(*arguments: Any) -> Any:
        each = (function(*jax.tree.map(itemgetter(index), arguments)) for index in range(size))
        return jax.tree.map(lambda *leaves: jax.numpy.stack(leaves), *each)

    return one_by_one
