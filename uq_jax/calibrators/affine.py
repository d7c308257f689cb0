"""Calibrators that are affine in the logits or the log-probabilities: vector and Dirichlet."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.calibrators.base import Calibrator, calibrator
from uq_jax.calibrators.temperature import fit_temperature
from uq_jax.metrics.inputs import as_examples, as_keywords, average, compiled
from uq_jax.metrics.outcomes import pick, split_at_prediction, unless_spoiled
from uq_jax.metrics.probabilities import log_softmax
from uq_jax.metrics.weights import are_counts, is_kept, is_weighted, nonzero, restrict, weighted

_MAX_STEPS = 500
# A prior this wide moves no fit that the data decide, and keeps the bias of an unseen class finite.
_PRIOR_VARIANCE = 100.0
_WEAKEST_PENALTY = 1e-4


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
        return self._of_features(_features(logits, self.log_floor))

    def _of_features(self, features: Array) -> Array:
        return jnp.matmul(features, self.weight.T, precision="highest") + self.bias


@compiled
def fit_vector(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> VectorScaling:
    """A weight and a bias for each class, by NLL. It can change predictions.

    Adding a constant to a row changes its result, so apply it to the kind of logits that it was
    fitted on: raw ones, or log-probabilities.

    Args:
        logits: `[..., C]`, of examples that the model never trained on.
        labels: `[...]` integers in `[0, C)`.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A calibrator, `weight * logits + bias`. Its arrays are NaN if no example is left, or one
        cannot be scored.

    Reference:
        Guo et al. (2017), arXiv:1706.04599, section 4.2.
    """
    logits, labels, where = as_examples(logits, labels, where, weights)
    label_gap, classes = split_at_prediction(logits, labels).label_gap, logits.shape[-1]
    fitted = restrict(where, jnp.isfinite(label_gap))
    start = _start(logits, labels, fitted)

    def build(params: Array) -> VectorScaling:
        change = params[0] / start.deviation
        return VectorScaling(
            start.beta + change, params[1] - change * start.mean, num_classes=classes
        )

    def loss(params: Array) -> Array:
        return _nll(build(params)(logits), labels, fitted) + _prior(params, fitted)

    result = build(_minimise(loss, jnp.zeros((2, classes), jnp.float32)))
    return jax.tree.map(lambda leaf: unless_spoiled(leaf, label_gap, where), result)


@compiled
def fit_dirichlet(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    penalty: float | None = None,
    bias_penalty: float = 1e-2,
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
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows.

    Returns:
        A calibrator, `weight @ log p + bias`, with the `penalty` that was used. Its arrays are NaN
        if no example is left, or one cannot be scored.

    Reference:
        Kull et al. (2019), arXiv:1910.12656.
    """
    logits, labels, where = as_examples(logits, labels, where, weights)
    classes, log_probs = logits.shape[-1], log_softmax(logits)
    log_floor = log_probs.min(initial=0, where=jnp.isfinite(log_probs) & is_kept(where)[:, None])
    log_floor = jnp.where(log_floor < 0, log_floor, -1)  # One-hot rows have no least probability.
    features = _features(logits, log_floor)
    start, diagonal = _start(features, labels, where), jnp.eye(classes, dtype=bool)

    def fit(penalty: Array, subset: Array) -> Dirichlet:
        # Off the diagonal, a strong penalty would otherwise dwarf every other curvature.
        damping = jnp.where(diagonal, 1, lax.rsqrt(1 + 6 * penalty / classes / start.deviation**2))

        def build(params: Array) -> Dirichlet:
            change = params[:-1] * damping / start.deviation
            weight, bias = start.beta * diagonal + change, params[-1] - (change * start.mean).sum(1)
            return Dirichlet(weight, bias, log_floor, penalty, num_classes=classes)

        def loss(params: Array) -> Array:
            model = build(params)
            off_diagonal = jnp.where(diagonal, 0, model.weight**2).sum() / (classes * (classes - 1))
            odir = penalty * off_diagonal + bias_penalty * (model.bias**2).mean()
            nll = _nll(model._of_features(features), labels, subset)
            return nll + odir + _prior(params, subset)

        return build(_minimise(loss, jnp.zeros((classes + 1, classes), jnp.float32)))

    def held_out_nll(penalty: Array) -> Array:
        fitted, held_out = _hold_out_a_fifth(where)
        return _nll(fit(penalty, fitted)._of_features(features), labels, held_out)

    chosen = _weaken(held_out_nll, 100 * classes**2) if penalty is None else jnp.float32(penalty)
    result = fit(chosen, where)
    label_gap = split_at_prediction(logits, labels).label_gap
    return jax.tree.map(lambda leaf: unless_spoiled(leaf, label_gap, where), result)


class _Start(NamedTuple):
    """The search starts from temperature scaling, and moves in units of each input's spread."""

    beta: Array
    mean: Array
    deviation: Array


def _start(inputs: Array, labels: Array, where: Array) -> _Start:
    scale = fit_temperature(inputs, labels, **as_keywords(where))
    beta = jnp.where(scale.converged, 1 / scale.temperature, 1)
    # An input that is masked with a huge negative number has no spread worth measuring.
    known = restrict(where[:, None], beta * (inputs.max(-1, keepdims=True) - inputs) < 1e3).T
    mean = jnp.nan_to_num(average(inputs.T, known))
    deviation = jnp.sqrt(average((inputs - mean).T ** 2, known))
    return _Start(beta, mean, jnp.where(deviation > 1e-3 / beta, deviation, 1 / beta))


def _features(logits: Array, log_floor: Array) -> Array:
    log_probs = log_softmax(logits)
    return jnp.where(jnp.isneginf(log_probs), log_floor, log_probs)


def _nll(logits: Array, labels: Array, where: Array) -> Array:
    return -weighted(pick(log_softmax(logits), labels), where).sum() / nonzero(where.sum())


def _prior(params: Array, where: Array) -> Array:
    return (params**2).sum() / (2 * _PRIOR_VARIANCE * jnp.maximum(where.sum(), 1))


def _hold_out_a_fifth(where: Array) -> tuple[Array, Array]:
    """All but every fifth example, and those. A count stands for that many examples in a row."""
    fifth = jnp.cumsum(is_kept(where)) % 5 == 0
    if not is_weighted(where):
        return where & ~fifth, where & fifth
    copies = jnp.clip(jnp.diff(jnp.cumsum(where) // 5, prepend=0), 0, where)
    held_out = jnp.where(are_counts(where), copies, restrict(where, fifth))
    return where - held_out, held_out


def _weaken(held_out_nll: Callable[[Array], Array], strongest: float) -> Array:
    """The last penalty before the held-out NLL gets worse."""

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        penalty, best, _ = state
        nll = held_out_nll(penalty / 10)
        # The strongest penalties are all but equal, so rounding must not end the search.
        better = nll < best + 1e-5
        return jnp.where(better, penalty / 10, penalty), jnp.minimum(nll, best), better

    state = jnp.float32(10.0 * strongest), jnp.float32(jnp.inf), jnp.array(True)
    return lax.while_loop(lambda s: s[2] & (s[0] > 2 * _WEAKEST_PENALTY), step, state)[0]


def _minimise(objective: Callable[[Array], Array], start: Array) -> Array:
    """L-BFGS, until float32 can show no further gain."""
    import optax  # Scoring alone should not pay for this import.

    # In JAX's 64-bit mode the line search works only in float64.
    def loss(params: Array) -> Array:
        return objective(params.astype(jnp.float32)).astype(float)

    solver = optax.lbfgs(
        linesearch=optax.scale_by_backtracking_linesearch(20, store_grad=True, increase_factor=1e6)
    )
    value_and_grad = optax.value_and_grad_from_state(loss)

    def step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        params, state, steps, stalls = carry
        value, grad = value_and_grad(params, state=state)
        update, state = solver.update(grad, state, params, value=value, grad=grad, value_fn=loss)
        gain = value - optax.tree.get(state, "value")
        params = jnp.where(gain >= 0, params + update, params)
        stalls = jnp.where(gain > 1e-7 * value, 0, jnp.where(gain >= 0, stalls + 1, 3))
        return params, state, steps + 1, stalls

    params = start.astype(float)
    carry = params, solver.init(params), 0, 0
    carry = lax.while_loop(lambda carry: (carry[2] < _MAX_STEPS) & (carry[3] < 3), step, carry)
    return carry[0].astype(jnp.float32)
