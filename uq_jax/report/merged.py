"""The page and the tables of `uq-jax report`."""

import functools
import operator
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from uq_jax import plots
from uq_jax.evaluation.bootstrap import Interval
from uq_jax.plots.style import as_text
from uq_jax.report.page import Block, Cell, Figure, Table, write_page
from uq_jax.report.panels import add_legend, method_of, method_styles, panels
from uq_jax.report.tables import Scores, at_full_size
from uq_jax.report.wording import counted, dee_cell, number_cell

_COLUMNS = ("Error %", "−CLL", "DEE")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "≤": r"$\leq$", "−": "$-$", "–": "--", "[": "{[}", "*": "{*}"}
)


class Run(NamedTuple):
    results: pd.DataFrame
    reference: str | None

    @property
    def reference_size(self) -> int:
        sizes = self.results.loc[self.results["model"] == self.reference, "size"]
        return int(max(sizes, default=0))


def wide_table(runs: Mapping[str, Run]) -> pd.DataFrame:
    """A row for each method, and four columns for each run."""
    columns = {}
    for name, run in runs.items():
        for method, scores in at_full_size(run.results).items():
            values = {
                "size": scores["size"],
                "error_percent": 100 * (1 - scores["accuracy"][0]),
                "negative_cll": -scores["cll"][0],
                "dee": scores.get("dee", [np.nan])[0],
            }
            for column, value in values.items():
                columns.setdefault(f"{name}: {column}", {})[method] = value
    return pd.DataFrame(columns).rename_axis("method").reset_index()


def latex_table(runs: Mapping[str, Run]) -> str:
    """For the booktabs package."""

    def line(texts: list[str]) -> str:
        return " & ".join(text.translate(_LATEX) for text in texts) + r" \\"

    names = "".join(rf" & \multicolumn{{3}}{{c}}{{{name.translate(_LATEX)}}}" for name in runs)
    lines = [rf"\begin{{tabular}}{{l{'rrr' * len(runs)}}}", r"\toprule", names + r" \\"]
    lines += [line(["Method", *_COLUMNS * len(runs)]), r"\midrule"]
    lines += [line([cell.text for cell in row]) for row in _table(runs).rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def write_report(workdir: Path, runs: Mapping[str, Run], about: Mapping[str, str]) -> str:
    """Writes the page, and returns its table for the terminal."""
    table = _table(runs)
    methods = counted(len(table.rows), "method")
    finding = f"{methods} in {counted(len(runs), 'run')}, each at its full size."
    note = (
        "Small figures are 95% bootstrap intervals over each run's test examples. DEE counts the "
        "networks of a run's own deep ensemble. table.csv and table.tex hold this table."
    )
    with_dee = {name: run for name, run in runs.items() if run.reference_size}
    sections: dict[str, list[Block]] = {
        "Results": [table, note],
        "Deep ensemble equivalent": [_dee_figure(with_dee)] if with_dee else [],
    }
    write_page(workdir, "Methods by network", finding, sections, about)
    return table.as_text()


def _table(runs: Mapping[str, Run]) -> Table:
    def cells(scores: Scores | None, run: Run) -> list[Cell]:
        if scores is None:
            return [Cell("–")] * 3
        error, loss = (np.array(scores[metric])[[0, 2, 1]] for metric in ("accuracy", "cll"))
        dee = dee_cell(scores["dee"], run.reference_size) if "dee" in scores else Cell("–")
        return [number_cell("accuracy", 1 - error), number_cell("cll", -loss), dee]

    scores = {name: at_full_size(run.results) for name, run in runs.items()}
    methods = dict.fromkeys(method for of_run in scores.values() for method in of_run)
    header = [Cell("Method"), *(Cell(column, name) for name in runs for column in _COLUMNS)]
    rows = [
        [
            Cell(method),
            *(c for name, run in runs.items() for c in cells(scores[name].get(method), run)),
        ]
        for method in methods
    ]
    return Table(header, rows)


def _dee_figure(runs: Mapping[str, Run]) -> Figure:
    curves = {
        name: run.results[run.results["metric"] == "dee"].set_index(["model", "size"])[
            ["value", "lower", "upper"]
        ]
        for name, run in runs.items()
    }
    sizes = {name: run.reference_size for name, run in runs.items()}
    caption = "The deep ensemble equivalent against ensemble size, with 95% bands."
    if len(runs) > 1:
        # A point that some run lacks adds up to NaN.
        mean = functools.reduce(operator.add, curves.values()) / len(runs)
        shared = mean[np.isfinite(mean["value"])]
        curves["Mean over runs"], sizes["Mean over runs"] = shared, max(sizes.values())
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
    add_legend(figure, styles)
    return Figure("dee", figure, caption)
