"""Error bars that count the luck of training as well as the luck of the test set."""

from typing import Any

import numpy as np
import scipy.special

from uq_jax.evaluation.bootstrap import LEVEL, Interval
from uq_jax.evaluation.equivalent import deep_ensemble_equivalent


def over_seeds(values: Any) -> Interval:
    """The mean of one score `[S]` from each seed, with Student's interval. One seed gives none."""
    values = np.asarray(values, np.float64)
    variance = values.var(ddof=1) / len(values) if len(values) > 1 else np.nan
    return _t_interval(values.mean(), variance, len(values) - 1)


def over_seeds_and_examples(values: Any) -> Interval:
    """The mean of scores `[S, N]`, or of their paired differences, with an interval.

    Seeds and examples are crossed random effects. The variance of the seeds' means already holds
    their interaction, so the examples add only their own share. The degrees of freedom are
    Satterthwaite's (1946). One row gives the interval over examples alone.
    """
    values = np.asarray(values, np.float64)
    seeds, examples = values.shape
    by_seed, by_example, mean = values.mean(axis=1), values.mean(axis=0), values.mean()
    if seeds == 1 or examples == 1:
        return over_seeds(values.ravel())
    residuals = values - by_seed[:, None] - by_example[None] + mean
    interaction = np.square(residuals).sum() / ((seeds - 1) * (examples - 1))
    of_seeds = by_seed.var(ddof=1) / seeds
    of_examples = max(by_example.var(ddof=1) - interaction / seeds, 0) / examples
    variance = of_seeds + of_examples
    spread = of_seeds**2 / (seeds - 1) + of_examples**2 / (examples - 1)
    return _t_interval(mean, variance, variance**2 / spread if spread else 1)


def dee_over_seeds(student: np.ndarray, reference: np.ndarray) -> Interval:
    """A student's deep ensemble equivalent, between the sizes that it cannot be told from.

    Args:
        student: `[S, N]` held-out log-likelihoods.
        reference: The ensemble's, `[L, 1, N]` at each size, or `[L, S, N]` if paired by seed.
    """
    leads = np.array([over_seeds_and_examples(size - student) for size in reference])
    cll = student.mean()
    value, upper, lower = (deep_ensemble_equivalent(cll, cll + lead) for lead in leads.T)
    return Interval._make(np.asarray([value, lower, upper]))


def _t_interval(mean: Any, variance: Any, freedom: Any) -> Interval:
    reach = scipy.special.stdtrit(freedom, (1 + LEVEL) / 2) * np.sqrt(variance)
    return Interval(mean, mean - reach, mean + reach)
