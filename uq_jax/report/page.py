"""What a study adds to its `Results`: a finding, tables, and the sections of a page."""

import abc
import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

import jinja2
import matplotlib.figure
import pandas as pd

from uq_jax.evaluation.half_widths import Units
from uq_jax.evaluation.results import Place, ScoreTable
from uq_jax.report.tables import Row, Table
from uq_jax.report.wording import ACRONYMS, named, sentences


class Figure(NamedTuple):
    name: str
    figure: matplotlib.figure.Figure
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
    """A study's report.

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
    def finding(self) -> str:
        """The answer, in a few sentences."""

    @abc.abstractmethod
    def tables(self) -> list[Table]:
        """What follows the finding, on the page and in the terminal."""

    @abc.abstractmethod
    def paper(self) -> Paper: ...

    @abc.abstractmethod
    def sections(self) -> Sections:
        """The rest of the page. Only this draws."""

    def notes(self) -> list[str]:
        """What a reader must know before believing the tables."""
        return []

    def method(self) -> str:
        """How to read the tables, beside what their intervals cover."""
        return ""

    def files(self) -> dict[str, pd.DataFrame]:
        """More CSVs, by name."""
        return {}

    def names(self) -> list[str]:
        """The user's text that figures may show."""
        return self.results.models

    def resampled(self, units: Units) -> str:
        """What the intervals are over, or nothing if there are none. `units` are the table's."""
        return f"the {units.count:,} {units.noun}" * units.are_enough

    def scope(self) -> str:
        """What the intervals and the verdicts cover."""
        rows, (metric, *_), blocks = self.paper()
        place = next(iter(blocks.values()))
        scores = {r.model: self.results.get(r.model, metric, None, **r.at, **place) for r in rows}
        units = next(iter(scores.values())).units
        if not self.resampled(units):
            return f"There are too few {units.noun} ({units.count}) for a bound, or for a verdict."
        text = f"Small figures are 95% intervals over {self.resampled(units)}"
        varied = [name for name, score in scores.items() if score.speaks_for_methods]
        if given := [name for name in scores if name not in varied]:
            text += f" and, for {named(varied)}, over training runs." if varied else "."
            whose = f"the networks of {named(given)}" if varied else "these trained networks"
            text += (
                f" They take {whose} as given, so a verdict on them is not one on the method. "
                "Three or more independent runs of each would settle that."
            )
        else:
            text += " and over training runs, so a verdict is about the methods."
        if len(rows) < 2:
            return text
        return (
            f"{text} Each interval holds on its own. The verdicts are stricter: those on one score "
            "hold together 95 times in 100."
        )

    def as_text(self) -> str:
        tables = (table.as_text() for table in self.tables())
        return "\n\n".join(filter(None, [*tables, self.finding(), *self.warnings, *self.notes()]))

    def as_html(self, sections: Sections | None = None, images: Mapping | None = None) -> str:
        """Without `sections`, a fragment for a notebook."""
        finding, notes = self.finding(), [*self.warnings, *self.notes()]
        opening = [*self.tables(), *notes, sentences(self.scope(), self.method())]
        blocks = [*opening, *(block for part in (sections or {}).values() for block in part)]
        text = " ".join(part for block in [finding, *blocks] for part in _texts(block))
        terms = [
            f"{acronym}: {meaning}"
            for acronym, meaning in ACRONYMS.items()
            if re.search(rf"\b{acronym}\b", text) and f"({acronym})" not in text
        ]
        opening.append("; ".join(terms) + "." * bool(terms))
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("uq_jax", "report"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        return environment.get_template("page.html").render(
            title=self.title,
            finding=finding,
            sections={"Results": opening, **(sections or {})},
            about=self.about,
            images=images,
            whole=sections is not None,
        )


def _texts(block: Block) -> Iterator[str]:
    if isinstance(block, Table):
        yield from (text for cell in (*block.header, *(r[0] for r in block.rows)) for text in cell)
    else:
        yield block if isinstance(block, str) else block.caption
