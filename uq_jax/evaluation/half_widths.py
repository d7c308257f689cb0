"""The one rule for an interval: how far its bounds lie from the value, at any level."""

import math
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from numpy.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.evaluation.training_runs import Variance

# Of the intervals in reports.
LEVEL = 0.95
# Resamples of fewer units say nothing of the population.
MIN_UNITS = 5
MIN_EFFECTIVE = 2


class Units(NamedTuple):
    """What is resampled.

    Attributes:
        noun: Such as "examples" or "groups".
        count: How many there are.
        effective: Kish's number of equal ones that groups or weighted examples are worth, which
            are often few. Infinite for plain examples, whose bootstrap is taken as it is.
        resamples: Identifies the resamples. Only estimates that share them can be paired.
    """

    noun: str = "examples"
    count: int = 0  # pyright: ignore[reportIncompatibleMethodOverride]
    effective: float = math.inf
    resamples: str = ""

    @property
    def are_enough(self) -> bool:
        return bool(self.count >= MIN_UNITS and self.effective >= MIN_EFFECTIVE)

    def quantile(self, level: float) -> float:
        """The half-width of an interval in the bootstrap's standard errors, or NaN."""
        return float(expanded_quantile(level, self.effective)) if self.are_enough else math.nan


class Prior(NamedTuple):
    """What other methods say of a variance between training runs, as in limma (Smyth 2004).

    Attributes:
        ratio: The usual ratio of that variance to its `shared` part. The bootstrap gives that part
            precisely, and it reflects the number of runs, an ensemble's size and any pairing.
        freedom: The degrees of freedom that the prior is worth.
    """

    ratio: float
    freedom: float

    def moderate(self, variance: Variance) -> Variance:
        total, shared, own = variance
        mean = (self.freedom * self.ratio * shared + own * total) / (self.freedom + own)
        # Never below its own variance, in case this method is less stable than the others.
        return Variance(np.maximum(mean, total), shared, own + self.freedom)


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level}.")


def quantile(level: float, freedom: ArrayLike = math.inf) -> np.ndarray:
    """Student's, for both tails."""
    return scipy.special.stdtrit(np.minimum(freedom, 1e9), (1 + level) / 2)


def expanded_quantile(level: float, effective: Any) -> np.ndarray:
    """The bootstrap of few units is too narrow, and this makes up for it (Hesterberg 2015)."""
    return quantile(level, effective - 1) / np.sqrt(1 - 1 / effective)


def percentile_rank(count: int, level: float) -> int:
    """Where the lower bound stands among `count` sorted draws."""
    check_level(level)
    return max(math.floor((count + 1) * (1 - level) / 2) - 1, 0)


def bootstrap_half_widths(deviations: Any, standard_errors: Any, xp: ModuleType = np) -> Any:
    """`[2, ...]`, below and above, from deviations `[..., B]`. `xp` is NumPy or `jax.numpy`.

    The 95% percentile interval is stretched to that many standard errors. So intervals are nested
    across levels, and do not rest on the few most extreme resamples.
    """
    ordered, rank = xp.sort(deviations, axis=-1), percentile_rank(deviations.shape[-1], LEVEL)
    sides = xp.maximum(xp.stack([-ordered[..., rank], ordered[..., -1 - rank]]), 0)
    stretched = sides * (standard_errors / float(quantile(LEVEL)))
    return xp.where(xp.isnan(ordered[..., -1]), xp.nan, stretched)


def with_training_runs(
    sides: np.ndarray, variance: Variance, level: float, more_examples: Any, more_runs: Any
) -> np.ndarray:
    """Adds the variance between training runs to the examples' half-widths `[2, ...]`.

    The two half-widths add in quadrature, each at its own quantile (Banerjee 1961). With few runs,
    that keeps its level where pooled degrees of freedom would not. The part that both count is
    taken out at the geometric mean of the two quantiles: at either one alone, simulations cover
    too often or too seldom.
    """
    total, shared, freedom = variance
    normal, student = quantile(level), quantile(level, (freedom + 1) * more_runs - 1)
    # The shared part falls both with more examples and with more runs.
    total = total - np.minimum(shared, total) * (1 - 1 / more_examples)
    shared = shared / more_examples
    spared = normal**2 * shared * (1 - 1 / more_runs)
    extra = np.maximum(student**2 * total - student * normal * shared, 0) / more_runs
    return np.sqrt([np.maximum(side**2 - spared, 0) + extra for side in sides])
