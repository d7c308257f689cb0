"""Names, numbers and lists as a reader wants them."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple, SupportsFloat

from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.metric import Metric
from uq_jax.evaluation.metric_info import MetricInfo
from uq_jax.evaluation.results import DEES
from uq_jax.store.member_logits import TTA

_LABELS = {
    "deep_ensemble": "Deep ensemble",
    "single": "Single network",
    "mc_dropout": "MC dropout",
    "snapshots": "Snapshots",
    "csgld": "cSGLD",
    "fge": "FGE",
    "swag": "SWAG",
    "vi": "Variational inference",
    "laplace": "K-FAC Laplace",
    "stochastic_bn": "Stochastic batch norm",
    "batch_ensemble": "BatchEnsemble",
    "mimo": "MIMO",
    "sngp": "SNGP",
    "teacher_ensemble": "teacher ensemble",
    "label_smoothing": "label smoothing",
    "raised_logit": "raised logit",
    "ensemble_temperature": "ensemble temperature",
    "local_temperature": "local temperature",
    "dirichlet": "Dirichlet",
    "platt": "Platt",
    "meta_cal": "Meta-Cal",
    "selective_ece": "selective by ECE",
    "selective_flat": "flat selective",
    "vector_shrunk": "shrunk vector",
    "dirichlet_shrunk": "shrunk Dirichlet",
    "local_temperature_shrunk": "shrunk local temperature",
}
ACRONYMS = {
    "CLL": "calibrated log-likelihood",
    "NLL": "negative log-likelihood",
    "ECE": "expected calibration error",
    "DEE": "deep ensemble equivalent",
    "AU-ARC": "area under the accuracy-rejection curve",
    "TTA": "test-time augmentation",
    "MC": "Monte Carlo",
    "mIoU": "mean intersection over union",
    "MCE": "maximum calibration error",
    "SCE": "static calibration error",
    "ACE": "adaptive calibration error",
    "TACE": "thresholded adaptive calibration error",
    "AUROC": "area under the receiver operating characteristic",
    "AUPR": "area under the precision-recall curve",
    "OOD": "out of distribution",
}
EXCHANGEABLE = (
    "The guarantee needs new examples to be exchangeable with those that it was fitted on: drawn "
    "the same way, and not in correlated groups. It fails when the data shifts."
)


class Cell(NamedTuple):
    text: str
    detail: str = ""  # in small print below, such as an interval


def method_of(name: str) -> str:
    return name.removesuffix(TTA) or name


def label(name: str) -> str:
    """What a page calls a model or a calibrator. A user's own name stays as it is."""
    method = method_of(name)
    if swept := re.fullmatch(r"(oracle|raised_logit)(\+[a-z_+]+)?_([\d.e-]+\d)", name):
        way, others, value = swept.groups("")
        return f"{label(way)}{others} ({'γ = ' * (way == 'oracle')}{value.removesuffix('.0')})"
    return _LABELS.get(method, method) + " + TTA" * (method != name)


def spelled(acronym: str) -> str:
    return f"{ACRONYMS[acronym]} ({acronym})"


def heading(metric: Metric | MetricInfo) -> Cell:
    is_twin = metric.name.startswith("calibrated_")
    arrow = {True: "↑", False: "↓", None: ""}[metric.higher_is_better]
    parts = "calibrated" * is_twin, "%" * metric.percent, arrow
    return Cell(metric.label or metric.name, " ".join(filter(None, parts)))


def number(
    metric: Metric | MetricInfo, value: SupportsFloat, sign: str = "", digits: int | None = None
) -> str:
    """`sign` is "+" for a difference."""
    if math.isnan(value):
        return "–"
    digits = (2 if metric.percent else 4) if digits is None else digits
    return f"{float(value) * (100 if metric.percent else 1):{sign}.{digits}f}".replace("-", "−")


def number_cell(
    metric: Metric | MetricInfo, estimate: Estimate, sign: str = "", digits: int | None = None
) -> Cell:
    if metric.name in DEES:
        value, lower, upper = (_dee_text(x, estimate.limits[1], digits) for x in estimate)
        return Cell(value, "" if lower in (upper, "–") else f"{lower} to {upper}")
    value, lower, upper = (number(metric, part, sign, digits) for part in estimate)
    return Cell(value, "" if lower == "–" else f"{lower} to {upper}")


def amount(metric: Metric | MetricInfo, difference: Estimate, sign: str = "") -> str:
    """A difference in a sentence, with its unit and its level."""
    text, bounds = number_cell(metric, difference, sign)
    unit = " points" if metric.percent else " nats" * metric.name.endswith(("cll", "nll"))
    return text + unit + f" (95% interval {bounds})" * bool(bounds)


def in_words(cell: Cell) -> str:
    return f"{cell.text} ({cell.detail})" if cell.detail else cell.text


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def listing(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def named(names: Iterable[str]) -> str:
    return listing(map(label, names))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def _dee_text(value: SupportsFloat, reference_size: float, digits: int | None) -> str:
    if math.isnan(value):
        return "–"
    if math.isinf(value):
        return f"> {reference_size:g}"
    return "≤ 1" if float(value) <= 1 else f"{float(value):.{2 if digits is None else digits}f}"


def no_optimum(models: Iterable[str]) -> str:
    return (
        f"For {named(models)}, a temperature fit had no optimum: its examples were all right, or "
        "no better than chance. Calibrated scores rest on a bound, and rank nothing."
    )
