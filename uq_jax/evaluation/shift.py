"""Scores at temperatures that were fitted on clean examples, for members read one at a time.

Scores with error bars are estimates, as in `resamples`.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uq_jax.calibrators import fit_temperature
from uq_jax.evaluation.assessment import FLOOR
from uq_jax.evaluation.bootstrap import map_draws, resample_rows
from uq_jax.evaluation.growth import grown
from uq_jax.evaluation.resamples import Resamples
from uq_jax.metrics import accuracy, ece
from uq_jax.metrics.binning import bin_sums
from uq_jax.metrics.outcomes import floored, row_outcomes, split_at_label, split_at_prediction
from uq_jax.metrics.selective import example_costs, kept_errors

COST_RATIOS = (1.5, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100)
ABSTAINED_SHARES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
DIAGRAM_BINS = 15

_TEMPERATURE_DRAWS = 200


def fit_run(
    members: Any, orders: np.ndarray, labels: np.ndarray, num_bins: int, binning: str
) -> tuple[np.ndarray, dict[str, Any]]:
    """The temperature `[O, M]` of each order and size, and what the full size scores here."""
    temperatures, logits = np.zeros(orders.shape, np.float32), jnp.zeros(0)
    for row, order in zip(temperatures, orders, strict=True):
        for size, logits in enumerate(grown(members, order)):
            row[size] = fit_temperature(logits, labels).temperature
    return temperatures, {
        "temperature": np.append(temperatures[-1, -1], _resampled_temperatures(logits, labels)),
        "converged": fit_temperature(logits, labels).converged,
        "accuracy": accuracy(logits, labels),
        "ece": ece(logits, labels, num_bins=num_bins, binning=binning),
    }


def score_run(
    members: Any,
    orders: np.ndarray,
    temperatures: np.ndarray,
    labels: np.ndarray,
    resamples: Resamples,
    num_bins: int,
    binning: str,
) -> dict[str, Any]:
    """`cll` `[M, 1 + B]` is at every size, as the mean over orders. The rest is at full size."""
    by_size, logits = np.zeros(members.shape[:2]), jnp.zeros(0)
    for row, order in zip(temperatures, orders, strict=True):
        for size, logits in enumerate(grown(members, order)):
            by_size[size] += np.asarray(_log_likelihood(logits, labels, row[size])) / len(orders)
    scores = _scores(logits, labels, temperatures[-1, -1], resamples, num_bins, binning)
    return scores | {"cll": resamples.means(by_size.astype(np.float32))}


@jax.jit
def _log_likelihood(logits: Array, labels: Array, temperature: Array) -> Array:
    outcomes = row_outcomes(split_at_label(logits, labels), 1 / temperature)
    return floored(outcomes.log_likelihood, FLOOR)


@jax.jit
def _resampled_temperatures(logits: Array, labels: Array) -> Array:
    def draw(key: Array) -> Array:
        rows, _ = resample_rows(key, jnp.ones(len(labels), bool))
        return fit_temperature(logits[rows], labels[rows]).temperature

    return map_draws(draw, None, _TEMPERATURE_DRAWS, logits.size)


@functools.partial(jax.jit, static_argnames=("num_bins", "binning"))
def _scores(
    logits: Array,
    labels: Array,
    temperature: Array,
    resamples: Resamples,
    num_bins: int,
    binning: str,
) -> dict[str, Array]:
    rows, everyone = split_at_prediction(logits, labels), jnp.ones(len(labels), bool)
    raw, scaled = row_outcomes(rows), row_outcomes(rows, 1 / temperature)
    by_example = {
        "accuracy": raw.correct,
        "nll": -floored(raw.log_likelihood, FLOOR),
        "kept_errors": kept_errors(scaled, jnp.array(ABSTAINED_SHARES)),
    }
    scores = {"zero_probability_rows": jnp.isneginf(raw.log_likelihood).sum()}
    for prefix, outcomes in (("", raw), ("calibrated_", scaled)):
        by_example[f"{prefix}brier"] = outcomes.brier
        by_example[f"{prefix}selective_cost"] = example_costs(outcomes, jnp.array(COST_RATIOS))
        error, floor = resamples.ece(outcomes, num_bins, binning)
        bins = bin_sums(outcomes.confidence, outcomes.correct, everyone, DIAGRAM_BINS, "width")
        scores[f"{prefix}ece"], scores[f"{prefix}ece_noise_floor"] = error, floor
        scores[f"{prefix}bins"] = jnp.stack(bins[:3], dtype=jnp.float32)

    # One product for all of them, since widening the resamples costs more than multiplying.
    stacked = [jnp.atleast_2d(values) for values in by_example.values()]
    ends = np.cumsum([len(values) for values in stacked])[:-1]
    estimates = jnp.split(resamples.means(jnp.concatenate(stacked)), ends)
    for (name, values), estimate in zip(by_example.items(), estimates, strict=True):
        scores[name] = estimate.reshape(*values.shape[:-1], -1)
    return scores
