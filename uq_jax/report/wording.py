"""Numbers and lists as a reader wants them."""

import math
from collections.abc import Iterable
from typing import Any

from uq_jax.report.page import Cell

HEADINGS = {
    "accuracy": Cell("Accuracy", "% ↑"),
    "cll": Cell("CLL", "↑"),
    "dee": Cell("DEE", "↑"),
    "au_arc": Cell("AU-ARC", "↑"),
    "nll": Cell("NLL", "raw ↓"),
    "calibrated_nll": Cell("NLL", "calibrated"),
    "brier": Cell("Brier", "raw ↓"),
    "calibrated_brier": Cell("Brier", "calibrated"),
    "ece": Cell("ECE", "raw % ↓"),
    "calibrated_ece": Cell("ECE", "calibrated"),
}
_PERCENTAGES = ("accuracy", "ece", "calibrated_ece", "ece_mass", "mce")


def number(metric: str, value: Any, sign: str = "") -> str:
    """`sign` is "+" for a difference."""
    if math.isnan(value):
        return "–"
    text = f"{100 * value:{sign}.2f}" if metric in _PERCENTAGES else f"{value:{sign}.4f}"
    return text.replace("-", "−")


def number_cell(metric: str, bounded: Iterable[Any], sign: str = "") -> Cell:
    value, lower, upper = (number(metric, part, sign) for part in bounded)
    return Cell(value, "" if lower == "–" else f"{lower} to {upper}")


def with_verdict(difference: Cell, verdict: Any) -> Cell:
    word = {1: "better", 0: "cannot tell", -1: "worse"}[int(verdict)]
    return difference._replace(text=f"{difference.text} {word}")


def dee_text(value: Any, reference_size: int) -> str:
    if math.isnan(value):
        return "–"
    if math.isinf(value):
        return f"> {reference_size}"
    return "≤ 1" if value <= 1 else f"{value:.2f}" if value < 10 else f"{value:.1f}"


def dee_cell(bounded: Iterable[Any], reference_size: int) -> Cell:
    value, lower, upper = (dee_text(part, reference_size) for part in bounded)
    return Cell(value, "" if lower == upper else f"{lower} to {upper}")


def in_words(cell: Cell) -> str:
    return f"{cell.text} ({cell.detail})" if cell.detail else cell.text


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def listing(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
