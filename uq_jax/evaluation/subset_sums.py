"""The sums over the classes for many subsets of an ensemble's members at once.

Each member's softmax is computed once, and serves every subset. A subset's summary is under 20
numbers for each example, and holds all that the usual scores need at any temperature near `beta`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from uq_jax.calibrators.expansion import Expansion, expand, expansion_of, minimise
from uq_jax.calibrators.search import newton_step
from uq_jax.evaluation.metric import Diversity
from uq_jax.metrics import row_sums
from uq_jax.metrics.outcomes import Rows, Survey, read_survey, split_at_prediction
from uq_jax.metrics.probabilities import log_add
from uq_jax.metrics.top_class import predict
from uq_jax.metrics.uncertainty import entropy
from uq_jax.metrics.weights import is_kept
from uq_jax.native.call import native

# Each subset's `beta` is found on a sample of the examples: this many runs of consecutive ones.
SAMPLE_RUNS, RUN_LENGTH = 64, 16
_MAX_SAMPLE_PASSES = 8
# After a step in log(beta) below this, the sample's optimum is known better than its noise.
_LAST_STEP = 0.25


class Prefixes(NamedTuple):
    """Subset s is the first `size[s]` members of `orders[order[s]]`. All are int32.

    A subset that extends the one before it costs only its new members.
    """

    orders: Array  # [O, M]
    order: Array  # [S]
    size: Array  # [S]


class SubsetSummary(NamedTuple):
    """Of subsets `[S]` and examples `[S, N]`, or of one subset without the first axis."""

    diversity: Diversity
    survey: tuple[Array, ...]  # as `row_sums.survey` gives it
    moments: tuple[Array, ...]  # as `row_sums.moments` gives them
    beta: Array

    def read(self, labels: Array, classes: int) -> tuple[Survey, Expansion]:
        """Of one subset. The rows have no logits."""
        survey = read_survey(self.survey, labels, classes, jnp.zeros((len(labels), 0), jnp.float32))
        return survey, expansion_of(self.moments, survey.rows, self.beta)


def is_worth_summarising(examples: int, classes: int) -> bool:
    """Few examples defeat the expansion, and few classes take less room than their summary."""
    return examples >= 4 * SAMPLE_RUNS * RUN_LENGTH and classes >= 16


def summarise(
    members: Array, subsets: Prefixes, labels: Array, betas: Array, squares: bool
) -> SubsetSummary:
    """`members` is `[M, N, C]` in float32, float16 or bfloat16, and `betas` is `[S]`."""
    entropies, pairs, *sums = _subset_sums(members, *subsets, labels, betas, squares=squares)
    return SubsetSummary(
        Diversity(subsets.size, entropies, pairs), (*sums[:7],), (*sums[7:],), betas
    )


def mix(members: Array, subsets: Prefixes) -> tuple[Array, Diversity]:
    """The log of each subset's summed probabilities `[S, N, C]`, and how its members differ."""
    entropies, pairs, logits = _subset_logits(members, *subsets)
    return logits, Diversity(subsets.size, entropies, pairs)


def sample_rows(where: Array) -> Array:
    """Indices of examples, in runs that are spread evenly over those that `where` keeps."""
    counts = jnp.cumsum(is_kept(where), dtype=jnp.int32)
    starts = jnp.searchsorted(counts, jnp.arange(SAMPLE_RUNS) * (counts[-1] // SAMPLE_RUNS) + 1)
    return (jnp.minimum(starts, len(where) - RUN_LENGTH)[:, None] + jnp.arange(RUN_LENGTH)).ravel()


def rough_betas(members: Array, subsets: Prefixes, labels: Array, where: Array) -> Array:
    """Each subset's best inverse temperature on a sample. A poor one costs only time."""

    def log_step(summary: SubsetSummary) -> Array:
        survey, expansion = summary.read(labels, members.shape[-1])
        return _log_step(expansion, survey.rows, where)

    def improve(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        betas, _, passes = state
        steps = jax.vmap(log_step)(summarise(members, subsets, labels, betas, False))
        return newton_step(betas, steps), steps, passes + 1

    def is_moving(state: tuple[Array, Array, int]) -> Array:
        _, steps, passes = state
        return (abs(steps) > _LAST_STEP).any() & (passes < _MAX_SAMPLE_PASSES)

    ones = jnp.ones_like(members, jnp.float32, shape=subsets.size.shape)
    return lax.while_loop(is_moving, improve, (ones, ones, 0))[0]


def sample_error(member: Array, beta: Array, labels: Array, where: Array) -> Array:
    """The factor from one member's `beta` on the sample to that on all examples.

    A sample that is hard for one member is hard for all, so this corrects every subset's `beta`.
    """
    rows = split_at_prediction(member, labels)
    return jnp.exp(jnp.clip(_log_step(expand(rows, beta, False), rows, where), -1, 1))


def _log_step(expansion: Expansion, rows: Rows, where: Array) -> Array:
    optimum = minimise(expansion, rows, where)
    is_near = (abs(optimum.log_step) < _LAST_STEP) & (abs(optimum.step) < 2 * _LAST_STEP)
    step = jnp.where(is_near, jnp.log1p(optimum.step), optimum.log_step)
    return jnp.where(jnp.isfinite(step), step, 0)


class Mixture(NamedTuple):
    """The members that have been added so far."""

    logits: Array  # [N, C] the log of their summed probabilities, in which nothing underflows
    diversity: Diversity
    votes: Array  # [N, C] how many of them predict each class


def empty_mixture(member: Array) -> Mixture:
    # Inside `shard_map`, `zeros_like` varies over the devices as the members do.
    votes, size = jnp.zeros_like(member, jnp.float32), jnp.zeros_like(member, jnp.int32, shape=())
    return Mixture(votes - jnp.inf, Diversity(size, votes[:, 0], votes[:, 0]), votes)


class Softmax(NamedTuple):
    """What a mixture needs of a member beside its logits, for each example."""

    top: Array
    log_total: Array  # of `exp(logits - top)`
    entropy: Array
    prediction: Array


def softmax_of(member: Array) -> Softmax:
    member = member.astype(jnp.float32)
    top = lax.stop_gradient(member).max(-1, keepdims=True)
    log_total = jnp.log(jnp.exp(member - top).sum(-1, keepdims=True))
    return Softmax(top, log_total, entropy(member - top - log_total), predict(member))


def add_member(mixture: Mixture, member: Array, softmax: Softmax) -> Mixture:
    size, entropies, pairs = mixture.diversity
    differing = size - row_sums.pick(mixture.votes, softmax.prediction)
    differing = jnp.where(softmax.prediction < 0, jnp.nan, differing)
    return Mixture(
        log_add(mixture.logits, member.astype(jnp.float32) - softmax.top - softmax.log_total),
        Diversity(size + 1, entropies + softmax.entropy, pairs + differing),
        mixture.votes.at[jnp.arange(len(member)), softmax.prediction].add(1),
    )


@native("subset_sums")
def _subset_sums(
    members: Array,
    orders: Array,
    order: Array,
    size: Array,
    labels: Array,
    betas: Array,
    *,
    squares: bool,
) -> tuple[Array, ...]:
    def sums(logits: Array, subset: Array) -> tuple[Array, ...]:
        survey = row_sums.survey(logits, labels)
        prediction, offset = survey[0].astype(jnp.int32), row_sums.offset_of(*survey[1:3])
        beta = jnp.full(len(logits), betas[subset])
        return *survey, *row_sums.moments(logits, prediction, offset, beta, squares=squares)

    return _map_subsets(sums, members, Prefixes(orders, order, size))


@native("subset_logits")
def _subset_logits(members: Array, orders: Array, order: Array, size: Array) -> tuple[Array, ...]:
    return _map_subsets(lambda logits, _: (logits,), members, Prefixes(orders, order, size))


def _map_subsets(
    function: Callable[[Array, Array], tuple[Array, ...]], members: Array, subsets: Prefixes
) -> tuple[Array, ...]:
    """Each subset's entropies and differing pairs, and then `function(logits, subset)`."""
    orders, order, size = subsets
    empty, softmaxes = empty_mixture(members[0]), lax.map(softmax_of, members)

    def visit(mixture: Mixture, subset: Array) -> tuple[Mixture, tuple[Array, ...]]:
        extends = (order[subset] == order[subset - 1]) & (size[subset] >= mixture.diversity.size)
        mixture = jax.tree.map(lambda old, new: jnp.where(extends, old, new), mixture, empty)

        def add(place: Array, mixture: Mixture) -> Mixture:
            member = orders[order[subset], place]
            return add_member(mixture, *jax.tree.map(lambda x: x[member], (members, softmaxes)))

        mixture = lax.fori_loop(mixture.diversity.size, size[subset], add, mixture)
        return mixture, (*mixture.diversity[1:], *function(mixture.logits, subset))

    return lax.scan(visit, empty, jnp.arange(len(size)))[1]
