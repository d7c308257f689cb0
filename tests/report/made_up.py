"""Results of made-up scores, which need no compiling."""

import numpy as np

from uq_jax.evaluation.estimate import CONFIDENCE, SPREAD, from_draws
from uq_jax.evaluation.half_widths import Units
from uq_jax.evaluation.results import Entry, all_pairs
from uq_jax.studies.results import Results

# The widest titles of the built-in methods.
TITLES = {"a": "Deep ensemble + TTA", "b": "Variational inference + TTA", "c": "Single network"}
METRICS = {"accuracy": 0.85, "cll": -0.41, "nll": 0.46, "brier": 0.21, "ece": 0.15, "au_arc": 0.9}


def made_up(titles=TITLES, metrics=METRICS, **fields):
    """The second model is worse than the first by half a standard error, and the third by ten."""
    rng, entries = np.random.default_rng(0), []
    for index, name in enumerate(titles):
        for metric, best in metrics.items():
            way = -1 if metric in ("accuracy", "cll", "au_arc") else 1
            value = best + way * 0.001 * np.sqrt(2) * (0, 0.5, 10)[min(index, 2)]
            draws = value + 0.001 * rng.standard_normal(1000)
            kind = SPREAD if metric == "ece" else CONFIDENCE
            estimate = from_draws(value, draws, Units(count=5000), kind)
            entries.append(Entry(name, metric, estimate, {"size": 1}))
    return Results(entries, comparisons=all_pairs(titles, list(metrics)), titles=titles, **fields)
