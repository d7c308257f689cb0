"""What `calibrate` says of its conformal sets and its threshold for abstaining."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from uq_jax.evaluation.results import ScoreTable, find
from uq_jax.report.wording import EXCHANGEABLE


class Promises(NamedTuple):
    """`sets` and `max_error` are None where that decision was not asked for."""

    sets: str | None
    coverage: float
    by_class: bool
    max_error: float | None
    confidence: float


def paragraphs(results: ScoreTable, promises: Promises) -> Iterator[str]:
    def amount(metric: str, form: str = "{:.1%}") -> str:
        found = results.get(results.models[0], metric)
        limits = (0, np.inf if metric == "set_size" else 1)
        value, lower, upper = map(form.format, dataclasses.replace(found, limits=limits))
        return value if "nan" in lower or lower == upper else f"{value} ({lower} to {upper})"

    if promises.sets:
        yield (
            f"The {promises.sets.upper()} sets are to hold the true class "
            f"{100 * promises.coverage:g}% of the time{', for each class' * promises.by_class}. On "
            f"examples that they were not fitted on, they held it in {amount('set_coverage')}, "
            f"and in {amount('least_class_coverage')} for the worst class. A set had "
            f"{amount('set_size', '{:.2f}')} classes, and {amount('empty_sets')} were empty."
        )
    if promises.max_error:
        has_errors = find(results, results.models[0], "accepted_error") is not None
        wrong = f", of which {amount('accepted_error')} were wrong" if has_errors else ""
        yield (
            f"The threshold keeps the error among accepted predictions under "
            f"{100 * promises.max_error:g}%, with a confidence of {100 * promises.confidence:g}%. "
            f"Of the examples that it was not fitted on, it accepted {amount('accepted')}{wrong}."
        )
    if promises.sets or promises.max_error:
        yield EXCHANGEABLE
