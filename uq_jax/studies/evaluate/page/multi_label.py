"""The page of `evaluate` for multi-label models."""

import dataclasses
from collections.abc import Sequence

from uq_jax.evaluation import results as core
from uq_jax.evaluation.catalogue import BUILT_IN
from uq_jax.evaluation.results import ranked
from uq_jax.report import drawings, tables
from uq_jax.report.page import Page, Paper, Sections
from uq_jax.report.panels import method_styles
from uq_jax.report.tables import Column, Row, Table, formatted, row, table
from uq_jax.report.wording import Cell, label, listing, number, sentences, spelled
from uq_jax.studies.evaluate.page import findings

_MEANS = ("label_accuracy", "cll", "nll", "brier")
_BINNED = (
    Column("ece", Cell("ECE", "%, spread")),
    Column("ece_noise_floor", Cell("Noise floor", "%")),
    Column("calibrated_ece", Cell("ECE", "calibrated %, spread")),
)
_MAX_DIAGRAMS = 8


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultiLabelPage(Page):
    labels: Sequence[str]

    def finding(self) -> str:
        results, best = self.results, ranked(self.results)[0]
        mean, floor = (
            number(BUILT_IN["ece"], results.get(best, name)) for name in ("ece", "ece_noise_floor")
        )
        worst = self._worst_first(best)[0]
        own = number(BUILT_IN["ece"], results.get(best, "ece", label=worst))
        return sentences(
            f"Over {len(self.labels):,} labels, {label(best)} has a mean {spelled('ECE')} of "
            f"{mean}%, where noise alone gives {floor}%. It is largest for {worst}, at {own}%.",
            findings.best(results),
        )

    def notes(self) -> list[str]:
        unfitted = [
            name
            for name in self.labels
            if any(
                float(self.results.get(m, "converged", label=name)) < 1 for m in self.results.models
            )
        ]
        text = "no temperature is best, so its calibrated scores rest on a bound"
        ruled_out = sum(
            float(self.results.get(m, "zero_probability_rows")) for m in self.results.models
        )
        return [
            f"For the label {listing(unfitted[:10])}, {text}." if unfitted else "",
            findings.FLOORED * bool(ruled_out),
        ]

    def method(self) -> str:
        return (
            "Each label is scored by the probability that an example has it, with a temperature of "
            "its own. The table is the mean over the labels. Accuracy is at a threshold of 0.5."
        )

    def names(self) -> list[str]:
        return [*self.results.models, *self.labels]

    def paper(self) -> Paper:
        return Paper(list(map(row, ranked(self.results))), (*_MEANS, "ece"))

    def tables(self) -> list[Table]:
        rows, metrics, _ = self.paper()
        spread = tables.spread_over_runs(self.results, rows, metrics)
        return [table(self.results, rows, [*_MEANS, *_BINNED]), *spread]

    def sections(self) -> Sections:
        results, (best, *others) = self.results, self.paper().rows
        gap = Column("overconfidence", Cell("Predicted − observed", "%"))
        columns = [
            "prevalence",
            gap,
            "cll",
            "brier",
            *_BINNED,
            formatted("temperature", "T", "{:.2f}"),
        ]
        by_label = [
            table(
                results,
                [Row(Cell(name), model, {"label": name}) for name in self._worst_first(model)],
                columns,
                label(model),
                folded=label(model) * (len(self.labels) > 20),
            )
            for model in ranked(results)
        ]
        colour = method_styles(results.models)[best.model]["color"]
        diagrams = {
            name: drawings.Diagram(
                drawings.bins_of(core.diagram_of(results, best.model, "raw", label=name)),
                results.get(best.model, "ece", label=name),
                colour,
            )
            for name in self._worst_first(best.model)[:_MAX_DIAGRAMS]
        }
        caption = f"These are the worst calibrated labels of {best.title.text}."
        axes = "Probability", "Frequency"
        gaps = [each.minus(best) for each in others]
        return {
            "Is the difference real?": [
                table(results, gaps, _MEANS, Cell("Model", f"− {best.title.text}")) if gaps else ""
            ],
            "Each label, the worst calibrated first": [
                drawings.reliability(diagrams, caption, min(len(diagrams), 4), axes),
                *by_label,
            ],
        }

    def _worst_first(self, model: str) -> list[str]:
        return sorted(self.labels, key=lambda x: -float(self.results.get(model, "ece", label=x)))
