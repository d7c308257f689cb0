"""A `Metric` on pixels, as far as a sum over each image can give it."""

import functools
from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jax import Array

from uq_jax.calibrators.pixels import VOID
from uq_jax.errors import InputError
from uq_jax.evaluation.catalogue import find_metrics
from uq_jax.evaluation.held_out import Task, Validation
from uq_jax.evaluation.metric import Kernel, KernelSettings, Metric, View, by_example
from uq_jax.evaluation.plan import FLOOR
from uq_jax.metrics.outcomes import as_outcomes

# `PixelAccumulator` gives these anyway.
_ALWAYS_SCORED = ("accuracy", "nll", "brier", "ece", "miou")
# The other built-in scores that are a mean of what each pixel gives on its own.
_OF_ONE_PIXEL = (
    *("overconfidence", "predictive_entropy", "zero_probability"),
    *("confidence_nll", "confidence_brier"),
)


def pixel_metrics(metrics: Iterable[str | Metric]) -> tuple[Metric, ...]:
    """Those that need sums of their own. A score that no sum can give is refused."""
    if not isinstance(metrics, str | Metric):
        metrics = [metric for metric in metrics if metric not in _ALWAYS_SCORED]
    found = find_metrics(metrics)
    for metric in found:
        if metric.calibrated:
            raise InputError(
                f"{metric.name} is scored at a fitted temperature, but pixels are scored under "
                "every calibrator. Give the plain score, and read its row `temperature`."
            )
        is_built_in = isinstance(metric.formula, Kernel)
        if not (metric.name in _OF_ONE_PIXEL if is_built_in else metric.per_example):
            raise InputError(
                f"{metric.name} needs all pixels at once, and only sums over each image are kept. "
                f"Choose from {', '.join(_OF_ONE_PIXEL)}, or give a uq.Metric with a value for "
                "each pixel."
            )
        if metric.name in (*_ALWAYS_SCORED, "class_iou", "class_ece", "ece_floor"):
            raise InputError(f"Two scores are named {metric.name}. Give yours another name.")
    return found


@functools.partial(jax.jit, static_argnums=0)
def metric_sums(metrics: tuple[Metric, ...], logits: Array, mask: Array) -> Array:
    """`[K]`, each metric's sum over the pixels of one image `[H, W, C]` that are not void."""
    kept = mask.ravel() != VOID
    labels = jnp.where(kept, mask.ravel(), 0).astype(jnp.int32)
    rows = jnp.where(kept[:, None], logits.reshape(len(kept), -1), 0).astype(jnp.float32)
    task = Task(labels, kept, kept, jnp.zeros_like(kept), Validation(kept))
    view = View(as_outcomes(rows, labels, None)[0], rows, task, KernelSettings(floor=FLOOR), None)
    return jnp.stack([by_example(metric, view).sum(where=kept) for metric in metrics])
