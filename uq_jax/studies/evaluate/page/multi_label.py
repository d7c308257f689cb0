"""The page for multi-label models, whose scores are means over the labels."""

import dataclasses

from uq_jax.evaluation import results as core
from uq_jax.plots.style import colour_of
from uq_jax.report import drawings
from uq_jax.report.page import Figure, Sections
from uq_jax.report.tables import Column, Row, bare, table
from uq_jax.report.wording import Cell, method_of, percentage, sentences, shortened
from uq_jax.studies.evaluate.page import findings
from uq_jax.studies.evaluate.page.layout import ComparisonPage

_DIAGRAMS, _MOST_LABELS = 2, 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class MultiLabelPage(ComparisonPage):
    def answer(self) -> list[str]:
        results, model = self.results, self.choice.model
        helps = core.gains_from_calibration(results, model)
        treatment = "with a temperature for each label" if helps else ""
        if self.can_decide:
            opening = [
                findings.recommendation(results, self.choice, treatment),
                *findings.outcomes(results, *self.criteria),
            ]
        elif len(results.models) == 1:
            advice = f"Use {results.title(model)} {treatment or 'as it is'}."
            opening = [advice, findings.gain_from_members(results, model)]
        else:
            opening = [self.too_few()]
        return [*opening, self._worst_label()]

    def headline_scores(self) -> list[str]:
        usual = ("auprc", "calibration_loss", "ece", "dee", "auroc", "brier")
        asked = [criterion.metric for criterion in reversed(self.criteria)]
        return self.having(["label_accuracy", *asked, *self.extra, "nll", *usual])[
            : self.most_scores
        ]

    def legend(self) -> str:
        return sentences(
            f"Scores are means over {len(self.class_names):,} labels, with accuracy at 50%.",
            super().legend(),
        )

    def names(self) -> list[str]:
        return [*super().names(), *self.class_names]

    def reliability(self) -> Figure:
        results, model = self.results, self.choice.model
        diagrams = {
            shortened(name): drawings.diagram(
                results, model, False, colour_of(method_of(model)), label=name
            )
            for name in self._worst_first(model)[:_DIAGRAMS]
        }
        caption = f"The labels with the largest ECE under {results.title(model)}."
        return drawings.reliability(diagrams, caption, len(diagrams), ("Probability", "Frequency"))

    def calibration_sections(self) -> Sections:
        results, model = self.results, self.choice.model
        columns = [
            bare(results, "prevalence"),
            Column("overconfidence", Cell("Predicted − observed", "%")),
            "auroc",
            "cll",
            bare(results, "ece"),
            bare(results, "ece_noise_floor"),
            bare(results, "temperature", digits=2),
        ]
        labels = self._worst_first(model)[:_MOST_LABELS]
        rows = [Row(Cell(name), model, {"label": name}) for name in labels]
        return {
            "The labels, the worst calibrated first": [
                "" if self.shows_reliability() else self.reliability(),
                table(results, rows, columns, results.title(model)),
                "results.csv has every label of every model.",
            ]
        }

    def _worst_label(self) -> str:
        """Of the model with the largest ECE."""
        results, model = self.results, core.ranked(self.results, "ece")[-1]
        mean, floor = (percentage(results.get(model, x)) for x in ("ece", "ece_noise_floor"))
        worst = self._worst_first(model)[0]
        own = percentage(results.get(model, "ece", label=worst))
        whose = (
            f"The largest mean ECE, of {results.title(model)}," if self.rows[1:] else "Its mean ECE"
        )
        return (
            f"{whose} is {mean} where noise alone gives {floor}, and reaches {own} for the label "
            f"{worst}."
        )

    def _worst_first(self, model: str) -> list[str]:
        errors = {x: float(self.results.get(model, "ece", label=x)) for x in self.class_names}
        return sorted(errors, key=errors.__getitem__, reverse=True)
