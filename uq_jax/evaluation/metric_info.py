"""What a table knows of a score: all but its formula."""

import dataclasses
import math

from uq_jax.evaluation.metric import Metric, ranks


@dataclasses.dataclass(frozen=True)
class MetricInfo:
    """The fields are those of `Metric`. `ranks` says whether a verdict may rest on the score."""

    name: str
    label: str = ""
    higher_is_better: bool | None = None
    percent: bool = False
    calibrated: bool = False
    limits: tuple[float, float] = (-math.inf, math.inf)
    ranks: bool = False


def describe(metric: Metric) -> MetricInfo:
    shown = metric.label, metric.higher_is_better, metric.percent, metric.calibrated
    return MetricInfo(metric.name, *shown, metric.limits, ranks(metric))
