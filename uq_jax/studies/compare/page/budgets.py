"""The best choice at each budget, from the records in the results' context."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import pandas as pd

from uq_jax.evaluation.estimate import bounded
from uq_jax.evaluation.results import ScoreTable, metric_of, sizes_of
from uq_jax.report.page import Block
from uq_jax.report.tables import Table
from uq_jax.report.wording import Cell, counted, in_words, number, number_cell

Record = Mapping[str, Any]
_HOW = (
    "Each choice has the best validation CLL of all that its budget can buy, at a temperature "
    "fitted on the whole validation set. It is then scored on the test set. Members are selected "
    "from the first run of each method, and cost all the training that their pool took. Their "
    "selection is cross-validated, and their 95% intervals are for those very networks. "
    "budgets.csv lists them."
)


def sentence(results: ScoreTable) -> str:
    """Names the choice at the largest budget, and at the least training."""
    records = results.context.get("budgets", ())
    if len(records) < 2:
        return ""
    least = records[0]["budget_epochs"]
    cheap = [each for each in records if each["budget_epochs"] == least][-1]
    best, cheap = (
        f"{_name(results, each)} (DEE {_score(results, each, 'dee').text})"
        for each in (records[-1], cheap)
    )
    if best == cheap:
        return f"At any budget of training, validation picks {best}."
    budget = "for one network's training" if least else "with no more training"
    return f"At full cost, validation picks {best}; {budget}, {cheap}."


def section(results: ScoreTable) -> list[Block]:
    records = results.context.get("budgets", ())
    if len(records) < 2:
        return []
    return [_grid(results, records), _HOW, _choices(results, records)]


def frame(results: ScoreTable) -> pd.DataFrame:
    rows = []
    for record in results.context["budgets"]:
        row = {**record, "members": " ".join(f"{name}[{i}]" for name, i in record["members"])}
        for metric in ("cll", "dee"):
            columns = metric, f"{metric}_lower", f"{metric}_upper"
            row |= dict(zip(columns, row.pop(metric), strict=True))
        rows.append(row)
    return pd.DataFrame(rows)


def _grid(results: ScoreTable, records: list[Record]) -> Table:
    def cell(record: Record) -> Cell:
        return Cell(_name(results, record), f"DEE {in_words(_score(results, record, 'dee'))}")

    passes = dict.fromkeys(record["budget_passes"] for record in records)
    header = [Cell("Training", "epochs, at most")]
    header += [
        Cell(f"{count:g} {'pass' if count == 1 else 'passes'}", "at most") for count in passes
    ]
    by_epochs = itertools.groupby(records, lambda record: record["budget_epochs"])
    return Table(header, [[Cell(f"{epochs:,g}"), *map(cell, row)] for epochs, row in by_epochs])


def _choices(results: ScoreTable, records: list[Record]) -> Table:
    def row(record: Record) -> tuple[Cell, ...]:
        pool = ", ".join(dict.fromkeys(results.title(name) for name, _ in record["members"]))
        return (
            Cell(_name(results, record), pool),
            *(Cell(f"{record[cost]:,g}") for cost in ("train_epochs", "predict_passes")),
            Cell(number(metric_of(results, "cll"), record["validation_cll"])),
            *(_score(results, record, metric) for metric in ("cll", "dee")),
        )

    header = [Cell("Choice"), Cell("Training", "epochs"), Cell("Passes"), Cell("CLL", "validation")]
    header += [Cell("CLL", "test"), Cell("DEE", "test")]
    best_first = sorted(records, key=lambda record: -record["validation_cll"])
    return Table(header, list(dict.fromkeys(map(row, best_first))), "What each choice costs")


def _name(results: ScoreTable, record: Record) -> str:
    model, size = record["model"], record["size"]
    if not model:
        return counted(len(set(record["members"])), "selected member")
    if model == results.reference and size == 1:
        return results.title("single")
    return results.title(model) + (f" × {size}" if len(sizes_of(results, model)) > 1 else "")


def _score(results: ScoreTable, record: Record, metric: str) -> Cell:
    value, lower, upper = record[metric]
    estimate = bounded(value, lower, upper, "95% interval")
    if metric == "dee":
        largest = sizes_of(results, str(results.reference))[-1]
        estimate = dataclasses.replace(estimate, limits=(1, largest))
    return number_cell(metric_of(results, metric), estimate)
