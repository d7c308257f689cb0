"""An ensemble that grows by one member at a time, and its scores at each size.

The state has one member's size, so memory does not grow with the ensemble.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uq_jax.evaluation import catalogue
from uq_jax.evaluation.catalogue import Request, View
from uq_jax.evaluation.held_out import HeldOut, Protocol
from uq_jax.metrics.blocks import map_rows
from uq_jax.metrics.exponential import log_add
from uq_jax.metrics.inputs import average
from uq_jax.metrics.outcomes import pick, predict, row_outcomes, split_at_label, split_at_prediction
from uq_jax.metrics.probabilities import log_softmax
from uq_jax.metrics.uncertainty import row_entropy, share_of_pairs


class Task(NamedTuple):
    """What stays the same from member to member, and between the models of a comparison."""

    labels: Array  # [N]
    where: Array  # [N] the labelled examples to score
    is_ood: Array  # [N]
    protocol: Protocol


class Scores(NamedTuple):
    overall: dict[str, Array]
    by_example: dict[str, Array]


class Diversity(NamedTuple):
    entropy: Array  # [N] summed over members
    votes: Array  # [N, C]
    differing_pairs: Array  # [N]


class Ensemble(NamedTuple):
    size: Array
    logits: Array  # [N, C] the log of the summed probabilities, in which nothing underflows
    beta: Array  # the last size's optimum, from which the next search starts
    diversity: Diversity | None


def empty_ensemble(shape: tuple[int, int], request: Request) -> Ensemble:
    diversity = None
    if request.asks_for(*catalogue.OF_MEMBERS):
        sizes = (shape[0], shape, shape[0])
        diversity = Diversity(*(jnp.zeros(size, jnp.float32) for size in sizes))
    logits = jnp.full(shape, -jnp.inf, jnp.float32)
    return Ensemble(jnp.int32(0), logits, jnp.float32(1), diversity)


def grow(
    ensemble: Ensemble, member: Array, task: Task, request: Request
) -> tuple[Ensemble, Scores, HeldOut | None]:
    """Adds a member's logits `[N, C]`, and scores the larger ensemble."""
    logits = _add_member(ensemble.logits, member)
    scores, held_out = score_logits(logits, task, request, ensemble.beta)
    beta = ensemble.beta if held_out is None else held_out.next_start
    size, diversity = ensemble.size + 1, ensemble.diversity
    if diversity is not None:
        diversity = _add_to_diversity(diversity, member, ensemble.size)
        expected = diversity.entropy / size
        values = {
            "expected_entropy": expected,
            "mutual_information": jnp.maximum(row_entropy(logits) - expected, 0),
            "disagreement": share_of_pairs(diversity.differing_pairs, size),
        }
        for name in values.keys() & request.metrics:
            scores.overall[name] = average(values[name], task.where)
    return Ensemble(size, logits, beta, diversity), scores, held_out


def score_logits(
    logits: Array, task: Task, request: Request, start: Array
) -> tuple[Scores, HeldOut | None]:
    split = split_at_prediction if request.asks_for(*catalogue.OF_PREDICTIONS) else split_at_label
    rows = split(logits, task.labels)
    view = View(row_outcomes(rows), logits, task.labels, task.where, task.is_ood)
    held_out = None
    if request.asks_for(*catalogue.CALIBRATED):
        held_out = task.protocol(rows, task.where, start, request.asks_for("calibrated_brier"))
    scores = Scores(
        {
            name: catalogue.score(name, view, held_out, request)
            for name in request.metrics
            if name not in catalogue.OF_MEMBERS
        },
        {
            name: catalogue.score_by_example(name, view, held_out, request)
            for name in request.by_example
        },
    )
    return scores, held_out


def _add_to_diversity(diversity: Diversity, member: Array, earlier: Array) -> Diversity:
    prediction = map_rows(lambda block: predict(block.astype(jnp.float32)), member)
    differing = jnp.where(prediction < 0, jnp.nan, earlier - pick(diversity.votes, prediction))
    return Diversity(
        diversity.entropy + row_entropy(member),
        diversity.votes.at[jnp.arange(len(member)), prediction].add(1),
        diversity.differing_pairs + differing,
    )


def grown(members: Any, order: Iterable[int]) -> Iterator[Array]:
    """The logits `[N, C]` of the ensemble, as each member of `order` joins it."""
    logits = jnp.full(members.shape[1:], -jnp.inf, jnp.float32)
    for index in order:
        # Waiting for each size keeps the members from queueing up in memory.
        yield (logits := _add_member(logits, np.asarray(members[index])).block_until_ready())


@jax.jit
def _add_member(logits: Array, member: Array) -> Array:
    return map_rows(lambda old, new: log_add(old, log_softmax(new)), logits, member)
