"""The page of `calibrate`."""

import dataclasses
import math
from collections.abc import Sequence

from uq_jax.evaluation import results as core
from uq_jax.evaluation.catalogue import BUILT_IN
from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.plan import FLOOR
from uq_jax.plots.style import series_style
from uq_jax.report.drawings import diagram, reliability
from uq_jax.report.page import Page, Paper, Sections
from uq_jax.report.tables import Column, Row, Table, formatted, table
from uq_jax.report.wording import (
    Cell,
    amount,
    counted,
    listing,
    number,
    sentences,
    spelled,
)
from uq_jax.studies.calibrate.page import decisions
from uq_jax.studies.titles import calibrator_title


@dataclasses.dataclass(frozen=True, kw_only=True)
class CalibrationPage(Page):
    """`chosen` is the one of `kinds` that was saved. `metrics` are as in `Sample`."""

    difference_columns = ("model", "calibrator", "baseline", "baseline_calibrator")
    kinds: Sequence[str]
    metrics: Sequence[str]
    chosen: str
    was_named: bool
    converged: bool
    promises: decisions.Promises

    def answer(self) -> list[str]:
        return [self._finding()]

    def _finding(self) -> str:
        kind, (loss, accuracy, _) = self.chosen, self.metrics
        nll = BUILT_IN[loss]
        basis = "validation" if self._is_validated() else "cross-validated"
        reason = "as asked" if self.was_named else f"the best by {basis} {spelled('NLL')}"
        others = (row for row in self._rows() if row.at["calibrator"] != kind)
        ties = [
            r.title.text
            for r in others
            if not core.decide(self.results, r.pair(self._row(kind), loss, {})).sign
        ]
        tied = f"By NLL it cannot be told apart from {listing(ties)}." if ties else ""
        if kind == "none":
            return sentences(f"The saved calibrator changes nothing: none is {reason}.", tied)
        effect = "changes no prediction"
        if changed := round(float(self._get(kind, "changed_predictions"))):
            change = amount(BUILT_IN["accuracy"], self._get(kind, f"{accuracy}_less_none"), "+")
            effect = f"changes {counted(changed, 'prediction')}, and accuracy by {change}"
        before, after = (number(nll, self._get(each, loss)) for each in ("none", kind))
        gain = amount(nll, self._get(kind, f"{loss}_less_none"), "+")
        opening = f"Saved {calibrator_title(kind)}, {reason}. "
        opening += f"It takes {nll.label} from {before} to {after}"
        return sentences(f"{opening}, a change of {gain}, and {effect}.", tied)

    def notes(self) -> list[str]:
        zeros = {
            kind: math.ceil(float(self._get(kind, "zero_probability_rows"))) for kind in self.kinds
        }
        counts = [
            f"{count:,} under {calibrator_title(kind)}" for kind, count in zeros.items() if count
        ]
        floored = f"Rows whose true class gets probability 0 are scored at {FLOOR:g}"
        unfitted = (
            "The temperature has no optimum: the examples are all right, or no better than chance. "
            "The saved one is only a bound. Fit on other examples before you deploy it."
        )
        return [
            *decisions.paragraphs(self.results, self.promises),
            f"{floored}: {listing(counts)}." if counts else "",
            unfitted * (not self.converged),
        ]

    def scope(self) -> str:
        units = self._get("none", self.metrics[0]).units
        if not units.are_enough:
            return super().scope()
        return (
            f"Small figures are 95% intervals over the {units.count:,} {units.noun}, and take the "
            "model and the fitted calibrators as given. All verdicts hold together 95 times in 100."
        )

    def legend(self) -> str:
        return (
            "Calibrators are ranked by NLL, each on examples that it was not fitted on. ECE is "
            "biased and ranks nothing; its noise floor is what a calibrated model would get."
        )

    def names(self) -> list[str]:
        return list(self.kinds)

    def paper(self) -> Paper:
        return Paper(self._rows(), (*self.metrics, "ece"))

    def table(self) -> Table:
        return self._tables()[0]

    def _tables(self, split: str = "test") -> list[Table]:
        columns = [
            *self.metrics,
            formatted("changed_predictions", Cell("Predictions", "changed"), "{:,.0f}"),
        ]
        columns += [
            Column("ece", Cell("ECE", "%, spread")),
            Column("ece_noise_floor", Cell("Noise floor", "%")),
        ]
        return [table(self.results, self._rows(split), columns, "Calibrator")]

    def sections(self) -> Sections:
        (model,), none = self.results.models, self._row("none")
        changes = [row.minus(none) for row in self._rows() if row != none]
        diagrams = {
            calibrator_title(kind): diagram(
                self.results, model, False, series_style(i)["color"], calibrator=kind
            )
            for i, kind in enumerate(self.kinds)
        }
        return {
            "Is the difference real?": [
                table(self.results, changes, self.metrics, Cell("Calibrator", "− none"))
            ],
            "Cross-validation on the validation set": self._tables("validation")
            if self._is_validated()
            else [],
            "Reliability": [reliability(diagrams, "", columns=4)],
        }

    def _get(self, kind: str, metric: str, split: str = "test") -> Estimate:
        return self.results.get(self.results.models[0], metric, calibrator=kind, split=split)

    def _row(self, kind: str, split: str = "test") -> Row:
        return Row(
            Cell(calibrator_title(kind)),
            self.results.models[0],
            {"calibrator": kind, "split": split},
        )

    def _rows(self, split: str = "test") -> list[Row]:
        ranked = sorted(self.kinds, key=lambda kind: float(self._get(kind, self.metrics[0], split)))
        return [self._row(kind, split) for kind in ranked]

    def _is_validated(self) -> bool:
        return (
            core.find(self.results, self.results.models[0], "ece", split="validation") is not None
        )
