"""Results from a work directory that has its CSV files, but not the resamples behind them.

Its scores, differences and verdicts are those that were written. Any other difference is unpaired.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from uq_jax.evaluation import results as core
from uq_jax.evaluation.catalogue import BUILT_IN
from uq_jax.evaluation.estimate import SPREAD, Estimate, bounded, constant
from uq_jax.evaluation.metric_info import MetricInfo, describe
from uq_jax.evaluation.results import Entry, Pair, Recorded, ScoreTable
from uq_jax.store import migrations
from uq_jax.store.csv_files import read_rows
from uq_jax.store.member_logits import REFERENCE
from uq_jax.store.migrations import CsvDifference, CsvInterval
from uq_jax.store.workdir import read_record
from uq_jax.studies.titles import trained_titles


def recorded_table(workdir: Path) -> ScoreTable:
    record, rows = read_record(workdir), read_rows(workdir / "results.csv")
    scores = migrations.scores_of_rows(rows)
    table = ScoreTable([Entry(x.model, x.metric, _estimate(x.interval), x.at) for x in scores])
    by_size, full_size = (
        read_rows(path) if (path := workdir / name).exists() else []
        for name in ("differences_by_size.csv", "differences.csv")
    )
    differences = migrations.differences_of_rows([*by_size, *full_size], rows)
    settings = record["config"]
    reference = settings.get("reference", REFERENCE)
    reference = reference if reference in table.models else None
    return dataclasses.replace(
        table,
        entries=[_with_limits(entry, table, reference) for entry in table.entries],
        metrics=_metrics(table.entries, differences),
        comparisons=[Pair(*each.pair) for each in differences[len(by_size) :]],
        recorded=[_recorded(each, table) for each in differences],
        reference=reference,
        titles=trained_titles(settings, table.models) if record["study"] == "compare" else {},
        settings=settings,
    )


def _estimate(interval: CsvInterval) -> Estimate:
    value, lower, upper, method, is_spread = interval
    if np.isnan(lower).all():
        return constant(value)
    estimate = bounded(value, lower, upper, method)
    return dataclasses.replace(estimate, kind=SPREAD) if is_spread else estimate


def _with_limits(entry: Entry, table: ScoreTable, reference: str | None) -> Entry:
    """A DEE beyond the reference is printed with the reference's size."""
    if entry.metric not in core.DEES or reference is None:
        return entry
    limits = 1, core.sizes_of(table, reference)[-1]
    return entry._replace(estimate=dataclasses.replace(entry.estimate, limits=limits))


def _metrics(
    entries: Sequence[Entry], differences: Sequence[CsvDifference]
) -> dict[str, MetricInfo]:
    """Of the scores that are not built in. A verdict shows the direction of a user's own."""
    found = {}
    for _, name, estimate, _ in entries:
        if name not in BUILT_IN and (known := BUILT_IN.get(migrations.built_in_name(name))):
            ranks = known.higher_is_better is not None and estimate.kind != SPREAD
            found[name] = dataclasses.replace(describe(known), name=name, label="", ranks=ranks)
    for each in differences:
        name = Pair(*each.pair).metric
        if each.has_verdict and name not in BUILT_IN:
            found.setdefault(name, MetricInfo(name, ranks=True))
            if each.higher_is_better is not None:
                found[name] = dataclasses.replace(
                    found[name], higher_is_better=each.higher_is_better
                )
    return found


def _recorded(difference: CsvDifference, table: ScoreTable) -> Recorded:
    pair = Pair(*difference.pair)
    if difference.deciding is None:
        deciding = core.difference(table, pair)  # Unpaired, and so on the safe side.
    else:
        deciding = _estimate(difference.deciding)
    return Recorded(pair, _estimate(difference.interval), deciding)
