"""A size curve for any kind of predictions, by scoring one subset of the members at a time."""

import collections
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uq_jax.evaluation.compilation import briefly
from uq_jax.evaluation.held_out import HeldOut, Task
from uq_jax.evaluation.kernel import Request, Scores, score_view
from uq_jax.evaluation.metric import View
from uq_jax.evaluation.subsets import Walk
from uq_jax.metrics.outcomes import Outcomes


def score_subsets(
    outcomes_of: Callable[[Sequence[int]], tuple[Outcomes, HeldOut, Array | None]],
    orders: np.ndarray,
    sizes: range,
    task: Task,
    request: Request,
    jackknife: bool,
) -> Walk:
    """Scores each distinct subset once, however many of the `orders` begin with it."""
    everyone = frozenset(orders[0].tolist())
    counts = collections.Counter(frozenset(o[:size]) for o in orders.tolist() for size in sizes)
    alone = [frozenset({member}) for member in sorted(everyone)] if jackknife else []
    left_out = [everyone - one for one in alone]

    def scored(subset: frozenset[int]) -> tuple[Scores, Array, Outcomes, HeldOut]:
        raw, fit, logits = outcomes_of(sorted(subset))
        logits = jnp.asarray(np.zeros((len(task.labels), 0))) if logits is None else logits
        scores = briefly(_score, "request")(raw, logits, task, fit, request)
        return jax.device_get(scores), logits, raw, fit

    of_everyone, *whole = scored(everyone)
    means = jax.tree.map(lambda values: np.zeros((len(sizes), *values.shape)), of_everyone)
    by_example = {}
    for subset in dict.fromkeys([*counts, *alone, *left_out]):
        scores = of_everyone if subset == everyone else scored(subset)[0]
        if counts[subset]:
            for mean, values in zip(jax.tree.leaves(means), jax.tree.leaves(scores), strict=True):
                mean[sizes.index(len(subset))] += counts[subset] / len(orders) * values
        if subset in alone or subset in left_out:
            by_example[subset] = scores.by_example
    ends = {
        name: np.array([[by_example[subset][name] for subset in end] for end in (alone, left_out)])
        for name in (of_everyone.by_example if jackknife else ())
    }
    return Walk(*means, ends, *whole)


def _score(raw: Outcomes, logits: Array, task: Task, fit: HeldOut, request: Request) -> Scores:
    return score_view(View(raw, logits, task, request.settings, fit), request)
