"""The page of `compare` and `evaluate`, which keeps to what Ashukha et al. say may be compared."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import ClassVar

import pandas as pd

from uq_jax.evaluation import results as core
from uq_jax.evaluation.estimate import Estimate, is_spread
from uq_jax.evaluation.prediction_sets import set_metric
from uq_jax.evaluation.results import Pair, ranked, sizes_of
from uq_jax.report import tables
from uq_jax.report.frames import differences_frame
from uq_jax.report.page import Block, Page, Paper, Sections
from uq_jax.report.tables import Column, Row, Table, bare, formatted, row, table
from uq_jax.report.wording import EXCHANGEABLE, Cell, label, number, number_cell, sentences
from uq_jax.studies.evaluate.page import classes, costs, figures, findings, published, regime

_BINNED_NOTE = (
    "Binned errors are biased, by a different amount for each model, so nothing is ranked by them "
    "and their spread over resamples is no confidence interval. The noise floor is the ECE of a "
    "perfectly calibrated model with the same confidences, on independent examples. The debiased "
    "squared error has a true 95% interval, and the p-value tests for any miscalibration. This "
    "table takes the networks as given."
)
_DETECTION_NOTE = (
    "AUROC and AUPR describe one model and rank none: each model has its own mistakes to detect. "
    "Entropies are in nats."
)
_SETS_NOTE = (
    "Each conformal set has a threshold that was fitted on other examples, as a temperature is. "
    f"{EXCHANGEABLE}"
)
_NEEDS_NOTE = (
    "For neighbours in the ranking that cannot be told apart: about how much data in all would "
    "decide a difference in CLL of the size seen, four times in five. A true difference may be 0."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ComparisonPage(Page):
    """`extra` names the scores that the user asked for, and `task` what `compare` trained."""

    main: ClassVar[str] = "cll"
    class_names: Sequence[str]
    extra: Sequence[str]
    subgroups: Sequence[str]
    task: published.Task = ("", "")

    def finding(self) -> str:
        return findings.headline(self.results)

    def notes(self) -> list[str]:
        has_sets = any(map(set_metric, self.extra))
        return [
            *regime.warnings(self.results),
            *findings.caveats(self.results),
            _SETS_NOTE * has_sets,
        ]

    def method(self) -> str:
        dee = "DEE is the number of independently trained networks that reach the same CLL."
        order = "Models are at their full sizes, ranked by CLL." * (len(self.results.models) > 1)
        return sentences(order, dee * bool(self.results.reference))

    def names(self) -> list[str]:
        labels = (core.metric_of(self.results, name).label or name for name in self.extra)
        shown = self.class_names if self.results.context["kind"] == "classes" else ()
        return [*self.results.models, *shown, *labels]

    def paper(self) -> Paper:
        metrics = dict.fromkeys(["accuracy", "cll", "nll", "brier", "ece", *self.extra, "dee"])
        return Paper(list(map(row, ranked(self.results))), list(metrics))

    def tables(self) -> list[Table]:
        results, (rows, metrics, _) = self.results, self.paper()
        size = Column(
            "nll", Cell("Size"), show=lambda _, r: Cell(str(sizes_of(results, r.model)[-1]))
        )
        extra = (m for m in self.extra if not is_spread(results.get(rows[0].model, m)))
        bounded = dict.fromkeys(["accuracy", "cll", "dee", *extra, "au_arc"])
        plain = [
            m
            for m in ("nll", "brier", "calibrated_brier", "ece", "calibrated_ece")
            if m not in bounded
        ]
        columns = [
            size,
            *bounded,
            *(bare(results, m) for m in plain),
            tables.TRAINING_ACCURACY,
            *tables.cost_columns(results),
        ]
        return [
            table(results, rows, columns),
            *tables.spread_over_runs(results, rows, metrics[:-1]),
            *published.beside_the_paper(results, self.task),
        ]

    def files(self) -> dict[str, pd.DataFrame]:
        results, by_size = self.results, []
        for pair in (pair for pair in results.comparisons if not pair.at):
            sizes = set(sizes_of(results, pair.model)) & set(sizes_of(results, pair.baseline))
            at = {"size": tuple(sorted(sizes))}
            if sizes - {1} and all(core.find(results, x, pair.metric, **at) for x in pair[:2]):
                by_size.append(pair._replace(at=at))
        files = {}
        if results.context["kind"] == "classes":
            files["class_reliability.csv"] = classes.class_table(results, self.class_names)
        if pairs := list(costs.at_equal_cost(results)):
            files["equal_cost.csv"] = costs.frame(pairs)
        if by_size:
            frame = differences_frame(results, by_size, ("model", "baseline", "size"))
            files["differences_by_size.csv"] = frame.dropna(axis=1, how="all")
        return files

    def sections(self) -> Sections:
        results, several = self.results, len(self.results.models) > 1
        grows = any(len(sizes_of(results, name)) > 1 for name in results.models)
        has_classes = results.context["kind"] == "classes"
        sizes: list[Block] = [figures.log_likelihood(results)] if grows else []
        sizes += [figures.more_scores(results, self.extra)] if grows and self.extra else []
        return {
            "Is the difference real?": self._differences() if several else [],
            "Subgroups": self._subgroups() if self.subgroups else [],
            "Ensemble size": sizes,
            "Test-time augmentation (TTA)": [findings.tta_verdicts(results)],
            "What is each worth?": [figures.dee(results)] if several and results.reference else [],
            "Diversity, or longer training?": regime.chains(results),
            "At equal cost": costs.section(results),
            "Reliability": [
                figures.reliability_of_models(results),
                *self._calibration(),
                _BINNED_NOTE,
            ],
            "Rejecting uncertain predictions": [
                figures.rejection(results),
                self._uncertainty(grows),
                _DETECTION_NOTE,
            ],
            "The positive class": classes.positive_section(results, self.class_names)
            if has_classes and len(self.class_names) == 2
            else [],
            "When it says 99%, is it right 99% of the time?": classes.class_section(
                results, self.class_names
            )
            if has_classes
            else [],
        }

    def _ranked(self) -> list[str]:
        return ranked(self.results, self.main)

    def _differences(self) -> list[Block]:
        results, names = self.results, ranked(self.results)
        matrix = [
            [Cell(label(name))]
            + [tables.difference_cell(results, Pair(name, other, "cll")) for other in names[:index]]
            + [Cell("")] * (len(names) - 1 - index)
            for index, name in enumerate(names)
        ]
        header = [Cell("CLL", "row − column, nats"), *(Cell(label(name)) for name in names[:-1])]
        metrics = dict.fromkeys(
            pair.metric for pair in results.comparisons if pair.metric != "cll" and not pair.at
        )
        rows = [row(name).minus(row(names[0])) for name in names[1:]]
        corner = Cell("Model", f"− {label(names[0])}")
        return [
            findings.tiers(results),
            Table(header, matrix[1:]),
            table(results, rows, metrics, corner),
            findings.ranking_flips(results),
            *self._needs(names),
        ]

    def _needs(self, names: Sequence[str]) -> list[Block]:
        def count(needed: float, now: int) -> Cell:
            return Cell("out of reach" if math.isinf(needed) else f"{needed:,}", f"now {now:,}")

        results, rows = self.results, []
        units = results.get(names[0], "cll").units
        for a, b in itertools.pairwise(names if units.are_enough else ()):
            if results.verdict(a, b) == "undecided":
                examples, runs, limit = results.needs(a, b)
                now = min(
                    (pool.count for pool in results.difference(a, b, "cll").run_terms), default=0
                )
                cells = count(examples, units.count), count(runs, now) if now else Cell("–")
                rows.append([Cell(label(a), f"− {label(b)}"), Cell(limit), *cells])
        header = ["How much more?", "The limit", units.noun.capitalize(), "Training runs"]
        return [Table(list(map(Cell, header)), rows), _NEEDS_NOTE] if rows else []

    def _subgroups(self) -> list[Block]:
        results, blocks = self.results, []
        means = [
            m
            for m in dict.fromkeys(["accuracy", "cll", "brier", "confidence_brier", *self.extra])
            if core.metric_of(results, m).ranks
        ]
        counted = Cell("Count", results.get(results.models[0], "accuracy").units.noun)
        count = Column("accuracy", counted, show=lambda score, _: Cell(f"{score.units.count:,}"))
        columns = [count, *means, "overconfidence", *self._binned()[:2], self._p_value()]
        for name in self._ranked():
            rows = [
                Row(Cell(subgroup), name, {"subgroup": subgroup}) for subgroup in self.subgroups
            ]
            gaps = [
                Row(Cell(f"{r.title.text} − {self.subgroups[0]}"), name, r.at, rows[0])
                for r in rows[1:]
            ]
            blocks.append(table(results, rows + gaps, columns, label(name)))
        return [
            *blocks,
            "All subgroups are scored at the same temperatures. The largest comes first.",
        ]

    def _binned(self) -> list[Column]:
        return [
            Column(f"{prefix}ece{end}", Cell(title, f"{stage} %{detail}"))
            for prefix, stage in (("", "raw"), ("calibrated_", "calibrated"))
            for end, title, detail in (("", "ECE", ", spread"), ("_noise_floor", "Noise floor", ""))
        ]

    def _p_value(self) -> Column:
        def show(p_value: Estimate, _: Row) -> Cell:
            return Cell("≤ 0.001" if float(p_value) <= 1e-3 else f"{float(p_value):.3f}")

        return Column("miscalibration_p_value", Cell("Miscalibrated?", "p-value"), show=show)

    def _calibration(self) -> list[Table]:
        results, rows = self.results, self.paper().rows

        def worst_bin(error: Estimate, row: Row) -> Cell:
            count = float(results.get(row.model, "mce_bin_count"))
            return Cell(number(core.metric_of(results, "mce"), error), f"bin of {count:,.0f}")

        def of_these_networks(gap: Estimate, _: Row) -> Cell:
            return number_cell(core.metric_of(results, "overconfidence"), gap.of_these_networks())

        squared = formatted("squared_calibration_error", Cell("Squared error", "raw"), "{:.1e}")
        gap = Column("overconfidence", show=of_these_networks)
        first = [gap, self._p_value(), squared, "smooth_ece", *self._binned()]
        first.append(formatted("temperature", "Temperature", "{:.3f}"))
        others = [Column("mce", show=worst_bin), "ece_mass"]
        others += (formatted(name, name.upper(), "{:.2e}") for name in ("sce", "ace", "tace"))
        return [table(results, rows, first), table(results, rows, others, folded="More raw errors")]

    def _uncertainty(self, has_members: bool) -> Table:
        names = "predictive_entropy", "expected_entropy", "mutual_information", "disagreement"
        columns = [
            Column(f"misclassification_{name.lower()}", Cell(name, "of its own mistakes, %"))
            for name in ("AUROC", "AUPR")
        ]
        return table(self.results, self.paper().rows, [*columns, *names[: 4 if has_members else 1]])
