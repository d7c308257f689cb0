"""The page of `shift`."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from uq_jax.data.corruptions import DEPARTURES
from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.ood import DETECTORS
from uq_jax.evaluation.results import ScoreTable, metric_of, ranked
from uq_jax.report import tables
from uq_jax.report.page import Block, Page, Paper, Sections
from uq_jax.report.tables import Column, Row, Table, row, table
from uq_jax.report.wording import EXCHANGEABLE, Cell, heading
from uq_jax.studies.shift.page import curves, figures, findings
from uq_jax.studies.shift.page.lineup import SETS, Lineup

_SHOWN = ("accuracy", "cll", "ece", "calibrated_ece")
_TABLE_NOTE = (
    "Models are in order of clean CLL, the log-likelihood at the temperature T, which is taken as "
    "given. “At” a severity is the mean over the corruptions there. ECE is biased, by a different "
    "amount for each model, so its bounds are only its spread and give no verdict."
)
_OUR_CORRUPTIONS = (
    "These corruptions are made here, at the strengths for small images. Numbers for publication "
    "should come from the published sets."
)
_ENSEMBLE_NOTE = (
    "Each size of an ensemble has its own clean temperature. DEE "
    "is the number of networks of {} that reach the same CLL on the same corrupted examples. "
    "It is the smallest such number, so where more networks do worse it is below its own size."
)
_DETECTION_NOTE = (
    "AUROC is the chance that an example of the other domain is more uncertain than a clean one, "
    "by the raw predictions; 50% is chance. Mutual information needs an ensemble."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShiftPage(Page):
    """`pictures` has the first image under each corruption, which were `made_here` or published."""

    own_columns = {  # noqa: RUF012  It is a class variable of `Page`.
        **dict.fromkeys(("family", "corruption"), "object"),
        **{"severity": "Int64", "detector": "object", "cost_ratio": "float", "abstained": "float"},
    }
    lineup: Callable[[ScoreTable], Lineup]
    pictures: Mapping[str, Sequence[np.ndarray]]
    made_here: bool

    @functools.cached_property
    def _lineup(self) -> Lineup:
        return self.lineup(self.results)

    def answer(self) -> list[str]:
        return [self._finding()]

    def _finding(self) -> str:
        return findings.headline(self._lineup)

    def notes(self) -> list[str]:
        return [*findings.caveats(self._lineup), tables.unfitted(self.results, self.results.models)]

    def legend(self) -> str:
        return _TABLE_NOTE

    def names(self) -> list[str]:
        return [*self.results.models, *self._lineup.families, *self._lineup.corruptions]

    def paper(self) -> Paper:
        blocks = {title.capitalize(): {"severity": x} for x, title in self._lineup.ends.items()}
        return Paper(
            [row(self.results, x) for x in ranked(self.results)],
            ("accuracy", "cll", "calibrated_ece"),
            blocks,
        )

    def table(self) -> Table:
        return self._tables()[0]

    def _tables(self) -> list[Table]:
        lineup = self._lineup

        def parameters(count: Estimate, row: Row) -> Cell:
            size = lineup.size(row.model)
            return Cell(f"{size} × " * (size > 1) + f"{float(count):,.0f}")

        columns = [
            Column("parameters", Cell("Parameters"), show=parameters),
            tables.formatted("temperature", "T", "{:.2f}"),
            tables.TRAINING_ACCURACY,
        ]
        columns += (
            self._column(m, x) for x in lineup.ends for m in _SHOWN if not (x and m == "ece")
        )
        return [table(self.results, self.paper().rows, columns)]

    def sections(self) -> Sections:
        lineup, results, rows = self._lineup, self.results, self.paper().rows
        sizes = [
            Row(
                Cell(self.results.title(large), f"− {self.results.title(small)}"),
                large,
                baseline=row(self.results, small),
            )
            for large, small in findings.size_effects(lineup)
        ]
        columns = [self._column(metric, x) for x in lineup.ends for metric in _SHOWN]
        gaps = [each.minus(rows[0]) for each in rows[1:]]
        verdicts = [column for column in columns if "ece" not in column.metric]
        floors = [Column(f"{m}_noise_floor", heading(metric_of(results, m))) for m in _SHOWN[2:]]
        return {
            "Is the difference real?": [
                table(results, gaps, verdicts, Cell("Model", f"− {rows[0].title.text}"))
                if gaps
                else "",
                *tables.spread_over_runs(results, rows, _SHOWN),
                table(results, rows, floors, folded="ECE's noise floor on clean examples"),
            ],
            "Which architectures are calibrated?": [
                figures.error_and_ece(lineup),
                figures.temperatures(lineup),
                figures.reliability(lineup),
            ],
            "Does size help?": [table(results, sizes, columns, "Network")] if sizes else [],
            "One setting at a time": [figures.sweeps(lineup)] if lineup.sweeps else [],
            "The corruptions": self._corruptions() if self.pictures else [],
            "What survives the shift?": self._under_shift() if lineup.corruptions else [],
            "Do conformal sets keep their coverage?": self._coverage()
            if lineup.corruptions
            else [],
            "Ensembles under shift": self._ensembles() if lineup.ensembles else [],
            "Out-of-distribution detection": [
                *map(self._detection, lineup.ood),
                _DETECTION_NOTE * bool(lineup.ood),
            ],
            "Accurate or calibrated?": self._selective() if lineup.pair else [],
        }

    def _column(self, metric: str, severity: int) -> Column:
        text, detail, _ = heading(metric_of(self.results, metric))
        return Column(
            metric, Cell(text + f" at {severity}" * bool(severity), detail), {"severity": severity}
        )

    def _by_severity(self, metric: str, names: Iterable[str], folded: bool = False) -> Table:
        title = heading(metric_of(self.results, metric))
        columns = (
            Column(metric, Cell(f"Severity {x}"), {"severity": x}) for x in self._lineup.severities
        )
        summary = ", ".join(filter(None, [*title[:2], "at each severity"]))
        return table(
            self.results, (row(self.results, x) for x in names), columns, title, summary * folded
        )

    def _corruptions(self) -> list[Block]:
        departures = (f"{name}: {DEPARTURES[name]}" for name in self.pictures if name in DEPARTURES)
        note = " ".join([_OUR_CORRUPTIONS, *departures]) * self.made_here
        return [curves.contact_sheet(self.pictures, self._lineup.severities), note]

    def _under_shift(self) -> list[Block]:
        lineup = self._lineup
        drawn = ("accuracy", "calibrated_nll", "calibrated_ece") if lineup.corruptions[1:] else ()
        return [
            curves.by_severity(lineup),
            *(self._by_severity(metric, lineup.models, True) for metric in ("nll", *_SHOWN)),
            *(curves.by_corruption(lineup, metric) for metric in drawn),
        ]

    def _coverage(self) -> list[Block]:
        lineup = self._lineup
        folded = (self._by_severity(metric, lineup.models, True) for metric in SETS)
        return [curves.coverage(lineup), EXCHANGEABLE, *folded]

    def _ensembles(self) -> list[Block]:
        names, reference = self._lineup.ensembles, self.results.reference
        blocks = [curves.ensembles(self._lineup), self._by_severity("cll", names)]
        if reference is not None:
            blocks += [
                self._by_severity("dee", names),
                _ENSEMBLE_NOTE.format(self.results.title(reference)),
            ]
        return blocks

    def _detection(self, domain: str) -> Table:
        found = (
            e
            for e in self.results.entries
            if (e.metric, e.at.get("split")) == ("ood_auroc", f"ood_{domain}")
        )
        rows = []
        for model, _, _, at in found:
            pooled = f"its {at['size']} runs as an ensemble" * (
                at["size"] != self._lineup.size(model)
            )
            rows.append(
                Row(
                    Cell(self.results.title(model), pooled),
                    model,
                    {"size": at["size"], "split": at["split"]},
                )
            )
        columns = [
            Column(
                "ood_auroc",
                Cell(name.replace("_", " ").capitalize(), "AUROC % ↑"),
                {"detector": name},
            )
            for name in DETECTORS
        ]
        return table(self.results, rows, columns, Cell("Model", f"against {domain}"))

    def _selective(self) -> list[Block]:
        winners = findings.selective_winners(self._lineup)
        return [
            findings.describe_pair(self._lineup),
            curves.selective_costs(self._lineup),
            f"Where each model follows its own probabilities. {winners}",
        ]
