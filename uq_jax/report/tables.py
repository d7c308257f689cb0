"""Tables of scores and of differences, read straight from `Results`."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from uq_jax.evaluation import results as core
from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.metric_info import MetricInfo
from uq_jax.evaluation.results import ANYWHERE, Pair, Place, ScoreTable, Side
from uq_jax.report.wording import Cell, duration, heading, label, named, number, number_cell


@dataclasses.dataclass(frozen=True)
class Table:
    """With a `folded` title, the table stays closed until the reader opens it."""

    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    folded: str = ""

    def as_text(self) -> str:
        """For a terminal. Of the small print, only the header's is kept."""
        lines = [[cell.text for cell in self.header], [cell.detail for cell in self.header]]
        lines += [[cell.text for cell in row] for row in self.rows]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        return "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, texts, widths)]).rstrip()
            for name, *texts in lines
            if name or any(texts)
        )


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
        f"Accuracy on the training set is under {FITTED:.0%} for {named(short)}. The papers' "
        "networks fit theirs, so their findings may need more epochs, or more capacity, to show."
    )


def row(model: str) -> Row:
    return Row(Cell(label(model)), model)


def table(
    results: ScoreTable,
    rows: Iterable[Row],
    columns: Iterable[Column | str],
    corner: Cell | str = "Model",
    folded: str = "",
) -> Table:
    """A column that no row has is left out."""
    rows, header = list(rows), [Cell(corner) if isinstance(corner, str) else corner]
    cells = [[each.title for each in rows]]
    for column in (Column(each) if isinstance(each, str) else each for each in columns):
        found = [_cell(results, each, column) for each in rows]
        if any(found):
            header.append(column.title or heading(shown_as(results, column.metric)))
            cells.append([cell or Cell("–") for cell in found])
    return Table(header, list(zip(*cells, strict=True)), folded)


def shown_as(results: ScoreTable, metric: str) -> MetricInfo:
    if metric in results.metrics:
        return results.metrics[metric]
    found = core.metric_of(results, metric.removesuffix("_noise_floor").removeprefix("target_"))
    if metric.endswith("_noise_floor"):
        return dataclasses.replace(found, label="Noise floor", higher_is_better=None)
    return found


def difference_cell(results: ScoreTable, pair: Pair) -> Cell:
    """With its verdict, and that on these very networks where only training leaves it open."""
    metric, gap = core.metric_of(results, pair.metric), core.difference(results, pair)
    text, bounds = number_cell(metric, gap, "+")
    if not metric.ranks or not bounds:
        return Cell(text, bounds)
    verdict, own = (core.decide(results, pair, these_networks=x) for x in (False, True))
    bounds = number_cell(metric, verdict.difference, "+").detail
    if own.word != verdict.word:
        bounds += f"\nthese networks: {own.word}"
    return Cell(f"{text} {verdict.word}", bounds)


def how_real(results: ScoreTable, pair: Pair) -> str:
    """The end of a sentence that has given the difference."""
    gap = core.difference(results, pair)
    if not core.decide(results, pair, these_networks=True).sign:
        if core.decide(results, pair, simultaneous=False).sign:
            return ", but among so many comparisons that may be chance"
        return ", so the two cannot be told apart"
    if gap.speaks_for_methods and core.decide(results, pair).sign:
        return ". That is a real difference between the methods"
    text = ". That is real for these networks"
    if (
        gap.run_terms and not core.decide(results, pair, simultaneous=False).sign
    ):  # The interval given holds 0.
        own = number_cell(core.metric_of(results, pair.metric), gap.of_these_networks())
        text = f". For these very networks it is real ({own.detail})"
    if gap.speaks_for_methods:
        return f"{text}, but the runs are too few to speak for the methods"
    once = named(sorted(gap.of_these_networks().conditional_on))
    return f"{text}; three or more training runs of {once} would tell whether it is for the methods"


def pairs_among(rows: Sequence[Row], metrics: Iterable[str], places: Iterable[Place]) -> list[Pair]:
    columns = list(itertools.product(metrics, places))
    return [a.pair(b, *column) for a, b in itertools.combinations(rows, 2) for column in columns]


def formatted(metric: str, title: Cell | str, form: str, at: Place | None = None) -> Column:
    def show(estimate: Estimate, _: Row) -> Cell:
        value, lower, upper = (form.format(part).replace("-", "−") for part in estimate)
        return Cell(value, "" if "nan" in lower else f"{lower} to {upper}")

    return Column(metric, Cell(title) if isinstance(title, str) else title, at or {}, show)


def bare(results: ScoreTable, metric: str) -> Column:
    """Without its bounds, to keep a wide table readable."""
    return Column(metric, show=lambda score, _: Cell(number(shown_as(results, metric), score)))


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


def cost_columns(results: ScoreTable) -> list[Column]:
    def training(seconds: Estimate, row: Row) -> Cell:
        # Drawing the members, such as SWAG's batch-norm refresh, is paid once too.
        draws, epochs = (float(results.get(row.model, x)) for x in ("draw_seconds", "train_epochs"))
        return Cell(duration(float(seconds) + draws), f"{epochs:.4g} epochs")

    return [
        Column("train_seconds", Cell("Train"), show=training),
        Column(
            "predict_seconds", Cell("Run", "test set"), show=lambda x, _: Cell(duration(float(x)))
        ),
    ]


def _cell(results: ScoreTable, row: Row, column: Column) -> Cell | None:
    at = {**row.at, **column.at}
    if (
        estimate := core.find(results, str(at.pop("model", row.model)), column.metric, **at)
    ) is None:
        return None
    if column.show:
        return None if row.baseline else column.show(estimate, row)
    if row.baseline and column.metric.endswith("noise_floor"):
        return None
    if row.baseline:
        return difference_cell(results, row.pair(row.baseline, column.metric, column.at))
    return number_cell(shown_as(results, column.metric), estimate)
