"""The one binning routine, under every calibration error and reliability diagram."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.metrics.inputs import check_choice
from uq_jax.metrics.outcomes import MAX_MARGIN, Outcomes
from uq_jax.metrics.ranking import scores_of, sort, sort_keys, sort_with_order
from uq_jax.metrics.weights import (
    is_kept,
    is_weighted,
    nonzero,
    quantile_rank,
    running_totals,
    self_pairs,
    weighted,
)

MAX_BINS = 10_000
# A probability of 0.6 comes back from its log a few roundings away. This close counts as equal.
EDGE_TOLERANCE = 1e-6
# A scatter adds one value at a time and drifts, so it adds only this many before a pairwise sum.
_BLOCK = 128
# A bin whose pairs of distinct examples weigh less than this share holds one, up to rounding.
_LEAST_PAIRS = 1e-4


class Bins(NamedTuple):
    """Sums over the examples in each bin. Sums need no division, so an empty bin gives no 0/0.

    Attributes:
        count: The number of examples. With weights, the number that they are worth, as floats.
        hits: How many of them were right.
        probability: The sum of their predicted probabilities.
        edges: The bins' `B + 1` bounds. A bin holds its upper bound.
    """

    count: Array  # pyright: ignore[reportIncompatibleMethodOverride]
    hits: Array
    probability: Array
    edges: Array

    @property
    def accuracy(self) -> Array:
        """The share of hits in each bin; NaN where it is empty."""
        return self.hits / self.count

    @property
    def confidence(self) -> Array:
        """The mean predicted probability in each bin; NaN where it is empty."""
        return self.probability / self.count


def map_sums(function: Callable[[Any], Any], bins: Bins) -> Bins:
    """Selects or merges bins, by applying `function` to each sum. The edges stay as they are."""
    return Bins(function(bins.count), function(bins.hits), function(bins.probability), bins.edges)


def bin_sums(
    probs: Array,
    hits: Array,
    where: Array,
    num_bins: int,
    binning: str,
    log_odds: Array | None = None,
) -> Bins:
    """Bins `[N]` probabilities and whether each came true. A kept NaN makes every sum NaN.

    Bins of equal mass need `log_odds`, which keep apart what float32 probabilities would tie.
    """
    return sums_in_bins(probs, hits, where, *assign_bins(probs, where, num_bins, binning, log_odds))


def top_bins(outcomes: Outcomes, where: Array, num_bins: int, binning: str = "width") -> Bins:
    return bin_sums(
        outcomes.confidence, outcomes.correct, where, num_bins, binning, outcomes.log_odds
    )


def sums_in_bins(probs: Array, hits: Array, where: Array, index: Array, edges: Array) -> Bins:
    def total(values: Array) -> Array:
        return bin_totals(weighted(values, where), index, len(edges) - 1)

    probability = total(probs)
    spoiled = 0 * probability.sum()
    count = total(jnp.ones(probs.size, jnp.int32))
    return Bins(count, total(hits.astype(jnp.float32)) + spoiled, probability + spoiled, edges)


def bin_totals(values: Array, index: Array, num_bins: int) -> Array:
    block = max(_BLOCK, num_bins)
    num_blocks = -(-values.size // block)
    slot = jnp.arange(values.size) // block * num_bins + index
    sums = jnp.zeros(num_blocks * num_bins, values.dtype)
    sums = sums.at[slot].add(values, mode="promise_in_bounds", wrap_negative_indices=False)
    return sums.reshape(num_blocks, num_bins).sum(0, values.dtype)


def assign_bins(
    probs: Array, where: Array, num_bins: int, binning: str, log_odds: Array | None = None
) -> tuple[Array, Array]:
    """Each probability's bin, and the bins' edges."""
    check_choice("binning", binning, ("width", "mass"))
    check_num_bins(num_bins)
    if binning == "width":
        return width_bin(lax.stop_gradient(probs), num_bins), width_edges(num_bins)
    assert log_odds is not None
    log_odds = lax.stop_gradient(log_odds)
    edges = _mass_edges(log_odds, where, num_bins)
    method = "compare_all" if num_bins <= 32 else "scan"
    index = jnp.searchsorted(edges[1:-1], just_below(log_odds), method=method)
    return index, lax.logistic(edges)


def just_below(log_odds: Any) -> Any:
    """Less all that rounding can have added."""
    return log_odds - EDGE_TOLERANCE * (2 + abs(log_odds).clip(max=MAX_MARGIN))


def check_num_bins(num_bins: int) -> None:
    if not (isinstance(num_bins, int | np.integer) and 1 <= num_bins <= MAX_BINS):
        raise InputError(f"num_bins must be an integer from 1 to {MAX_BINS}, not {num_bins!r}.")


def width_bin(probs: Array, num_bins: int) -> Array:
    index = jnp.ceil(probs * (num_bins * (1 - EDGE_TOLERANCE))).astype(jnp.int32) - 1
    return jnp.clip(index, 0, num_bins - 1)


def width_edges(num_bins: int) -> Array:
    return jax.device_put(np.linspace(0, 1, num_bins + 1, dtype=np.float32))


def _mass_edges(log_odds: Array, where: Array, num_bins: int) -> Array:
    """Edge j is order statistic `ceil(j n / B)`, so equal values are never split."""
    # Integers sort several times faster than floats.
    keys = sort_keys(-jnp.where(is_kept(where), log_odds, jnp.inf), jnp.ones((), bool))
    rank = quantile_rank(where, jnp.arange(num_bins + 1), num_bins)
    if is_weighted(where):
        keys, order = sort_with_order(keys)
        rank = jnp.searchsorted(running_totals(lax.stop_gradient(where)[order]), rank)
        rank = rank.at[-1].set(is_kept(where).sum(dtype=rank.dtype))
    else:
        (keys,) = sort(keys)
    return jnp.concatenate([jnp.full(1, -jnp.inf, jnp.float32), -scores_of(keys)])[rank]


def absolute_gap(bins: Bins) -> Array:
    """`sum_b n_b |accuracy_b - confidence_b|`."""
    return jnp.abs(bins.hits - bins.probability).sum(-1)


def expected_error(bins: Bins) -> Array:
    return absolute_gap(bins) / bins.count.sum(-1)


def maximum_error(bins: Bins) -> Array:
    gaps = jnp.abs(bins.hits - bins.probability) / nonzero(bins.count)
    return jnp.where(jnp.isnan(expected_error(bins)), jnp.nan, gaps.max(-1))


def squared_error(outcomes: Outcomes, where: Array, num_bins: int, binning: str) -> Array:
    """The debiased squared calibration error, under any weights."""
    probs, hits = outcomes.confidence, outcomes.correct
    assigned = assign_bins(probs, where, num_bins, binning, outcomes.log_odds)
    bins = sums_in_bins(probs, hits, where, *assigned)
    own = sums_in_bins(probs, hits, self_pairs(where), *assigned) if is_weighted(where) else None
    return debiased_squared_error(bins, own)


def debiased_squared_error(bins: Bins, own: Bins | None = None) -> Array:
    """Each bin's mean product of gaps over its pairs of distinct examples, where noise cancels.

    `own` holds the sums under `self_pairs`, which differ from `bins` only for relative weights.
    """
    own = bins if own is None else own
    count = nonzero(bins.count).astype(jnp.float32)
    confidence, gap = bins.probability / count, (bins.hits - bins.probability) / count
    own_squares = own.hits * (1 - confidence) ** 2 + (own.count - own.hits) * confidence**2
    pairs = 1 - own.count / count / count
    # One example cannot tell a gap from noise, so its bin adds nothing.
    several = pairs > _LEAST_PAIRS
    squared = (gap**2 - own_squares / count / count) / jnp.where(several, pairs, 1)
    return (bins.count * several * squared).sum(-1) / bins.count.sum(-1)


def accuracy_bounds(bins: Bins) -> tuple[np.ndarray, np.ndarray]:
    return wilson_bounds(bins.hits, bins.count)


def wilson_bounds(hits: ArrayLike, count: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's 95% interval of each accuracy, which holds near 0 and 1 too."""
    z = 1.959964
    count, hits = np.asarray(count, float), np.asarray(hits, float)
    centre = (hits + z**2 / 2) / (count + z**2)
    variance = hits * np.maximum(count - hits, 0) / np.where(count > 0, count, 1)
    radius = z * np.sqrt(variance + z**2 / 4) / (count + z**2)
    return np.maximum(centre - radius, 0), np.minimum(centre + radius, 1)
