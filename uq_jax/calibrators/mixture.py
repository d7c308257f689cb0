"""Ensemble temperature scaling."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.calibrators.base import Calibrator, calibrator
from uq_jax.calibrators.temperature import fit_temperature
from uq_jax.metrics.inputs import as_examples, average, compiled
from uq_jax.metrics.outcomes import pick
from uq_jax.metrics.probabilities import divide_logits, log_add, log_softmax, safe_log

# Weights of the log barrier that keeps the mixture positive, one for each Newton step.
_BARRIERS = np.geomspace(1e-2, 1e-8, 50, dtype=np.float32)


@calibrator
class EnsembleTemperatureScaling(Calibrator):
    """A mixture of the temperature-scaled, the raw and the uniform prediction, by `weights`."""

    kind = "ensemble_temperature"
    temperature: Array
    weights: Array

    def map_logits(self, logits: Array) -> Array:
        scaled, raw = _components(logits, self.temperature)
        first, second, third = safe_log(self.weights)
        return log_add(log_add(first + scaled, second + raw), third - jnp.log(self.num_classes))


def fit_ensemble_temperature(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> EnsembleTemperatureScaling:
    """The temperature, then the three weights, both by NLL. It keeps the order of the classes.

    Args:
        logits: `[..., C]`, of examples that the model never trained on.
        labels: `[...]` integers in `[0, C)`.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A calibrator that mixes the scaled, the raw and the uniform prediction by its own `weights`.

    Reference:
        Zhang et al. (2020), arXiv:2003.07329.
    """
    temperature = fit_temperature(logits, labels, where=where, weights=weights).temperature
    return _fit_weights(logits, labels, temperature, where=where, weights=weights)


@compiled
def _fit_weights(
    logits: ArrayLike,
    labels: ArrayLike,
    temperature: Array,
    *,
    where: ArrayLike | None,
    weights: ArrayLike | None,
) -> EnsembleTemperatureScaling:
    logits, labels, where = as_examples(logits, labels, where, weights)
    classes = logits.shape[-1]
    scaled, raw = (jnp.exp(pick(part, labels)) for part in _components(logits, temperature))
    likelihoods = jnp.stack([scaled, raw, jnp.full_like(raw, 1 / classes)])
    mixture = _best_mixture(likelihoods, where)
    return EnsembleTemperatureScaling(temperature, mixture, num_classes=classes)


def _best_mixture(likelihoods: Array, where: Array) -> Array:
    """The most likely weights of the components `[3, N]`, by an interior-point method.

    It minimises `NLL + sum(weights)` over positive weights, whose minimum has weights of sum 1.
    """

    def newton_step(mixture: Array, barrier: Array) -> tuple[Array, None]:
        shares = mixture[:, None] * likelihoods
        shares = shares / shares.sum(0, keepdims=True)
        # The derivatives are by the relative change of each weight.
        gradient = mixture - average(shares, where) - barrier
        hessian = average(shares[:, None] * shares[None], where)
        hessian += jnp.diag(barrier + 1e-5 * jnp.diag(hessian))
        change = -jnp.linalg.solve(hessian, gradient)
        # No weight moves by more than half of itself.
        return mixture * (1 + change / jnp.maximum(1, 2 * jnp.abs(change).max())), None

    mixture, _ = lax.scan(newton_step, jnp.float32([0.8, 0.15, 0.05]), jnp.asarray(_BARRIERS))
    return mixture / mixture.sum()


def _components(logits: Array, temperature: Array) -> tuple[Array, Array]:
    return log_softmax(divide_logits(logits, temperature)), log_softmax(logits)
