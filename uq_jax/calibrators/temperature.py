"""Temperature scaling."""

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.calibrators.base import Calibrator, calibrator
from uq_jax.calibrators.search import fit_beta, missing_gap, with_gradient
from uq_jax.metrics.inputs import as_examples, compiled
from uq_jax.metrics.outcomes import split_at_prediction
from uq_jax.metrics.probabilities import divide_logits

# At this temperature float32 probabilities are uniform, and only the logits keep their order.
FLAT = 1e10
_FLOAT = jnp.finfo(jnp.float32)


@calibrator
class TemperatureScaling(Calibrator):
    """`logits / temperature`. It never changes a prediction.

    Attributes:
        temperature: Positive. Above 1, the model was overconfident.
        converged: False where the temperature is a bound and not the minimum of the NLL. That
            happens when the examples hold next to no mistake, or are no better than chance.
    """

    kind = "temperature"
    temperature: Array
    converged: Array

    def map_logits(self, logits: Array) -> Array:
        return divide_keeping_prediction(logits, self.temperature)


def divide_keeping_prediction(logits: Array, temperature: Array) -> Array:
    """`logits / temperature`, where rounding never lifts a runner-up into a tie with the top."""
    scaled = divide_logits(logits, temperature)
    raw, rounded = lax.stop_gradient((logits, scaled))
    top = rounded.max(-1, keepdims=True)
    merged = (rounded == top) & (raw < raw.max(-1, keepdims=True))
    # A subnormal step would be flushed to 0.
    step = jnp.maximum(jnp.abs(top) * _FLOAT.eps, 2 * _FLOAT.tiny)
    return scaled - jnp.where(merged, step, 0)


@compiled
def fit_temperature(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> TemperatureScaling:
    """The temperature that minimises the NLL. It never changes a prediction.

    Examples whose true class has probability 0 take no part. Examples with no mistake, or only a
    few very narrow ones, would send the temperature to 0. They are fitted as if their mistakes
    added up to a quarter of the typical margin between the two top logits.

    Args:
        logits: `[..., C]`, of examples that the model never trained on.
        labels: `[...]` integers in `[0, C)`.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A calibrator, `logits / temperature`, which says whether it `converged`. Its temperature is
        NaN if no example is left, or one cannot be scored.

    Example:
        >>> scale = uq.calibrators.fit_temperature(np.tile([0.5, 0], (10, 1)), np.arange(10) // 9)
        >>> round(float(scale.temperature), 4), bool(scale.converged)
        (0.2276, True)

    Reference:
        Guo et al. (2017), arXiv:1706.04599, section 4.2.
    """
    logits, labels, where = as_examples(logits, labels, where, weights)
    rows = split_at_prediction(logits, labels)
    fit = fit_beta(rows, where, jnp.float32(1))
    beta = with_gradient(fit.beta, fit.converged, rows, where)
    converged = fit.converged & (missing_gap(rows, where) == 0)
    return TemperatureScaling(1 / beta, converged, num_classes=logits.shape[-1])


def starting_temperature(logits: ArrayLike, labels: ArrayLike) -> Array:
    """Where a richer fit starts: the best single temperature, or 1 if there is none."""
    scale = fit_temperature(logits, labels)
    return jnp.where(scale.converged, scale.temperature, 1)
