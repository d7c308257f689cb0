"""The page of `uq-jax report`."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from uq_jax import plots
from uq_jax.evaluation import results as core
from uq_jax.evaluation.estimate import Interval
from uq_jax.report.drawings import forest
from uq_jax.report.frames import results_frame
from uq_jax.report.lettering import as_text
from uq_jax.report.page import Figure, Page, Paper, Sections
from uq_jax.report.panels import add_legend, method_styles, panels
from uq_jax.report.tables import Column, Row, Table, headline, row, shown_as, table
from uq_jax.report.wording import Cell, heading, listing, method_of, sentences, shortened

_METRICS = ("accuracy", "cll", "ece", "dee")
_MOST_SCORES, _MOST_PANELS = 6, 3


def make_page(results: core.ScoreTable) -> Page:
    return MergedPage(results, **results.context)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MergedPage(Page):
    """`reference_sizes` has, for each run, the size of its deep ensemble or 0."""

    difference_columns = ("run", "model", "baseline")
    reference_sizes: Mapping[str, int]

    def answer(self) -> list[str]:
        results, runs = self.results, list(self.reference_sizes)
        unbeaten = {run: self._unbeaten(run) for run in runs}
        always = [row.model for row in self._rows if all(row.model in x for x in unbeaten.values())]
        if always:
            choices = listing(map(results.title, always), 3, "or")
            opening = f"Use {choices}: no other method is shown to be better in any run."
        else:
            opening = "No one method is among the best in every run."
        winners: dict[str, list[str]] = {}
        for run, names in unbeaten.items():
            winners.setdefault(results.title(names[0]), []).append(run)
        places = (f"{title} in {listing(where, 2)}" for title, where in winners.items())
        label = core.metric_of(results, self._metric).label
        return [opening, f"By {label}, the best is {'; '.join(places)}."]

    def figure(self) -> Figure | None:
        ranked = functools.partial(core.ranked, self.results, self._metric)
        runs = [run for run in self.reference_sizes if len(ranked(run=run)) > 1][:_MOST_PANELS]
        if not runs:
            return None
        columns = [Column(self._metric, Cell(shortened(run)), {"run": run}) for run in runs]
        return forest(self.results, self._rows, columns, caption="Each run has its own best.")

    def table(self) -> Table:
        runs = list(self.reference_sizes)[:_MOST_SCORES]
        metrics = [
            self._metric,
            *(["dee"] if any(self.reference_sizes.values()) else []),
            "accuracy",
        ]
        columns = self._columns(metrics[: _MOST_SCORES // len(runs)], runs)
        return headline(self.results, self._rows, columns, "Method")

    def legend(self) -> str:
        runs = len(self.reference_sizes)
        shown = f"These are the first {_MOST_SCORES} of {runs} runs." if runs > _MOST_SCORES else ""
        return sentences("Bold is the best of a run, or cannot be told apart from it.", shown)

    def scope(self) -> str:
        return (
            "Each run keeps its own 95% intervals and verdicts, and results.csv says what they "
            "cover. DEE counts the networks of a run's own deep ensemble."
        )

    def names(self) -> list[str]:
        return [*super().names(), *self.reference_sizes]

    def paper(self) -> Paper:
        return Paper(self._rows, _METRICS, {name: {"run": name} for name in self.reference_sizes})

    def files(self) -> dict[str, pd.DataFrame]:
        columns = {}
        for run in self.reference_sizes:
            for method in self.results.models:
                found = [
                    core.find(self.results, method, m, run=run) for m in ("accuracy", "cll", "dee")
                ]
                if found[0] is None:
                    continue
                accuracy, cll, dee = (np.nan if each is None else float(each) for each in found)
                size = core.sizes_of(self.results, method, run=run)[-1]
                values = {"size": size, "error_percent": 100 * (1 - accuracy), "negative_cll": -cll}
                for column, value in (values | {"dee": dee}).items():
                    columns.setdefault(f"{run}: {column}", {})[method] = value
        return {"table.csv": pd.DataFrame(columns).rename_axis("method").reset_index()}

    def sections(self) -> Sections:
        results, sizes = self.results, {x: size for x, size in self.reference_sizes.items() if size}
        metrics = dict.fromkeys(["accuracy", self._metric, "dee"])
        scores = table(results, self._rows, self._columns(metrics, self.reference_sizes), "Method")
        return {
            "Scores with their intervals": [scores],
            "What is each worth?": [_dee_figure(results, sizes)] if sizes else [],
        }

    @functools.cached_property
    def _metric(self) -> str:
        """Answers have no CLL, and every kind of run has an AU-ARC."""
        has_cll = (core.ranked(self.results, "cll", run=run) for run in self.reference_sizes)
        return "cll" if all(has_cll) else "au_arc"

    @functools.cached_property
    def _rows(self) -> list[Row]:
        """In the order of the first run that has them."""
        rankings = (core.ranked(self.results, self._metric, run=x) for x in self.reference_sizes)
        names = dict.fromkeys([*itertools.chain.from_iterable(rankings), *self.results.models])
        return [row(self.results, name) for name in names]

    def _unbeaten(self, run: str) -> list[str]:
        rows = core.standings(self.results, self._metric, None, run=run).rows
        return [each.side.model for each in rows if each.is_unbeaten]

    def _columns(self, metrics: Iterable[str], runs: Iterable[str]) -> list[Column]:
        titles = {name: sentences(*heading(shown_as(self.results, name))[:2]) for name in metrics}
        return [
            Column(name, Cell(title, shortened(run)), {"run": run})
            for run in runs
            for name, title in titles.items()
        ]


def _dee_figure(results: core.ScoreTable, sizes: dict[str, int]) -> Figure:
    frame = results_frame(results, {})
    dees = frame[frame["metric"] == "dee"].set_index(["model", "size"])
    bounds = ["value", "lower", "upper"]
    curves: dict[str, pd.DataFrame] = {run: dees.loc[dees["run"] == run, bounds] for run in sizes}
    caption = "The deep ensemble equivalent against ensemble size, with 95% bands."
    if len(sizes) > 1:
        # A point that some run lacks adds up to NaN.
        mean = functools.reduce(operator.add, curves.values()) / len(sizes)
        shared = mean.loc[np.isfinite(mean["value"])]
        curves["Mean over runs"], sizes["Mean over runs"] = shared, max(sizes.values())
        if len(shared):
            caption += (
                " The mean has the points that every run has and that no run puts beyond its deep "
                "ensemble. Its band is the mean of the bounds, which errs on the wide side."
            )
    styles = method_styles(
        dict.fromkeys(str(m) for curve in curves.values() for m in curve.index.unique(0))
    )
    rows = 2 if any(name != method_of(name) for name in styles) else 1
    figure, axes = panels(rows, len(curves), (max(3.2, 6 / len(curves)), 3.2))
    for column, (name, curve) in enumerate(curves.items()):
        for method, points in curve.groupby(level=0, sort=False):
            points = points.droplevel(0)
            points = points.reindex(range(1, max(points.index) + 1))
            ax = axes[int(method != method_of(str(method))), column]
            plots.dee_curve(
                Interval(*points.to_numpy().T), sizes[name], ax=ax, **styles[str(method)]
            )
        for ax, suffix in zip(axes[:, column], ("", ", with TTA"), strict=False):
            ax.set(title=as_text(name) + suffix, visible=bool(ax.lines))
    add_legend(figure, styles, results.title)
    return Figure("dee", figure, caption)
