"""A Kronecker-factored Laplace approximation of the last layer's posterior."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
from absl import logging
from scipy import linalg

from uq_jax.data.dataset import IGNORED, Inputs
from uq_jax.errors import InputError, require_from_zero
from uq_jax.methods.method import FromTrained, Members
from uq_jax.methods.posteriors import proper_precision, validation_cll
from uq_jax.training import Trainer, Weights
from uq_jax.training.layer_hooks import array_name
from uq_jax.training.network import Network, jit_for_network
from uq_jax.training.objective import Batch
from uq_jax.training.prediction import passes_inputs_on
from uq_jax.training.weights import Arrays

_SCALES = np.geomspace(0.01, 10, 25)
_TUNING_MEMBERS = 16


@dataclasses.dataclass
class Laplace(FromTrained):
    """The last dense layer that the model calls gets the covariance `scale² * Ã⁻¹ ⊗ G̃⁻¹`.

    A is the mean of `a aᵀ` over its inputs, with a 1 appended for the bias, and G that of `g gᵀ`
    over the cross-entropy's gradients at its outputs. With the prior's precision τ, and π the ratio
    of their mean diagonals, `Ã = √N A + √(τπ) I` and `G̃ = √N G + √(τ/π) I`.

    With a label for each token or pixel, each position is an example, and the layer may also be
    a 1×1 convolution.

    The authors tune by the raw likelihood, which rewards noise for doing a temperature's work.
    Their code perturbs every layer, uses N in place of √N and transposes the inverse Cholesky
    factors, so their scales do not carry over. Here A and G come from unaugmented examples.

    Attributes:
        scale: 0 takes the best of 25 from 0.01 to 10, by the validation CLL of 16 members.
        prior_precision: Of each weight's Gaussian prior. 0 takes `N * weight_decay`, which needs
            the optimiser "sgd" or "adam".

    Reference:
        Ritter et al. (2018), "A scalable Laplace approximation for neural networks", ICLR.
    """

    name = "laplace"

    scale: float = 0.0
    prior_precision: float = 0.0

    def check(self, trainer: Trainer) -> None:
        require_from_zero(f"{self.name}.", scale=self.scale)
        proper_precision(trainer, self._start_recipe(trainer), self.prior_precision)
        last_layer(trainer)

    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        run, path = self.start(trainer, repeat), last_layer(trainer)
        weights = run.weights()
        precision = proper_precision(trainer, self._start_recipe(trainer), self.prior_precision)

        def fit_and_tune() -> Arrays:
            roots = _covariance_roots(
                trainer.unaugmented().after_prefix(), weights, path, precision
            )
            return roots | {"scale": np.float32(self.scale or _tune(trainer, weights, path, roots))}

        posterior, fit_cost = trainer.once("posterior", repeat, fit_and_tune)
        cost = run.cost() + fit_cost

        def draw(index: int, key: jax.Array) -> Weights:
            return _shift(weights, path, posterior["scale"] * _offset(posterior, key))

        return Members(draw, lambda count: cost)


def last_layer(trainer: Trainer) -> str:
    """The path of the dense layer that the model calls last, which must not be frozen."""
    network, (inputs, labels), calls = trainer.network, trainer.example_batch, []
    paths = [*network.parts("dense"), *(network.parts("conv") if labels.ndim > 1 else ())]

    def record(path: str, inputs: jax.Array, outputs: jax.Array) -> jax.Array:
        calls.append((path, inputs.shape, outputs.shape))
        return outputs

    def call(weights: Weights, inputs: Inputs) -> jax.Array:
        hooks = {path: functools.partial(record, path) for path in paths}
        return network.build(weights, jax.random.key(0), hooks=hooks)(inputs)

    jax.eval_shape(call, network.shapes, inputs)
    if calls:
        path, before, after = calls[-1]
        kernel = network.shapes.params.get(array_name(path, "kernel"))
        is_called_once = [called for called, *_ in calls].count(path) == 1
        is_matrix = kernel is not None and kernel.size == before[-1] * after[-1]
        is_pointwise = before[:-1] == after[:-1] and len(before) == labels.ndim + 1
        if is_called_once and is_matrix and is_pointwise:
            return path
    raise InputError(
        f"{trainer.name} needs the model to end in an nnx.Linear or Linen's Dense that it calls "
        "once, on a row of features for each label, and trains. Give it one, or leave the method "
        "out."
    )


def _covariance_roots(trainer: Trainer, weights: Weights, path: str, precision: float) -> Arrays:
    """`L⁻ᵀ` for the Cholesky factor L of Ã and of G̃. Times its transpose, it is their inverse."""
    on_device, totals = jax.device_put(weights), [np.float64(0)] * 3
    for batch in trainer.batches():
        sums = _outer_sums(trainer.network, path, on_device, batch)
        totals = [total + np.asarray(part) for total, part in zip(totals, sums, strict=True)]
    count = float(totals[2])
    a, g = totals[0] / count, totals[1] / count
    # A network that is certain of every training label has gradients that round to 0.
    balance = max(np.diag(a).mean(), 1e-12) / max(np.diag(g).mean(), 1e-12)

    def root(factor: np.ndarray, damping: float) -> np.ndarray:
        identity = np.eye(len(factor))
        # Rounding in float32 can leave a singular factor with slightly negative eigenvalues.
        shortfall = max(0.0, -float(linalg.eigvalsh(factor)[0]))
        damped = math.sqrt(count) * (factor + shortfall * identity) + damping * identity
        lower = linalg.cholesky(damped, lower=True)
        return linalg.solve_triangular(lower, identity, lower=True).T.astype(np.float32, order="C")

    return {
        "inputs": root(np.asarray(a), math.sqrt(precision * balance)),
        "outputs": root(np.asarray(g), math.sqrt(precision / balance)),
    }


@jit_for_network(0)
def _outer_sums(
    network: Network, path: str, weights: Weights, batch: Batch
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The sums of `a aᵀ` and of `g gᵀ` over the layer's rows, and how many rows count."""
    labelled = batch.labels != IGNORED

    def loss_of(nudge: jax.Array | float) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        seen = []

        def hook(inputs: jax.Array, outputs: jax.Array) -> jax.Array:
            seen.append((inputs.astype(jnp.float32), outputs))
            return outputs + nudge

        logits = network.build(weights, jax.random.key(0), hooks={path: hook})(batch.inputs)
        losses = optax.softmax_cross_entropy_with_integer_labels(
            logits.astype(jnp.float32), jnp.maximum(batch.labels, 0)
        )
        return losses.sum(where=labelled), seen[0]

    # Examples do not interact in evaluation mode, so row i is example i's own gradient.
    outputs = jax.eval_shape(loss_of, 0.0)[1][1]
    g, (a, _) = jax.grad(loss_of, has_aux=True)(jnp.zeros(outputs.shape))
    # Rows that are resized to the labels afterwards belong to no one label, and all count.
    counts = labelled if a.shape[:-1] == labelled.shape else jnp.ones(a.shape[:-1], bool)
    a, g = a.reshape(counts.size, -1), g.reshape(counts.size, -1)
    if array_name(path, "bias") in weights.params:
        a = jnp.pad(a, ((0, 0), (0, 1)), constant_values=1)
    a = jnp.where(counts.reshape(-1, 1), a, 0)
    outer = functools.partial(jnp.matmul, precision="highest")
    return outer(a.T, a), outer(g.T, g), counts.sum()


def _offset(roots: Arrays, key: jax.Array) -> np.ndarray:
    """A draw at scale 1: a change of the kernel, above a row for the bias if there is one."""
    noise = np.asarray(jax.random.normal(key, (len(roots["inputs"]), len(roots["outputs"]))))
    return roots["inputs"] @ noise @ roots["outputs"].T


def _shift(weights: Weights, path: str, offset: np.ndarray | jax.Array) -> Weights:
    params = dict(weights.params)
    kernel, bias = array_name(path, "kernel"), array_name(path, "bias")
    shape = params[kernel].shape
    params[kernel] = params[kernel] + offset[: shape[-2]].reshape(shape)
    if bias in params:
        params[bias] = params[bias] + offset[-1]
    return Weights(params, weights.stats)


def _tune(trainer: Trainer, weights: Weights, path: str, roots: Arrays) -> float:
    keys = [trainer.key("tune", member) for member in range(_TUNING_MEMBERS)]
    offsets = np.stack([_offset(roots, key) for key in keys])
    forward, scores = _Mixture(path), []
    for scale in _SCALES.astype(np.float32):
        logits = trainer.predict(
            forward, (weights, scale * offsets), trainer.data.validation, keys[0]
        )
        scores.append(validation_cll(trainer, [logits]))
    best = float(_SCALES[np.argmax(scores)])
    logging.info("%s: scale %.3g is the best on validation.", trainer.name, best)
    return best


@passes_inputs_on
@dataclasses.dataclass(frozen=True)
class _Mixture:
    """Mixes many draws in one pass: `vmap` leaves the layers before the last unbatched."""

    path: str

    def __call__(
        self, network: Network, drawn: tuple[Weights, jax.Array], inputs: Inputs, key: jax.Array
    ) -> jax.Array:
        weights, offsets = drawn

        def logits_of(offset: jax.Array) -> jax.Array:
            return network.logits(_shift(weights, self.path, offset), inputs, key)

        logits = jax.vmap(logits_of)(offsets)
        return jax.nn.logsumexp(jax.nn.log_softmax(logits.astype(jnp.float32)), axis=0)
