"""The shift study's numbers as rows of a table."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from uq_jax.evaluation.resamples import bounded
from uq_jax.evaluation.shift import ABSTAINED_SHARES, COST_RATIOS
from uq_jax.evaluation.strangers import DETECTORS
from uq_jax.io.results import (
    BOOTSTRAP,
    DIFFERENCE_COLUMNS,
    NOISE,
    SPREAD,
    Row,
    measured,
    results_table,
)
from uq_jax.report.shift.outcome import SCORES, Outcome
from uq_jax.studies.shift.layout import CALIBRATION, OOD

_OWN_COLUMNS = {
    "family": object,
    "corruption": object,
    "severity": "Int64",
    "detector": object,
    "cost_ratio": float,
    "abstained": float,
}


def result_rows(outcome: Outcome) -> pd.DataFrame:
    table = results_table(
        {"model": name, "size": model.size, "family": model.family} | row
        for name, model in outcome.models.items()
        for rows in (_fit_rows, _severity_rows, _corruption_rows, _detection_rows)
        for row in rows(outcome, name)
    )
    common = [column for column in table if column not in _OWN_COLUMNS]
    return table.reindex(columns=[*common, *_OWN_COLUMNS]).astype(_OWN_COLUMNS)


def difference_rows(outcome: Outcome) -> pd.DataFrame:
    """Every pair of models at their full sizes, at each severity."""
    rows = [
        (name, baseline, metric, *difference, _kind(metric), severity)
        for name, baseline in itertools.combinations(outcome.models, 2)
        for metric in SCORES
        for severity, *difference in zip(
            outcome.severities,
            *outcome.difference(name, baseline, metric, slice(None)),
            strict=True,
        )
    ]
    return pd.DataFrame(rows, columns=[*DIFFERENCE_COLUMNS, "severity"])


def _fit_rows(outcome: Outcome, name: str) -> Iterator[Row]:
    model = outcome.models[name]
    fitted = {"split": CALIBRATION}
    if not np.isnan(model.parameters):
        yield {"metric": "parameters", "value": model.parameters}
    yield fitted | _row("temperature", bounded(model.fit["temperature"]))
    yield fitted | {"metric": "converged", "value": model.fit["converged"].item()}
    yield from (fitted | row for row in _spread_over_runs("temperature", model.runs, 0))


def _severity_rows(outcome: Outcome, name: str) -> Iterator[Row]:
    model = outcome.models[name]
    for level, severity in enumerate(outcome.severities):
        scores = {metric: estimates[level] for metric, estimates in model.severities.items()}
        rows = [{"metric": "zero_probability_rows", "value": scores["zero_probability_rows"]}]
        for metric in SCORES:
            if metric != "cll":
                rows.append(_row(metric, bounded(scores[metric])))
            rows += _spread_over_runs(metric, model.runs, level)
        rows += _along("cll", bounded(scores["cll"]), "size", range(1, model.size + 1))
        if outcome.reference is not None:
            rows += _along("dee", outcome.dee(name, level), "size", range(1, model.size + 1))
        for prefix in ("", "calibrated_"):
            floor, cost = f"{prefix}ece_noise_floor", f"{prefix}selective_cost"
            rows.append(_row(floor, bounded(scores[floor])))
            rows += _along(cost, bounded(scores[cost]), "cost_ratio", COST_RATIOS)
        rows += _along("kept_errors", bounded(scores["kept_errors"]), "abstained", ABSTAINED_SHARES)
        place = {"corruption": "mean" if level else "none", "severity": severity}
        yield from (row | place for row in rows)


def _corruption_rows(outcome: Outcome, name: str) -> Iterator[Row]:
    for corruption, metric in itertools.product(outcome.corruptions, SCORES):
        interval = outcome.of_corruption(name, metric, corruption)
        rows = _along(metric, interval, "severity", outcome.severities)[1:]
        yield from (row | {"corruption": corruption} for row in rows)


def _detection_rows(outcome: Outcome, name: str) -> Iterator[Row]:
    ood = outcome.models[name].ood
    for stranger, variant, detector in np.ndindex(ood["ood_aupr"].shape if ood else 0):
        size, at = ood["sizes"][variant], (stranger, variant, detector)
        if size == 1 and DETECTORS[detector] == "mutual_information":
            continue
        place = {"split": OOD + outcome.strangers[stranger], "size": size}
        place["detector"] = DETECTORS[detector]
        yield place | _row("ood_auroc", bounded(ood["ood_auroc"][at]))
        for metric in ("ood_aupr", "ood_fpr_at_95_tpr"):
            yield place | {"metric": metric, "value": ood[metric][at]}


def _spread_over_runs(metric: str, runs: Any, level: int) -> list[Row]:
    values = runs[metric][level]
    if len(values) < 2:
        return []
    return [{"metric": f"{metric}_sd_over_repeats", "value": values.std(ddof=1)}]


def _along(metric: str, interval: Any, column: str, values: Any) -> list[Row]:
    return [
        _row(metric, bounds) | {column: value}
        for value, *bounds in zip(values, *interval, strict=True)
    ]


def _row(metric: str, interval: Any) -> Row:
    return measured(metric, interval, _kind(metric))


def _kind(metric: str) -> str:
    if metric.endswith("noise_floor"):
        return NOISE
    return f"{SPREAD}; centred on the value" if metric.endswith("ece") else BOOTSTRAP
