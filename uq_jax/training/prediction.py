"""Members' logits for every example of a split."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from uq_jax.data import Dataset, Split
from uq_jax.data.dataset import Inputs
from uq_jax.data.policy import Policy
from uq_jax.metrics.probabilities import ensemble_logits, log_add, log_softmax
from uq_jax.training import devices
from uq_jax.training.network import Network
from uq_jax.training.randomness import as_key

# (network, weights, preprocessed inputs, key) -> logits
Forward = Callable[[Network, Any, Inputs, jax.Array], jax.Array]
# A number of random augmentations, or a policy.
Views = int | Policy
_BATCHES_IN_FLIGHT = 16
_Marked = TypeVar("_Marked")


def passes_inputs_on(forward: _Marked) -> _Marked:
    """Marks a `forward` that only gives its inputs to the network. A frozen prefix is skipped."""
    setattr(forward, "passes_inputs_on", True)  # noqa: B010  A function declares no attributes.
    return forward


class Predictor:
    """Predicts in batches of one size, spread over the devices, compiling each kind once."""

    def __init__(self, network: Network, data: Dataset, batch_size: int) -> None:
        self._network, self._data, self._batch_size = network, data, batch_size
        self._jitted = functools.cache(self._jit)

    def __call__(
        self, forward: Forward, weights: Any, split: Split, key: jax.Array, augmentations: Views = 0
    ) -> np.ndarray:
        """Returns float32 logits `[N, ..., C]`, or their mixture over several augmentations.

        With keys `[M]` and weights stacked to match, the members run at once: `[N, M, ..., C]`.
        """
        members = len(key) if key.ndim else None
        layout, predict = self._jitted(forward, augmentations, members)
        sharding, shape = layout.by_example, (self._batch_size,)
        local = devices.local_part(sharding, shape)
        frozen = devices.put(self._network.frozen, layout.replicated)
        own = weights, jax.random.key_data(key)
        if members:
            # Copies of the last member fill the member axis.
            rows = np.minimum(np.arange(layout.size), members - 1)
            own = jax.tree.map(lambda leaf: np.asarray(leaf)[rows], own)
        own = devices.put(own, layout.by_member if members else layout.replicated)
        batches = split.batches(rows[local] for rows in _padded_rows(len(split), self._batch_size))
        logits = []
        for index, inputs in enumerate(batches):
            inputs = devices.assemble(inputs, sharding, shape)
            logits.append(predict(frozen, *own, inputs, np.int32(index)))
            if index >= _BATCHES_IN_FLIGHT:
                # Reading lags behind, so that the devices neither wait nor fill up.
                logits[index - _BATCHES_IN_FLIGHT] = np.asarray(logits[index - _BATCHES_IN_FLIGHT])
        return np.concatenate(logits)[: len(split)]

    def _jit(
        self, forward: Forward, augmentations: Views, members: int | None
    ) -> tuple[devices.DeviceLayout, Callable[..., jax.Array]]:
        layout = devices.DeviceLayout(members or 1, self._batch_size)

        def of_member(shared: tuple[Any, ...], weights: Any, key: jax.Array) -> jax.Array:
            frozen, raw, index = shared
            of_batch = jax.random.fold_in(as_key(key), index)
            member = functools.partial(forward, self._network.holding(frozen), weights)
            return batch_logits(member, self._data, raw, of_batch, augmentations)

        def predict(
            frozen: Any, weights: Any, key: jax.Array, raw: Inputs, index: jax.Array
        ) -> jax.Array:
            if members is None:
                return of_member((frozen, raw, index), weights, key)
            logits = layout.over_members(of_member)((frozen, raw, index), weights, key)
            return logits[:members].swapaxes(0, 1)

        whole = layout.replicated
        own = layout.by_member if members else whole
        return layout, jax.jit(
            predict,
            in_shardings=(whole, own, own, layout.by_example, whole),
            out_shardings=whole,
            compiler_options=devices.compiler_options(),
        )


def batch_logits(
    member: Callable[[Inputs, jax.Array], jax.Array],
    data: Dataset,
    raw: Inputs,
    key: jax.Array,
    augmentations: Views,
) -> jax.Array:
    """`member(inputs, key)` for a raw batch, or its mixture over several augmentations."""
    forward_key, augment_key = jax.random.split(key)

    def logits_of(raw: Inputs) -> jax.Array:
        return member(data.preprocess(raw), forward_key).astype(jnp.float32)

    if isinstance(augmentations, Policy):
        weighted = (
            log_softmax(logits_of(augmentations.pool[name](augment_key, raw))) + np.log(weight)
            for name, weight in augmentations.weights.items()
        )
        return functools.reduce(log_add, weighted).astype(jnp.float32)
    if not augmentations:
        return logits_of(raw)
    assert data.augment is not None
    keys = jax.random.split(augment_key, augmentations)
    # A Python loop, because a CPU runs convolutions inside lax.map far slower.
    draws = [logits_of(data.augment(keys[i], raw)) for i in range(augmentations)]
    return draws[0] if augmentations == 1 else ensemble_logits(jnp.stack(draws))


def _padded_rows(size: int, batch_size: int) -> Iterator[np.ndarray]:
    """The last batch is filled with copies of the last row, whose logits are dropped."""
    for start in range(0, size, batch_size):
        yield np.minimum(np.arange(start, start + batch_size), size - 1)
