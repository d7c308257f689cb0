"""One bootstrap, drawn once, for the many scores of one set of examples.

An estimate is an array whose last axis holds the score and then its value in each resample. The
mean or the difference of estimates is therefore an estimate too, with the pairing kept.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from uq_jax.evaluation.assessment import RESAMPLES
from uq_jax.evaluation.bootstrap import LEVEL, Interval, map_draws, percentile_rank, resample_rows
from uq_jax.metrics.binning import assign_bins, bin_sums, expected_error
from uq_jax.metrics.outcomes import Outcomes

# Resamples are widened to float32 this many at a time. The noise floor takes one such block.
_BLOCK = 200


class Resamples(NamedTuple):
    """All the randomness that error bars need.

    Attributes:
        copies: uint8 `[blocks, N, _BLOCK]`, how often each resample holds each example.
        luck: `[N, _BLOCK]` uniform numbers, which decide a calibrated model's answers.
    """

    copies: Array
    luck: Array

    @jax.jit
    def means(self, values: Array) -> Array:
        """Estimates `[K, 1 + B]` of the means of `[K, N]` values."""
        mean = values.mean(-1, keepdims=True)

        def of_block(copies: Array) -> Array:
            return jnp.dot(values - mean, copies.astype(jnp.float32), precision="highest")

        shifts = jnp.concatenate(lax.map(of_block, self.copies), axis=-1) / values.shape[-1]
        return jnp.concatenate([mean, mean + shifts], axis=-1)

    def ece(self, outcomes: Outcomes, num_bins: int, binning: str) -> tuple[Array, Array]:
        """Estimates of ECE, and of what noise alone gives a calibrated model.

        Resampling adds noise to every bin and so inflates ECE. Its spread is therefore centred on
        the value, and is no confidence interval.
        """
        confidence, everyone = outcomes.confidence, jnp.ones(len(self.luck), bool)
        bins, _ = assign_bins(confidence, everyone, num_bins, binning)
        value = expected_error(bin_sums(confidence, outcomes.correct, everyone, num_bins, binning))

        def errors(gaps: Array) -> Array:
            return jnp.abs(jax.ops.segment_sum(gaps, bins, num_bins)).sum(0) / len(gaps)

        gap = (outcomes.correct - confidence)[:, None]
        draws = lax.map(lambda copies: errors(copies * gap), self.copies).ravel()
        floors = errors((self.luck < confidence[:, None]) - confidence[:, None])
        spread = jnp.maximum(value + draws - draws.mean(), 0)
        return jnp.append(value, spread), jnp.append(floors.mean(), floors)


@functools.partial(jax.jit, static_argnames="size")
def make_resamples(size: int, seed: int = 0) -> Resamples:
    """With seed 0 they are those of `uq.interval`."""

    def copies(key: Array) -> Array:
        return jnp.zeros(size, jnp.uint8).at[resample_rows(key, jnp.ones(size, bool))[0]].add(1)

    key = jax.random.key(seed)
    drawn = map_draws(copies, key, RESAMPLES, size).reshape(-1, _BLOCK, size)
    luck = jax.random.uniform(jax.random.fold_in(key, RESAMPLES), (size, _BLOCK), jnp.float32)
    return Resamples(drawn.swapaxes(1, 2), luck)


def bounded(estimate: Any) -> Interval:
    """The value and its 95% bounds, on the host."""
    estimate = np.asarray(estimate, np.float64)
    ordered, rank = np.sort(estimate[..., 1:]), percentile_rank(estimate.shape[-1] - 1, LEVEL)
    parts: Any = estimate[..., 0], ordered[..., rank], ordered[..., -1 - rank]
    return Interval(*parts)
