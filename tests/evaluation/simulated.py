"""Tables of scores from each example's value, without any logits."""

import numpy as np

from uq_jax.evaluation import estimate
from uq_jax.evaluation.resamples import Resamples
from uq_jax.evaluation.results import Entry, ScoreTable, all_pairs

N = 200
RESAMPLES = Resamples(N)


def mean(values, name="model", resamples=RESAMPLES):
    """Of one run's values `[N]`, or over runs `[R, N]`."""
    found = resamples.means({"": values})[""]
    if values.ndim == 1:
        return estimate.conditional(found, name)
    return estimate.over_runs([found[run] for run in range(len(values))], name)


def table_of(**scores):
    """Each score has each model's values."""
    entries = [
        Entry(name, metric, mean(values, name), {"size": 1})
        for metric, models in scores.items()
        for name, values in models.items()
    ]
    pairs = [pair for metric, models in scores.items() for pair in all_pairs(models, [metric])]
    return ScoreTable(entries, comparisons=pairs)


def noise(rng, *shape):
    """Values whose mean over the examples has a standard error of 1."""
    return np.sqrt(N) * rng.standard_normal((*shape, N))
