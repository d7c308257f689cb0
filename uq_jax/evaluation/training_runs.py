"""The variance between training runs, from whole runs or from an ensemble's members.

An estimate is, to first order, a sum of one term for each run. Terms add and subtract as estimates
do, so runs that start from the same networks stay paired.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

# A term is followed through at most this many resamples of the examples.
FOLLOWED = 100
# All runs together are followed through about this many, so many runs take no more space than few.
_FOLLOWED_IN_ALL = 800


class Pool(NamedTuple):
    """The first `count` of a series of training runs.

    Attributes:
        source: "runs" if they are known to be independent training runs, and "members" if nothing
            is known of them. "orders" is the error from using some members more often than others.
    """

    name: str
    count: int  # pyright: ignore[reportIncompatibleMethodOverride]
    source: Literal["runs", "members", "orders"] = "runs"


# For each pool, `[..., count, 1 + F]`: each run's term, and its deviations in F resamples.
Terms = Mapping[Pool, np.ndarray]


class Variance(NamedTuple):
    """Of an estimate, on these examples.

    Attributes:
        total: From training anew.
        shared: The part of it that only says which examples a run happens to get right. The
            bootstrap of the examples has counted that already.
        freedom: The degrees of freedom of `total`, by Satterthwaite (1946).
    """

    total: np.ndarray
    shared: np.ndarray
    freedom: np.ndarray


def run_terms(scores: np.ndarray) -> np.ndarray:
    """Of the mean over runs, from their scores and deviations `[..., R, 1 + FOLLOWED]`."""
    runs = scores.shape[-2]
    scores = scores[..., : 2 + _FOLLOWED_IN_ALL // runs]
    return ((scores - scores.mean(-2, keepdims=True)) / runs).astype(np.float32)


def member_terms(alone: np.ndarray, without: np.ndarray) -> np.ndarray:
    """A jackknife over members at every size, `[sizes, M, 1 + F]`.

    To second order in the members' differences, a score is linear in 1 / size. So the jackknife is
    exact at both ends, and interpolated between them.

    Args:
        alone: `[M, 1 + FOLLOWED]`, the score of each member and its deviations.
        without: Likewise, those of the ensemble of all the others.
    """
    members = len(alone)
    sizes = np.arange(1, members + 1)
    first, last = run_terms(alone), -(members - 1) * run_terms(without)
    share = np.interp(1 / sizes, [1 / max(members - 1, 2), 1], [0, 1])[:, None, None]
    return (share * first + (1 - share) * last).astype(np.float32)


def variance_of(terms: Terms) -> Variance:
    """The runs that all pools of a series share are one stratum, and the rest are others."""
    total = shared = squares = np.zeros(())
    for _, series in itertools.groupby(sorted(terms), key=lambda pool: pool.name):
        pools, counted = list(series), 0
        for count in sorted({pool.count for pool in pools}):
            present = [pool for pool in pools if pool.count >= count]
            # The error from the orders is uncorrelated with that of the members' plain mean.
            of_orders = [terms[pool] for pool in present if pool.source == "orders"]
            of_runs = [terms[pool] for pool in present if pool.source != "orders"]
            variance = np.zeros(())
            for part in filter(None, (of_runs, of_orders)):
                by_column = (count - counted) * _paired_variance(part, count)
                variance = variance + by_column[..., 0]
                shared = shared + by_column[..., 1:].mean(-1)
            total, squares, counted = total + variance, squares + variance**2 / (count - 1), count
    with np.errstate(invalid="ignore"):
        return Variance(total, shared, np.where(squares > 0, total**2 / squares, 1))


def _paired_variance(terms: Sequence[np.ndarray], count: int) -> np.ndarray:
    """`[..., 1 + F]`, of the sum of the terms over their first `count` runs."""
    columns = min(each.shape[-1] for each in terms)
    paired = np.sum([each[..., :count, :columns] for each in terms], 0, np.float64)
    return paired.var(-2, ddof=1)
