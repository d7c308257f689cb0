"""For two classes: the logistic regression of the label on the log-odds of class 1."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.metrics.inputs import as_examples, average, compiled
from uq_jax.metrics.outcomes import unless_spoiled
from uq_jax.metrics.weights import is_kept, restrict

_STEPS = 30
# The search ends once a step moves the fitted log-odds by less than this, on average.
_TOLERANCE = 1e-5
# Far from the optimum a Newton step overshoots, so it is halved until it goes down.
_LONGEST_STEP, _LEAST_SHARE = 30, 0.5**11


class Line(NamedTuple):
    slope: Array
    intercept: Array


@compiled
def calibration_slope(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The slope `b` in `logit P(label = 1) = a + b * log-odds`. Below 1, risks are too extreme.

    Examples of probability 0 or 1 take no part.

    Args:
        logits: `[..., 2]`. Convert probabilities with `from_probs`.
        labels: `[...]` integers, 1 for the positive class.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A scalar, which is 1 for a calibrated model. NaN if the log-odds separate the classes.

    Example:
        >>> logits, labels = np.log([[9, 1]] * 4 + [[1, 9]] * 4), np.array([0, 0, 0, 1, 0, 1, 1, 1])
        >>> round(float(uq.metrics.calibration_slope(logits, labels)), 3)
        0.5

    Reference:
        Cox (1958), Biometrika 45(3); Van Calster et al. (2019), BMC Medicine 17(230).
    """
    logits, labels, where = as_examples(logits, labels, where, weights)
    return average(slope_influence(logits, labels, where), where)


@compiled
def calibration_intercept(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The `a` in `logit P(label = 1) = a + log-odds`. Below 0, risks are too high on the whole.

    The slope is held at 1. Examples of probability 0 or 1 take no part.

    Args:
        logits: `[..., 2]`. Convert probabilities with `from_probs`.
        labels: `[...]` integers, 1 for the positive class.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A scalar, which is 0 for a calibrated model. NaN unless both classes occur.

    Reference:
        Cox (1958), Biometrika 45(3); Van Calster et al. (2019), BMC Medicine 17(230).
    """
    logits, labels, where = as_examples(logits, labels, where, weights)
    return average(intercept_influence(logits, labels, where), where)


def positive_log_odds(logits: Array, labels: Array) -> Array:
    """NaN for a label that is neither 0 nor 1."""
    if logits.shape[-1] != 2:
        raise InputError(
            f"This needs two classes, but the logits have {logits.shape[-1]}. Score one class "
            "against the rest."
        )
    return jnp.where((labels == 0) | (labels == 1), logits[..., 1] - logits[..., 0], jnp.nan)


def slope_influence(logits: Array, labels: Array, where: Array) -> Array:
    """A value for each example whose mean is the slope, and whose bootstrap is the slope's."""
    odds, fitted = _finite(logits, labels, where)
    line, moves = newton(odds, labels, fitted, free_slope=True)

    def lowest(side: Array, values: Array) -> Array:
        return values.min(initial=jnp.inf, where=is_kept(fitted) & side)

    overlap = (lowest(labels == 1, odds) < -lowest(labels == 0, -odds)) & (
        lowest(labels == 0, odds) < -lowest(labels == 1, -odds)
    )
    return _influence(line.slope, moves.slope, overlap, logits, labels, where)


def intercept_influence(logits: Array, labels: Array, where: Array) -> Array:
    odds, fitted = _finite(logits, labels, where)
    line, moves = newton(odds, labels, fitted, free_slope=False)
    both = (is_kept(fitted) & (labels == 0)).any() & (is_kept(fitted) & (labels == 1)).any()
    return _influence(line.intercept, moves.intercept, both, logits, labels, where)


def newton(odds: Array, targets: Array, where: Array, *, free_slope: bool) -> tuple[Line, Line]:
    """The most likely line for finite `odds`, and how far each example pulls it."""
    mean = average(odds, where)

    def residuals(line: Line) -> tuple[Array, Array]:
        fitted = line.intercept + line.slope * (odds - mean)
        above, below = jax.nn.sigmoid(fitted), jax.nn.sigmoid(-fitted)
        return targets * below - (1 - targets) * above, above * below

    def pulls(line: Line) -> Line:
        errors, curvature = residuals(line)
        total = average(curvature, where) + 1e-20
        centre = average(curvature * (odds - mean), where) / total
        spread = average(curvature * (odds - mean - centre) ** 2, where)
        is_free = free_slope & (spread > 1e-10 * total)
        slope = jnp.where(is_free, errors * (odds - mean - centre), 0) / jnp.where(
            is_free, spread, 1
        )
        return Line(slope, errors / total - slope * centre)

    def improve(search: tuple[Line, Array, Array]) -> tuple[Line, Array, Array]:
        line, _, steps = search
        step = Line._make(average(pull, where) for pull in pulls(line))
        length = jnp.abs(step.intercept) + jnp.abs(step.slope)
        direction = step.intercept + step.slope * (odds - mean)

        def moved(share: Array) -> Line:
            longest = jnp.minimum(1, _LONGEST_STEP / length)
            return jax.tree.map(lambda own, way: own + longest * share * way, line, step)

        def overshoots(share: Array) -> Array:
            is_downhill = average(residuals(moved(share))[0] * direction, where) >= 0
            return (share >= _LEAST_SHARE) & ~is_downhill

        share = lax.while_loop(overshoots, lambda share: share / 2, jnp.ones_like(length))
        share = jnp.where(share >= _LEAST_SHARE, share, 0)
        change = average(jnp.abs(direction), where) * (share > 0)
        return lax.stop_gradient((moved(share), change, steps + 1))

    def goes_on(search: tuple[Line, Array, Array]) -> Array:
        _, change, steps = search
        return (change > _TOLERANCE) & (steps < _STEPS)

    share = jnp.clip(average(targets, where), 1e-6, 1 - 1e-6)
    start = Line(jnp.float32(not free_slope), jax.scipy.special.logit(share))
    search = lax.stop_gradient((start, jnp.full_like(share, jnp.inf), jnp.int32(0)))
    line = lax.stop_gradient(lax.while_loop(goes_on, improve, search)[0])
    # The mean pull is one more step, which also carries the optimum's gradient.
    moves = pulls(line)
    return (
        Line(line.slope, line.intercept - line.slope * mean),
        Line(moves.slope, moves.intercept - moves.slope * mean),
    )


def _finite(logits: Array, labels: Array, where: Array) -> tuple[Array, Array]:
    odds = positive_log_odds(logits, labels)
    return jnp.where(jnp.isfinite(odds), odds, 0), restrict(where, jnp.isfinite(odds))


def _influence(
    value: Array, moves: Array, exists: Array, logits: Array, labels: Array, where: Array
) -> Array:
    odds = positive_log_odds(logits, labels)
    moves = jnp.where(jnp.isfinite(odds), moves, 0) / average(jnp.isfinite(odds), where)
    return unless_spoiled(jnp.where(exists, value + moves, jnp.nan), odds, where)
