"""SNGP: a Gaussian process on the features of a network that keeps distances."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg

from uq_jax.data.dataset import Inputs
from uq_jax.errors import InputError, require_counts, require_from_zero
from uq_jax.methods.joint import Init, WithinOneNetwork
from uq_jax.methods.linear_layers import check_plain, classifier_call, linear_layers, trace_calls
from uq_jax.methods.method import Members, SharedPass
from uq_jax.methods.posteriors import validation_cll
from uq_jax.methods.spectral_norm import bounded, first_directions
from uq_jax.training import Plan, Trainer, Weights
from uq_jax.training.layer_hooks import array_name, inputs_of
from uq_jax.training.network import Network, jit_for_network
from uq_jax.training.objective import Batch, Objective
from uq_jax.training.runs import Run
from uq_jax.training.weights import Arrays

_product = functools.partial(jnp.matmul, precision="highest")
_SCALES = np.geomspace(0.1, 100, 25)
# The Gaussian process takes the place of the last layer's arrays. Only the first is trained.
_KERNEL, _FREQUENCIES, _PHASES = "_gp.kernel", "_gp.frequencies", "_gp.phases"


@dataclasses.dataclass
class SNGP(WithinOneNetwork):
    """Hidden layers have a bounded spectral norm, and the last is a Gaussian process.

    The logits are `φ β`, where `φ = amplitude * √(2/D) cos(W h + b)` are D random features of the
    last layer's inputs h. A member draws each class's β around the trained one, with covariance
    `scale² (I + Σ φ φᵀ)⁻¹` over the training set, so members differ most far from the data. One
    pass gives them all. Batch norm is not bounded.

    The authors give one prediction, by a mean-field formula whose factor they tune by the raw
    likelihood. Here members are drawn in opposite pairs, which suits an even size. The authors also
    project h to 128 entries, learn the layer norm, use orthogonal features, and have an amplitude
    of about 23. As in their code, all classes share the covariance of a Gaussian likelihood.

    Attributes:
        norm_bound: No hidden dense layer or convolution stretches its input by more than this.
        num_features: D.
        length_scale: Of the Gaussian kernel, as a root mean square over the entries of h.
        amplitude: The prior deviation of a logit. It also scales the last layer's step.
        normalise: Whether each h is standardised first, as by layer norm.
        scale: 0 takes the best of 25 from 0.1 to 100, by the members' validation CLL.

    Reference:
        Liu et al. (2020), arXiv:2006.10108.
    """

    name = "sngp"

    norm_bound: float = 6.0
    num_features: int = 1024
    length_scale: float = 1.75
    amplitude: float = 8.0
    normalise: bool = True
    scale: float = 0.0

    def check(self, trainer: Trainer) -> None:
        require_counts(f"{self.name}.", num_features=self.num_features)
        require_from_zero(f"{self.name}.", scale=self.scale)
        for field in ("norm_bound", "length_scale", "amplitude"):
            if not 0 < (value := getattr(self, field)) < math.inf:
                raise InputError(f"{self.name}.{field}={value} cannot be used. Give more than 0.")
        super().check(trainer)

    def _head(self, trainer: Trainer) -> "_Head":
        path = classifier_call(trainer, trace_calls(trainer)).path
        return _Head(path, self.amplitude, self.normalise)

    def _plan(self, trainer: Trainer, size: int) -> Plan:
        """The members are drawn after training, so one run serves every size."""
        check_plain(trainer)
        loss = functools.partial(_loss, trainer.objective, self._head(trainer), self.norm_bound)
        return dataclasses.replace(trainer.ordinary_plan(), loss=loss)

    def _first_weights(self, trainer: Trainer, size: int, init: Init, key: jax.Array) -> Weights:
        network_key, direction_key, frequency_key, phase_key = jax.random.split(key, 4)
        (params, stats), calls = init(network_key), trace_calls(trainer)
        last = classifier_call(trainer, calls)
        width, classes = params[array_name(last.path, "kernel")].shape
        frequencies = jax.random.normal(frequency_key, (width, self.num_features))
        fixed = {
            _FREQUENCIES: frequencies / (self.length_scale * math.sqrt(width)),
            _PHASES: jax.random.uniform(phase_key, (self.num_features,), maxval=2 * math.pi),
            **first_directions(trainer.network, [c for c in calls if c != last], direction_key),
        }
        replaced = {array_name(last.path, attribute) for attribute in ("kernel", "bias")}
        params = {name: array for name, array in params.items() if name not in replaced}
        return Weights(params | {_KERNEL: jnp.zeros((self.num_features, classes))}, stats | fixed)

    def _members(self, trainer: Trainer, size: int, run: Run) -> Members:
        head = self._head(trainer)
        weights = jax.device_get(_bounded(trainer.network, run.weights(), self.norm_bound))
        posterior, posterior_cost = trainer.once(
            "posterior", run.index, lambda: {"root": _covariance_root(trainer, head, weights)}
        )
        mean = weights.params[_KERNEL]
        offsets = _offsets(posterior["root"], trainer.key("members", run.index), size, mean.shape)

        def with_kernel(kernel: np.ndarray) -> Weights:
            return weights._replace(params=weights.params | {_KERNEL: kernel})

        def tune() -> Arrays:
            kernels = with_kernel(np.concatenate([mean[None], offsets]))
            return {"scale": np.float32(self.scale or _best_scale(trainer, head, kernels))}

        tuned, tuning_cost = trainer.once(f"scale_for_{size}", run.index, tune)
        kernels, cost = mean + tuned["scale"] * offsets, run.cost() + posterior_cost + tuning_cost
        return Members(
            lambda index, key: with_kernel(kernels[index]),
            lambda count: cost,
            head,
            SharedPass(head, with_kernel(kernels)),
        )


@dataclasses.dataclass(frozen=True)
class _Head:
    """The Gaussian process that stands in for the layer at `path`."""

    path: str
    amplitude: float
    normalise: bool

    def __call__(
        self, network: Network, weights: Weights, inputs: Inputs, key: jax.Array
    ) -> jax.Array:
        """Logits `[B, ..., C]`, or `[B, M, ..., C]` if the kernel is `[M, D, C]`."""
        features, _ = self.features(network, weights, inputs, key)
        kernel = weights.params[_KERNEL]
        if kernel.ndim == 2:
            return _product(features, kernel)
        return jnp.einsum("b...d,mdc->bm...c", features, kernel, precision="highest")

    def features(
        self,
        network: Network,
        weights: Weights,
        inputs: Inputs,
        key: jax.Array,
        training: bool = False,
    ) -> tuple[jax.Array, Arrays]:
        """φ, and the statistics that the pass leaves."""
        model = network.build(_filled(network, weights), key, training=training)
        hidden = inputs_of(linear_layers(network, model)[self.path], model, inputs)
        hidden = hidden.astype(jnp.float32)
        if self.normalise:
            hidden = jax.nn.standardize(hidden, algorithm="stable")  # pyright: ignore[reportCallIssue]
        phases = weights.stats[_PHASES]
        waves = jnp.cos(_product(hidden, weights.stats[_FREQUENCIES]) + phases)
        return self.amplitude * math.sqrt(2 / len(phases)) * waves, network.stats_of(model)


def _filled(network: Network, weights: Weights) -> Weights:
    """With zeros for the last layer, whose output is never read."""
    shapes = network.shapes.params
    missing = {name: jnp.zeros_like(shapes[name]) for name in shapes.keys() - weights.params.keys()}
    return weights._replace(params=weights.params | missing)


@jit_for_network(1)
def _bounded(network: Network, weights: Weights, bound: float) -> Weights:
    params, stats = bounded(network, _filled(network, weights), bound)
    return Weights({name: params[name] for name in weights.params}, stats)


def _loss(
    objective: Objective,
    head: _Head,
    bound: float,
    network: Network,
    weights: Weights,
    batch: Batch,
    key: jax.Array,
) -> tuple[jax.Array, tuple[Arrays, Arrays]]:
    mix_key, model_key = jax.random.split(key)
    batch, weights = objective.augmented(mix_key, batch), _bounded(network, weights, bound)
    features, stats = head.features(network, weights, batch.inputs, model_key, training=True)
    loss, scalars = objective.of_logits(_product(features, weights.params[_KERNEL]), batch)
    return loss, (weights.stats | stats, scalars)


def _covariance_root(trainer: Trainer, head: _Head, weights: Weights) -> np.ndarray:
    """A matrix that, times its transpose, is `(I + Σ φ φᵀ)⁻¹`."""
    on_device, total = jax.device_put(weights), np.float64(0)
    for batch in trainer.batches():
        total = total + np.asarray(_outer_sum(trainer.network, head, on_device, batch), np.float64)
    values, vectors = linalg.eigh(total)
    # Rounding in float32 can leave slightly negative eigenvalues. The symmetric root does not
    # depend on the signs that the solver gives the eigenvectors.
    return ((vectors / np.sqrt(1 + np.maximum(values, 0))) @ vectors.T).astype(np.float32)


@jit_for_network(0)
def _outer_sum(network: Network, head: _Head, weights: Weights, batch: Batch) -> jax.Array:
    features, _ = head.features(network, weights, batch.inputs, jax.random.key(0))
    rows = jnp.where(batch.labels[..., None] >= 0, features, 0).reshape(-1, features.shape[-1])
    return _product(rows.T, rows)


def _offsets(root: np.ndarray, key: jax.Array, size: int, shape: tuple[int, ...]) -> np.ndarray:
    """`[M, D, C]` draws at scale 1. They come in opposite pairs, so that few average well."""
    draws = root @ np.asarray(jax.random.normal(key, (math.ceil(size / 2), *shape)))
    return np.stack([draws, -draws], axis=1).reshape(-1, *shape)[:size]


def _best_scale(trainer: Trainer, head: _Head, mean_and_offsets: Weights) -> float:
    """The logits are linear in the scale, so one pass serves every candidate."""
    logits = trainer.predict(head, mean_and_offsets, trainer.data.validation, trainer.key("tune"))
    mean, *offsets = logits.swapaxes(0, 1)
    scores = [
        validation_cll(trainer, [mean + scale * offset for offset in offsets]) for scale in _SCALES
    ]
    return float(_SCALES[np.argmax(scores)])
