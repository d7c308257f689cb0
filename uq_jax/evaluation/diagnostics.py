"""The arrays behind a report's diagrams, and its test of calibration, at the full size."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uq_jax.evaluation import miscalibration, screening
from uq_jax.evaluation.examples import Examples
from uq_jax.evaluation.metric import View
from uq_jax.metrics.binning import Bins, bin_sums, top_bins
from uq_jax.metrics.outcomes import Outcomes
from uq_jax.metrics.rejection import rejection_curve
from uq_jax.metrics.weights import is_kept

_CURVE_POINTS = 200
_POSITIVE_BINS = 10


def reliability_diagrams(view: View, num_bins: int) -> dict[str, Array]:
    """The predictions as they stand, at the first split's temperatures, and of a positive class."""
    scaled = jax.tree.map(lambda x: x[0], view.fit.outcomes) if view.fit else view.outcomes
    diagrams = {
        "raw": _sums(top_bins(view.outcomes, view.where, num_bins)),
        "scaled": _sums(top_bins(scaled, view.where, num_bins)),
    }
    if view.settings.positive is not None:
        odds, hits = screening.positive_log_odds(view), screening.is_positive(view)
        bins = bin_sums(jax.nn.sigmoid(odds), hits, view.where, _POSITIVE_BINS, "mass", odds)
        diagrams["positive"] = _sums(bins)
    return diagrams


def comparison_diagrams(view: View) -> dict[str, Array]:
    """The accuracy as examples are rejected."""
    shares = np.linspace(0.01, 1, _CURVE_POINTS, dtype=np.float32)
    shown = jnp.ceil(shares * is_kept(view.where).sum()).astype(int) - 1
    return {"rejection": jnp.stack(rejection_curve(view.outcomes, view.where))[:, shown]}


def worst_bin_count(sums: np.ndarray) -> np.ndarray:
    """How many examples decide MCE, from a reliability diagram's sums."""
    count, hits, confidence = sums
    return count[np.argmax(abs(hits - confidence) / np.where(count, count, np.inf))]


def miscalibration_p_value(outcomes: Outcomes, examples: Examples, seed: int) -> float:
    kept = np.flatnonzero(examples.scored)
    return miscalibration.miscalibration_p_value(
        np.asarray(outcomes.confidence)[kept],
        np.asarray(outcomes.correct)[kept],
        log_odds=np.asarray(outcomes.log_odds)[kept],
        weights=None if examples.weights is None else examples.weights[kept],
        groups=None if examples.groups is None else examples.groups[kept],
        seed=seed,
    )


def _sums(bins: Bins) -> Array:
    """`[3, B]`: each bin's count, hits and summed probability."""
    return jnp.stack(bins[:3], dtype=jnp.float32)
