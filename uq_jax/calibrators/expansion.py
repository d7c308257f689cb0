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

from uq_jax.metrics.outcomes import OtherSums, Rows, at_least_one, other_moments

# The polynomial is trusted while the step is this small, and moves the scaled logits that carry
# the curvature this little. The first term left out then shifts the optimum by about 2e-5.
_MAX_STEP = 0.1
_MAX_LOGIT_SHIFT = 0.25

# One array for each order. Stacking them would stop the CPU compiler from vectorising.
Derivatives = tuple[Array, ...]


class Expansion(NamedTuple):
    """Derivatives in `step`, from order 0 up, for each row."""

    beta: Array
    log_total: Derivatives  # of `OtherSums.log_total`
    log_squares: Derivatives | None  # of `OtherSums.log_squares`, which only Brier needs
    normaliser: Derivatives  # of the log normaliser minus the top logit, from order 1


class Optimum(NamedTuple):
    """The minimum of the polynomial, for one subset of the rows."""

    step: Array
    error_bound: Array  # Below 1, the truncation error at this step is negligible. NaN never is.
    log_step: Array  # A cruder step in log(beta), which holds far from the expansion too
    mistakes: Array


def expand(rows: Rows, beta: Array, squares: bool) -> Expansion:
    return expansion_of(other_moments(rows, beta, squares), rows, beta)


def expansion_of(moments: Sequence[Array], rows: Rows, beta: Array) -> Expansion:
    """From the results of `row_sums.moments` at `beta`."""
    log_total, log_squares = _cumulants(*moments[:5]), None
    if moments[5:]:  # A squared weight is `exp(2 t)`.
        log_squares = _cumulants(*(2**k * moment for k, moment in enumerate(moments[5:])))
    return Expansion(beta, log_total, log_squares, _normaliser(log_total, beta * rows.margin))


def other_sums_near(expansion: Expansion, step: Array) -> OtherSums:
    log_total = _taylor(expansion.log_total, step)
    if expansion.log_squares is None:
        return OtherSums(log_total, jnp.full_like(log_total, jnp.nan))
    return OtherSums(log_total, _taylor(expansion.log_squares, step))


def fittable(rows: Rows) -> Array:
    """No temperature helps a label of probability 0, so its row takes no part in a fit."""
    return jnp.isfinite(rows.label_gap)


def minimise(
    expansion: Expansion, rows: Rows, subsets: Array, extra_gap: Array | float = 0
) -> Optimum:
    """Minimises the NLL under each mask or weights `[..., N]`, without the impossible labels."""
    weights = subsets.astype(jnp.float32)

    def total(values: Array) -> Array:
        values = jnp.where(fittable(rows), values, 0).astype(jnp.float32)
        return jnp.matmul(weights, values, precision="highest")

    first, second, third, fourth = expansion.normaliser
    gaps, added = expansion.beta * rows.label_gap, expansion.beta * extra_gap
    # The two parts of the gradient nearly cancel, so they are added before they are summed.
    gradient, fourth_moment = total(gaps + first) + added, total(fourth + 3 * second**2)
    first, second, third, fourth = map(total, expansion.normaliser)

    slope = (gradient, second, third, fourth)
    step = -slope[0] / second
    for _ in range(2):
        step -= _taylor(slope, step) / _taylor(slope[1:], step)
    # The third and fourth cumulants can cancel between rows. The fourth moment cannot.
    logit_scale = jnp.sqrt(fourth_moment / second)
    trust_radius = jnp.minimum(_MAX_STEP, _MAX_LOGIT_SHIFT / logit_scale)
    error_bound = jnp.maximum(jnp.abs(step), jnp.abs(slope[0] / second) / 2) / trust_radius
    # At the optimum the expected gap, `-first`, is the observed one. It falls as a power of
    # beta, more or less, so Newton's method on the logs of both takes long steps well.
    log_step = jnp.log((total(gaps) + added) / jnp.abs(first)) * first / second
    # An expected gap that has underflowed means that beta is far too large.
    log_step = jnp.where(jnp.isnan(log_step), -jnp.inf, log_step)
    return Optimum(step, error_bound, log_step, total(rows.label_gap > 0))


def _cumulants(total: Array, *moments: Array) -> Derivatives:
    total = at_least_one(total)
    m1, m2, m3, m4 = (moment / total for moment in moments)
    variance = m2 - m1**2
    third = m3 - 3 * m1 * variance - m1**3
    fourth = m4 - 4 * m1 * third - 3 * variance**2 - 6 * m1**2 * variance - m1**4
    return jnp.log(total), m1, variance, third, fourth


def _normaliser(log_total: Derivatives, margin: Array) -> Derivatives:
    """Derivatives of `softplus(log_total - margin * (1 + step))`, by the chain rule."""
    margin = jnp.minimum(margin, 1e3)  # The row is certain long before; powers must stay finite.
    d0, mean, d2, d3, d4 = log_total
    d1 = mean - margin
    s1, complement = jax.nn.sigmoid(d0 - margin), jax.nn.sigmoid(margin - d0)
    s2 = s1 * complement
    s3, s4 = s2 * (complement - s1), s2 * (1 - 6 * s2)
    return (
        s1 * d1,
        s1 * d2 + s2 * d1**2,
        s1 * d3 + 3 * s2 * d1 * d2 + s3 * d1**3,
        s1 * d4 + s2 * (4 * d1 * d3 + 3 * d2**2) + 6 * s3 * d1**2 * d2 + s4 * d1**4,
    )


def _taylor(derivatives: Derivatives, step: Array) -> Array:
    value = jnp.zeros_like(step)
    for order in reversed(range(len(derivatives))):
        value = derivatives[order] / math.factorial(order) + step * value
    return value
