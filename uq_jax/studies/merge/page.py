"""The page of `uq-jax report`."""

import dataclasses
import functools
import operator
from collections.abc import Mapping

import numpy as np
import pandas as pd

from uq_jax import plots
from uq_jax.evaluation import results as core
from uq_jax.evaluation.estimate import Interval
from uq_jax.report.frames import results_frame
from uq_jax.report.lettering import as_text
from uq_jax.report.page import Figure, Page, Paper, Sections
from uq_jax.report.panels import add_legend, method_styles, panels
from uq_jax.report.tables import Column, Table, row, shown_as, table
from uq_jax.report.wording import Cell, counted, heading, method_of

_METRICS = ("accuracy", "cll", "ece", "dee")


def make_page(results: core.ScoreTable) -> Page:
    return MergedPage(results, **results.context)


@dataclasses.dataclass(frozen=True, kw_only=True)
class MergedPage(Page):
    """`reference_sizes` has, for each run, the size of its deep ensemble or 0."""

    difference_columns = ("run", "model", "baseline")
    reference_sizes: Mapping[str, int]

    def finding(self) -> str:
        methods, runs = counted(len(self.results.models), "method"), len(self.reference_sizes)
        return f"{methods} in {counted(runs, 'run')}, each at its full size."

    def scope(self) -> str:
        return (
            "Small figures are each run's 95% intervals, and results.csv says what each covers. "
            "ECE's is only its spread. DEE counts the networks of a run's own deep ensemble."
        )

    def names(self) -> list[str]:
        return [*self.results.models, *self.reference_sizes]

    def paper(self) -> Paper:
        blocks = {name: {"run": name} for name in self.reference_sizes}
        return Paper(list(map(row, self.results.models)), _METRICS, blocks)

    def tables(self) -> list[Table]:
        rows, metrics, blocks = self.paper()
        titles = {name: " ".join(heading(shown_as(self.results, name))) for name in metrics}
        columns = [
            Column(m, Cell(titles[m], run), at) for run, at in blocks.items() for m in metrics
        ]
        return [table(self.results, rows, columns, "Method")]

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
        sizes = {name: size for name, size in self.reference_sizes.items() if size}
        return {
            "What is each worth?": [_dee_figure(results_frame(self.results, {}), sizes)]
            if sizes
            else []
        }


def _dee_figure(frame: pd.DataFrame, sizes: dict[str, int]) -> Figure:
    dees = frame[frame["metric"] == "dee"].set_index(["model", "size"])
    bounds = ["value", "lower", "upper"]
    curves: dict[str, pd.DataFrame] = {run: dees.loc[dees["run"] == run, bounds] for run in sizes}
    caption = "The deep ensemble equivalent against ensemble size, with 95% bands."
    if len(sizes) > 1:
        # A point that some run lacks adds up to NaN.
        mean = functools.reduce(operator.add, curves.values()) / len(sizes)
        shared = mean.loc[np.isfinite(mean["value"])]
        curves["Mean over runs"], sizes["Mean over runs"] = shared, max(sizes.values())
        caption += bool(len(shared)) * (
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
    add_legend(figure, styles)
    return Figure("dee", figure, caption)
