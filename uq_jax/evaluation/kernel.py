"""The kernel under every curve: an ensemble that takes one member at a time, and its scores.

The state has one member's size, so memory does not grow with the ensemble.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from uq_jax.evaluation import metric as metrics
from uq_jax.evaluation.held_out import HeldOut, Task
from uq_jax.evaluation.metric import Diversity, Metric, Settings, View
from uq_jax.metrics.blocks import map_rows
from uq_jax.metrics.exponential import log_add
from uq_jax.metrics.outcomes import Outcomes, pick, survey
from uq_jax.metrics.probabilities import log_softmax
from uq_jax.metrics.top_class import predict
from uq_jax.metrics.uncertainty import row_entropy


@dataclasses.dataclass(frozen=True)
class Request:
    """What to compute. It is static, so what is not asked for is never compiled."""

    overall: tuple[Metric, ...] = ()
    by_example: tuple[Metric, ...] = ()
    settings: Settings = Settings()  # noqa: RUF009  A named tuple cannot change.

    def needs(self, what: str, *, calibrated: bool = False) -> bool:
        chosen = [m for m in self.overall + self.by_example if m.calibrated or not calibrated]
        return any(what in (*metrics.kernel_of(m).needs, "fit" * m.calibrated) for m in chosen)


class Scores(NamedTuple):
    overall: dict[str, Array]
    by_example: dict[str, Array]


class Ensemble(NamedTuple):
    logits: Array  # [N, C] the log of the summed probabilities, in which nothing underflows
    diversity: Diversity | None


def empty_ensemble(shape: tuple[int, int], request: Request) -> Ensemble:
    diversity = None
    if request.needs("diversity"):
        sums = (jnp.zeros(size, jnp.float32) for size in (shape[0], shape[0], shape))
        diversity = Diversity(jnp.int32(0), *sums)
    return Ensemble(jnp.full(shape, -jnp.inf, jnp.float32), diversity)


def add_member(ensemble: Ensemble, member: Array) -> Ensemble:
    logits = map_rows(lambda old, new: log_add(old, log_softmax(new)), ensemble.logits, member)
    return Ensemble(logits, ensemble.diversity and _add_to_diversity(ensemble.diversity, member))


def score_ensemble(
    ensemble: Ensemble, task: Task, request: Request, start: Array
) -> tuple[Scores, Outcomes, HeldOut | None]:
    """`start` is an inverse temperature near the best, such as the last size's."""
    fit = None
    rows, raw, entropy = survey(ensemble.logits, task.labels)
    if request.needs("fit"):
        fit = task.protocol(rows, task.fitted, start, request.needs("squares", calibrated=True))
    view = View(raw, ensemble.logits, task, request.settings, fit, ensemble.diversity, entropy)
    return score_view(view, request), raw, fit


def score_view(view: View, request: Request) -> Scores:
    return Scores(
        {metric.name: metrics.overall(metric, view) for metric in request.overall},
        {metric.name: metrics.by_example(metric, view) for metric in request.by_example},
    )


def _add_to_diversity(diversity: Diversity, member: Array) -> Diversity:
    assert diversity.votes is not None
    prediction = map_rows(lambda block: predict(block.astype(jnp.float32)), member)
    differing = diversity.size - pick(diversity.votes, prediction)
    return Diversity(
        diversity.size + 1,
        diversity.entropy + row_entropy(member),
        diversity.differing_pairs + jnp.where(prediction < 0, jnp.nan, differing),
        diversity.votes.at[jnp.arange(len(member)), prediction].add(1),
    )
