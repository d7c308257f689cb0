"""What `summary.json` holds: the scores and the verdicts, for a program to read."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from uq_jax.evaluation import results as core
from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.results import ScoreTable, Side, Standing, Standings

FORMAT_VERSION = 1


def summary_of(table: ScoreTable) -> dict[str, Any]:
    """Strict JSON: a number that is missing or infinite is None."""
    return {
        "format_version": FORMAT_VERSION,
        "study": table.study,
        "reference": table.reference,
        "focus": list(map(_side, table.focus)),
        "models": {name: _model(table, name) for name in table.models},
        "comparisons": [_family(table, each) for each in core.all_standings(table)],
    }


def _model(table: ScoreTable, name: str) -> dict[str, Any]:
    names = dict.fromkeys(entry.metric for entry in table.entries if entry.model == name)
    directed = (x for x in names if core.metric_of(table, x).higher_is_better is not None)
    scores = {metric: core.find(table, name, metric) for metric in directed}
    sampling = table.sampling.get(name)
    return {
        "title": table.title(name),
        "size": core.sizes_of(table, name)[-1],
        "members": sampling and sampling.kind,
        "starts_from": sampling and sampling.starts_from,
        "scores": {
            metric: _interval(score)
            for metric, score in scores.items()
            if score is not None and not np.ndim(score.value)
        },
    }


def _family(table: ScoreTable, standings: Standings) -> dict[str, Any]:
    return {
        "metric": standings.metric,
        "higher_is_better": core.metric_of(table, standings.metric).higher_is_better,
        "best": _side(standings.best),
        "baseline": _side(standings.baseline),
        "ranking": list(map(_row, standings.rows)),
    }


def _row(standing: Standing) -> dict[str, Any]:
    side, estimate, verdict, is_unbeaten = standing
    row = _side(side) | {"value": _number(estimate.value), "unbeaten": is_unbeaten}
    if verdict is None:
        return row | {"verdict": None, "difference": None}
    about = "methods" if verdict.difference.speaks_for_methods else "these networks"
    difference = _interval(verdict.difference) | {"level": verdict.difference.level}
    return row | {"verdict": verdict.word, "about": about, "difference": difference}


def _side(side: Side) -> dict[str, Any]:
    at: Mapping[str, Any] = side.at
    columns = {name: np.asarray(x).tolist() for name, x in at.items() if x is not None}
    return {"model": side.model, **columns}


def _interval(estimate: Estimate) -> dict[str, Any]:
    value, lower, upper = map(_number, estimate)
    return {"value": value, "lower": lower, "upper": upper, "covers": estimate.covers}


def _number(value: np.ndarray) -> float | None:
    return float(value) if math.isfinite(value) else None
