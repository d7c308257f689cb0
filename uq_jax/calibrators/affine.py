"""Calibrators that are affine in the logits or the log-probabilities: vector and Dirichlet."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.calibrators.base import Calibrator, calibrator
from uq_jax.calibrators.lbfgs import minimise
from uq_jax.calibrators.scarce import find_scarce
from uq_jax.calibrators.temperature import fit_temperature
from uq_jax.metrics.inputs import as_examples, average, compiled
from uq_jax.metrics.outcomes import split_at_prediction, unless_spoiled
from uq_jax.metrics.probabilities import log_softmax
from uq_jax.metrics.weights import are_counts, is_kept, is_weighted, nonzero, restrict, weighted

# A Gaussian prior this wide moves no fit that the data decide.
_PRIOR_VARIANCE = 100.0
# Where the summed NLL falls below this many nats, the fit is separating the classes.
_LEAST_TOTAL_NLL = 2.0
_WEAKEST_PENALTY = 1e-4
_RULED_OUT = -1e30
# On a CPU, blocks of this size stay in the cache, and are not worth waking another thread for.
_BLOCK_ELEMENTS, _LEAST_BLOCK_ROWS = 10_000, 128


@calibrator
class VectorScaling(Calibrator):
    """`weight * logits + bias`, class by class. An impossible class stays impossible."""

    kind = "vector"
    weight: Array
    bias: Array

    def map_logits(self, logits: Array) -> Array:
        impossible = jnp.isneginf(logits)
        scaled = self.weight * jnp.where(impossible, 0, logits) + self.bias
        return jnp.where(impossible, -jnp.inf, scaled)


@calibrator
class Dirichlet(Calibrator):
    """`weight @ log p + bias`. A probability of 0 enters as `log_floor`, the least fitted on."""

    kind = "dirichlet"
    weight: Array
    bias: Array
    log_floor: Array
    penalty: Array

    def map_logits(self, logits: Array) -> Array:
        features = _features(logits, self.log_floor)
        return jnp.matmul(features, self.weight.T, precision="highest") + self.bias


def fit_vector(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    scarce_classes: Sequence[int] | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> VectorScaling:
    """A weight and a bias for each class, by NLL. It can change predictions.

    Adding a constant to a row changes its result, so apply it to the kind of logits that it was
    fitted on: raw ones, or log-probabilities.

    Args:
        logits: `[..., C]`, of examples that the model never trained on.
        labels: `[...]` integers in `[0, C)`.
        scarce_classes: Classes that get the other classes' mean parameters, so that a lack of
            examples does not remove them. By default, those with very few examples.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A calibrator, `weight * logits + bias`. Its arrays are NaN if no example is left, or one
        cannot be scored.

    Reference:
        Guo et al. (2017), arXiv:1706.04599, section 4.2.
    """
    # The temperature is fitted apart, so that all calibrators share its compiled code.
    scale = fit_temperature(logits, labels, where=where, weights=weights)
    options: dict[str, Any] = {"scarce_classes": scarce_classes, "where": where, "weights": weights}
    return _fit_vector(logits, labels, scale.temperature, scale.converged, **options)


@compiled
def _fit_vector(
    logits: ArrayLike,
    labels: ArrayLike,
    temperature: Array,
    converged: Array,
    *,
    scarce_classes: Sequence[int] | None,
    where: ArrayLike | None,
    weights: ArrayLike | None,
) -> VectorScaling:
    logits, labels, where = as_examples(logits, labels, where, weights)
    label_gap, classes = split_at_prediction(logits, labels).label_gap, logits.shape[-1]
    scarce = find_scarce(labels, where, classes, scarce_classes)
    possible = restrict(where, jnp.isfinite(label_gap))
    start = _start(logits, possible, temperature, converged)
    fitted = restrict(possible, ~scarce[labels])
    blocks = _in_blocks(logits, classes), _in_blocks(labels, classes), _in_blocks(fitted, classes)

    def weight_and_bias(params: Array) -> tuple[Array, Array]:
        change = params[0] / start.deviation
        return start.beta + change, params[1] - change * start.mean

    def scores_of(weight: Array, bias: Array, columns: Array) -> Array:
        takes_part = jnp.isfinite(columns) & ~scarce[:, None]
        scaled = weight[:, None] * jnp.where(takes_part, columns, 0) + bias[:, None]
        return jnp.where(takes_part, scaled, _RULED_OUT)

    def loss(params: Array) -> Array:
        nll = _nll(scores_of, weight_and_bias(params), *blocks)
        return nll + _regulariser(params, nll, fitted)

    found = weight_and_bias(minimise(loss, jnp.zeros((2, classes), jnp.float32)))
    result = VectorScaling(*(_mean_for(scarce, values) for values in found), num_classes=classes)
    return jax.tree.map(lambda leaf: unless_spoiled(leaf, label_gap, where), result)


def fit_dirichlet(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    penalty: float | None = None,
    bias_penalty: float = 1e-2,
    scarce_classes: Sequence[int] | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Dirichlet:
    """A matrix on the log-probabilities, by NLL with ODIR. It can change predictions.

    Args:
        logits: `[..., C]`, of examples that the model never trained on.
        labels: `[...]` integers in `[0, C)`.
        penalty: Weighs the mean square of the off-diagonal weights. By default it falls from 100
            C^2 in steps of ten while the NLL of a held-out fifth of the examples improves.
        bias_penalty: Weighs the mean square of the biases.
        scarce_classes: Classes that get the other classes' mean parameters, so that a lack of
            examples does not remove them. By default, those with very few examples.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A calibrator, `weight @ log p + bias`, with the `penalty` that was used. Its arrays are NaN
        if no example is left, or one cannot be scored.

    Reference:
        Kull et al. (2019), arXiv:1910.12656.
    """
    scale = fit_temperature(logits, labels, where=where, weights=weights)
    return _fit_dirichlet(
        logits,
        labels,
        scale.temperature,
        scale.converged,
        penalty=penalty,
        bias_penalty=bias_penalty,
        scarce_classes=scarce_classes,
        where=where,
        weights=weights,
    )


@compiled
def _fit_dirichlet(
    logits: ArrayLike,
    labels: ArrayLike,
    temperature: Array,
    converged: Array,
    *,
    penalty: float | None,
    bias_penalty: float,
    scarce_classes: Sequence[int] | None,
    where: ArrayLike | None,
    weights: ArrayLike | None,
) -> Dirichlet:
    logits, labels, where = as_examples(logits, labels, where, weights)
    classes, log_probs = logits.shape[-1], log_softmax(logits)
    log_floor = log_probs.min(initial=0, where=jnp.isfinite(log_probs) & is_kept(where)[:, None])
    log_floor = jnp.where(log_floor < 0, log_floor, -1)  # One-hot rows have no least probability.
    features = _features(logits, log_floor)
    start, diagonal = _start(features, where, temperature, converged), jnp.eye(classes, dtype=bool)
    scarce = find_scarce(labels, where, classes, scarce_classes)
    fitted = restrict(where, ~scarce[labels])
    blocks = _in_blocks(features, classes), _in_blocks(labels, classes)

    def weight_and_bias(params: Array) -> tuple[Array, Array]:
        change = jnp.where(scarce[None], 0, params[:-1]) / start.deviation
        return start.beta * diagonal + change, params[-1] - (change * start.mean).sum(1)

    def scores_of(weight: Array, bias: Array, columns: Array) -> Array:
        scores = jnp.matmul(weight, columns, precision="highest") + bias[:, None]
        return jnp.where(scarce[:, None], _RULED_OUT, scores)

    def nll_of(params: Array, subset: Array) -> Array:
        return _nll(scores_of, weight_and_bias(params), *blocks, _in_blocks(subset, classes))

    def fit(params: Array, penalty: Array, subset: Array) -> Array:
        # Off the diagonal, a strong penalty would otherwise dwarf every other curvature.
        damping = jnp.where(diagonal, 1, lax.rsqrt(1 + 6 * penalty / classes / start.deviation**2))
        damping = jnp.vstack([damping, jnp.ones(classes, jnp.float32)])

        def loss(undamped: Array) -> Array:
            weight, bias = weight_and_bias(damping * undamped)
            off_diagonal = jnp.where(diagonal, 0, weight**2).sum() / (classes * (classes - 1))
            odir = penalty * off_diagonal + bias_penalty * (bias**2).mean()
            nll = nll_of(damping * undamped, subset)
            return nll + odir + _regulariser(undamped, nll, subset)

        return damping * minimise(loss, params / damping)

    params = jnp.zeros((classes + 1, classes), jnp.float32)
    if penalty is None:
        training, held_out = _hold_out_a_fifth(fitted)
        params, chosen = _search_penalty(
            lambda params, penalty: fit(params, penalty, training),
            lambda params: nll_of(params, held_out),
            params,
            strongest=100 * classes**2,
        )
    else:
        chosen = jnp.float32(penalty)
    weight, bias = weight_and_bias(fit(params, chosen, fitted))
    weight, bias = _mean_rows_for(scarce, weight), _mean_for(scarce, bias)
    result = Dirichlet(weight, bias, log_floor, chosen, num_classes=classes)
    label_gap = split_at_prediction(logits, labels).label_gap
    return jax.tree.map(lambda leaf: unless_spoiled(leaf, label_gap, where), result)


class _Start(NamedTuple):
    """The search starts from temperature scaling, and moves in units of each input's spread."""

    beta: Array
    mean: Array
    deviation: Array


def _start(inputs: Array, where: Array, temperature: Array, converged: Array) -> _Start:
    beta = jnp.where(converged, 1 / temperature, 1)
    # An input that is masked with a huge negative number has no spread worth measuring.
    known = restrict(where[:, None], beta * (inputs.max(-1, keepdims=True) - inputs) < 1e3).T
    mean = jnp.nan_to_num(average(inputs.T, known))
    deviation = jnp.sqrt(average((inputs - mean).T ** 2, known))
    return _Start(beta, mean, jnp.where(deviation > 1e-3 / beta, deviation, 1 / beta))


def _features(logits: Array, log_floor: Array) -> Array:
    log_probs = log_softmax(logits)
    return jnp.where(jnp.isneginf(log_probs), log_floor, log_probs)


def _in_blocks(values: Array, classes: int) -> Array:
    """From `[N, ...]` to `[blocks, ..., rows]`. With the rows last, few classes vectorise too."""
    count, rows = len(values), max(_BLOCK_ELEMENTS // classes, _LEAST_BLOCK_ROWS)
    rows = min(rows, count) if jax.default_backend() == "cpu" else count
    padding = jnp.zeros((-count % rows, *values.shape[1:]), values.dtype)
    blocks = jnp.concatenate([values, padding]).reshape(-1, rows, *values.shape[1:])
    return jnp.moveaxis(blocks, 1, -1)


def _nll(
    scores_of: Callable[[Array, Array, Array], Array],
    affine: tuple[Array, Array],
    inputs: Array,
    labels: Array,
    where: Array,
) -> Array:
    """The mean NLL of `scores_of(weight, bias, inputs)`, for arrays that are `_in_blocks`."""

    def summed(affine: tuple[Array, Array], inputs: Array, labels: Array, where: Array) -> Array:
        scores = scores_of(*affine, inputs)
        gaps = scores - lax.stop_gradient(scores.max(0))[None]
        of_label = jnp.where(jnp.arange(len(scores))[:, None] == labels[None], gaps, 0).sum(0)
        return weighted(jnp.log(jnp.exp(gaps).sum(0)) - of_label, where).sum()

    # Each block gives its gradient with its value, so that nothing is stored for a backward pass.
    fixed = lax.stop_gradient(affine)

    def add(gradient: Any, block: tuple[Array, ...]) -> tuple[Any, Array]:
        value, own = jax.value_and_grad(summed)(fixed, *block)
        return jax.tree.map(jnp.add, gradient, own), value

    gradient, values = lax.scan(add, jax.tree.map(jnp.zeros_like, fixed), (inputs, labels, where))
    linear = sum((g * (x - at)).sum() for g, x, at in zip(gradient, affine, fixed, strict=True))
    return (values.sum() + linear) / nonzero(where.sum())


def _regulariser(params: Array, nll: Array, where: Array) -> Array:
    """A wide prior, and a barrier that keeps a separating fit at about one expected mistake."""
    count = jnp.maximum(where.sum(), 1)
    excess = jax.nn.relu(jnp.log(_LEAST_TOTAL_NLL / (count * nll + 1e-6)))
    return ((params**2).sum() / (2 * _PRIOR_VARIANCE) + excess**2) / count


def _mean_for(scarce: Array, values: Array) -> Array:
    """`values` `[C]`, with the mean of the other classes in the place of each scarce one."""
    return jnp.where(scarce & ~scarce.all(), average(values, ~scarce), values)


def _mean_rows_for(scarce: Array, weight: Array) -> Array:
    """Likewise for a matrix: a scarce class reads each feature as the other classes do."""
    diagonal = jnp.eye(len(weight), dtype=bool)
    of_others = jnp.nan_to_num(average(weight.T, ~scarce[None] & ~diagonal))
    own = _mean_for(scarce, jnp.diag(weight) - of_others)
    return jnp.where(scarce[:, None], of_others[None] + jnp.diag(own), weight)


def _hold_out_a_fifth(where: Array) -> tuple[Array, Array]:
    """All but every fifth example, and those. A count stands for that many examples in a row."""
    fifth = jnp.cumsum(is_kept(where)) % 5 == 0
    if not is_weighted(where):
        return where & ~fifth, where & fifth
    copies = jnp.clip(jnp.diff(jnp.cumsum(where) // 5, prepend=0), 0, where)
    held_out = jnp.where(are_counts(where), copies, restrict(where, fifth))
    return where - held_out, held_out


def _search_penalty(
    fit: Callable[[Array, Array], Array],
    held_out_nll: Callable[[Array], Array],
    params: Array,
    strongest: float,
) -> tuple[Array, Array]:
    """The last fit and penalty before the held-out NLL gets worse. Each fit starts the next."""

    def weaken(state: tuple[Array, ...]) -> tuple[Array, ...]:
        params, penalty, best, _ = state
        weaker = fit(params, penalty / 10)
        nll = held_out_nll(weaker)
        # The strongest penalties are all but equal, so rounding must not end the search.
        better = nll < best + 1e-5
        params, penalty = (
            jnp.where(better, weaker, params),
            jnp.where(better, penalty / 10, penalty),
        )
        return params, penalty, jnp.minimum(nll, best), better

    def goes_on(state: tuple[Array, ...]) -> Array:
        _, penalty, _, better = state
        return better & (penalty > 2 * _WEAKEST_PENALTY)

    state = params, jnp.float32(10.0 * strongest), jnp.float32(jnp.inf), jnp.array(True)
    params, penalty, _, _ = lax.while_loop(goes_on, weaken, state)
    return params, penalty
