"""A trial of a network on a few examples, which shows what its code does before it is trained."""

import functools
import zlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax.interpreters import partial_eval

from uq_jax.data import Dataset
from uq_jax.data.dataset import Inputs
from uq_jax.training.devices import jit_once
from uq_jax.training.examples import read_examples
from uq_jax.training.network import Network
from uq_jax.training.randomness import as_key, key_data
from uq_jax.training.sketches import LOOSE_TOLERANCE, NETWORK_TOLERANCE, Sketch, sketch_values
from uq_jax.training.weights import Arrays, Weights

_BATCH_SIZE = 4
_DROPOUT_DRAWS = 8
# A prime, so that no kernel's rows repeat.
_NUM_VALUES = 65_521


class Trial:
    """Runs a network with made-up parameters. Each mode is compiled once, without optimisation.

    The network's own first weights would not do. Many start at 0 and so hide the layers behind
    them, and they change with the version of its library.
    """

    def __init__(self, network: Network, data: Dataset) -> None:
        self._network, self._data = network, data
        self._compiled: dict[bool, Callable[..., jax.Array]] = {}

    def depends_on_key(self, *, dropout: bool = False) -> bool:
        """Whether another key gives other logits, in evaluation mode or with dropout on."""
        first, draws = self._logits(dropout), _DROPOUT_DRAWS if dropout else 1
        return any(_differ(first, self._logits(dropout, draw + 1)) for draw in range(draws))

    def depends_on_batch(self, *, dropout: bool = False) -> bool:
        """Whether an example's logits change with the other examples in its batch."""
        return _differ(self._logits(dropout)[0], self._logits(dropout, other_batch=True)[0])

    def reads_key_for_dropout(self) -> bool:
        """Whether the logits are computed from the key at all, with dropout on."""

        def logits_of(key: jax.Array, weights: Weights, raw: Inputs) -> jax.Array:
            return self._network.build(weights, key, dropout=True)(self._data.preprocess(raw))

        key = jax.random.key(0)
        return reads_first_argument(logits_of, key, self._network.shapes, self._raw_batch())

    def trains_on_batch_statistics(self) -> bool:
        """Whether any statistic is computed from the inputs, in training mode."""

        def stats_of(raw: Inputs, weights: Weights) -> Arrays:
            model = self._network.build(weights, jax.random.key(0), training=True)
            model(self._data.preprocess(raw))
            return self._network.stats_of(model)

        return reads_first_argument(stats_of, self._raw_batch(), self._network.shapes)

    def gives_log_probabilities(self) -> bool:
        """Whether it normalises its logits itself."""
        totals = np.asarray(scipy.special.logsumexp(self._raw_logits(dropout=False), axis=-1))
        return bool(np.abs(totals).max() < 1e-2)

    def sketch(self) -> Sketch:
        """Of its logits in evaluation mode."""
        return sketch_values(self._logits(dropout=False), self.tolerance)

    @functools.cached_property
    def tolerance(self) -> float:
        """The share by which another machine's rounding may change its results."""
        inputs = jax.eval_shape(self._data.preprocess, self._raw_batch())
        program = jax.make_jaxpr(self._network.logits)(
            self._network.shapes, inputs, jax.random.key(0)
        )
        # This finds bf16 too.
        uses_half_precision = "f16[" in str(program)
        return LOOSE_TOLERANCE if uses_half_precision else NETWORK_TOLERANCE

    def _logits(self, dropout: bool, draw: int = 0, other_batch: bool = False) -> np.ndarray:
        logits = self._raw_logits(dropout, draw, other_batch)
        return logits - logits.mean(axis=-1, keepdims=True)

    def _raw_logits(self, dropout: bool, draw: int = 0, other_batch: bool = False) -> np.ndarray:
        if dropout not in self._compiled:
            self._compiled[dropout] = jit_once(functools.partial(self._forward, dropout))
        # The examples may all be alike, so the other batch is also stretched.
        stretch = np.arange(_BATCH_SIZE, dtype=np.float32) * np.float32(other_batch)
        params, raw = made_up(self._network.shapes.params), self._raw_batch(other_batch)
        with jax.default_matmul_precision("highest"):
            logits = self._compiled[dropout](params, raw, stretch, key_data(draw, "trial"))
        return np.asarray(logits, np.float64)

    def _forward(
        self, dropout: bool, params: Arrays, raw: Inputs, stretch: jax.Array, key: jax.Array
    ) -> jax.Array:
        def stretched(inputs: jax.Array) -> jax.Array:
            if not jnp.issubdtype(inputs.dtype, jnp.floating):
                return inputs
            amount = stretch.reshape(-1, *[1] * (inputs.ndim - 1)).astype(inputs.dtype)
            return inputs * (1 + amount) + amount

        weights = Weights(params, self._network.init(as_key(key_data(0, "trial"))).stats)
        inputs = jax.tree.map(stretched, self._data.preprocess(raw))
        return self._network.build(weights, as_key(key), dropout=dropout)(inputs)

    def _raw_batch(self, other_batch: bool = False) -> Inputs:
        """Both batches begin with the same example."""
        rows = np.arange(2 * _BATCH_SIZE) * len(self._data.train) // (2 * _BATCH_SIZE)
        rows = np.r_[0, rows[3::2]] if other_batch else rows[::2]
        return next(read_examples(self._data.train, [(rows, rows)]))[0]


def made_up(shapes: Arrays) -> Arrays:
    """Parameters of the usual sizes, which depend on nothing but their names and shapes."""

    def array(name: str, like: Any) -> np.ndarray:
        shift = zlib.crc32(name.encode()) % _NUM_VALUES
        noise = np.resize(np.roll(_noise(), shift), like.shape)
        if len(like.shape) > 1:
            return noise / np.sqrt(np.prod(like.shape[:-1], dtype=np.float32))
        is_bias = name.rpartition(".")[2] in ("bias", "b", "offset", "beta")
        return noise / 10 if is_bias else 1 + noise / 10

    return {name: np.asarray(array(name, like), like.dtype) for name, like in shapes.items()}


@functools.cache
def _noise() -> np.ndarray:
    # Unlike Generator's, RandomState's stream is frozen across NumPy versions.
    return np.random.RandomState(0).normal(size=_NUM_VALUES).astype(np.float32)


def reads_first_argument(function: Callable[..., Any], *arguments: Any) -> bool:
    """Whether anything that `function` returns is computed from it. Nothing is run."""
    program = jax.make_jaxpr(function)(*arguments).jaxpr
    _, is_read = partial_eval.dce_jaxpr(program, used_outputs=True)
    return any(is_read[: len(jax.tree.leaves(arguments[0]))])


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    first, second = (np.nan_to_num(logits, posinf=0, neginf=0) for logits in (first, second))
    return bool(np.abs(first - second).max() > 1e-4 * np.abs(first).max())
