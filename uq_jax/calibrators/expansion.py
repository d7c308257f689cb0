"""The NLL near one temperature, as a polynomial.

At inverse temperature `beta (1 + step)`, a row's log normaliser is a cumulant generating function
of `step`. One pass over the logits gives its first derivatives. After that, fitting any subset of
the rows, and scoring any row at a nearby temperature, never touches the class axis again.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from uq_jax.metrics.outcomes import RivalSums, Rows, at_least_one, scaled_rivals

# The polynomial is trusted while the step is this small, and moves the scaled logits that carry
# the curvature this little. The first term left out then shifts the optimum by about 2e-5.
_MAX_STEP = 0.1
_MAX_LOGIT_SHIFT = 0.25


class Expansion(NamedTuple):
    """Derivatives in `step`, from order 0 up, for each row."""

    beta: Array
    log_total: Array  # [5, N] of `RivalSums.log_total`
    log_squares: Array | None  # [5, N] of `RivalSums.log_squares`, which only Brier needs
    normaliser: Array  # [4, N] of the log normaliser, from order 1


class Optimum(NamedTuple):
    """The minimum of the polynomial, for one subset of the rows."""

    step: Array
    strain: Array  # Below 1, the polynomial can be trusted at this step. NaN is never below 1.
    log_step: Array  # A cruder step in log(beta), which holds far from the expansion too


def expand(rows: Rows, beta: Array, squares: bool) -> Expansion:
    logits = scaled_rivals(rows, beta)
    weights = jnp.exp(logits)
    log_total = _cumulants(weights, logits)
    log_squares = None
    if squares:
        log_squares = _cumulants(weights * weights, logits) * 2.0 ** jnp.arange(5)[:, None]
    return Expansion(beta, log_total, log_squares, _normaliser(log_total, beta * rows.lead))


def rival_sums_near(expansion: Expansion, step: Array) -> RivalSums:
    log_total = _taylor(expansion.log_total, step)
    if expansion.log_squares is None:
        return RivalSums(log_total, jnp.full_like(log_total, jnp.nan))
    return RivalSums(log_total, _taylor(expansion.log_squares, step))


def minimise(expansion: Expansion, rows: Rows, subsets: Array) -> Optimum:
    """Minimises the NLL of each subset `[..., N]`. No subset may hold an impossible label."""
    first, second, third, fourth = expansion.normaliser
    fourth_moment = fourth + 3 * second**2
    terms = jnp.stack([expansion.beta * rows.deficit, first, second, third, fourth, fourth_moment])
    totals = jnp.where(subsets[..., None, :], terms, 0).sum(-1)
    deficit, first, second, third, fourth, fourth_moment = jnp.moveaxis(totals, -1, 0)

    slope = (deficit + first, second, third, fourth)
    step = -slope[0] / second
    for _ in range(2):
        step -= _taylor(slope, step) / _taylor(slope[1:], step)
    # The third and fourth cumulants can cancel between rows. The fourth moment cannot.
    logit_scale = jnp.sqrt(fourth_moment / second)
    reach = jnp.minimum(_MAX_STEP, _MAX_LOGIT_SHIFT / logit_scale)
    strain = jnp.maximum(jnp.abs(step), jnp.abs(slope[0] / second) / 2) / reach
    # At the optimum the expected deficit, `-first`, is the observed one. It falls as a power of
    # beta, more or less, so Newton's method on the logs of both takes long strides well.
    log_step = jnp.log(deficit / jnp.abs(first)) * first / second
    return Optimum(step, strain, jnp.where(jnp.isnan(log_step), -jnp.inf, log_step))


def _cumulants(weights: Array, values: Array) -> Array:
    total = at_least_one(weights.sum(-1))
    squares = values * values
    powers = (weights * values, weights * squares, values * squares * weights, squares**2 * weights)
    m1, m2, m3, m4 = (power.sum(-1) / total for power in powers)
    variance = m2 - m1**2
    third = m3 - 3 * m1 * variance - m1**3
    fourth = m4 - 4 * m1 * third - 3 * variance**2 - 6 * m1**2 * variance - m1**4
    return jnp.stack([jnp.log(total), m1, variance, third, fourth])


def _normaliser(log_total: Array, lead: Array) -> Array:
    """Derivatives of `softplus(log_total - lead * (1 + step))`, by the chain rule."""
    lead = jnp.minimum(lead, 1e3)  # The row is certain long before; its powers must stay finite.
    d0, d1, d2, d3, d4 = log_total
    d0, d1 = d0 - lead, d1 - lead
    s1 = jax.nn.sigmoid(d0)
    s2 = s1 * (1 - s1)
    s3, s4 = s2 * (1 - 2 * s1), s2 * (1 - 6 * s2)
    return jnp.stack(
        [
            s1 * d1,
            s1 * d2 + s2 * d1**2,
            s1 * d3 + 3 * s2 * d1 * d2 + s3 * d1**3,
            s1 * d4 + s2 * (4 * d1 * d3 + 3 * d2**2) + 6 * s3 * d1**2 * d2 + s4 * d1**4,
        ]
    )


def _taylor(derivatives: Array | Sequence[Array], step: Array) -> Array:
    value = jnp.zeros_like(step)
    for order in reversed(range(len(derivatives))):
        value = derivatives[order] / math.factorial(order) + step * value
    return value
