"""Variance that resampling the examples cannot see, added to a score's values for each example.

The added values have a mean of 0, so the score stays as it is and only its interval widens.
"""

import jax
import jax.numpy as jnp
from jax import Array

from uq_jax.metrics.hashing import mix
from uq_jax.metrics.inputs import average

_Z = 1.96


def of_splits(scores: Array, where: Array) -> Array:
    """That of the mean of `scores` `[R]` over the splits, which all models share.

    It matters to a score near 0. Without it, two calibrated models differ in calibration loss in 9
    comparisons of 100.
    """
    repeats = len(scores)
    noise = jax.vmap(_unit_noise, (None, 0))(where, jnp.arange(repeats, dtype=jnp.uint32))
    deviations = (scores - scores.mean()) / max(repeats * (repeats - 1), 1) ** 0.5
    return (deviations[:, None] * noise).sum(0)


def of_few_cases(share: Array, cases: Array, predicted: Array, where: Array) -> Array:
    """That of a `share` near 0 or 1 of only a few `cases`, which may all agree by chance.

    If all agree, the interval is Wilson's. The addition fades as the rarer outcome is seen more
    often. It is independent for models whose bool predictions `predicted` differ.
    """
    rarer = cases * jnp.minimum(share, 1 - share)
    seed = (mix(jnp.arange(1, where.size + 1, dtype=jnp.uint32)) * predicted).sum()
    return _Z / (cases + _Z**2) / jnp.sqrt(1 + rarer) * _unit_noise(where, seed)


def _unit_noise(where: Array, seed: Array) -> Array:
    """Values `[N]` whose mean is 0, and varies by 1 between resamples."""
    counters, weights = jnp.arange(where.size, dtype=jnp.uint32), where.astype(jnp.float32)
    signs = jnp.where(mix(counters + mix(seed + 1)) >> 31, 1.0, -1.0)
    return (signs - average(signs, where)) * weights.sum() / jnp.sqrt((weights**2).sum())
