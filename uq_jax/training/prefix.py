"""The frozen first layers of an NNX module, whose result is computed once for each example.

The cut is the input of a layer. Tracing proves that nothing trained or random comes before it,
and that the examples reach the logits through it alone. The rest of the network is then the whole
model, run on zeros with that input replaced: the compiler drops the layers before it.
"""

import contextlib
import copy
import dataclasses
import functools
import operator
import time
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.interpreters import partial_eval

from uq_jax.data import Dataset, PadCropFlip, Split
from uq_jax.data.dataset import ArraySplit, Inputs
from uq_jax.data.sources import MAX_BYTES_IN_MEMORY
from uq_jax.data.views import SplitView, head
from uq_jax.training.examples import abstract_batch
from uq_jax.training.frameworks.base import Bound, Framework, Mode
from uq_jax.training.frameworks.flax_nnx import layers_of
from uq_jax.training.layer_hooks import LayerCall, hook_call, inputs_of
from uq_jax.training.network import Network
from uq_jax.training.prediction import Predictor
from uq_jax.training.trial import reads_first_argument
from uq_jax.training.weights import Arrays, Weights

_MIRROR = PadCropFlip(padding=0)
_plain_view = operator.itemgetter(0)


class Prefix:
    """A frozen prefix, with the features that it has given for whole splits."""

    def __init__(self, network: Network, data: Dataset, batch_size: int, cut: str) -> None:
        self._cut, self._network, self._data, self._batch_size = cut, network, data, batch_size
        self._inputs = abstract_batch(data, 1).inputs
        self._forward = functools.partial(_features, cut, training=False)
        self._like = jax.eval_shape(
            functools.partial(self._forward, network),
            *(network.shapes, self._inputs, jax.random.key(0)),
        )
        mirrored = dataclasses.replace(data, preprocess=lambda x: data.preprocess(x[:, :, ::-1]))
        self._predictors = [Predictor(network, each, batch_size) for each in (data, mirrored)]
        self._computed: dict[tuple[int, int], tuple[Split, np.ndarray, float]] = {}

    def is_of(self, network: Network, cut: str) -> bool:
        """Whether another form of the network has it too, as one with adapters may."""
        ours, theirs = self._network.frozen, network.frozen
        both = ours.keys() & theirs.keys()
        return cut == self._cut and all(np.array_equal(ours[name], theirs[name]) for name in both)

    def suffix(self, network: Network) -> Network:
        """The rest of a network that has this prefix. It maps features to logits."""
        return network.with_framework(_Suffix(network.framework, self._cut, self._inputs))

    def predictor(self, network: Network) -> Predictor:
        """Predicts with that suffix, from `Features`."""
        data = dataclasses.replace(self._data, preprocess=_plain_view)
        return Predictor(self.suffix(network), data, self._batch_size)

    def fits(self, split: Split, views: int = 1) -> bool:
        """Whether its features are few enough to keep in memory."""
        return 4 * views * len(split) * self._like.size <= MAX_BYTES_IN_MEMORY

    def as_data(self, data: Dataset) -> Dataset | None:
        """`data` as features, unless it has an augmentation other than the mirror, or is large."""
        views = 1 if data.augment is None else 2
        if data.augment not in (None, _MIRROR) or not self.fits(data.train, views):
            return None
        splits = (self.of(data.train, views), self.of(data.validation), self.of(data.test))
        augment = data.augment and _choose_view
        return Dataset(data.name, *splits, data.class_names, _plain_view, augment)

    def of(self, split: Split, views: int = 1) -> "Features":
        return Features(self, split, views)

    def compute(self, split: Split, view: int) -> tuple[np.ndarray, float]:
        """The features of the plain or the mirrored examples, and the seconds that they took."""
        if isinstance(split, SplitView) and split.change is None and self.fits(split.whole):
            share = len(split) / len(split.whole)
            if share > 0.5 or (id(split.whole), view) in self._computed:
                features, seconds = self.compute(split.whole, view)
                return features[split.rows], share * seconds
        if (id(split), view) not in self._computed:
            # Of splits other than the data set's own, only the latest is kept.
            kept = [*map(id, (self._data.train, self._data.validation, self._data.test, split))]
            self._computed = {key: each for key, each in self._computed.items() if key[0] in kept}
            unread = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), self._network.shapes)
            predict = functools.partial(self._predictors[view], self._forward, unread)
            # Compilation comes before the clock starts.
            predict(head(split, 1), jax.random.key(0))
            began = time.monotonic()
            features = predict(split, jax.random.key(0))
            self._computed[id(split), view] = split, features, time.monotonic() - began
        return self._computed[id(split), view][1:]


@dataclasses.dataclass(frozen=True, eq=False)
class Features:
    """A split whose input is a tuple of features: the plain example's, and perhaps its mirror's."""

    prefix: Prefix
    examples: Split
    views: int

    @property
    def labels(self) -> np.ndarray:
        return self.examples.labels

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self._split().input_shape

    @property
    def seconds(self) -> float:
        return sum(self.prefix.compute(self.examples, view)[1] for view in range(self.views))

    def __len__(self) -> int:
        return len(self.examples)

    def batches(self, index_batches: Iterable[np.ndarray]) -> Iterator[Inputs]:
        return self._split().batches(index_batches)

    def _split(self) -> ArraySplit:
        views = (self.prefix.compute(self.examples, view)[0] for view in range(self.views))
        return ArraySplit(tuple(views), self.labels)


def find_prefix(
    network: Network, data: Dataset, batch_size: int, known: list[Prefix]
) -> Prefix | None:
    """The network's frozen prefix, if it has one. A new one is added to those that are `known`."""
    if (cut := _find_cut(network, data)) is None:
        return None
    for prefix in known:
        if prefix.is_of(network, cut):
            return prefix
    known.append(Prefix(network, data, batch_size, cut))
    return known[-1]


def _find_cut(network: Network, data: Dataset) -> str | None:
    """The path of the layer before which the longest frozen prefix ends, if there is one."""
    if not (network.frozen and network.is_nnx):
        return None
    inputs = abstract_batch(data, 3).inputs
    # A layer that is given its input by keyword cannot be hooked.
    with contextlib.suppress(TypeError):
        calls = _calls_that_vary(network, inputs)
        depth = 1
        while depth < len(calls) and calls[depth].startswith(f"{calls[depth - 1]}."):
            depth += 1
        # The first such layer is tried first, and then the blocks around it.
        for path in reversed(calls[:depth]):
            if calls.count(path) == 1 and _is_cut(network, path, inputs):
                return path
    return None


def _calls_that_vary(network: Network, inputs: Inputs) -> list[str]:
    """The layers and blocks that hold anything trained or random, in the order of their calls."""
    dropouts = [f"{path}." for path, part in network.parts("dropout").items() if part.rate]
    varying, calls = [*network.shapes.params, *network.shapes.stats, *dropouts], []

    def record(path: str, forward: LayerCall, given: jax.Array) -> jax.Array:
        calls.append(path)
        return forward(given)

    def run(weights: Weights, inputs: Inputs) -> None:
        model = network.build(weights, jax.random.key(0), training=True)
        for path, layer in layers_of(model, nnx.Module).items():
            if callable(layer) and any(name.startswith(f"{path}.") for name in varying):
                hook_call(layer, functools.partial(record, path))
        model(inputs)

    jax.eval_shape(run, network.shapes, inputs)
    return calls


def _is_cut(network: Network, path: str, inputs: Inputs) -> bool:
    key, programs = jax.random.key(0), set()
    arguments, structure = jax.tree.flatten((network.frozen, network.shapes, inputs, key))

    def prefix(training: bool, *arguments: Any) -> jax.Array:
        frozen, *others = jax.tree.unflatten(structure, arguments)
        return _features(path, network.holding(frozen), *others, training=training)

    for training in (False, True):
        trace = jax.make_jaxpr(functools.partial(prefix, training), return_shape=True)
        traced, features = trace(*arguments)
        program, is_read = partial_eval.dce_jaxpr(traced.jaxpr, used_outputs=True)
        reads_frozen, reads_trained, _, reads_key = (
            any(jax.tree.leaves(part)) for part in jax.tree.unflatten(structure, is_read)
        )
        is_array = isinstance(features, jax.ShapeDtypeStruct)
        if reads_trained or reads_key or not (reads_frozen and is_array):
            return False
        programs.add(str(program))
    has_rows = features.shape[:1] == jax.tree.leaves(inputs)[0].shape[:1]
    if len(programs) > 1 or not (has_rows and jnp.issubdtype(features.dtype, jnp.floating)):
        return False

    def rest(inputs: Inputs, features: jax.Array, weights: Weights) -> Any:
        models = [network.build(weights, key, training=training) for training in (False, True)]
        return [(_from(path, each, inputs, features), network.stats_of(each)) for each in models]

    return not reads_first_argument(rest, inputs, features, network.shapes)


def _features(
    cut: str, network: Network, weights: Weights, inputs: Inputs, key: jax.Array, *, training: bool
) -> jax.Array:
    model = network.build(weights, key, training=training)
    return inputs_of(layers_of(model, nnx.Module)[cut], model, inputs)


def _from(cut: str, model: Any, inputs: Inputs, features: jax.Array) -> jax.Array:
    layer = layers_of(model, nnx.Module)[cut]
    hook_call(layer, lambda forward, given: forward(features.astype(given.dtype)))
    return model(inputs)


class _Suffix(Framework):
    def __init__(self, whole: Framework, cut: str, one_input: Inputs) -> None:
        vars(self).update(vars(whole))
        self._uncut, self._cut, self._one_input = whole, cut, one_input

    def init(self, key: jax.Array) -> Weights:
        return self._uncut.init(key)

    def weights_from(self, trained: Any) -> Weights:
        return self._uncut.weights_from(trained)

    def build(self, weights: Weights, key: jax.Array, mode: Mode) -> Bound:
        uncut = copy.copy(self._uncut)
        uncut.frozen = self.frozen

        def apply(features: jax.Array, stats: Arrays) -> tuple[jax.Array, Arrays]:
            model = uncut.build(Weights(weights.params, stats), key, mode)
            zeros = jax.tree.map(
                lambda x: jnp.zeros((len(features), *x.shape[1:]), x.dtype), self._one_input
            )
            return _from(self._cut, model, zeros, features), uncut.stats_of(model)

        return Bound(apply, weights.stats)


def _choose_view(key: jax.Array, views: tuple[jax.Array, jax.Array]) -> tuple[jax.Array]:
    """Mirrors the same examples as the augmentation would, by showing it images of two pixels."""
    plain, mirrored = views
    pixels = jnp.broadcast_to(jnp.array([[[[0], [1]]]]), (len(plain), 1, 2, 1))
    is_mirrored = _MIRROR(key, pixels)[:, 0, 0, 0] == 1
    return (jnp.where(is_mirrored.reshape(-1, *[1] * (plain.ndim - 1)), mirrored, plain),)
