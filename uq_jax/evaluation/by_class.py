"""Scores with a value for each true class, which show what a mean over all examples hides."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from uq_jax.evaluation.added_variance import of_few_cases
from uq_jax.evaluation.metric import Kernel, Metric, View
from uq_jax.metrics.inputs import average
from uq_jax.metrics.weights import nonzero, weighted

NAMES = (
    *("class_examples", "class_recall", "class_probability"),
    *("class_accepted", "class_accepted_wrong", "class_coverage"),
)
# An interval takes a value for each class and example, and 1,000 stored resamples for each class.
_MAX_CLASSES_WITH_INTERVALS = 20
_SHARE: dict[str, Any] = {"percent": True, "limits": (0, 1)}


def share_of_each_class(
    name: str, label: str, event: Callable[[View], Array], classes: int
) -> Metric:
    """How often `event` `[N]` happens among each class's examples. It is NaN without any."""

    def overall(view: View) -> Array:
        hits, counts = (class_totals(x, view.labels, view.where, classes) for x in (event(view), 1))
        return hits / counts

    def by_example(view: View) -> Array:
        is_of_class = jnp.arange(classes)[:, None] == view.labels[None]
        events = event(view)
        of_each = jax.vmap(share_among, (None, 0, None, None))
        return of_each(events, is_of_class, events > 0.5, view.where)

    if classes > _MAX_CLASSES_WITH_INTERVALS:
        kernel = Kernel(overall=overall, needs=("logits",))
        return Metric(name, kernel, label=label, interval="none", **_SHARE)
    return Metric(name, Kernel(by_example, needs=("logits",)), label=label, **_SHARE)


@functools.cache
def of_predictions(classes: int) -> tuple[Metric, ...]:
    """Each class's examples, its recall, and its mean probability over all examples."""
    examples = Kernel(overall=lambda view: class_totals(1, view.labels, view.where, classes))
    probability = Kernel(
        overall=lambda view: average(jax.nn.softmax(view.logits).T, view.where), needs=("logits",)
    )
    return (
        Metric("class_examples", examples, label="Examples", interval="none"),
        share_of_each_class("class_recall", "Recall", lambda view: view.outcomes.correct, classes),
        Metric("class_probability", probability, label="Mean risk", interval="none", **_SHARE),
    )


# The scores of abstention read decisions: predictions whose last class is to abstain.


def _is_accepted(view: View) -> Array:
    return view.logits.argmax(-1) < view.logits.shape[-1] - 1


def _is_accepted_wrongly(view: View) -> Array:
    return _is_accepted(view) & (view.logits.argmax(-1) != view.labels)


def _error_among_accepted(view: View) -> Array:
    is_accepted = _is_accepted(view)
    return share_among(_is_accepted_wrongly(view), is_accepted, is_accepted, view.where)


OF_ABSTENTION = (
    Metric(
        "accepted",
        Kernel(lambda view: jnp.float32(_is_accepted(view)), needs=("logits",)),
        label="Accepted",
        **_SHARE,
    ),
    Metric(
        "accepted_error",
        Kernel(_error_among_accepted, needs=("logits",)),
        label="Error if accepted",
        **_SHARE,
    ),
)


@functools.cache
def of_abstention(classes: int) -> tuple[Metric, ...]:
    """The shares of each class that are accepted, and that are accepted as another class."""
    wrong = "Accepted and wrong"
    return (
        share_of_each_class("class_accepted", "Accepted", _is_accepted, classes),
        share_of_each_class("class_accepted_wrong", wrong, _is_accepted_wrongly, classes),
    )


def class_totals(values: Array | float, labels: Array, where: Array, classes: int) -> Array:
    """`[C]`: the sums of `values` `[N]` over each class's examples."""
    values = jnp.broadcast_to(jnp.float32(values), labels.shape)
    return jax.ops.segment_sum(weighted(values, where), labels, classes)


def share_among(event: Array, among: Array, predicted: Array, where: Array) -> Array:
    """`[N]` values whose mean is the share of `event`, and whose bootstrap is that share's.

    It is NaN if no example is `among` them. `predicted` is as for `of_few_cases`.
    """
    size = average(among, where)
    share = average(jnp.where(among, event, 0), where) / size
    influence = jnp.where(among, event - share, 0) / nonzero(size)
    return share + influence + of_few_cases(share, size * where.sum(), predicted, where)
