"""Calibrated log-likelihood, and every score for every ensemble size at once."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.evaluation.catalogue import DEFAULT_METRICS, OF_STRANGERS, Request
from uq_jax.evaluation.growth import Ensemble, Scores, Task, empty_ensemble, grow, score_logits
from uq_jax.evaluation.held_out import CrossValidation
from uq_jax.evaluation.splits import as_splits
from uq_jax.metrics.inputs import as_examples, as_mask, compiled


@compiled
def calibrated_log_likelihood(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    splits: ArrayLike | None = None,
    floor: float | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """The mean log-likelihood after temperature scaling. Negative; higher is better.

    For each split, every example is scored at the temperature fitted on the other half. It cannot
    be averaged over batches; use a `Collector`.

    Args:
        logits: `[..., C]`.
        labels: `[...]` integers in `[0, C)`.
        splits: Bool `[R, N]`, from `make_splits`. The default is five fixed random halves.
        floor: The probability at which to score a label of probability 0, in place of `-inf`.
        where: `[...]` bool. False leaves an example out.

    Reference:
        Ashukha et al. (2020), arXiv:2002.06470.
    """
    request = Request(("cll",), floor=floor)
    return score_model(logits, labels, request, splits, where).overall["cll"]


@compiled
def ensemble_curve(
    member_logits: ArrayLike,
    labels: ArrayLike,
    *,
    splits: ArrayLike | None = None,
    metrics: tuple[str, ...] = DEFAULT_METRICS,
    num_bins: int = 15,
    orders: ArrayLike | None = None,
    floor: float | None = None,
    is_ood: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> dict[str, Array]:
    """Each score `[M]` of the first k members' mean probability, for k = 1..M.

    Args:
        member_logits: `[M, ..., C]`.
        labels: `[...]` integers in `[0, C)`.
        splits: As in `calibrated_log_likelihood`.
        metrics: Names from `uq.METRICS`. What is not named is not computed.
        num_bins: For the binned errors.
        orders: Integers `[O, M]`, from `make_orders`, to average the curve over. Leave it out
            for a chain such as snapshots, whose later members cost more training.
        floor: As in `calibrated_log_likelihood`.
        is_ood: `[...]` bool, for the `ood_*` scores, which detect by confidence. These examples
            need no label and take no part in any other score.
        where: `[...]` bool. False leaves an example out.

    Example:
        >>> members = uq.from_probs(np.array([[[0.4, 0.6]], [[0.9, 0.1]]]))
        >>> uq.ensemble_curve(members, np.array([0]), metrics=("accuracy",))["accuracy"].tolist()
        [0.0, 1.0]
    """
    request = Request(metrics, num_bins=num_bins, floor=floor)
    return _score_sizes(member_logits, labels, request, splits, orders, is_ood, where).overall


@compiled
def example_scores(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    metric: str = "cll",
    splits: ArrayLike | None = None,
    floor: float | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """A value `[...]` for each example whose mean is the score, for `interval` to resample.

    `metric` is accuracy, nll, brier, au_arc or predictive_entropy, one of them with `calibrated_`
    before it, or cll. A masked example's value means nothing: pass `where` on.
    """
    request = Request(by_example=(metric,), floor=floor)
    values = score_model(logits, labels, request, splits, where).by_example[metric]
    return values.reshape(jnp.shape(labels))


@compiled
def example_curve(
    member_logits: ArrayLike,
    labels: ArrayLike,
    *,
    metric: str = "cll",
    splits: ArrayLike | None = None,
    orders: ArrayLike | None = None,
    floor: float | None = None,
    where: ArrayLike | None = None,
) -> Array:
    """`example_scores` `[M, ...]` at every ensemble size. Arguments as in `ensemble_curve`."""
    request = Request(by_example=(metric,), floor=floor)
    scores = _score_sizes(member_logits, labels, request, splits, orders, None, where)
    values = scores.by_example[metric]
    return values.reshape(len(values), *jnp.shape(labels))


def score_model(
    logits: ArrayLike,
    labels: ArrayLike,
    request: Request,
    splits: ArrayLike | None,
    where: ArrayLike | None,
) -> Scores:
    logits, _, _ = as_examples(logits, labels, where)
    task = _task(labels, request, splits, None, where)
    return score_logits(logits, task, request, jnp.float32(1))[0]


def _task(
    labels: ArrayLike,
    request: Request,
    splits: ArrayLike | None,
    is_ood: ArrayLike | None,
    where: ArrayLike | None,
) -> Task:
    if is_ood is None and request.asks_for(*OF_STRANGERS):
        raise InputError("The ood scores need `is_ood`, to mark the out-of-domain examples.")
    kept = as_mask(where, jnp.size(labels))
    strangers = jnp.zeros_like(kept) if is_ood is None else jnp.ravel(is_ood) & kept
    labelled = kept & ~strangers
    labels = jnp.where(labelled, jnp.ravel(labels).astype(jnp.int32), 0)
    return Task(labels, labelled, strangers, CrossValidation(as_splits(splits, labelled)))


def _score_sizes(
    member_logits: ArrayLike,
    labels: ArrayLike,
    request: Request,
    splits: ArrayLike | None,
    orders: ArrayLike | None,
    is_ood: ArrayLike | None,
    where: ArrayLike | None,
) -> Scores:
    members = jnp.asarray(member_logits)
    task = _task(labels, request, splits, is_ood, where)

    def add(ensemble: Ensemble, index: Array) -> tuple[Ensemble, Scores]:
        member, _, _ = as_examples(_member(members, index), labels, where)
        return grow(ensemble, member, task, request)[:2]

    def curve(order: Array) -> Scores:
        empty = empty_ensemble((task.labels.size, members.shape[-1]), request)
        return lax.scan(add, empty, order)[1]

    in_sequence = jnp.arange(len(members))
    if orders is None:
        return curve(in_sequence)
    orders = jnp.asarray(orders)
    whole_numbers = jnp.issubdtype(orders.dtype, jnp.integer)
    if orders.shape[1:] != (len(members),) or not len(orders) or not whole_numbers:
        raise InputError(
            f"orders is {orders.dtype} {orders.shape}, but {len(members)} members need integers "
            f"(repeats, {len(members)}). Make them with uq.make_orders."
        )

    def add_order(total: Scores, order: Array) -> tuple[Scores, None]:
        return jax.tree.map(jnp.add, total, curve(order)), None

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(curve, orders[0]))
    total, _ = lax.scan(add_order, zeros, orders)
    permutations = (jnp.sort(orders) == in_sequence).all()
    return jax.tree.map(lambda sums: jnp.where(permutations, sums / len(orders), jnp.nan), total)


def _member(members: Array, index: Array) -> Array:
    rows = members.reshape(-1, members.shape[-1])
    if len(rows) > jnp.iinfo(jnp.int32).max:
        return members[index]
    # Sliced as one matrix, the copy is shared between the CPU's threads.
    size = len(rows) // len(members)
    return lax.dynamic_slice_in_dim(rows, index * size, size)
