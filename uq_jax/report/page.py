"""What a study shows of its results: an answer, one figure, one table, and folded sections."""

import abc
import dataclasses
import functools
import re
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

import jinja2
import matplotlib.figure
import pandas as pd

from uq_jax.evaluation.half_widths import Units
from uq_jax.evaluation.results import Pair, Place, ScoreTable
from uq_jax.report.tables import Row, Table
from uq_jax.report.wording import ACRONYMS, named, shortened

_TERMINAL_WIDTH, _LONGEST_NAME = 100, 32


class Figure(NamedTuple):
    """`name` is that of its files in `figures/`."""

    name: str
    figure: matplotlib.figure.Figure
    caption: str


class Picture(NamedTuple):
    """A figure as a page holds it: a PNG in base64, and its natural width in CSS pixels."""

    png: str
    width: int
    caption: str


# An empty text is left out, and so is a section that has nothing else.
Block = str | Table | Figure
Sections = Mapping[str, Sequence[Block]]


class Paper(NamedTuple):
    """The table for a paper: each of `metrics` for each row, once for each titled block."""

    rows: Sequence[Row]
    metrics: Sequence[str]
    blocks: Mapping[str, Place] = {"": {}}


@dataclasses.dataclass(frozen=True)
class Page(abc.ABC):
    """A study's report. The answer, the figure and the table fill its first screen.

    Attributes:
        about: What was run, by topic.
        warnings: Of the inputs, for the reader to see early.
        own_columns: The study's columns of `results.csv` that are there even when empty.
        difference_columns: The first columns of `differences.csv`.
    """

    own_columns: ClassVar[Mapping[str, str]] = {}
    difference_columns: ClassVar[Sequence[str]] = ("model", "baseline")
    results: ScoreTable
    _: dataclasses.KW_ONLY
    title: str
    about: Mapping[str, str]
    warnings: Sequence[str] = ()

    @abc.abstractmethod
    def answer(self) -> Sequence[str]:
        """At most four short sentences. The first says what to use, and is shown in bold."""

    @abc.abstractmethod
    def table(self) -> Table:
        """The table of the first screen and of the terminal, with at most six score columns."""

    @abc.abstractmethod
    def paper(self) -> Paper:
        """What `table.tex` holds."""

    def figure(self) -> Figure | None:
        """The one figure that shows the answer. It stands beside the table."""
        return None

    def legend(self) -> str:
        """How to read the table, in small print below it."""
        return ""

    def notes(self) -> list[str]:
        """What a reader must know before believing the answer of this run."""
        return []

    def sections(self) -> Sections:
        """The rest of the page, by title."""
        return {}

    def unfolded(self) -> Collection[str]:
        """The titles of the sections that bear on the answer. The others start folded."""
        return ()

    def differences(self) -> Sequence[Pair]:
        """The rows of `differences.csv`, which may be more than the families of verdicts hold."""
        return self.results.comparisons

    def files(self) -> dict[str, pd.DataFrame]:
        """More CSVs, by name."""
        return {}

    def names(self) -> list[str]:
        """The user's text that figures may show."""
        return list(map(self.results.title, self.results.models))

    def resampled(self, units: Units) -> str:
        """What the intervals are over, or nothing if there are none. `units` are the table's."""
        return f"the {units.count:,} {units.noun}" if units.are_enough else ""

    def scope(self) -> str:
        """What the intervals and the verdicts cover."""
        results, (rows, (metric, *_), blocks) = self.results, self.paper()
        place = next(iter(blocks.values()))
        scores = {
            row.model: results.get(row.model, metric, None, **row.at, **place) for row in rows
        }
        units = next(iter(scores.values())).units
        if not self.resampled(units):
            return f"There are too few {units.noun} ({units.count}) for a bound, or for a verdict."
        text = f"Scores have 95% intervals over {self.resampled(units)}"
        repeated = [name for name, score in scores.items() if score.speaks_for_methods]
        if len(repeated) == len(scores):
            text += " and over training runs, so a verdict is about the methods."
        elif repeated:
            text += (
                f" and, for {named(results, repeated)}, over training runs. A verdict on another "
                "model is about its networks as they were trained, and not about its method."
            )
        else:
            text += ". A verdict is about these trained networks, and not about their methods."
        if len(rows) < 2:
            return text
        return (
            f"{text} The interval beside a verdict is the one that decided it. It may be wider, so "
            "that the verdicts on one score hold together 95 times in 100."
        )

    def as_text(self) -> str:
        """The summary for a terminal."""
        answer, *notes = (
            textwrap.fill(text, _TERMINAL_WIDTH, break_long_words=False, break_on_hyphens=False)
            for text in (" ".join(self._answer), *self._notes)
        )
        return "\n\n".join(filter(None, [answer, self._table.as_text(), "\n".join(notes)]))

    def as_html(self) -> str:
        """The summary for a notebook."""
        return _render("summary.html", **self._summary([]), picture=None)

    def as_document(
        self, figure: Figure | None, sections: Sections, pictures: Mapping[str, Picture]
    ) -> str:
        """The whole page. `pictures` has each figure by its name."""
        shown = {
            title: [pictures[x.name] if isinstance(x, Figure) else x for x in blocks if x]
            for title, blocks in sections.items()
            if any(blocks)
        }
        blocks = [figure or "", *(block for part in sections.values() for block in part)]
        return _render(
            "page.html",
            **self._summary(blocks),
            title=self.title,
            picture=pictures[figure.name] if figure else None,
            sections=shown,
            unfolded=self.unfolded(),
            about={**self.about, "Intervals and verdicts": self.scope()},
            settings=_settings(self.results.settings),
        )

    @functools.cached_property
    def _answer(self) -> list[str]:
        return list(filter(None, self.answer()))

    @functools.cached_property
    def _table(self) -> Table:
        return self.table()

    @functools.cached_property
    def _notes(self) -> list[str]:
        return list(filter(None, [*self.warnings, *self.notes()]))

    def _summary(self, blocks: Sequence[Block]) -> dict[str, object]:
        legend = self.legend()
        shown = [*self._answer, self._table, legend, *self._notes, *blocks]
        text = " ".join(part for block in shown for part in _texts(block))
        terms = {
            acronym: meaning
            for acronym, meaning in ACRONYMS.items()
            if re.search(rf"(?<![\w-]){acronym}(?![\w-])", text)
        }
        # A long name would take several lines of the first screen. The sections have it whole.
        rows = [
            [name._replace(text=shortened(name.text, _LONGEST_NAME)), *cells]
            for name, *cells in self._table.rows
        ]
        headline = Table(self._table.header, rows)
        opening = {"answer": self._answer, "headline": headline, "notes": self._notes}
        return opening | {"legend": legend, "terms": terms}


def _texts(block: Block) -> Iterator[str]:
    if isinstance(block, Table):
        for cell in (*block.header, *(row[0] for row in block.rows)):
            yield f"{cell.text} {cell.detail}"
    else:
        yield block if isinstance(block, str) else block.caption


def _settings(settings: Mapping[str, object]) -> dict[str, str]:
    """As text, without those that were left empty."""
    return {
        name: ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
        for name, value in settings.items()
        if value not in (None, "", [], ())
    }


def _render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(**values)


@functools.cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("uq_jax", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
