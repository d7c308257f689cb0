"""The page for models side by side. It shows the scores that their kind of prediction has."""

import dataclasses
import functools
import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from uq_jax.evaluation import results as core
from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.prediction_sets import set_metric
from uq_jax.evaluation.results import ScoreTable, ranked, sizes_of
from uq_jax.evaluation.verdicts import UNDECIDED
from uq_jax.report import drawings, tables
from uq_jax.report.detection import DETECTION, OOD_AUROC, detection_blocks
from uq_jax.report.frames import differences_frame
from uq_jax.report.page import Block, Figure, Page, Paper, Sections
from uq_jax.report.tables import Column, Row, Table, bare, formatted, row, table
from uq_jax.report.wording import EXCHANGEABLE, Cell, method_of, sentences
from uq_jax.studies.evaluate.detection import OOD
from uq_jax.studies.evaluate.page import classes, figures, findings
from uq_jax.studies.evaluate.page.findings import Criterion

_MOST_SCORES = 6
_MOST_NEEDS = 5
_REJECTED = (0.1, 0.25, 0.5)
# Of each list, a page takes the first criterion that its models have the score for.
_AFTER_CALIBRATION = (
    Criterion("platt_cll", "After Platt scaling"),
    Criterion("cll", "After calibration"),
    Criterion("au_arc", "By AU-ARC"),
)
_AS_THEY_STAND = (
    Criterion("expected_cost", "In expected cost"),
    Criterion("nll", "As they stand"),
    Criterion("confidence_nll", "By NLL of confidence"),
)
_MEANINGS = {
    "nll": "NLL scores a model as it stands, and CLL after temperature scaling.",
    "calibration_loss": "Calibration loss is the part of NLL that scaling removes.",
    "expected_cost": "Cost is per example, when a model decides by its own probabilities.",
    "au_arc": "AU-ARC is the mean accuracy as the least confident answers are rejected.",
    "confidence_nll": "NLL of confidence asks only whether an answer is right: read accuracy too.",
    "dee": "DEE is the number of independent networks that reach the same CLL.",
}
_BINNED_NOTE = (
    "ECE is biased, by a different amount for each model, so it ranks nothing. Its noise floor is "
    "the ECE of a perfectly calibrated model with the same confidences. The p-value tests for any "
    "miscalibration. results.csv has more calibration errors."
)
_NEEDS_NOTE = (
    "About this much data in all would decide a difference of the size seen, four times in five. "
    "The true difference may be 0."
)


def can_show(results: ScoreTable) -> bool:
    """Whether the results have the scores that the answer needs. A new kind may lack them."""
    present = {entry.metric for entry in results.entries}
    criteria = ({each.metric for each in x} for x in (_AFTER_CALIBRATION, _AS_THEY_STAND))
    return {"ece", "calibrated_ece"} <= present and all(present & names for names in criteria)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ComparisonPage(Page):
    """The results' context has `extra`, the scores that the user asked for, and `subgroups`."""

    def answer(self) -> list[str]:
        results = self.results
        if len(results.models) == 1:
            model = self.choice.model
            return [
                *findings.of_one_model(results, model),
                findings.gain_from_members(results, model),
            ]
        if not self.can_decide:
            return [self.too_few()]
        treatment = findings.temperature(results, self.choice.model)
        return [
            findings.recommendation(results, self.choice, treatment),
            *findings.outcomes(results, *self.criteria),
            findings.miscalibration(results),
        ]

    def figure(self) -> Figure | None:
        return self.forest() if self.can_decide else self.reliability()

    def table(self) -> Table:
        results, columns = self.results, []
        sizes = {name: sizes_of(results, name)[-1] for name in results.models}
        if max(sizes.values()) > 1:
            size = Column(self.criteria[0].metric, Cell("Size"))
            columns.append(size._replace(show=lambda _, row: Cell(str(sizes[row.model]))))
        columns += [*self.headline_scores(), OOD_AUROC]
        if findings.training_epochs(results):
            columns.append(formatted("train_epochs", Cell("Training", "epochs"), "{:,.4g}"))
        elif results.context.get("has_frozen_parts"):
            columns.append(formatted("train_seconds", Cell("Training", "seconds"), "{:,.0f}"))
        return tables.headline(results, self.rows, columns)

    def headline_scores(self) -> list[str]:
        """Those of the criteria, those that the user asked for, and then the most telling."""
        asked = [criterion.metric for criterion in reversed(self.criteria)]
        usual = ("nll", "perplexity", "calibration_loss", "ece", "dee", "brier", "confidence_brier")
        return self.having(["accuracy", *asked, *self.extra, *usual])[: self.most_scores]

    def legend(self) -> str:
        units = self.results.get(self.choice.model, self.criteria[0].metric).units
        bold = "Bold is the best, or cannot be told apart from it." if self.can_decide else ""
        meanings = (_MEANINGS.get(name, "") for name in self.headline_scores())
        return sentences(f"Scored on {units.count:,} {units.noun}.", bold, *meanings)

    def notes(self) -> list[str]:
        sets = EXCHANGEABLE if any(map(set_metric, self.extra)) else ""
        return [*findings.caveats(self.results), findings.members(self.results), sets]

    def names(self) -> list[str]:
        labels = (core.metric_of(self.results, name).label or name for name in self.extra)
        return [*super().names(), *labels]

    def paper(self) -> Paper:
        if self.having(["cll"]):
            usual = ("accuracy", "label_accuracy", "cll", "nll", "brier", "ece")
        else:
            usual = ("accuracy", "au_arc", "confidence_brier", "confidence_nll", "ece")
        return Paper(self.rows, self.having([*usual, *self.extra, "dee"]))

    def sections(self) -> Sections:
        return {
            "Subgroups": self._subgroups(),
            DETECTION: detection_blocks(self.results, self.rows, OOD),
            "Scores with their intervals": self._scores(),
            "Differences": self._differences() if self.can_decide else [],
            "Ensemble size": self._sizes(),
            "Test-time augmentation": self._augmentation(),
            **self.calibration_sections(),
        }

    def calibration_sections(self) -> Sections:
        bands = self.bands() if core.has_diagram(self.results, "classes") else []
        return {
            "Calibration": [
                "" if self.shows_reliability() else self.reliability(),
                table(self.results, self.rows, self._calibration_columns()),
                _BINNED_NOTE,
            ],
            "When it says 99%, is it right 99% of the time?": bands,
            "Rejecting uncertain predictions": self._rejection(),
        }

    def shows_reliability(self) -> bool:
        """Whether the first screen has the reliability diagrams."""
        return not self.can_decide

    def bands(self) -> list[Block]:
        """How often the models were right, in bands of the probability that they gave."""
        return classes.of_all_classes(self.results, self.rows, self.choice.model, self.class_names)

    def unfolded(self) -> Collection[str]:
        return ["Subgroups", DETECTION]

    def files(self) -> dict[str, pd.DataFrame]:
        results, files, by_size = self.results, {}, []
        if core.has_diagram(results, "classes"):
            files["class_reliability.csv"] = classes.frame(results, self.class_names)
        for pair in results.comparisons:
            sizes = set(sizes_of(results, pair.model)) & set(sizes_of(results, pair.baseline))
            at = {"size": tuple(sorted(sizes))}
            if pair.at or sizes <= {1}:
                continue
            if all(core.find(results, name, pair.metric, **at) for name in pair[:2]):
                by_size.append(pair._replace(at=at))
        if by_size:
            frame = differences_frame(results, by_size, ("model", "baseline", "size"))
            files["differences_by_size.csv"] = frame.dropna(axis=1, how="all")
        return files

    @functools.cached_property
    def criteria(self) -> tuple[Criterion, Criterion]:
        """Which model is better once each is calibrated, and which as they stand."""
        after, before = (
            next(each for each in criteria if self.having([each.metric]))
            for criteria in (_AFTER_CALIBRATION, _AS_THEY_STAND)
        )
        return after, before

    @functools.cached_property
    def choice(self) -> findings.Choice:
        return findings.choose(self.results, *(criterion.metric for criterion in self.criteria))

    @functools.cached_property
    def rows(self) -> list[Row]:
        """Best first."""
        return [row(self.results, name) for name in ranked(self.results, self.criteria[0].metric)]

    @property
    def can_decide(self) -> bool:
        """Whether there are models to compare, and enough data for a verdict."""
        units = self.results.get(self.choice.model, self.criteria[0].metric).units
        return len(self.results.models) > 1 and units.are_enough

    @property
    def most_scores(self) -> int:
        """The first table keeps one of its columns for OOD detection, if that was scored."""
        return _MOST_SCORES - 1 if "ood_auroc" in self.results.metrics else _MOST_SCORES

    @property
    def extra(self) -> Sequence[str]:
        return self.results.context["extra"]

    @property
    def class_names(self) -> Sequence[str]:
        return self.results.context["class_names"]

    def too_few(self) -> str:
        units = self.results.get(self.choice.model, self.criteria[0].metric).units
        return f"There are too few {units.noun} ({units.count}) to say which model to use."

    def having(self, metrics: Iterable[str]) -> list[str]:
        """Those that the models have, each once."""
        first = self.results.models[0]
        return [name for name in dict.fromkeys(metrics) if core.find(self.results, first, name)]

    def forest(self) -> Figure:
        columns = [Column(metric, Cell(title)) for metric, title in reversed(self.criteria)]
        return drawings.forest(self.results, self.rows, columns)

    def reliability(self) -> Figure:
        """Of the chosen model, and of the one with the largest ECE."""
        models = dict.fromkeys([self.choice.model, ranked(self.results, "ece")[-1]])
        return figures.reliability(self.results, list(models))

    def _scores(self) -> list[Block]:
        results, (rows, metrics, _) = self.results, self.paper()
        shown = self.having([*self.headline_scores(), *metrics, "calibrated_perplexity"])
        bounded = [name for name in shown if name != "ece"]
        return [
            table(results, rows, bounded),
            *tables.spread_over_runs(results, rows, [name for name in metrics if name != "dee"]),
            self.scope(),
            f"CLL is left out: {results.unavailable['cll']}"
            if "cll" in results.unavailable
            else "",
        ]

    def _differences(self) -> list[Block]:
        results, metric = self.results, self.criteria[0].metric
        baseline = row(results, core.standings(results, metric).baseline.model)
        rows = [each.minus(baseline) for each in self.rows if each != baseline]
        compared = {pair.metric for pair in results.comparisons}
        wanted = self.having([*self.headline_scores(), "calibration_loss", *self.extra])
        shown = [name for name in [*wanted, "squared_calibration_error"] if name in compared]
        split = (
            "NLL is the sum of refinement, which is −CLL, and calibration loss. "
            if "calibration_loss" in shown
            else ""
        )
        return [
            table(results, rows, shown, Cell("Model", f"− {baseline.title.text}")),
            f"{split}differences.csv has every pair of models on every score.",
            *self._needs(baseline, metric),
        ]

    def _needs(self, baseline: Row, metric: str) -> list[Block]:
        def count(needed: float, now: int) -> Cell:
            return Cell("out of reach" if math.isinf(needed) else f"{needed:,}", f"now {now:,}")

        results, rows = self.results, []
        for other in (each for each in self.rows if each != baseline):
            names = other.model, baseline.model
            gap = results.difference(*names, metric)
            if gap.deviations is not None and results.verdict(*names, metric) == UNDECIDED:
                examples, runs, _ = results.needs(*names, metric)
                now = min((pool.count for pool in gap.run_terms), default=0)
                runs_cell = count(runs, now) if now else Cell("–")
                rows.append([other.title, count(examples, gap.units.count), runs_cell])
            if len(rows) == _MOST_NEEDS:
                break
        noun = results.get(baseline.model, metric).units.noun
        header = [Cell("To tell it apart", f"from {baseline.title.text}"), Cell(noun.capitalize())]
        return [Table([*header, Cell("Training runs")], rows), _NEEDS_NOTE] if rows else []

    def _sizes(self) -> list[Block]:
        results = self.results
        growing = [row.model for row in self.rows if len(sizes_of(results, row.model)) > 1]
        if not growing or not self.having(["cll"]):
            return []
        blocks: list[Block] = [figures.log_likelihood(results, growing)]
        if results.reference and len(results.models) > 1:
            blocks.append(figures.dee(results))
        curves = [x for x in self.extra if core.find(results, growing[0], x, size=1)]
        return [*blocks, figures.more_scores(results, curves)] if curves else blocks

    def _augmentation(self) -> list[Block]:
        results = self.results
        rows = [
            each.minus(row(results, method_of(each.model)))
            for each in self.rows
            if method_of(each.model) != each.model and method_of(each.model) in results.models
        ]
        columns = self.having(["accuracy", "nll", "cll"])
        return (
            [table(results, rows, columns, Cell("Model", "− itself without TTA"))] if rows else []
        )

    def _subgroups(self) -> list[Block]:
        results, subgroups = self.results, self.results.context["subgroups"]
        if not subgroups:
            return []
        main = self.criteria[0].metric
        counted = Cell("Count", results.get(self.choice.model, main).units.noun)
        columns: list[Column | str] = [
            Column(main, counted, show=lambda score, _: Cell(f"{score.units.count:,}")),
            *(name for name in self.headline_scores() if name != "ece"),
            "overconfidence",
            bare(results, "ece"),
            bare(results, "ece_noise_floor"),
        ]
        blocks: list[Block] = [
            "The largest subgroup comes first. All are scored at the same temperatures."
        ]
        for model in self.rows:
            first, *others = (Row(Cell(x), model.model, {"subgroup": x}) for x in subgroups)
            gaps = [
                each.minus(first)._replace(title=Cell(f"{each.title.text} − {first.title.text}"))
                for each in others
            ]
            folded = "" if model.model == self.choice.model else model.title.text
            blocks.append(table(results, [first, *others, *gaps], columns, model.title, folded))
        return blocks

    def _calibration_columns(self) -> list[Column | str]:
        def p_value(value: Estimate, _: Row) -> Cell:
            return Cell("≤ 0.001" if float(value) <= 1e-3 else f"{float(value):.3f}")

        results = self.results
        return [
            "overconfidence",
            Column("miscalibration_p_value", Cell("Miscalibrated?", "p-value"), show=p_value),
            bare(results, "ece"),
            bare(results, "ece_noise_floor"),
            bare(results, "temperature", digits=2),
            bare(results, "calibrated_ece"),
        ]

    def _rejection(self) -> list[Block]:
        results = self.results
        if not core.has_diagram(results, "rejection"):
            return []
        columns: list[Column | str] = ["au_arc", *map(self._accuracy_without, _REJECTED)]
        if any(sizes_of(results, name)[-1] > 1 for name in results.models):
            columns.append(bare(results, "mutual_information", Cell("Mutual information", "nats")))
        figure = figures.rejection(results) if len(results.models) > 1 else ""
        return [figure, table(results, self.rows, columns)]

    def _accuracy_without(self, share: float) -> Column:
        def show(_: Estimate, row: Row) -> Cell:
            rejected, accuracy = core.diagram_of(self.results, row.model, "rejection").value
            return Cell(f"{100 * accuracy[np.abs(rejected - share).argmin()]:.1f}")

        return Column("au_arc", Cell("Accuracy", f"%, {share:.0%} rejected"), show=show)
