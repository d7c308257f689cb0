"""The page of results that belong to no study, such as a user's own."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from uq_jax.evaluation import results as core
from uq_jax.evaluation.results import DEFAULT_PLACE, ScoreTable
from uq_jax.report.drawings import forest
from uq_jax.report.page import Figure, Page, Paper, Sections
from uq_jax.report.tables import Row, Table, headline, table
from uq_jax.report.wording import Cell, listing

_MOST_SCORES = 6


def make_page(results: ScoreTable) -> Page:
    return PlainPage(results, title="Results", about={})


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlainPage(Page):
    """A row for each model and value of the columns, at its full size."""

    def answer(self) -> list[str]:
        if (metric := self._deciding()) is None:
            return []
        first = next(row for row in self._rows() if self._has(row, metric))
        best, *others = core.standings(self.results, metric, first.model, **first.at).rows
        if not others:
            return []
        label = core.metric_of(self.results, metric).label or metric
        opening = f"By {label}, {self._name(*best.side)} is the best."
        tied = [self._name(*row.side) for row in others if row.is_unbeaten]
        return [opening, f"It cannot be told apart from {listing(tied, 4)}." if tied else ""]

    def figure(self) -> Figure | None:
        metric, rows = self._deciding(), self._rows()
        return forest(self.results, rows, [metric]) if metric and len(rows) > 1 else None

    def scope(self) -> str:
        return "Scores have 95% intervals, and results.csv says what each covers."

    def paper(self) -> Paper:
        return Paper(self._rows(), self._scores()[:_MOST_SCORES])

    def table(self) -> Table:
        rows, metrics, _ = self.paper()
        return headline(self.results, rows, metrics)

    def sections(self) -> Sections:
        return {"Scores with their intervals": [table(self.results, self._rows(), self._scores())]}

    def names(self) -> list[str]:
        return [row.title.text for row in self._rows()]

    def _deciding(self) -> str | None:
        deciding = [name for name in self._scores() if core.metric_of(self.results, name).ranks]
        return "cll" if "cll" in deciding else next(iter(deciding), None)

    def _scores(self) -> Sequence[str]:
        """The ones that were compared come first, and then the others that have a direction."""
        results = self.results
        names = dict.fromkeys(entry.metric for entry in results.entries if _is_one_number(entry))
        directed = [x for x in names if core.metric_of(results, x).higher_is_better is not None]
        compared = [pair.metric for pair in results.comparisons if pair.metric in directed]
        others = sorted(directed or names, key=lambda x: not core.metric_of(results, x).ranks)
        return list(dict.fromkeys([*compared, *others]))

    def _rows(self) -> list[Row]:
        scores, rows = set(self._scores()[:_MOST_SCORES]), {}
        for entry in self.results.entries:
            if entry.metric in scores and _is_one_number(entry):
                at = {name: value for name, value in entry.at.items() if name != "size"}
                name = self._name(entry.model, at)
                rows.setdefault(name, Row(Cell(name), entry.model, at))
        return list(rows.values())

    def _has(self, row: Row, metric: str) -> bool:
        return core.find(self.results, row.model, metric, **row.at) is not None

    def _name(self, model: str, at: core.Place) -> str:
        columns = [
            f"{name} {value}"
            for name, value in at.items()
            if name != "size" and value not in (None, DEFAULT_PLACE.get(name))
        ]
        title = self.results.title(model)
        return f"{title} ({', '.join(columns)})" if columns else title


def _is_one_number(entry: core.Entry) -> bool:
    return not np.ndim(entry.estimate.value) or isinstance(entry.at.get("size"), tuple)
