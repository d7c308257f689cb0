"""The page of `evaluate` where the logits are not at hand: for answers, and for streamed tokens."""

import dataclasses

from uq_jax.evaluation.results import Pair, difference, metric_of
from uq_jax.report import tables
from uq_jax.report.page import Block, Paper
from uq_jax.report.tables import Table, bare, row, table
from uq_jax.report.wording import Cell, amount, label, no_optimum, sentences, spelled
from uq_jax.studies.evaluate.page import findings
from uq_jax.studies.evaluate.page.classifiers import ComparisonPage

_MEANS = ("accuracy", "au_arc", "confidence_brier", "confidence_nll")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokensPage(ComparisonPage):
    def notes(self) -> list[str]:
        results = self.results
        bound = any(float(results.get(name, "converged")) < 1 for name in results.models)
        left_out = (
            "Entropy, calibrated Brier and the class-wise errors are left out: they need all the "
            "logits, which were not kept."
        )
        unshifted = (
            "Temperatures are sought from 0.25 to 4. If a causal model is nearly always wrong, "
            "check that logits[:, t] stands beside the label of position t + 1."
        )
        return [*super().notes(), unshifted * bound, left_out]


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnswersPage(ComparisonPage):
    main = "au_arc"

    def finding(self) -> str:
        results, (best, *others) = self.results, self._ranked()
        parts = [
            findings.compared(results),
            *(findings.calibration(results, x) for x in [best, *others[:2]]),
        ]
        if others:
            pair = Pair(best, others[0], self.main)
            gap = amount(metric_of(results, self.main), difference(results, pair))
            parts.append(
                f"By the {spelled('AU-ARC')}, {label(best)} is ahead of {label(others[0])} by "
                f"{gap}{tables.how_real(results, pair)}."
            )
        return sentences(*parts)

    def notes(self) -> list[str]:
        results = self.results
        unfitted = [name for name in results.models if float(results.get(name, "converged")) < 1]
        certain = any(float(results.get(name, "zero_probability_rows")) for name in results.models)
        return [
            "CLL, NLL, the Brier score, entropy and the class-wise errors are left out: they need "
            "every class's probability. The scores of confidence ask only whether an answer is "
            "right, so a model that knows it is wrong does well by them. Read accuracy too.",
            findings.FLOORED * certain,
            no_optimum(unfitted) if unfitted else "",
        ]

    def method(self) -> str:
        order = "Models are ranked by AU-ARC." * (len(self.results.models) > 1)
        return sentences(order, "A temperature divides the log-odds of being right.")

    def paper(self) -> Paper:
        return Paper(
            list(map(row, self._ranked())), [*dict.fromkeys([*_MEANS, "ece", *self.extra])]
        )

    def tables(self) -> list[Table]:
        results, (rows, metrics, _) = self.results, self.paper()
        columns = [
            *(m for m in metrics if m != "ece"),
            *(bare(results, m) for m in ("ece", "calibrated_ece")),
        ]
        return [table(results, rows, columns), *tables.spread_over_runs(results, rows, metrics)]

    def _differences(self) -> list[Block]:
        best, *others = self.paper().rows
        corner = Cell("Model", f"− {best.title.text}")
        return [table(self.results, [each.minus(best) for each in others], _MEANS, corner)]
