"""A comparison's numbers as rows of a table."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from uq_jax.evaluation.comparison import VERDICT_METRICS, Comparison
from uq_jax.io.predictions import Model
from uq_jax.io.results import BOOTSTRAP, DIFFERENCE_COLUMNS, NOISE, SPREAD, results_table


def result_rows(comparison: Comparison, models: Sequence[Model], examples: int) -> pd.DataFrame:
    return results_table(
        row for model in models for row in _model_rows(comparison, model, examples)
    )


def difference_rows(comparison: Comparison) -> pd.DataFrame:
    """Every pair at the full sizes, the one with the better CLL first."""
    rows = [
        (
            name,
            baseline,
            metric,
            *map(float, comparison.difference(name, baseline, metric)),
            BOOTSTRAP,
        )
        for name, baseline in itertools.combinations(comparison.ranked(), 2)
        for metric in VERDICT_METRICS
    ]
    return pd.DataFrame(rows, columns=[*DIFFERENCE_COLUMNS])


def _model_rows(comparison: Comparison, model: Model, examples: int) -> Iterator[dict[str, Any]]:
    assessment = comparison.models[model.name]
    curve, final = dict(assessment.curve), dict(assessment.final)
    curve["zero_probability_rows"] = np.round(examples * curve.pop("zero_probability"), 2)

    def rows(metric: str, values: Any, bounds: Iterable[Any] = (), kind: str = "") -> list[dict]:
        """Values, and bounds, belong to the last sizes, as many as there are."""
        values = np.atleast_1d(values)
        sizes = range(assessment.size - len(values) + 1, assessment.size + 1)
        made = [
            {"model": model.name, "size": size, "metric": metric, "value": value}
            for size, value in zip(sizes, values, strict=True)
        ]
        columns = [np.atleast_1d(bound)[::-1] for bound in bounds]
        for row, (lower, upper) in zip(made[::-1], zip(*columns, strict=True), strict=False):
            row.update(lower=lower, upper=upper, interval=kind)
        return made

    for metric, values in curve.items():
        if metric in assessment.draws:
            yield from rows(metric, values, comparison.interval(model.name, metric)[1:], BOOTSTRAP)
        else:
            yield from rows(metric, values, final.pop(f"{metric}_spread", ())[1:], SPREAD)
    if comparison.reference is not None:
        dee = comparison.dee(model.name)
        yield from rows("dee", dee.value, dee[1:], BOOTSTRAP)
    for metric, value in final.items():
        value, *bounds = np.atleast_1d(value)
        yield from rows(metric, value, bounds, NOISE)
    for metric, values in model.costs.items():
        yield from rows(metric, values)
