"""Names, numbers and lists as a reader wants them."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple, SupportsFloat

from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.metric import Metric
from uq_jax.evaluation.metric_info import MetricInfo
from uq_jax.evaluation.results import DEES, ScoreTable
from uq_jax.store.member_logits import TTA

ACRONYMS = {
    "CLL": "calibrated log-likelihood, which is the log-likelihood after temperature scaling",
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
    "AUPRC": "area under the precision-recall curve",
    "FPR": "false positive rate",
    "TPR": "true positive rate",
    "PPV": "positive predictive value",
    "OOD": "out of distribution",
}
EXCHANGEABLE = (
    "The guarantee needs new examples to be exchangeable with those that it was fitted on: drawn "
    "the same way, and not in correlated groups. It fails when the data shifts."
)
_LONGEST_LIST = 60
_ARROWS = {True: "↑", False: "↓", None: ""}


class Cell(NamedTuple):
    """`detail` is in small print below the text, as an interval is."""

    text: str
    detail: str = ""
    is_bold: bool = False


def method_of(name: str) -> str:
    """A model's name without the mark of test-time augmentation."""
    return name.removesuffix(TTA) or name


def shortened(name: str, most: int = 26) -> str:
    """A long name keeps its start and its end, where names mostly differ."""
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-(most // 2) :]}"


def spelled(acronym: str) -> str:
    return f"{ACRONYMS[acronym].partition(',')[0]} ({acronym})"


def heading(metric: Metric | MetricInfo) -> Cell:
    stage = "calibrated" if metric.name.startswith("calibrated_") else ""
    unit = "%" if metric.percent else ""
    detail = sentences(stage, unit, _ARROWS[metric.higher_is_better])
    return Cell(metric.label or metric.name, detail)


def number(
    metric: Metric | MetricInfo, value: SupportsFloat, sign: str = "", digits: int | None = None
) -> str:
    """`sign` is "+" for a difference."""
    if math.isnan(value):
        return "–"
    if digits is None:
        digits = 2 if metric.percent else 4
    # A score that rounds to 0 has no sign, but a difference keeps its own.
    text = f"{float(value) * (100 if metric.percent else 1):{sign or 'z'}.{digits}f}"
    return text.replace("-", "−")


def number_cell(
    metric: Metric | MetricInfo, estimate: Estimate, sign: str = "", digits: int | None = None
) -> Cell:
    if metric.name in DEES:
        value, lower, upper = (_dee_text(x, estimate.limits[1], digits) for x in estimate)
        return Cell(value, "" if lower in (upper, "–") else f"{lower} to {upper}")
    value, lower, upper = (number(metric, part, sign, digits) for part in estimate)
    return Cell(value, "" if lower == "–" else f"{lower} to {upper}")


def amount(metric: Metric | MetricInfo, difference: Estimate, sign: str = "") -> str:
    """A difference in a sentence, with its unit and its interval."""
    text, bounds, _ = number_cell(metric, difference, sign)
    if metric.percent:
        text += " points"
    elif metric.name.endswith(("cll", "nll")):
        text += " nats"
    return in_words(Cell(text, bounds))


def in_words(cell: Cell) -> str:
    return f"{cell.text} ({cell.detail})" if cell.detail else cell.text


def percentage(share: SupportsFloat) -> str:
    """For a sentence: two significant digits of the share, or of what it lacks of 100%."""
    if math.isnan(share):
        return "undefined"
    nearest_end = 100 * min(float(share), 1 - float(share))
    digits = min(max(1 - math.floor(math.log10(nearest_end)), 0), 3) if nearest_end > 0 else 0
    return f"{float(share):.{digits}%}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def listing(items: Iterable[str], most: int | None = None, last_word: str = "and") -> str:
    """As in "a, b and c". Of more than `most` items, or of long ones, the rest are counted."""
    items = list(items)
    if most is not None:
        fitting = sum(length <= _LONGEST_LIST for length in itertools.accumulate(map(len, items)))
        if len(items) > (shown := max(min(most, fitting), 1)) + 1:
            items = [*items[:shown], f"{len(items) - shown} more"]
    *others, last = items
    return f"{', '.join(others)} {last_word} {last}" if others else last


def named(results: ScoreTable, names: Iterable[str], most: int | None = None) -> str:
    """A listing of models by their titles."""
    return listing(map(results.title, names), most)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sentences(*parts: str) -> str:
    """Joined by spaces, without the empty ones."""
    return " ".join(filter(None, parts))


def no_optimum(results: ScoreTable, models: Iterable[str]) -> str:
    return (
        f"No temperature was found for {named(results, models, 4)}. That happens where predictions "
        "are no better than chance, so check that their rows and classes match the labels."
    )


def _dee_text(value: SupportsFloat, reference_size: float, digits: int | None) -> str:
    if math.isnan(value):
        return "–"
    if math.isinf(value):
        return f"> {reference_size:g}"
    return "≤ 1" if float(value) <= 1 else f"{float(value):.{2 if digits is None else digits}f}"
