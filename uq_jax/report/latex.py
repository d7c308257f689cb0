"""The one table for a paper, laid out to fit its width."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from uq_jax.errors import InputError
from uq_jax.evaluation.estimate import Estimate, is_spread
from uq_jax.evaluation.metric import Metric
from uq_jax.evaluation.metric_info import MetricInfo
from uq_jax.evaluation.results import DEES
from uq_jax.metrics.inputs import check_choice
from uq_jax.report.page import Page
from uq_jax.report.tables import are_seeds, score_of, shown_as, unbeaten
from uq_jax.report.wording import Cell, heading, number, number_cell, sentences

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "≤": r"$\leq$", "−": "$-$", "–": "--", "[": "{[}", "*": "{*}"}
    | {"↑": r"$\uparrow$", "↓": r"$\downarrow$", "|": r"\textbar{}", "\n": " "}
    | {"γ": r"$\gamma$", "±": r"$\pm$", "×": r"$\times$"}
)
_LEGENDS = {
    "interval": "Brackets are 95% intervals. Binned errors have none, and are not ranked.",
    "std": "Means and standard deviations over training runs.",
    "none": "",
}
# In inches, the text of a two-column paper, and one of its columns.
_PAGE_WIDTH, _COLUMN_WIDTH, _SCORES_IN_A_COLUMN = 6.75, 3.25, 4
_POINTS_PER_INCH, _COLUMN_GAP, _NARROWEST_NAMES = 72.27, 6, 36
# Widths in ems of Computer Modern at 10 pt, rounded up. Times and its like are narrower.
_EM_WIDTHS = (
    dict.fromkeys("ijlft.,:;!'[]()-|I ", 0.34)
    | dict.fromkeys("0123456789acegorsvxyz_↑↓–/", 0.5)
    | dict.fromkeys("bdhknpqu", 0.56)
    | dict.fromkeys("mM%", 0.92)
    | {"W": 1.03}
)
_OTHER_EM_WIDTH, _BOLD = 0.78, 1.16
# Computer Modern is relatively wider at small sizes.
_WIDENING = {9: 1.03, 8: 1.07, 7: 1.14, 6: 1.23}


class _Layout(NamedTuple):
    """How the table is set.

    Attributes:
        spread: What accompanies each value: "interval", "std" or "none".
        is_stacked: Whether spreads and units stand on a line of their own.
        points: The size of the type.
        name_width: In points, if the rows' names are wrapped.
    """

    spread: str
    is_stacked: bool
    points: int
    name_width: float | None = None

    @property
    def small_points(self) -> int:
        return max(self.points - 2, 6)


class _Column(NamedTuple):
    metric: MetricInfo
    digits: int
    scores: Sequence[Estimate | None]
    is_bold: Sequence[bool]

    def cells(self, spread: str) -> list[Cell]:
        """The header, and then each row's value with its spread."""
        pairs = zip(self.scores, self.is_bold, strict=True)
        return [heading(self.metric), *(self._cell(*pair, spread) for pair in pairs)]

    def _cell(self, score: Estimate | None, is_bold: bool, spread: str) -> Cell:
        if score is None:
            return Cell("–")
        text, bounds, _ = number_cell(self.metric, score, "", self.digits)
        if spread == "std" and not math.isnan(score.std):
            return Cell(text, f"± {number(self.metric, score.std, '', self.digits)}", is_bold)
        if spread == "interval" and bounds and not is_spread(score):
            return Cell(text, f"[{bounds.replace(' to ', ', ')}]", is_bold)
        return Cell(text, "", is_bold)


def latex_table(
    page: Page,
    metrics: Sequence[str | Metric] | None = None,
    digits: int | Mapping[str, int] | None = None,
    spread: str | None = None,
    width: float | None = None,
) -> str:
    """The arguments are those of `Results.to_latex`."""
    results, (rows, usual, places) = page.results, page.paper()
    if isinstance(metrics, str | Metric):
        metrics = [metrics]
    names = [m if isinstance(m, str) else m.name for m in (usual if metrics is None else metrics)]
    present = [
        name
        for name in names
        if any(score_of(results, row, name, at) for row in rows for at in places.values())
    ]
    if metrics is not None and present != names:
        results.get(rows[0].model, next(x for x in names if x not in present))  # It says why.
    if not present:
        raise InputError("A table needs a score. Give metrics such as ['accuracy', 'cll'].")

    def column(name: str, at: Mapping[str, object]) -> _Column:
        metric, scores = shown_as(results, name), [score_of(results, r, name, at) for r in rows]
        return _Column(metric, _digits(metric, digits), scores, unbeaten(results, rows, name, at))

    blocks = {title: [column(name, at) for name in present] for title, at in places.items()}
    if spread is None:
        has_seeds = are_seeds(results, rows, present[0], next(iter(places.values())))
        spreads = ("std" if has_seeds else "interval", "none")
    else:
        check_choice("spread", spread, _LEGENDS)
        spreads = (spread,)
    if width is None:
        is_narrow = metrics is not None and len(present) * len(blocks) <= _SCORES_IN_A_COLUMN
        width = _COLUMN_WIDTH if is_narrow else _PAGE_WIDTH
    if not 2 <= width <= 20:
        raise InputError(f"A table cannot be {width} inches wide. Give 2 to 20, such as 3.25.")
    return _Grid([row.title.text for row in rows], blocks).fitted(spreads, width)


def _digits(metric: MetricInfo, digits: int | Mapping[str, int] | None) -> int:
    chosen = digits.get(metric.name) if isinstance(digits, Mapping) else digits
    if chosen is None:
        return 2 if metric.percent or metric.name in DEES else 3
    if chosen not in range(13):
        raise InputError(f"digits={chosen} cannot be used. Give a whole number from 0 to 12.")
    return chosen


@dataclasses.dataclass(frozen=True)
class _Grid:
    """The rows' names, and columns in titled blocks."""

    names: Sequence[str]
    blocks: Mapping[str, Sequence[_Column]]

    def fitted(self, spreads: Sequence[str], inches: float) -> str:
        """The source in the roomiest layout that fits, with the first of `spreads` that does."""
        room = inches * _POINTS_PER_INCH
        for layout in self._layouts(spreads, room):
            if self._name_width(layout) + self._score_width(layout) <= room:
                is_cut = layout.spread != spreads[0]
                note = (
                    f'To fit {inches:g} inches, it lacks spread="{spreads[0]}".' if is_cut else ""
                )
                return self._source(layout, note)
        if len(halves := self._halves()) > 1:
            return "\\par\\medskip\n".join(half.fitted(spreads, inches) for half in halves)
        return self._source(_Layout(spreads[-1], is_stacked=True, points=7), "")

    @property
    def _columns(self) -> list[_Column]:
        return [column for block in self.blocks.values() for column in block]

    def _layouts(self, spreads: Sequence[str], room: float) -> Iterator[_Layout]:
        yield from itertools.starmap(_Layout, itertools.product(spreads, (False, True), (9, 8, 7)))
        smallest = _Layout(spreads[-1], is_stacked=True, points=7)
        left = math.floor(room - self._score_width(smallest))
        longest_word = max(len(word) for name in self.names for word in _words(name))
        if left >= max(_NARROWEST_NAMES, 0.65 * smallest.points * longest_word):
            yield smallest._replace(name_width=left)

    def _halves(self) -> list["_Grid"]:
        """Two tables to stand one below the other, or this one if it has a single column."""
        blocks = list(self.blocks.items())
        if len(blocks) > 1:
            middle = math.ceil(len(blocks) / 2)
            return [_Grid(self.names, dict(part)) for part in (blocks[:middle], blocks[middle:])]
        ((title, columns),) = blocks
        middle = math.ceil(len(columns) / 2)
        parts = filter(None, (columns[:middle], columns[middle:]))
        return [_Grid(self.names, {title: part}) for part in parts]

    def _name_width(self, layout: _Layout) -> float:
        return layout.name_width or max(_width(x, layout.points) for x in ("Model", *self.names))

    def _score_width(self, layout: _Layout) -> float:
        def of_column(column: _Column) -> float:
            header, *cells = column.cells(layout.spread)
            widths = [_cell_width(header, layout, layout.points)]
            widths += [_cell_width(cell, layout, layout.small_points) for cell in cells]
            return max(widths) + _COLUMN_GAP

        return sum(
            max(sum(map(of_column, columns)), _width(title, layout.points) + _COLUMN_GAP)
            for title, columns in self.blocks.items()
        )

    def _source(self, layout: _Layout, note: str) -> str:
        header, *body = zip(*(each.cells(layout.spread) for each in self._columns), strict=True)
        titles = "".join(
            rf" & \multicolumn{{{len(columns)}}}{{c}}{{{_escaped(title)}}}"
            for title, columns in self.blocks.items()
        )
        lines = [
            sentences(
                "% Bold: the best, and those that cannot be told from it.",
                _LEGENDS[layout.spread],
                note,
            ),
            rf"\begingroup{_font(layout.points)}\setlength{{\tabcolsep}}{{{_COLUMN_GAP / 2:g}pt}}%",
            rf"\def\scriptsize{{{_font(layout.small_points)}}}%",
            rf"\begin{{tabular}}{{@{{}}l{'r' * len(header)}@{{}}}}",
            r"\toprule",
        ]
        if any(self.blocks):
            lines.append(titles + r" \\")
        lines += [*_row("Model", header, layout, is_header=True), r"\midrule"]
        for name, cells in zip(self.names, body, strict=True):
            lines += _row(name, cells, layout, is_header=False)
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}\endgroup", ""])


def _row(name: str, cells: Sequence[Cell], layout: _Layout, is_header: bool) -> list[str]:
    """One line of the table, or two if the details are stacked."""
    first = _escaped(name)
    if layout.name_width and not is_header:
        breakable = first.replace(r"\_", r"\_\allowbreak{}").replace("/", r"/\allowbreak{}")
        first = rf"\parbox[t]{{{layout.name_width:g}pt}}{{\raggedright {breakable}\strut}}"
    values = list(map(_value, cells))
    details = [_escaped(cell.detail) if is_header else _spread(cell) for cell in cells]
    if layout.is_stacked and any(details):
        return [
            " & ".join([first, *values]) + r" \\[-2pt]",
            " & ".join(["", *details]) + r" \\[1pt]",
        ]
    return [" & ".join([first, *map(sentences, values, details)]) + r" \\"]


def _value(cell: Cell) -> str:
    text = _escaped(cell.text)
    if not cell.is_bold:
        return text
    return rf"\textbf{{\boldmath {text}}}" if "$" in text else rf"\textbf{{{text}}}"


def _spread(cell: Cell) -> str:
    # In braces, a bracket cannot be taken for an argument of the line break before it.
    text = _escaped(cell.detail).replace("{[}", "[")
    return rf"{{\scriptsize {text}}}" if text else ""


def _escaped(text: str) -> str:
    return text.translate(_ESCAPES)


def _font(points: int) -> str:
    return rf"\fontsize{{{points}}}{{{points + 2}}}\selectfont"


def _words(name: str) -> list[str]:
    return name.replace("_", " ").replace("/", " ").replace("-", " ").split() or [name]


def _cell_width(cell: Cell, layout: _Layout, detail_points: int) -> float:
    text = _width(cell.text, layout.points) * (_BOLD if cell.is_bold else 1)
    if layout.is_stacked or not cell.detail:
        return max(text, _width(cell.detail, detail_points))
    return text + _width(" ", layout.points) + _width(cell.detail, detail_points)


@functools.lru_cache(maxsize=4096)
def _width(text: str, points: int) -> float:
    ems = sum(_EM_WIDTHS.get(character, _OTHER_EM_WIDTH) for character in text)
    return ems * points * _WIDENING[points]
