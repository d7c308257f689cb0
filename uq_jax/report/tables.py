"""Tables of scores and of differences, read straight from the results."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from uq_jax.evaluation import results as core
from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.metric_info import MetricInfo
from uq_jax.evaluation.results import ANYWHERE, DEES, Pair, Place, ScoreTable, Side, Standing
from uq_jax.report.wording import Cell, duration, heading, named, number, number_cell, sentences

# In characters of a cell's text, at a page's width of 1,200 pixels and in a wide font.
_PAGE_WIDTH, _LONGEST_TITLE, _PADDING, _SMALL_PRINT = 138, 32, 2, 0.85


@dataclasses.dataclass(frozen=True)
class Table:
    """With a `folded` title, the table stays closed until the reader opens it."""

    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    folded: str = ""

    def as_text(self) -> str:
        """For a terminal, which has a star in place of bold."""
        columns = []
        for header, *cells in zip(self.header, *self.rows, strict=True):
            texts = [sentences(cell.text, cell.detail) for cell in cells]
            column, marks = [header.text, header.detail, *texts], ["", ""]
            marks += ["*" if cell.is_bold else "" for cell in cells]
            width, align = max(map(len, column)), str.rjust if columns else str.ljust
            margin = max(map(len, marks))
            columns.append(
                [
                    align(x, width) + mark.ljust(margin)
                    for x, mark in zip(column, marks, strict=True)
                ]
            )
        lines = ["  ".join(line).rstrip() for line in zip(*columns, strict=True)]
        if any(cell.is_bold for row in self.rows for cell in row):
            lines.append("* The best, or cannot be told apart from the best.")
        return "\n".join(filter(None, lines))

    def parts(self) -> list["Table"]:
        """Tables that each fit a page's width, and each have the first column."""
        first, *widths = map(_column_width, zip(self.header, *self.rows, strict=True))
        room, used, starts = _PAGE_WIDTH - min(first, _LONGEST_TITLE), 0.0, [1]
        for index, width in enumerate(widths, 1):
            if used and used + width > room:
                used, starts = 0.0, [*starts, index]
            used += width

        def part(start: int, stop: int) -> Table:
            header, *rows = ([row[0], *row[start:stop]] for row in (self.header, *self.rows))
            return Table(header, rows)

        return list(itertools.starmap(part, itertools.pairwise([*starts, len(self.header)])))


def _column_width(column: Sequence[Cell]) -> float:
    header, *cells = column
    # A header wraps between its words, and a cell does not.
    widths: list[float] = [len(word) for word in f"{header.text} {header.detail}".split()]
    widths += [len(cell.text) for cell in cells]
    widths += [_SMALL_PRINT * len(line) for cell in cells for line in cell.detail.splitlines()]
    return max(widths, default=0) + _PADDING


class Row(NamedTuple):
    """A model, or with a `baseline` its difference from that."""

    title: Cell
    model: str
    at: Place = ANYWHERE
    baseline: "Row | None" = None

    def pair(self, baseline: "Row", metric: str, at: Place) -> Pair:
        own, other = (Side(row.model, {**row.at, **at}) for row in (self, baseline))
        return Pair.of(own, other, metric)

    def minus(self, baseline: "Row") -> "Row":
        return self._replace(baseline=baseline)


class Column(NamedTuple):
    """`show` makes the cell of a row that has the metric, in place of its value and bounds.

    `at` may name another `model` than the row's.
    """

    metric: str
    title: Cell | None = None
    at: Place = ANYWHERE
    show: Callable[[Estimate, Row], Cell] | None = None


def row(results: ScoreTable, model: str) -> Row:
    return Row(Cell(results.title(model)), model)


def as_column(column: Column | str) -> Column:
    return Column(column) if isinstance(column, str) else column


def table(
    results: ScoreTable,
    rows: Iterable[Row],
    columns: Iterable[Column | str],
    corner: Cell | str = "Model",
    folded: str = "",
) -> Table:
    """Scores with their intervals, or differences with their verdicts.

    A column that no row has is left out.
    """
    rows, header = list(rows), [Cell(corner) if isinstance(corner, str) else corner]
    cells = [[each.title for each in rows]]
    for column in map(as_column, columns):
        found = [_cell(results, each, column) for each in rows]
        if any(found):
            header.append(column.title or heading(shown_as(results, column.metric)))
            cells.append([cell or Cell("–") for cell in found])
    return Table(header, list(zip(*cells, strict=True)), folded)


def headline(
    results: ScoreTable,
    rows: Iterable[Row],
    columns: Iterable[Column | str],
    corner: Cell | str = "Model",
) -> Table:
    """The first screen's table: values alone, in bold for the best and all that it does not beat.

    If every row is seeds of one network, the values have their standard deviations.
    """
    rows = list(rows)

    def plain(column: Column) -> Column:
        metric = shown_as(results, column.metric)
        is_bold = unbeaten(results, rows, column.metric, column.at)
        has_deviation = are_seeds(results, rows, column.metric, column.at)

        def show(score: Estimate, row: Row) -> Cell:
            deviation = f"± {number(metric, score.std)}" if has_deviation else ""
            return Cell(number_cell(metric, score).text, deviation, is_bold[rows.index(row)])

        return column._replace(show=show)

    shown = (each if each.show else plain(each) for each in map(as_column, columns))
    return table(results, rows, shown, corner)


def score_of(results: ScoreTable, row: Row, metric: str, at: Place = ANYWHERE) -> Estimate | None:
    place = {**row.at, **at}
    return core.find(results, str(place.pop("model", row.model)), metric, **place)


def standings_of(
    results: ScoreTable, rows: Sequence[Row], metric: str, at: Place = ANYWHERE
) -> list[Standing | None]:
    """Each row's place among those that it is compared with. None if no verdict can be had."""
    if not core.metric_of(results, metric).ranks or metric in DEES or "model" in at:
        return [None] * len(rows)
    return [
        core.standing_of(results, Side(row.model, {**row.at, **at}), metric)
        if (score := score_of(results, row, metric, at)) and not math.isnan(score.lower)
        else None
        for row in rows
    ]


def unbeaten(results: ScoreTable, rows: Sequence[Row], metric: str, at: Place) -> list[bool]:
    """Which rows are bold."""
    standings = standings_of(results, rows, metric, at)
    has_rivals = sum(map(bool, standings)) > 1
    return [has_rivals and each is not None and each.is_unbeaten for each in standings]


def are_seeds(results: ScoreTable, rows: Sequence[Row], metric: str, at: Place) -> bool:
    """Whether every row is a mean over several trainings of one network."""
    scores = (score_of(results, row, metric, at) for row in rows)
    return all(score and not math.isnan(score.std) for score in scores) and all(
        core.sizes_of(results, row.model) == (1,) for row in rows
    )


def shown_as(results: ScoreTable, metric: str) -> MetricInfo:
    """A noise floor is shown as the error whose floor it is."""
    if metric in results.metrics:
        return results.metrics[metric]
    found = core.metric_of(results, metric.removesuffix("_noise_floor").removeprefix("target_"))
    if metric.endswith("_noise_floor"):
        return dataclasses.replace(found, label="Noise floor", higher_is_better=None)
    return found


def difference_cell(results: ScoreTable, pair: Pair) -> Cell:
    """With its verdict and the interval that decided it, if the score can have one."""
    metric, gap = core.metric_of(results, pair.metric), core.difference(results, pair)
    if not metric.ranks or math.isnan(gap.lower):
        return number_cell(metric, gap, "+")
    verdict = core.decide(results, pair)
    text, bounds, _ = number_cell(metric, verdict.difference, "+")
    return Cell(f"{text} {verdict.word}", bounds)


def formatted(metric: str, title: Cell | str, form: str, at: Place | None = None) -> Column:
    """A column whose numbers have their own format, such as "{:.2f}"."""

    def show(estimate: Estimate, _: Row) -> Cell:
        if math.isnan(estimate.value):
            return Cell("–")
        value, lower, upper = (form.format(part).replace("-", "−") for part in estimate)
        return Cell(value, "" if math.isnan(estimate.lower) else f"{lower} to {upper}")

    return Column(metric, Cell(title) if isinstance(title, str) else title, at or {}, show)


def bare(
    results: ScoreTable, metric: str, title: Cell | None = None, digits: int | None = None
) -> Column:
    """A column without its bounds."""
    shown = shown_as(results, metric)
    return Column(metric, title, show=lambda score, _: Cell(number(shown, score, "", digits)))


def beside_the_test(results: ScoreTable, metrics: Sequence[str]) -> list[Column]:
    """For each score, a column of the validation set and one of the test set."""
    titles = {name: sentences(*heading(shown_as(results, name))[:2]) for name in metrics}
    return [
        Column(name, Cell(title, at["split"]), at)
        for name, title in titles.items()
        for at in (core.VALIDATION, core.TEST)
    ]


def spread_over_runs(
    results: ScoreTable, rows: Iterable[Row], metrics: Iterable[str]
) -> list[Table]:
    """The mean ± standard deviation that a paper prints, if any model has several runs."""

    def column(name: str) -> Column:
        metric = shown_as(results, name)
        return Column(
            name, show=lambda x, _: Cell(f"{number(metric, x)} ± {number(metric, x.std)}")
        )

    first, *_ = metrics = list(metrics)
    repeated = [each for each in rows if results.get(each.model, first, None, **each.at).num_runs]
    runs = Column(first, Cell("Runs"), show=lambda score, _: Cell(str(score.num_runs)))
    corner = Cell("Over training runs", "mean ± standard deviation")
    return [table(results, repeated, [runs, *map(column, metrics)], corner)] if repeated else []


def _cell(results: ScoreTable, row: Row, column: Column) -> Cell | None:
    if (estimate := score_of(results, row, column.metric, column.at)) is None:
        return None
    if column.show:
        return None if row.baseline else column.show(estimate, row)
    if row.baseline and column.metric.endswith("noise_floor"):
        return None
    if row.baseline:
        return difference_cell(results, row.pair(row.baseline, column.metric, column.at))
    return number_cell(shown_as(results, column.metric), estimate)


# Networks that are right on fewer of their training examples have not fitted them.
FITTED = 0.98
TRAINING_ACCURACY = Column(
    "train_accuracy",
    Cell("Accuracy", "on train, %"),
    show=lambda accuracy, _: Cell(f"{100 * float(accuracy):.2f}"),
)


def unfitted(results: ScoreTable, models: Iterable[str]) -> str:
    """A note on those that have not fitted their training set, if any."""
    found = {name: core.find(results, name, "train_accuracy") for name in models}
    short = [name for name, fit in found.items() if fit is not None and float(fit) < FITTED]
    if not short:
        return ""
    return (
        f"Accuracy on the training set is under {FITTED:.0%} for {named(results, short)}. The "
        "papers' networks fit theirs, so their findings may need more epochs or capacity to show."
    )


def cost_columns(results: ScoreTable) -> list[Column]:
    """The time to train, and the time to predict."""

    def training(seconds: Estimate, row: Row) -> Cell:
        # Drawing the members, such as SWAG's batch-norm refresh, is paid once too.
        draws, epochs = (float(results.get(row.model, x)) for x in ("draw_seconds", "train_epochs"))
        return Cell(duration(float(seconds) + draws), f"{epochs:.4g} epochs")

    def predicting(seconds: Estimate, _: Row) -> Cell:
        return Cell(duration(float(seconds)))

    return [
        Column("train_seconds", Cell("Train"), show=training),
        Column("predict_seconds", Cell("Predict", "the test set"), show=predicting),
    ]
