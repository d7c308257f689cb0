"""A size curve for any kind of predictions, by scoring one subset of the members at a time."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from uq_jax.evaluation.compilation import quick_jit
from uq_jax.evaluation.design import Design, Subset
from uq_jax.evaluation.held_out import HeldOut, Task
from uq_jax.evaluation.kernel import Request, Scored, Scores, score_view
from uq_jax.evaluation.metric import View
from uq_jax.evaluation.subset_means import ScoredSubsets
from uq_jax.metrics.outcomes import Outcomes


def score_subsets(
    outcomes_of: Callable[[Sequence[int]], tuple[Outcomes, HeldOut, Array | None]],
    design: Design,
    task: Task,
    request: Request,
) -> ScoredSubsets:
    whole_logits = []

    def score(subset: Subset) -> tuple[Subset, Scored]:
        raw, fit, logits = outcomes_of(sorted(subset.members))
        logits = jnp.asarray(np.zeros((len(task.labels), 0))) if logits is None else logits
        if subset.size == design.num_members:
            whole_logits.append(logits)
        scores = quick_jit(_score, "request")(raw, logits, task, fit, request)
        return subset, Scored(scores, raw, fit)

    return ScoredSubsets(map(score, design.distinct), whole_logits.pop)


def _score(raw: Outcomes, logits: Array, task: Task, fit: HeldOut, request: Request) -> Scores:
    return score_view(View(raw, logits, task, request.settings, fit), request)
