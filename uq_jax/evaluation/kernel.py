"""The scores of one ensemble, from its logits or from its summary."""

import dataclasses
from typing import NamedTuple

from jax import Array

from uq_jax.evaluation import metric as metrics
from uq_jax.evaluation.held_out import HeldOut, Task, held_out_near
from uq_jax.evaluation.metric import Diversity, KernelSettings, Metric, View
from uq_jax.evaluation.subset_sums import SubsetSummary
from uq_jax.metrics.outcomes import Outcomes, Survey, survey


@dataclasses.dataclass(frozen=True)
class Request:
    """What to compute. It is static, so what is not asked for is never compiled."""

    overall: tuple[Metric, ...] = ()
    by_example: tuple[Metric, ...] = ()
    settings: KernelSettings = KernelSettings()  # noqa: RUF009  A named tuple cannot change.

    def needs(self, what: str, *, calibrated: bool = False) -> bool:
        """Whether any score, or any calibrated one, has this among its `needs`."""
        chosen = [m for m in self.overall + self.by_example if m.calibrated or not calibrated]
        return any(what in metrics.kernel_of(metric).needs for metric in chosen)

    @property
    def needs_fit(self) -> bool:
        return self.needs("fit") or any(m.calibrated for m in self.overall + self.by_example)

    @property
    def needs_squares(self) -> bool:
        """Whether the fit must also give each row's sum of squared probabilities."""
        return self.needs("squares", calibrated=True)

    @property
    def needs_logits(self) -> bool:
        """Whether a summary of each row is too little."""
        return self.needs("logits") or self.needs("entropy", calibrated=True)


class Scores(NamedTuple):
    overall: dict[str, Array]
    by_example: dict[str, Array]


class Scored(NamedTuple):
    """An ensemble's scores, with its outcomes as it stands and at held-out temperatures."""

    scores: Scores
    raw: Outcomes
    fit: HeldOut | None


def score_logits(
    logits: Array, diversity: Diversity | None, start: Array, task: Task, request: Request
) -> Scored:
    """`start` is an inverse temperature near the best, such as the last size's."""
    found, fit = survey(logits, task.labels), None
    if request.needs_fit:
        fit = task.protocol(found.rows, task.fitted, start, request.needs_squares)
    return score_survey(found, fit, diversity, task, request)


def score_summary(summary: SubsetSummary, task: Task, request: Request, classes: int) -> Scored:
    """The scores hold only if the fit's `shortcut` is 1."""
    found, expansion = summary.read(task.labels, classes)
    fit = held_out_near(task, found.rows, expansion) if request.needs_fit else None
    return score_survey(found, fit, summary.diversity, task, request)


def score_survey(
    found: Survey, fit: HeldOut | None, diversity: Diversity | None, task: Task, request: Request
) -> Scored:
    view = View(found.raw, found.rows.logits, task, request.settings, fit, diversity, found.entropy)
    return Scored(score_view(view, request), found.raw, fit)


def score_view(view: View, request: Request) -> Scores:
    return Scores(
        {metric.name: metrics.overall(metric, view) for metric in request.overall},
        {metric.name: metrics.by_example(metric, view) for metric in request.by_example},
    )
