"""Each model beside a deep ensemble that costs the same."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator, NullLocator

from uq_jax.evaluation.catalogue import BUILT_IN
from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.results import ScoreTable, find, ranked, sizes_of
from uq_jax.plots.style import labelled_axes
from uq_jax.report.page import Block, Figure
from uq_jax.report.panels import add_legend, method_styles, panels
from uq_jax.report.tables import Table
from uq_jax.report.wording import Cell, number_cell

_COSTS = {"train_epochs": "Epochs of training", "predict_passes": "Passes to predict"}


class Match(NamedTuple):
    """A model's CLL − that of a deep ensemble of `networks`, which have also `spent` as much."""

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


def section(results: ScoreTable, found: Sequence[Match]) -> list[Block]:
    costs, matches = _known_costs(results), {(each.model, each.cost): each for each in found}
    if not matches:
        return []
    header = [Cell("Model")]
    for text in costs.values():
        header += [Cell(text), Cell("CLL", "− a deep ensemble of as many")]
    rows = []
    for name in dict.fromkeys(name for name, _ in matches):
        rows.append([Cell(results.title(name))])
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
    return [_figure(results, costs), Table(header, rows), text]


def _figure(results: ScoreTable, costs: Mapping[str, str]) -> Figure:
    """`costs` has each one's label for the axis."""
    styles = method_styles(results.models)
    figure, axes = panels(1, len(costs), sharey=True)
    for ax, (metric, xlabel) in zip(axes.flat, costs.items(), strict=True):
        for name, style in styles.items():
            spent, cll = (results.curve(name, each).value for each in (metric, "cll"))
            ax.plot(spent, cll, markersize=4, linewidth=1.2, markevery=[-1], **style)
        labelled_axes(ax, xlabel, "Calibrated log-likelihood").set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        ax.xaxis.set(major_formatter="{x:g}", minor_locator=NullLocator())
    add_legend(figure, styles, results.title)
    caption = (
        "CLL against cost, as each ensemble grows to its marker. Up and to the left is better. A "
        "line is upright where more members cost no more."
    )
    return Figure("cost", figure, caption)


def _known_costs(results: ScoreTable) -> dict[str, str]:
    """Networks that came trained have no cost of training."""

    def is_known(cost: str) -> bool:
        found = [find(results, name, cost) for name in results.models]
        return all(each is not None and float(each) > 0 for each in found)

    return {cost: text for cost, text in _COSTS.items() if results.reference and is_known(cost)}
