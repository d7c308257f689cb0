"""The page for finding one class: can "99% not cancer" be trusted, and of which model?"""

import dataclasses
import math
from collections.abc import Collection

import numpy as np

from uq_jax import plots
from uq_jax.evaluation import results as core
from uq_jax.evaluation.screening import THRESHOLDS
from uq_jax.plots.style import GUIDE, Style, labelled_axes
from uq_jax.report import drawings
from uq_jax.report.lettering import as_text
from uq_jax.report.page import Block, Figure, Paper, Sections
from uq_jax.report.panels import add_legend, method_styles, panels, wrapped_panels
from uq_jax.report.tables import Table, formatted, table
from uq_jax.report.wording import Cell, named, number, percentage, sentences, shortened
from uq_jax.studies.evaluate.page import classes, findings
from uq_jax.studies.evaluate.page.layout import ComparisonPage

_MOST_DIAGRAMS = 3
_DECISIONS = "Decisions"
_SLOPE_NOTE = (
    "A slope under 1 means that the probabilities are too extreme, and an intercept under 0 that "
    "they are too high on the whole. A temperature corrects only the slope, and Platt scaling both."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScreeningPage(ComparisonPage):
    """The results' context has the column of the `positive` class."""

    def answer(self) -> list[str]:
        results, model = self.results, self.choice.model
        facts = [self._sensitivity(), self._reassurance()]
        if len(results.models) == 1:
            return [self._advice(), self._ranking(), *facts]
        if not self.can_decide:
            return [self.too_few(), *facts]
        after, before = self.criteria
        calibrated, raw = (findings.outcome(results, each.metric) for each in self.criteria)
        if calibrated == raw:
            outcome = f"Both {after.in_a_sentence} and {before.in_a_sentence}, {raw}."
        else:
            outcome = f"{after.title}, {calibrated}; {before.in_a_sentence}, {raw}."
        treatment = self._treatment(model)
        return [findings.recommendation(results, self.choice, treatment), outcome, *facts]

    def figure(self) -> Figure | None:
        if self._has_costs:
            return self._decision_curve()
        return self.forest() if self.can_decide else self._risks()

    def headline_scores(self) -> list[str]:
        after, before = (criterion.metric for criterion in self.criteria)
        usual = self.having(["sensitivity", "ppv", "auroc", "auprc", before, after, *self.extra])
        # The scores that the user asked for take the places of these.
        left_out = ["auprc", "ppv"][: max(len(usual) - self.most_scores, 0)]
        return [name for name in usual if name not in left_out][: self.most_scores]

    def legend(self) -> str:
        cost = "Cost is per example, when a model decides by its own probabilities."
        return sentences(
            "Bold is the best, or cannot be told apart from it." if self.can_decide else "",
            "Sensitivity and PPV take the most probable class as the decision.",
            cost if self._has_costs else "NLL scores a model as it stands.",
        )

    def notes(self) -> list[str]:
        results, model = self.results, self.choice.model
        prevalence, accuracy = (results.get(model, name) for name in ("prevalence", "accuracy"))
        positive = (
            f"The positive class is {self.class_names[self._column]}, with "
            f"{percentage(prevalence)} of the examples. "
            f"The accuracy of {results.title(model)} is {float(accuracy):.1%}."
        )
        return [positive, self._miscalibration(), *super().notes()]

    def names(self) -> list[str]:
        return [*super().names(), self._positive]

    def paper(self) -> Paper:
        return Paper(self.rows, self.having([*self.headline_scores(), "ppv", "auprc", *self.extra]))

    def calibration_sections(self) -> Sections:
        results = self.results
        fits = [
            formatted("calibration_slope", Cell("Slope", "best at 1"), "{:.2f}"),
            formatted("calibration_intercept", Cell("Intercept", "best at 0"), "{:+.2f}"),
        ]
        shows_risks = not (self._has_costs or self.can_decide)
        return {
            _DECISIONS: self._decisions(),
            "The positive class": [
                "" if shows_risks else self._risks(),
                table(results, self.rows, fits),
                _SLOPE_NOTE,
            ],
            **super().calibration_sections(),
        }

    def shows_reliability(self) -> bool:
        return False

    def bands(self) -> list[Block]:
        return classes.of_one_class(self.results, self.rows, self._column, self._positive)

    def unfolded(self) -> Collection[str]:
        return [*super().unfolded(), _DECISIONS] if self._has_costs else super().unfolded()

    @property
    def _column(self) -> int:
        return self.results.context["positive"]

    @property
    def _positive(self) -> str:
        name = self.class_names[self._column]
        return f"class {name}" if name.lstrip("-").isdigit() else name

    @property
    def _has_costs(self) -> bool:
        return bool(self.having(["expected_cost"]))

    def _treatment(self, model: str) -> str:
        if not self.having(["platt_cll"]):
            return findings.temperature(self.results, model)
        helps = core.gains_from_calibration(self.results, model, "platt_cll")
        return "with Platt scaling" if helps else ""

    def _miscalibration(self) -> str:
        """Of the model that gains most from calibration, among those that clearly gain."""
        results, calibrated = self.results, self.criteria[0].metric
        gains = {
            name: float(results.get(name, "nll") + results.get(name, calibrated))
            for name in results.models
            if core.gains_from_calibration(results, name, calibrated)
        }
        if not gains:
            return ""
        worst, *others = sorted(gains, key=gains.__getitem__, reverse=True)
        slope, intercept = (
            number(core.metric_of(results, name), results.get(worst, name), digits=2)
            for name in ("calibration_slope", "calibration_intercept")
        )
        ece = percentage(results.get(worst, "ece"))
        text = f"As it stands, {results.title(worst)} is miscalibrated, with an ECE of {ece}."
        # Classes that separate have no slope.
        if not math.isnan(results.get(worst, "calibration_slope")):
            text += (
                f" Its risks have slope {slope} and intercept {intercept}, where 1 and 0 are right."
            )
        also = f"Calibration also helps {named(results, others, 3)}." if others else ""
        return sentences(text, also)

    def _advice(self) -> str:
        model = self.choice.model
        return f"Use {self.results.title(model)} {self._treatment(model) or 'as it is'}."

    def _ranking(self) -> str:
        auroc, auprc, prevalence = (
            percentage(self.results.get(self.choice.model, name))
            for name in ("auroc", "auprc", "prevalence")
        )
        return f"Its AUROC is {auroc}, and its AUPRC {auprc} where chance gives {prevalence}."

    def _sensitivity(self) -> str:
        """Of the chosen model, and of the one that finds the fewest cases."""
        results, model = self.results, self.choice.model
        found = {name: self._share_found(name) for name in results.models}
        rule = "At your costs" if self._has_costs else "By the most probable class"
        verb = "finds or refers" if self.having(["referral_rate"]) else "finds"
        text = (
            f"{rule}, {results.title(model)} {verb} {percentage(found[model])} of the cases of "
            f"{self._positive}"
        )
        others = [name for name in found if name != model]
        if not others:
            return f"{text}."
        worst = min(others, key=found.__getitem__)
        return f"{text}, and {results.title(worst)} {percentage(found[worst])}."

    def _share_found(self, model: str) -> float:
        """With costs, a case that is referred is not missed either."""
        if not self._has_costs:
            return float(self.results.get(model, "sensitivity"))
        counts = core.diagram_of(self.results, model, "decisions").value[self._column]
        return (counts[self._column] + counts[len(self.class_names) :].sum()) / counts.sum()

    def _reassurance(self) -> str:
        title = self.results.title(self.choice.model)
        claim = f"at least 99% not {self._positive}"
        record = classes.when_ruled_out(self.results, self.choice.model, self._column)
        if record is None:
            return f"{title} never says {claim}."
        right, lower, upper = map(percentage, record)
        text = f"When {title} says {claim}, it is right {right} of the time"
        # Wilson's bounds do not hold for groups or weights.
        is_plain = math.isinf(self.results.get(self.choice.model, "accuracy").units.effective)
        return f"{text} ({lower} to {upper})." if is_plain else f"{text}."

    def _decisions(self) -> list[Block]:
        if not self._has_costs:
            return [self._decision_curve()]
        blocks: list[Block] = [self.forest() if self.can_decide else ""]
        return [*blocks, self._decision_counts()]

    def _decision_counts(self) -> Table:
        """What became of the positive examples, and of all the others."""
        rows, column, count = [], self._column, len(self.class_names)
        for each in self.rows:
            counts = core.diagram_of(self.results, each.model, "decisions").value
            cells = []
            for group in (counts[column], counts.sum(0) - counts[column]):
                flagged, referred = group[column], group[count:]
                cells += [flagged, group[:count].sum() - flagged, *referred]
            rows.append([each.title, *(Cell(f"{cell:,.0f}") for cell in cells)])
        referral = ["referred"] if len(rows[0]) > 5 else []
        header = [Cell("At your costs")]
        header += [Cell("Positives", outcome) for outcome in ("found", "missed", *referral)]
        header += [Cell("Others", outcome) for outcome in ("false alarm", "cleared", *referral)]
        return Table(header, rows)

    def _decision_curve(self) -> Figure:
        results, risks = self.results, np.array(THRESHOLDS)
        styles = method_styles(each.model for each in self.rows)
        prevalence = float(results.get(self.choice.model, "prevalence"))
        figure, ((ax,),) = panels(1, 1, (drawings.FIRST_SCREEN_WIDTH, 2.9))
        for name, style in styles.items():
            value, lower, upper = core.diagram_of(results, name, "decision_curve")
            ax.plot(risks, value, markersize=4, markevery=4, **style)
            if name == self.choice.model:
                ax.fill_between(risks, lower, upper, color=style["color"], alpha=0.15, linewidth=0)
        everyone: Style = {"color": "0.45", "linestyle": "-."}
        ax.plot(risks, prevalence - (1 - prevalence) * risks / (1 - risks), **everyone)
        ax.axhline(0, **GUIDE)
        labelled_axes(ax, as_text(f"Risk of {self._positive} at which to act"), "Net benefit")
        ax.set(xscale="log", xlim=risks[[0, -1]], ylim=(-0.15 * prevalence, 1.1 * prevalence))
        ticks = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5]
        ax.set_xticks(ticks, [f"{tick:.0%}" for tick in ticks])
        ax.minorticks_off()
        add_legend(figure, styles | {"Act on everyone": everyone}, results.title)
        caption = (
            "The decision curve: true positives per example, less the false ones weighted by the "
            "odds at that risk. Higher is better, and 0 is acting on no one. The band is a 95% "
            "interval."
        )
        return Figure("decision_curve", figure, caption)

    def _risks(self) -> Figure:
        styles = method_styles(each.model for each in self.rows[:_MOST_DIAGRAMS])
        size = (3.5, 3.0) if len(styles) > 1 else (4.2, 3.4)
        figure, axes = wrapped_panels(len(styles), len(styles), size, shared=True)
        for ax, (name, style) in zip(axes, styles.items(), strict=True):
            bins = drawings.bins_of(core.diagram_of(self.results, name, "positive"))
            plots.risk_diagram(bins, color=style["color"], ax=ax)
            ax.set_title(as_text(shortened(self.results.title(name))), fontsize="medium")
        caption = (
            f"How often it was {self._positive}, against the probability given, in ten bins of "
            "equal counts with 95% intervals. A triangle is a bin where it never was, or always."
        )
        return Figure("positive_class", figure, caption)
