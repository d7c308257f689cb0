"""The search for the inverse temperature `beta` that minimises the NLL, which is convex in it.

The NLL is least where the labels' summed gap to the top logit equals the gap that the model
expects. With no mistake, or only very narrow ones, that sends `beta` towards infinity, and a later
mistake costs hundreds of nats. So the summed gap has a floor, as if there had been one more narrow
mistake. The floor scales with the logits, and a fit whose gap is above it is not changed at all.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from uq_jax.calibrators.expansion import Expansion, expand, fittable, minimise
from uq_jax.metrics.inputs import average
from uq_jax.metrics.outcomes import Rows, row_outcomes, unless_spoiled
from uq_jax.metrics.weights import restrict, weighted

# The floor of the summed gap, in typical margins, for fits with fewer than ENOUGH_MISTAKES.
_GAP_FLOOR = 0.25
ENOUGH_MISTAKES = 10
# A wider margin comes from classes that were masked with a huge negative number.
_MASKED_MARGIN = 1e8
# Bounds on beta times the typical margin. Predictions no better than chance stop at the first.
_FLATTEST, _SHARPEST = 1e-5, 1e12
_MAX_LOG_STEP = 7.0
_MAX_PASSES = 64


class Fit(NamedTuple):
    beta: Array
    converged: Array  # whether the regularised NLL has its minimum there
    expansion: Expansion  # the last one, which is close to `beta` if the fit converged


class _Search(NamedTuple):
    fit: Fit
    low: Array
    high: Array
    passes: Array
    done: Array


def typical_margin(rows: Rows, where: Array) -> Array:
    """The geometric mean of the margins, or 0 if no temperature changes any row."""
    is_informative = fittable(rows) & (rows.margin > 0) & (rows.margin < _MASKED_MARGIN)
    informative = restrict(where, is_informative)
    log_margins = jnp.log(jnp.where(is_informative, rows.margin, 1))
    has_any = informative.any(-1, keepdims=True)
    mean = average(log_margins, jnp.where(has_any, informative, jnp.ones_like(informative)))
    return jnp.where(has_any[..., 0], jnp.exp(mean), 0)


def count_mistakes(rows: Rows, where: Array) -> Array:
    return weighted(fittable(rows) & (rows.label_gap > 0), where).sum(-1)


def missing_gap(rows: Rows, where: Array) -> Array:
    """What the labels' summed gap lacks of its floor. The NLL gains `beta` times this."""
    observed = weighted(rows.label_gap, restrict(where, fittable(rows))).sum(-1)
    missing = jnp.maximum(_GAP_FLOOR * typical_margin(rows, where) - observed, 0)
    return jnp.where(count_mistakes(rows, where) < ENOUGH_MISTAKES, missing, 0)


def fit_beta(
    rows: Rows, where: Array, start: Array, *, squares: bool = False, max_error: float = 0.7
) -> Fit:
    """Expands at `start`, and again within a bracket until the polynomial holds the optimum.

    The result has no gradient: `with_gradient` adds it.
    """
    rows, where, start = lax.stop_gradient((rows, where, start))
    margin, extra_gap = typical_margin(rows, where), missing_gap(rows, where)
    unit = jnp.where(margin > 0, 1 / margin, 1)
    lowest, highest = _FLATTEST * unit, _SHARPEST * unit
    is_constant = (margin == 0) & (count_mistakes(rows, where) == 0)

    def improve(search: _Search) -> _Search:
        beta = search.fit.beta
        expansion = expand(rows, beta, squares)
        optimum = minimise(expansion, rows, where, extra_gap)
        rising = optimum.log_step > 0
        low, high = jnp.where(rising, beta, search.low), jnp.where(rising, search.high, beta)
        guess = jnp.clip(newton_step(beta, optimum.log_step), lowest, highest)
        middle = jnp.sqrt(jnp.maximum(low, lowest)) * jnp.sqrt(jnp.minimum(high, highest))
        # In case Newton's method is slow, every other late pass halves the bracket.
        bisect = (guess <= low) | (guess >= high) | ((search.passes > 8) & (search.passes % 2 == 1))
        trusted, pinned = optimum.error_bound < max_error, high < low * (1 + 1e-6)
        stopped = pinned | (high <= lowest) | (low >= highest)
        beta = jnp.where(stopped, beta, jnp.where(bisect, middle, guess))
        beta = jnp.where(trusted, expansion.beta * (1 + optimum.step), beta)
        fit = Fit(beta, trusted | pinned, expansion)
        return _Search(fit, low, high, search.passes + 1, trusted | stopped)

    start = jnp.clip(jnp.where(jnp.isnan(start), 1, start), lowest, highest).astype(jnp.float32)
    start = jnp.where(is_constant, 1, start)
    # Inside `shard_map`, the loop's state must vary over the devices from the start, as this does.
    zero = jnp.zeros_like(start)
    shapes = jax.eval_shape(lambda: expand(rows, start, squares))
    blank = jax.tree.map(lambda leaf: jnp.full(leaf.shape, zero + jnp.nan), shapes)
    fit = Fit(start, zero.astype(bool), blank)
    search = _Search(fit, zero, zero + jnp.inf, zero.astype(jnp.int32), is_constant)
    fit = lax.while_loop(lambda s: ~s.done & (s.passes < _MAX_PASSES), improve, search).fit
    beta = unless_spoiled(fit.beta, rows.label_gap, where)
    return Fit(beta, fit.converged & ~jnp.isnan(beta), fit.expansion)


def newton_step(beta: Array, log_step: Array) -> Array:
    return beta * jnp.exp(jnp.clip(log_step, -_MAX_LOG_STEP, _MAX_LOG_STEP))


def differentiated_as(formula: Callable[..., Any]) -> Callable[..., Any]:
    """An identity on its first argument, with the gradient of `formula` on all of them.

    A loop or a shortcut computes the value, and a plain formula gives its derivative.
    """

    @jax.custom_jvp
    def identity(value: Any, *_: Any) -> Any:
        return value

    @identity.defjvp
    def tangent(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        return identity(*primals), jax.jvp(formula, primals, tangents)[1]

    return identity


@differentiated_as
def with_gradient(beta: Array, converged: Array, rows: Rows, where: Array) -> Array:
    """A Newton step from the optimum moves as the optimum does: the implicit function theorem."""

    def loss(beta: Array) -> Array:
        likelihood = row_outcomes(rows, beta).log_likelihood
        nll = -weighted(likelihood, restrict(where, fittable(rows))).sum()
        return nll + beta * missing_gap(rows, where)

    slope, curvature = jax.value_and_grad(jax.grad(loss))(lax.stop_gradient(beta))
    return -slope * lax.stop_gradient(jnp.where(converged, 1 / curvature, 0))
