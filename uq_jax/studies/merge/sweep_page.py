"""The page of runs that differ in their settings or their seeds."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from uq_jax.evaluation import results as core
from uq_jax.evaluation.results import TEST, VALIDATION
from uq_jax.plots.style import GUIDE, labelled_axes, series_style
from uq_jax.report import tables
from uq_jax.report.drawings import forest
from uq_jax.report.lettering import as_text
from uq_jax.report.page import Figure, Page, Paper, Sections
from uq_jax.report.panels import add_legend, method_styles, panels
from uq_jax.report.tables import Column, Row, beside_the_test
from uq_jax.report.wording import Cell, amount, counted, listing, method_of, number_cell, sentences
from uq_jax.studies.merge.pooling import label_of

# The share of the distance between two settings over which their lines are spread.
_SPREAD = 0.16


def make_page(results: core.ScoreTable) -> Page:
    return SweepPage(results, **results.context)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepPage(Page):
    """Its fields are those that `pooled_table` describes."""

    fields: Sequence[str]
    seeds: Sequence[int]
    values: Mapping[str, Mapping[str, Mapping[str, Any]]]
    subject: str

    def answer(self) -> list[str]:
        results, best = self.results, self._best(self.subject)
        name = results.title(self.subject) + (f" with {best.at['setting']}" if self.fields else "")
        cll = results.get(self.subject, "cll")
        is_unbeaten = tables.unbeaten(results, self._rows, "cll", VALIDATION)
        close = [
            f"({row.title.text})" if len(self._own_fields) > 1 else row.title.text
            for row, is_close in zip(self._rows, is_unbeaten, strict=True)
            if is_close and row[1:] != best[1:]
        ]
        others = "Every other row is shown to be worse on validation." if any(is_unbeaten) else ""
        if close:
            others = f"Validation cannot tell it apart from {listing(close, 4, 'or')}."
        overall = next(iter(self.values))
        return [
            f"By validation CLL, choose {name}.",
            others,
            f"Its test CLL is {amount(core.metric_of(results, 'cll'), cll)}.",
            f"{results.title(overall)} has a higher validation CLL."
            if overall != self.subject
            else "",
        ]

    def notes(self) -> list[str]:
        own = list(self.values[self.subject].values())
        at_an_end = [
            name
            for name, value in own[0].items()
            if len(tried := self._tried(name)) > 2
            and _is_number(value)
            and value != 0
            and value in (tried[0], tried[-1])
        ]
        return [
            f"The chosen {name} is at an end of those tried. Try more beyond it."
            for name in at_an_end
        ]

    def figure(self) -> Figure | None:
        if not self.fields:
            columns = beside_the_test(self.results, ["cll"])
            return forest(self.results, self._rows, columns) if len(self._rows) > 1 else None
        field = max(self._own_fields, key=lambda name: len(self._tried(name)))
        return self._against(field, [self.subject], "setting")

    def table(self) -> tables.Table:
        def never_bold(column: Column) -> Column:
            metric = core.metric_of(self.results, column.metric)
            return column._replace(show=lambda score, _: Cell(number_cell(metric, score).text))

        deciding, *others = beside_the_test(self.results, ["cll", "accuracy"])
        columns = [deciding, *map(never_bold, [*others, Column("dee", Cell("DEE ↑", "test"))])]
        return tables.headline(self.results, self._rows, [*columns, *self._counts], self._corner)

    def legend(self) -> str:
        return sentences(
            f"The rows are settings of {self.results.title(self.subject)}." if self.fields else "",
            "Bold is the best on validation, or cannot be told apart from it. Test scores take no "
            "part in the choice. DEE counts networks of the chosen deep ensemble.",
        )

    def paper(self) -> Paper:
        return Paper(self._rows, ("accuracy", "cll"), {"Validation": VALIDATION, "Test": TEST})

    def names(self) -> list[str]:
        return [*super().names(), *(label for own in self.values.values() for label in own)]

    def sections(self) -> Sections:
        results = self.results
        columns = [*beside_the_test(results, ["cll", "accuracy"]), "dee", *self._counts]
        chosen = [self._best(model) for model in self.values]
        everything = [
            self._row(model, label) for model in self.values for label in self._in_order(model)
        ]
        plain = [model for model in self.values if model == method_of(model)]
        figures = [self._against(name, plain, f"methods_{i}") for i, name in enumerate(self.fields)]
        others = beside_the_test(results, ["nll"])
        return {
            "Each method at its chosen setting": [tables.table(results, chosen, columns), *figures],
            "Every method and setting": [tables.table(results, everything, [*columns, *others])],
        }

    def unfolded(self) -> list[str]:
        return ["Each method at its chosen setting"] if self.fields else []

    def files(self) -> dict[str, pd.DataFrame]:
        records = []
        for model, own in self.values.items():
            for label in self._in_order(model):
                get = functools.partial(self.results.get, model, size=None, setting=label)
                scores = {
                    f"{split}_{metric}": float(get(metric, split=split))
                    for split in ("validation", "test")
                    for metric in ("cll", "accuracy", "nll", "ece")
                }
                chosen = {"chosen": label == next(iter(own)), "seeds": int(float(get("seeds")))}
                fields = {name: own[label].get(name) for name in self.fields}
                records.append({"model": model} | fields | chosen | scores)
        return {"table.csv": pd.DataFrame(records)}

    @functools.cached_property
    def _rows(self) -> list[Row]:
        if not self.fields:
            return [self._best(model) for model in self.values]
        own = self.values[self.subject]
        return [
            Row(Cell(", ".join(map(str, own[label].values()))), self.subject, {"setting": label})
            for label in self._in_order(self.subject)
        ]

    @property
    def _own_fields(self) -> Mapping[str, Any]:
        """The subject's, with their chosen values."""
        return next(iter(self.values[self.subject].values()))

    @property
    def _corner(self) -> str:
        return ", ".join(name.rpartition(".")[2] for name in self._own_fields) or "Model"

    @property
    def _counts(self) -> list[Column]:
        return [tables.formatted("seeds", "Seeds", "{:.0f}")] if len(self.seeds) > 1 else []

    def _row(self, model: str, label: str) -> Row:
        return Row(Cell(self.results.title(model), label), model, {"setting": label})

    def _best(self, model: str) -> Row:
        return self._row(model, next(iter(self.values[model])))

    def _in_order(self, model: str) -> list[str]:
        own = self.values[model]
        return sorted(own, key=lambda label: list(map(_sort_key, own[label].values())))

    def _tried(self, field: str) -> list[Any]:
        every = (x for own in self.values.values() for x in own.values() if field in x)
        return sorted({repr(x[field]): x[field] for x in every}.values(), key=_sort_key)

    def _against(self, field: str, models: Sequence[str], name: str) -> Figure:
        """CLL against one field. One model has a line for each value of the other fields."""
        lines: dict[str, list[Row]] = {}
        for model in models:
            chosen = next(iter(self.values[model].values()))
            for label in self._in_order(model):
                rest = {x: value for x, value in self.values[model][label].items() if x != field}
                if len(models) == 1:
                    lines.setdefault(label_of(rest), []).append(self._row(model, label))
                elif all(chosen[x] == value for x, value in rest.items()):
                    lines.setdefault(model, []).append(self._row(model, label))
        styles = {line: series_style(index) for index, line in enumerate(lines)}
        styles = styles if len(models) == 1 else method_styles(lines)
        figure, (axes,) = panels(1, 2, (2.6, 3.2) if len(models) == 1 else (4.4, 3.2))
        for ax, at in zip(axes, (VALIDATION, TEST), strict=True):
            self._draw(ax, field, lines, styles, at)
        if len(lines) > 1:
            add_legend(figure, styles, self.results.title)
        seeds = f", over {counted(len(self.seeds), 'seed')}" if len(self.seeds) > 1 else ""
        caption = f"CLL against {field}, with 95% intervals{seeds}."
        if len(models) == 1:
            caption += " The dotted line marks the choice."
            for ax in axes:
                ax.axvline(self._tried(field).index(self._own_fields[field]), **GUIDE)
        return Figure(name, figure, caption)

    def _draw(
        self,
        ax: Axes,
        field: str,
        lines: Mapping[str, Sequence[Row]],
        styles: Mapping[str, Any],
        at: core.Place,
    ) -> None:
        tried = self._tried(field)
        for index, (line, rows) in enumerate(lines.items()):
            own = [self.values[row.model][str(row.at["setting"])] for row in rows]
            scores = [self.results.get(row.model, "cll", None, **row.at, **at) for row in rows]
            value, lower, upper = np.array(list(map(tuple, scores))).T
            if field not in own[0]:
                ax.axhline(value[0], color=styles[line]["color"], linewidth=1)
                continue
            offset = _SPREAD * ((index + 0.5) / len(lines) - 0.5)
            places = [tried.index(values[field]) + offset for values in own]
            ax.errorbar(places, value, [value - lower, upper - value], markersize=4, **styles[line])
        labelled_axes(ax, as_text(field), "CLL ↑")
        ax.set_xticks(range(len(tried)), [as_text(str(value)) for value in tried])
        if sum(len(str(value)) + 1 for value in tried) > 24:
            ax.tick_params("x", labelrotation=45)
        ax.set(title=str(at["split"]).capitalize(), xlim=(-0.4, len(tried) - 0.6))


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _sort_key(value: Any) -> tuple[float, str]:
    return (value, "") if _is_number(value) else (np.inf, str(value))
