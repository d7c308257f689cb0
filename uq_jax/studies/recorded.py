"""Results from a work directory that has its CSV files, but not the resamples behind them.

Its scores, differences and verdicts are those that were written. Any other difference is unpaired.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from uq_jax.evaluation.catalogue import BUILT_IN
from uq_jax.evaluation.equivalent import ROUNDING
from uq_jax.evaluation.estimate import SPREAD, Estimate, bounded, constant
from uq_jax.evaluation.metric_info import MetricInfo, describe
from uq_jax.evaluation.results import DEES, Entry, Pair, Recorded, ScoreTable, sizes_of
from uq_jax.evaluation.verdicts import BETTER, UNDECIDED
from uq_jax.store import migrations
from uq_jax.store.csv_files import read_csv
from uq_jax.store.member_logits import REFERENCE
from uq_jax.store.workdir import read_record

Row = Mapping[str, Any]


def recorded_table(workdir: Path) -> ScoreTable:
    settings = read_record(workdir)["config"]
    scores = migrations.scores_of_rows(_rows(workdir / "results.csv"))
    table = ScoreTable([Entry(x.model, x.metric, _estimate(x.rows), x.at) for x in scores])
    reference = settings.get("reference", REFERENCE)
    reference = reference if reference in table.models else None
    by_size, full_size = (
        _rows(path) if (path := workdir / name).exists() else []
        for name in ("differences_by_size.csv", "differences.csv")
    )
    has_verdicts = any("verdict" in row for row in full_size)
    return dataclasses.replace(
        table,
        entries=[_with_limits(entry, table, reference) for entry in table.entries],
        metrics=_metrics(table.entries, full_size),
        comparisons=list(map(_pair, full_size)),
        recorded=[_recorded(row, table, has_verdicts) for row in (*by_size, *full_size)],
        reference=reference,
        settings=settings,
    )


def _rows(path: Path) -> list[Row]:
    table = read_csv(path)
    return [
        {name: cell for name, cell in row.items() if cell == cell}  # An empty cell is NaN.
        for row in table.to_dict("records")  # pyright: ignore[reportReturnType]
    ]


def _estimate(rows: Sequence[Row]) -> Estimate:
    value, lower, upper = (
        [row.get(x, np.nan) for row in rows] for x in ("value", "lower", "upper")
    )
    covers = max((row.get("interval", "") for row in rows if "lower" in row), default="")
    if np.isnan(lower).all():
        return constant(value)
    estimate = bounded(value, lower, upper, covers.removeprefix("95% "))
    is_spread = "not a confidence interval" in covers
    return dataclasses.replace(estimate, kind=SPREAD) if is_spread else estimate


def _with_limits(entry: Entry, table: ScoreTable, reference: str | None) -> Entry:
    """A DEE beyond the reference is printed with the reference's size."""
    if entry.metric not in DEES or reference is None:
        return entry
    limits = 1, sizes_of(table, reference)[-1]
    return entry._replace(estimate=dataclasses.replace(entry.estimate, limits=limits))


def _metrics(entries: Sequence[Entry], differences: Sequence[Row]) -> dict[str, MetricInfo]:
    """Of the scores that are not built in. A verdict shows the direction of a user's own."""
    found = {}
    for _, name, estimate, _ in entries:
        if name not in BUILT_IN and (known := BUILT_IN.get(migrations.built_in_name(name))):
            ranks = known.higher_is_better is not None and estimate.kind != SPREAD
            found[name] = dataclasses.replace(describe(known), name=name, label="", ranks=ranks)
    for row in differences:
        name = row["metric"]
        if "verdict" in row and name not in BUILT_IN:
            info = found.get(name, MetricInfo(name, ranks=True))
            if row["verdict"] != UNDECIDED:
                is_higher = (row["value"] > 0) == (row["verdict"] == BETTER)
                info = dataclasses.replace(info, higher_is_better=is_higher)
            found[name] = info
    return found


def _pair(row: Row) -> Pair:
    return Pair(row["model"], row["baseline"], row["metric"], *migrations.places_of_difference(row))


def _recorded(row: Row, table: ScoreTable, has_verdicts: bool) -> Recorded:
    """Where no verdict at all was stored, each difference was decided by its own interval."""
    pair, difference = _pair(row), _estimate([row])[0]
    own, other = (table.get(model, pair.metric, **at) for model, at in pair.sides)  # pyright: ignore[reportArgumentType]
    if "verdict" in row:
        lower, upper = (row.get(name, np.nan) for name in ("joint_lower", "joint_upper"))
        if row["verdict"] == UNDECIDED:  # Its bounds may leave out 0 by rounding alone.
            lower, upper = np.minimum(lower, 0), np.maximum(upper, 0)
        method = f"for all verdicts together, {difference.method}"
    elif has_verdicts:
        return Recorded(pair, difference, own - other)
    else:
        rounding = ROUNDING * max(abs(own.value), abs(other.value))
        lower, upper = difference.lower - rounding, difference.upper + rounding
        method = difference.method
    return Recorded(pair, difference, bounded(difference.value, lower, upper, method))
