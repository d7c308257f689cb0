"""Running statistics that fit a network's present weights.

Batch norm keeps a moving average, `s <- m s + (1 - m) b` for each batch's statistic b. It lags
behind the weights: with Flax's m of 0.99, half of the first value remains after 70 steps. Here
training steps are taken with the weights held, and the average is solved for the value at which
it would settle. The momentum is measured, so this serves any layer in any library.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from uq_jax.training.weights import Arrays

# Maps the statistics to those after this many training steps, in which the weights stay fixed.
Advance = Callable[[Arrays, int], Arrays]
_ROUNDING = 1e-3
# As a count of steps, this turns off a correction for a short average, such as Haiku's.
_MANY_STEPS = 2**20


def find_momenta(advance: Advance, stats: Arrays) -> dict[str, float]:
    """The momentum of each array that is a moving average. It is 0 if every step replaces one."""
    after, momenta = advance(stats, 1), {}
    for name, value in stats.items():
        if not jnp.issubdtype(value.dtype, jnp.floating) or np.array_equal(value, after[name]):
            continue
        nudge = 1 + np.abs(value)
        nudged = advance(stats | {name: value + nudge}, 1)[name]
        slopes = (np.float64(nudged) - np.float64(after[name])) / nudge
        momentum = float(np.median(slopes))
        if np.ptp(slopes) < _ROUNDING and -_ROUNDING < momentum < 1 - 1e-5:
            momenta[name] = momentum if momentum > _ROUNDING else 0.0
    return momenta


def settled(advance: Advance, stats: Arrays, momenta: dict[str, float], num_steps: int) -> Arrays:
    """`stats` with each moving average at its value for the first `num_steps` batches."""
    averages = [name for name, momentum in momenta.items() if momentum]
    if not averages:
        return stats
    stats = dict(stats)
    # The second round removes the first one's rounding, which could leave a variance below 0.
    for _ in range(2):
        after = advance(stats, num_steps)
        for name in averages:
            before, moved_share = np.float64(stats[name]), 1 - momenta[name] ** num_steps
            limit = before + (np.float64(after[name]) - before) / moved_share
            stats[name] = limit.astype(stats[name].dtype)
    if derived := momenta.keys() - averages:
        after = advance(stats, 1)
        counters = {
            name: np.full_like(value, _MANY_STEPS)
            for name, value in stats.items()
            if value.dtype == np.int32 and not np.array_equal(value, after[name])
        }
        after = advance(stats | counters, 1)
        stats |= {name: after[name] for name in derived}
    return stats
