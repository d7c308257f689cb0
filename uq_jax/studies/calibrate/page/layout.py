"""The page of `calibrate`."""

import dataclasses
import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from uq_jax import plots
from uq_jax.evaluation import results as core
from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.plan import FLOOR
from uq_jax.evaluation.verdicts import BETTER, UNDECIDED, WORSE, Verdict
from uq_jax.plots.style import colour_of
from uq_jax.report.drawings import bins_of, diagram, forest, reliability
from uq_jax.report.lettering import as_text
from uq_jax.report.page import Block, Figure, Page, Paper, Sections
from uq_jax.report.panels import panels
from uq_jax.report.tables import Column, Row, Table, formatted, headline, table
from uq_jax.report.wording import (
    EXCHANGEABLE,
    Cell,
    amount,
    counted,
    listing,
    number,
    percentage,
    sentences,
)
from uq_jax.studies.calibrate.page.classes import ClassEffects, label_table
from uq_jax.studies.titles import calibrator_title

_EACH_CLASS = "The effect on each class"
_CHANGED = formatted("changed_predictions", Cell("Predictions", "changed"), "{:,.0f}")
_MOST_COLUMNS = 6


@dataclasses.dataclass(frozen=True, kw_only=True)
class CalibrationPage(Page):
    """Which calibrator to use, and what it, the sets and the threshold do to each class.

    Attributes:
        noun: That of the model's kind of predictions.
        kinds: The calibrators, the simpler first.
        metrics: The loss that chose, the accuracy and the squared loss.
        own_metrics: Those that the user added.
        chosen: The calibrator that is kept.
        was_named: Whether the user chose it.
        converged: False if its temperature has no optimum.
        positive: The column of the class to find.
        guarantees: The options of the sets and the threshold, by their names in the config.
    """

    difference_columns = ("model", "calibrator", "baseline", "baseline_calibrator")
    noun: str
    kinds: Sequence[str]
    metrics: Sequence[str]
    own_metrics: Sequence[str]
    chosen: str
    was_named: bool
    converged: bool
    class_names: Sequence[str]
    positive: int | None
    guarantees: Mapping[str, Any]

    def answer(self) -> list[str]:
        decision = self._abstention() or self._sets()
        found = [self._advice(), self._gain(), self._effect(), decision or self._simpler()]
        return list(filter(None, found))

    def figure(self) -> Figure:
        return forest(self.results, self._rows(), [self.metrics[0]])

    def table(self) -> Table:
        loss, accuracy, squared = self.metrics
        if self.positive is None:
            usual: list[Column | str] = [accuracy, "ece", _CHANGED, squared]
        else:
            usual = ["sensitivity", "ppv", "ece", accuracy, squared]
        columns = list(dict.fromkeys([loss, *self.own_metrics[:2]]))
        columns += [column for column in usual if column not in columns]
        return headline(self.results, self._rows(), columns[:_MOST_COLUMNS], "Calibrator")

    def legend(self) -> str:
        of_class = ""
        if self.positive is not None:
            of_class = f"Sensitivity and PPV are of {self._classes.title(self.positive)}."
        return sentences("Each is scored on examples that it was not fitted on.", of_class)

    def notes(self) -> list[str]:
        has_classes, notes = self.noun == "classes", []
        if has_classes and self._changed and self.positive is None:
            notes.append(self._classes.recall_note())
        if self.positive is not None and self._classes.finds_far_fewer():
            notes.append(
                "A case counts as found where its class is the likeliest, which a rare class's "
                "calibrated risk seldom is. To screen, act on a lower risk that suits your costs."
            )
        if has_classes and self._abstention():
            notes.append(self._classes.abstention_note())
        if self._abstention():
            notes.append(self._sets())
        if self.guarantees["sets"] or self._abstention():
            notes.append(EXCHANGEABLE)
        if not self.converged:
            notes.append(
                "The data only bound the temperature: they have next to no mistake, or are no "
                "better than chance."
            )
        return [*notes, self._floored()]

    def sections(self) -> Sections:
        none, loss = self._row("none"), self.metrics[0]
        changes = [row.minus(none) for row in self._rows() if row != none]
        ranked = [*self.metrics, *self._of_positive, *self.own_metrics]
        is_validated = core.find(self.results, self._model, loss, split="validation") is not None
        return {
            _EACH_CLASS: self._each_class(),
            "Sets and abstention": self._guarantee_details(),
            "Reliability": [self._reliability() if self.positive is None else self._risks()],
            "All scores, with intervals": [
                self._full_table("test"),
                "ECE is biased, so it ranks nothing. Its noise floor is what a calibrated model "
                "would get on as many examples.",
            ],
            "Each calibrator against none": [
                table(self.results, changes, dict.fromkeys(ranked), Cell("Calibrator", "− none"))
            ],
            "Cross-validation on the validation set": (
                [self._full_table("validation")] if is_validated else []
            ),
        }

    def unfolded(self) -> Collection[str]:
        matters = self._abstention() or self.guarantees["sets"] or self._changed
        return [_EACH_CLASS] if matters and self.noun == "classes" else []

    def paper(self) -> Paper:
        return Paper(self._rows(), (*self.metrics, "ece"))

    def names(self) -> list[str]:
        return list(self.kinds)

    def scope(self) -> str:
        units = self._get(self.metrics[0]).units
        if not units.are_enough:
            return super().scope()
        return (
            f"Scores have 95% intervals over the {units.count:,} {units.noun}, which take the "
            "fitted calibrators as given. The interval beside a verdict is the one that decided "
            "it. The verdicts on one score hold together 95 times in 100."
        )

    def _advice(self) -> str:
        if self.was_named:
            return f"The calibrator is {_in_a_sentence(self.chosen)}, as asked."
        if self.chosen == "none":
            return "Use the model as it is."
        return f"Use {_in_a_sentence(self.chosen)}."

    def _gain(self) -> str:
        if self.chosen == "none":
            return "" if self.was_named else "No calibrator lowered its cross-validated NLL."
        loss = core.metric_of(self.results, self.metrics[0])
        before, after = (number(loss, self._get(loss.name, kind)) for kind in ("none", self.chosen))
        verdict = self._verdict(self.chosen, "none")
        ending = {BETTER: "", UNDECIDED: ", which may be chance", WORSE: ", which is worse"}
        change = amount(loss, verdict.difference, "+")
        return f"It takes NLL from {before} to {after}, by {change}{ending[verdict.word]}."

    def _effect(self) -> str:
        if self.chosen == "none" or self.noun == "answers":
            return ""
        if not self._changed:
            return "It changes no prediction."
        if self.noun == "classes" and (recall := self._classes.recall_sentence()):
            return recall
        accuracy = core.metric_of(self.results, self.metrics[1])
        change = amount(accuracy, self._get(f"{accuracy.name}_less_none", self.chosen), "+")
        return f"It changes {counted(self._changed, 'prediction')}, and accuracy by {change}."

    def _simpler(self) -> str:
        """Names a calibrator that beats the chosen one, or else the simplest that ties with it."""
        best = str(self._rows()[0].at["calibrator"])
        if best != self.chosen and self._verdict(best, self.chosen).word == BETTER:
            return f"By NLL, {_in_a_sentence(best)} does better."
        simpler = self.kinds[1 : self.kinds.index(self.chosen)]
        tied = (kind for kind in simpler if self._verdict(kind, self.chosen).word == UNDECIDED)
        if kind := next(tied, None):
            return f"The simpler {_in_a_sentence(kind)} cannot be told apart from it."
        return ""

    def _abstention(self) -> str:
        if self.guarantees["max_error"] is None:
            return ""
        if not float(self._get("accepted")):
            return "The threshold for abstaining accepted nothing."
        accepted, wrong = (percentage(self._get(name)) for name in ("accepted", "accepted_error"))
        text = f"Abstention accepts {accepted} of the predictions, with {wrong} of those wrong"
        if self.noun != "classes":
            return f"{text}."
        return f"{text}; the wrong ones include {self._classes.wrongly_accepted()}."

    def _sets(self) -> str:
        if not self.guarantees["sets"]:
            return ""
        size, coverage = (float(self._get(name)) for name in ("set_size", "set_coverage"))
        return (
            f"The {self.guarantees['sets'].upper()} sets have {size:.2f} classes on average, and "
            f"hold the true one {coverage:.1%} of the time; the least is "
            f"{self._classes.least_covered()}."
        )

    def _guarantee_details(self) -> list[Block]:
        asked, blocks = self.guarantees, []
        rows = [Row(Cell(self._model), self._model)]
        if asked["sets"]:
            for_whom = "for each class" if asked["by_class"] else "over all classes together"
            blocks += [
                f"The sets are to hold the true class {100 * asked['coverage']:g}% of the time, "
                f"{for_whom}. They are scored as evaluate scores them, at thresholds from the "
                "other half of the examples or from the validation set.",
                table(self.results, rows, ["set_coverage", "set_size", "empty_sets"]),
            ]
        if asked["max_error"] is not None:
            blocks += [
                f"With a confidence of {100 * asked['confidence']:g}%, at most "
                f"{100 * asked['max_error']:g}% of the accepted predictions are wrong. That is "
                "over all classes together, and says nothing of any one class.",
                table(self.results, rows, ["accepted", "accepted_error"]),
            ]
        return blocks

    def _each_class(self) -> Sequence[Block]:
        if self.noun == "labels":
            return [label_table(self.results, self.class_names, self.chosen)]
        return self._classes.table() if self.noun == "classes" else []

    def _reliability(self) -> Figure:
        diagrams = {
            calibrator_title(kind): diagram(
                self.results, self._model, False, colour_of(kind), calibrator=kind
            )
            for kind in self.kinds
        }
        columns = math.ceil(len(diagrams) / math.ceil(len(diagrams) / 4))
        if self.noun == "labels":
            return reliability(diagrams, "", columns, ("Probability", "Frequency"))
        return reliability(diagrams, "", columns)

    def _risks(self) -> Figure:
        """With a rare class nearly every confidence is near 1, so its own risks show more."""
        kinds = list(dict.fromkeys(["none", self.chosen]))
        figure, (axes,) = panels(1, len(kinds), (3.4, 3.2))
        for ax, kind in zip(axes, kinds, strict=True):
            sums = core.diagram_of(self.results, self._model, "positive", calibrator=kind)
            plots.risk_diagram(bins_of(sums), color=colour_of(kind), ax=ax)
            ax.set_title(as_text(calibrator_title(kind)), fontsize="medium")
        caption = (
            "How often an example was of the positive class, against the probability given, in ten "
            "bins of equal counts with 95% intervals."
        )
        return Figure("reliability", figure, caption)

    def _full_table(self, split: str) -> Table:
        columns = [
            *dict.fromkeys([*self.metrics, *self._of_positive, *self.own_metrics]),
            _CHANGED,
            Column("ece", Cell("ECE", "%, spread")),
            Column("ece_noise_floor", Cell("Noise floor", "%")),
        ]
        return table(self.results, self._rows(split), columns, "Calibrator")

    def _floored(self) -> str:
        zeros = {kind: math.ceil(self._get("zero_probability_rows", kind)) for kind in self.kinds}
        counts = [
            f"{count:,} under {_in_a_sentence(kind)}" for kind, count in zeros.items() if count
        ]
        if not counts:
            return ""
        return (
            f"Rows whose true class gets probability 0 are scored at {FLOOR:g}: {listing(counts)}."
        )

    @property
    def _model(self) -> str:
        return self.results.models[0]

    @property
    def _changed(self) -> int:
        return round(float(self._get("changed_predictions", self.chosen)))

    @property
    def _of_positive(self) -> list[str]:
        return [] if self.positive is None else ["sensitivity", "specificity", "ppv"]

    @functools.cached_property
    def _classes(self) -> ClassEffects:
        return ClassEffects(self.results, self.class_names, self.chosen, self.positive)

    def _get(self, metric: str, kind: str = "none", split: str = "test") -> Estimate:
        return self.results.get(self._model, metric, calibrator=kind, split=split)

    def _verdict(self, kind: str, baseline: str) -> Verdict:
        pair = self._row(kind).pair(self._row(baseline), self.metrics[0], {})
        return core.decide(self.results, pair)

    def _row(self, kind: str, split: str = "test") -> Row:
        return Row(Cell(calibrator_title(kind)), self._model, {"calibrator": kind, "split": split})

    def _rows(self, split: str = "test") -> list[Row]:
        ranked = sorted(self.kinds, key=lambda kind: float(self._get(self.metrics[0], kind, split)))
        return [self._row(kind, split) for kind in ranked]


_IN_A_SENTENCE = {
    "none": "no calibration",
    "temperature": "temperature scaling",
    "platt": "Platt scaling",
    "vector": "vector scaling",
    "dirichlet": "Dirichlet calibration",
    "ensemble_temperature": "ensemble temperature scaling",
    "histogram": "histogram binning",
    "isotonic": "isotonic regression",
    "meta_cal": "Meta-Cal",
}


def _in_a_sentence(kind: str) -> str:
    return _IN_A_SENTENCE.get(kind, kind)
