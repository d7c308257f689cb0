"""Calibrators side by side, each scored on examples that it was not fitted on."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uq_jax import calibrators
from uq_jax.calibrators.base import Calibrator, Identity
from uq_jax.evaluation.assessment import FLOOR
from uq_jax.evaluation.bootstrap import interval
from uq_jax.evaluation.diagnostics import ece_draws, spread_and_floor
from uq_jax.metrics.binning import bin_sums, expected_error
from uq_jax.metrics.outcomes import as_outcomes, floored, predict

Fitter = Callable[..., Calibrator]
Groups = dict[str, dict[str, Any]]

NONE = Identity.kind
FITTERS: dict[str, Fitter] = {
    NONE: lambda logits, labels, where=None: Identity(num_classes=logits.shape[-1]),
    "temperature": calibrators.fit_temperature,
    "vector": calibrators.fit_vector,
    "dirichlet": calibrators.fit_dirichlet,
    "ensemble_temperature": calibrators.fit_ensemble_temperature,
    "histogram": calibrators.fit_histogram,
    "isotonic": calibrators.fit_isotonic,
    "meta_cal": calibrators.fit_meta_cal,
}


def out_of_fold(fit: Fitter, logits: Array, labels: np.ndarray, num_folds: int) -> Array:
    """Each example's logits, calibrated by a fit on the other folds."""
    folds = np.random.RandomState(0).permutation(len(labels)) % num_folds
    result = logits
    for fold in range(num_folds):
        calibrated = fit(logits, labels, where=folds != fold)(logits)
        result = jnp.where((folds == fold)[:, None], calibrated, result)
    return result


@jax.jit(static_argnames="num_bins")
def judge(calibrated: Array, raw: Array, labels: Array, num_bins: int) -> Groups:
    """Scores `by_example`, `overall` scores with any bounds, and the `bins` of a diagram."""
    outcomes, where = as_outcomes(calibrated, labels, None)
    bins = bin_sums(outcomes.confidence, outcomes.correct, where, num_bins, "width")
    draws = ece_draws(jax.tree.map(lambda values: values[None], outcomes), where, num_bins)
    spread, floor = spread_and_floor(draws[..., 0])
    by_example = {
        "accuracy": outcomes.correct,
        "nll": -floored(outcomes.log_likelihood, FLOOR),
        "brier": outcomes.brier,
    }
    overall = {
        "ece": spread.at[0].set(expected_error(bins)),
        "ece_noise_floor": floor,
        "changed_predictions": (predict(calibrated) != predict(raw)).sum(),
        "zero_probability_rows": jnp.isneginf(outcomes.log_likelihood).sum(),
    }
    return {"by_example": by_example, "overall": overall, "bins": bins._asdict()}


def bounded_scores(judged: Groups, baselines: dict[str, Groups]) -> dict[str, np.ndarray]:
    """Each mean with its bounds, and likewise its paired difference from each baseline."""
    values = dict(judged["by_example"])
    for name, baseline in baselines.items():
        for metric, theirs in baseline["by_example"].items():
            values[f"{metric}_less_{name}"] = values[metric] - theirs
    bounded = np.transpose(jax.device_get(interval(np.stack(list(values.values())))))
    return dict(zip(values, bounded, strict=True))
