"""Calibrated log-likelihood, and every score for every ensemble size at once."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.evaluation import kernel, subset_sums
from uq_jax.evaluation.catalogue import DEFAULT_METRICS, find_metrics
from uq_jax.evaluation.held_out import CrossValidation, HeldOut, Task, held_out_near
from uq_jax.evaluation.kernel import Request, Scores
from uq_jax.evaluation.metric import KernelSettings, Metric, is_mean
from uq_jax.evaluation.splits import as_splits
from uq_jax.evaluation.subset_sums import Mixture, Prefixes, SubsetSummary
from uq_jax.metrics.inputs import as_examples, as_mask, compiled, logits_dtype
from uq_jax.metrics.outcomes import split_at_prediction
from uq_jax.metrics.weights import is_kept, restrict


@compiled
def calibrated_log_likelihood(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    splits: ArrayLike | None = None,
    floor: float | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """The mean log-likelihood after temperature scaling (CLL). Negative; higher is better.

    For each split, every example is scored at the temperature fitted on the other half. It cannot
    be averaged over batches; use a `Collector`.

    Args:
        logits: `[..., C]`.
        labels: `[...]` integers in `[0, C)`.
        splits: Bool `[R, N]`, from `make_splits`. The default is five fixed random halves.
        floor: The probability at which to score a label of probability 0, in place of `-inf`.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, how much each example counts. A row stays in one half.

    Returns:
        A scalar, or NaN if no example is left.

    Reference:
        Ashukha et al. (2020), arXiv:2002.06470.
    """
    request = Request(find_metrics(["cll"]), settings=KernelSettings(floor=floor))
    return _score_model(logits, labels, request, splits, where, weights).overall["cll"]


@compiled
def ensemble_curve(
    member_logits: ArrayLike,
    labels: ArrayLike,
    *,
    splits: ArrayLike | None = None,
    metrics: Sequence[str | Metric] = DEFAULT_METRICS,
    num_bins: int = 15,
    orders: ArrayLike | None = None,
    floor: float | None = None,
    is_ood: ArrayLike | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> dict[str, Array]:
    """Each score of the first k members' mean probability, for k = 1..M.

    Args:
        member_logits: `[M, ..., C]`.
        labels: `[...]` integers in `[0, C)`.
        splits: As in `calibrated_log_likelihood`.
        metrics: Names from `uq.METRICS`, and `uq.Metric` objects. No others are computed.
        num_bins: For the binned errors.
        orders: Integers `[O, M]`, from `make_orders`, to average the curve over. Leave it out
            for a chain such as snapshots, whose later members cost more training.
        floor: As in `calibrated_log_likelihood`.
        is_ood: `[...]` bool, for the `ood_*` scores, which detect by confidence. These examples
            need no label and take no part in any other score.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, how much each example counts. A row stays in one half.

    Returns:
        Each score `[M]`, by its name.

    Example:
        >>> members = uq.from_probs(np.array([[[0.4, 0.6]], [[0.9, 0.1]]]))
        >>> uq.ensemble_curve(members, np.array([0]), metrics=("accuracy",))["accuracy"].tolist()
        [0.0, 1.0]
    """
    request = Request(find_metrics(metrics), settings=KernelSettings(num_bins, floor=floor))
    task = _task(labels, request, splits, is_ood, where, weights)
    return _score_sizes(member_logits, task, request, orders).overall


@compiled
def example_scores(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    metric: str | Metric = "cll",
    splits: ArrayLike | None = None,
    floor: float | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """A value for each example whose mean is the score, for `interval` to resample.

    Args:
        logits: `[..., C]`.
        labels: `[...]` integers in `[0, C)`.
        metric: cll; accuracy, nll, brier, au_arc, overconfidence or predictive_entropy, with or
            without `calibrated_` before it; or a `uq.Metric`.
        splits: As in `calibrated_log_likelihood`, and so is `floor`.
        floor: The probability at which to score a label of probability 0.
        where: `[...]` bool. A masked example's value means nothing, so pass it on to `interval`.
        weights: `[...]`. The score is then the weighted mean, so pass them on too.

    Returns:
        `[...]`.
    """
    request = _example_request(metric, floor)
    (values,) = _score_model(logits, labels, request, splits, where, weights).by_example.values()
    return values.reshape(jnp.shape(labels))


@compiled
def example_curve(
    member_logits: ArrayLike,
    labels: ArrayLike,
    *,
    metric: str | Metric = "cll",
    splits: ArrayLike | None = None,
    orders: ArrayLike | None = None,
    floor: float | None = None,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> Array:
    """`example_scores` at every ensemble size.

    Args:
        member_logits: `[M, ..., C]`.
        labels: `[...]` integers in `[0, C)`.
        metric: As in `example_scores`.
        splits: Bool `[R, N]`, from `make_splits`.
        orders: Integers `[O, M]`, from `make_orders`, to average over.
        floor: The probability at which to score a label of probability 0.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, how much each example counts.

    Returns:
        `[M, ...]`.
    """
    request = _example_request(metric, floor)
    task = _task(labels, request, splits, None, where, weights)
    scores = _score_sizes(member_logits, task, request, orders)
    (values,) = scores.by_example.values()
    return values.reshape(len(values), *jnp.shape(labels))


def _example_request(metric: str | Metric, floor: float | None) -> Request:
    (found,) = find_metrics([metric])
    if not is_mean(found):
        raise InputError(
            f"The metric {found.name!r} is no mean over examples. Choose one like nll."
        )
    return Request(by_example=(found,), settings=KernelSettings(floor=floor))


def _score_model(
    logits: ArrayLike,
    labels: ArrayLike,
    request: Request,
    splits: ArrayLike | None,
    where: ArrayLike | None,
    weights: ArrayLike | None,
) -> Scores:
    logits, _, _ = as_examples(logits, labels, where, weights)
    task = _task(labels, request, splits, None, where, weights)
    return kernel.score_logits(logits, None, jnp.float32(1), task, request).scores


def _task(
    labels: ArrayLike,
    request: Request,
    splits: ArrayLike | None,
    is_ood: ArrayLike | None,
    where: ArrayLike | None,
    weights: ArrayLike | None,
) -> Task:
    if is_ood is None and request.needs("ood"):
        raise InputError("The ood scores need `is_ood`, to mark the out-of-distribution examples.")
    kept = as_mask(where, jnp.size(labels), weights)
    is_ood = jnp.zeros(kept.shape, bool) if is_ood is None else jnp.ravel(is_ood)
    labelled = restrict(kept, ~is_ood)
    labels = jnp.where(is_kept(labelled), jnp.ravel(labels).astype(jnp.int32), 0)
    protocol = CrossValidation(as_splits(splits, is_kept(labelled)))
    return Task(labels, labelled, labelled, restrict(kept, is_ood), protocol)


def _score_sizes(
    member_logits: ArrayLike, task: Task, request: Request, orders: ArrayLike | None
) -> Scores:
    members = jnp.asarray(member_logits, logits_dtype(member_logits))
    members = members.reshape(len(members), -1, members.shape[-1])
    is_large = subset_sums.is_worth_summarising(*members.shape[1:])
    curve = _from_summaries if is_large and not request.needs_logits else _from_logits
    in_sequence = jnp.arange(len(members), dtype=jnp.int32)
    if orders is None:
        return curve(request, members, in_sequence, task)
    orders = jnp.asarray(orders)
    whole_numbers = jnp.issubdtype(orders.dtype, jnp.integer)
    if orders.shape[1:] != (len(members),) or not len(orders) or not whole_numbers:
        raise InputError(
            f"orders is {orders.dtype} {orders.shape}, but {len(members)} members need integers "
            f"(repeats, {len(members)}). Make them with uq.make_orders."
        )

    @jax.jit
    def of_order(order: Array) -> Scores:
        return curve(request, members, order.astype(jnp.int32), task)

    def add_order(total: Scores, order: Array) -> tuple[Scores, None]:
        return jax.tree.map(jnp.add, total, of_order(order)), None

    shapes = jax.eval_shape(of_order, orders[0])
    zeros = jax.tree.map(lambda leaf: jnp.zeros_like(members, leaf.dtype, leaf.shape), shapes)
    total, _ = lax.scan(add_order, zeros, orders)
    permutations = (jnp.sort(orders) == in_sequence).all()
    return jax.tree.map(lambda sums: jnp.where(permutations, sums / len(orders), jnp.nan), total)


def _from_logits(request: Request, members: Array, order: Array, task: Task) -> Scores:
    """Adds one member at a time, and scores the logits of each size."""
    # Whatever a masked row holds must reach neither values nor gradients.
    is_used = (is_kept(task.where) | is_kept(task.ood))[:, None]

    def add(state: tuple[Mixture, Array], index: Array) -> tuple[tuple[Mixture, Array], Scores]:
        mixture, beta = state
        member = jnp.where(is_used, members[index], 0)
        mixture = subset_sums.add_member(mixture, member, subset_sums.softmax_of(member))
        scores, _, fit = kernel.score_logits(mixture.logits, mixture.diversity, beta, task, request)
        return (mixture, beta if fit is None else fit.next_start), scores

    start = subset_sums.empty_mixture(members[0]), jnp.ones_like(members, jnp.float32, shape=())
    return lax.scan(add, start, order)[1]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _from_summaries(request: Request, members: Array, order: Array, task: Task) -> Scores:
    """The same values, from one read of the members that summarises every size."""
    sizes = jnp.arange(1, len(members) + 1, dtype=jnp.int32)
    subsets, betas = Prefixes(order[None], 0 * sizes, sizes), jnp.ones(len(sizes), jnp.float32)
    if request.needs_fit:
        rows = subset_sums.sample_rows(task.fitted)
        # Indexing each member on its own keeps XLA from transposing them all.
        sample = lax.map(lambda index: members[index, rows], jnp.arange(len(members)))
        betas = subset_sums.rough_betas(sample, subsets, task.labels[rows], task.fitted[rows])
        betas *= subset_sums.sample_error(members[order[0]], betas[0], task.labels, task.fitted)

    def refit(state: tuple[HeldOut, Array]) -> tuple[HeldOut, Array]:
        fit, size = state
        (logits,), _ = subset_sums.mix(members, Prefixes(order[None], 0 * size, size))
        rows = split_at_prediction(logits, task.labels)
        return task.protocol(rows, task.fitted, fit.next_start, request.needs_squares), 0 * size

    def score(summary: SubsetSummary) -> Scores:
        (found, expansion), fit = summary.read(task.labels, members.shape[-1]), None
        if request.needs_fit:
            fit = held_out_near(task, found.rows, expansion)
            # Unlike a `cond`, a loop that has nothing to do costs nothing under `vmap` either.
            size = jnp.where(fit.shortcut < 1, summary.diversity.size, 0)[None]
            fit, _ = lax.while_loop(lambda state: state[1].any(), refit, (fit, size))
        return kernel.score_survey(found, fit, summary.diversity, task, request).scores

    summaries = subset_sums.summarise(members, subsets, task.labels, betas, request.needs_squares)
    return lax.map(score, summaries)


@_from_summaries.defjvp
def _derivative(request: Request, primals: tuple, tangents: tuple) -> tuple[Scores, Scores]:
    return jax.jvp(functools.partial(_from_logits, request), primals, tangents)
