"""Each model beside a deep ensemble that costs the same."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from uq_jax.evaluation.catalogue import BUILT_IN
from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.results import ScoreTable, find, ranked, sizes_of
from uq_jax.report.page import Block
from uq_jax.report.tables import Table
from uq_jax.report.wording import Cell, label, number_cell
from uq_jax.studies.evaluate.page import figures

_COSTS = {"train_epochs": "Epochs of training", "predict_passes": "Passes to predict"}


class Match(NamedTuple):
    """A model's CLL less that of a deep ensemble of `networks`, which have also `spent` as much."""

    model: str
    cost: str
    spent: float
    networks: float
    difference: Estimate


def at_equal_cost(results: ScoreTable) -> Iterator[Match]:
    """Between two sizes the deep ensemble is interpolated, as for DEE, and never beyond them."""
    reference = str(results.reference)
    for name in (name for name in ranked(results) if name not in (reference, "single")):
        for cost in _known_costs(results):
            spent, totals = float(results.get(name, cost)), results.curve(reference, cost).value
            size = float(np.interp(spent, totals, sizes_of(results, reference), np.nan, np.nan))
            if not math.isnan(size):
                less, more = (
                    results.get(reference, "cll", f(size)) for f in (math.floor, math.ceil)
                )
                equal = less * (1 - size % 1) + more * (size % 1)
                yield Match(name, cost, spent, size, results.get(name, "cll") - equal)


def frame(matches: Iterable[Match]) -> pd.DataFrame:
    rows = [(*each[:-1], *map(float, each.difference), each.difference.covers) for each in matches]
    return pd.DataFrame(rows, columns=[*Match._fields[:-1], "value", "lower", "upper", "interval"])


def section(results: ScoreTable) -> list[Block]:
    costs, matches = _known_costs(results), {each[:2]: each for each in at_equal_cost(results)}
    if not matches:
        return []
    header = [Cell("Model")]
    for text in costs.values():
        header += [Cell(text), Cell("CLL", "− a deep ensemble of as many")]
    rows = []
    for name in dict.fromkeys(name for name, _ in matches):
        rows.append([Cell(label(name))])
        for cost in costs:
            spent, match = f"{float(results.get(name, cost)):.4g}", matches.get((name, cost))
            rows[-1] += [
                Cell(spent, f"{match.networks:.3g} × one network" if match else ""),
                number_cell(BUILT_IN["cll"], match.difference, "+") if match else Cell("–"),
            ]
    text = (
        "Above 0, a model beats the deep ensemble that the same cost would buy, which is "
        "interpolated between its sizes. Each 95% interval holds on its own. Epochs leave out the "
        "drawing of members, such as SWAG's pass over the training set for each."
    )
    return [figures.cost(results, costs), Table(header, rows), text]


def _known_costs(results: ScoreTable) -> dict[str, str]:
    """Saved predictions may come without costs, and networks that were given trained have none."""

    def is_known(cost: str) -> bool:
        found = [find(results, name, cost) for name in results.models]
        return all(each is not None and float(each) > 0 for each in found)

    return {cost: text for cost, text in _COSTS.items() if results.reference and is_known(cost)}
