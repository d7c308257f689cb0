"""The page of `shift`."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from uq_jax.data.corruptions import DEPARTURES
from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.ood import DETECTORS
from uq_jax.evaluation.results import metric_of, ranked, standings
from uq_jax.report import tables
from uq_jax.report.drawings import forest
from uq_jax.report.page import Block, Figure, Page, Paper, Sections
from uq_jax.report.tables import Column, Row, Table, row, table
from uq_jax.report.wording import EXCHANGEABLE, Cell, heading, sentences
from uq_jax.studies.evaluate.page.findings import members
from uq_jax.studies.shift.page import curves, figures, findings
from uq_jax.studies.shift.page.view import ShiftView
from uq_jax.studies.shift.scores import CONFORMAL
from uq_jax.studies.shift.sets import OOD

_HEADLINE = ("accuracy", "cll", "calibrated_ece")
_SHOWN = ("accuracy", "nll", "cll", "ece", "calibrated_ece")
_ECE_NOTE = (
    "ECE is biased, by a different amount for each model, so its bounds are only its spread and "
    "give no verdict. Its noise floor is the ECE of a calibrated model with the same confidences."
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
    """Which model is best when the data shifts, and what is left of its calibration?

    Attributes:
        view: The results, with the arrangement of the models and sets.
        extra: The scores that the user added.
        pictures: The first scored image under each corruption, at each severity.
        made_here: Whether those corruptions are ours, and not the published ones.
    """

    own_columns = {  # noqa: RUF012  It is a class variable of `Page`.
        "family": "object",
        "corruption": "object",
        "severity": "Int64",
        "detector": "object",
        "cost_ratio": "float",
        "abstained": "float",
    }
    view: ShiftView
    extra: Sequence[str]
    pictures: Mapping[str, Sequence[np.ndarray]] = dataclasses.field(default_factory=dict)
    made_here: bool = False

    def answer(self) -> list[str]:
        return findings.answer(self.view)

    def figure(self) -> Figure | None:
        return curves.overview(self.view) if self.view.corruptions else self._forest()

    def table(self) -> Table:
        # The user's first score takes the place of ECE, which the answer has given.
        metrics = (*_HEADLINE[:2], *self.extra, *_HEADLINE[2:])[:3]
        columns = self._columns(metrics if self.view.corruptions else self._scores[:6])
        return tables.headline(self.results, self.paper().rows, columns)

    def legend(self) -> str:
        text = "CLL and the calibrated ECE use a temperature that was fitted on clean examples."
        if not self.view.corruptions:
            return text
        return f"{text} “At {self.view.severities[-1]}” is the mean over the corruptions there."

    def notes(self) -> list[str]:
        results = self.results
        return [
            members(results),
            *findings.caveats(self.view),
            tables.unfitted(results, results.models),
        ]

    def names(self) -> list[str]:
        return [*super().names(), *self.view.by_family, *self.view.corruptions]

    def paper(self) -> Paper:
        blocks = {title.capitalize(): {"severity": x} for x, title in self.view.ends.items()}
        return Paper(self._rows(ranked(self.results)), _HEADLINE, blocks)

    def sections(self) -> Sections:
        view = self.view
        return {
            "Is the difference real?": self._differences() if len(view.models) > 1 else [],
            "Scores with their intervals": self._all_scores(),
            "Which architectures are calibrated?": [
                figures.error_and_ece(view),
                figures.temperatures(view),
                figures.reliability(view),
            ],
            "Does size help?": self._sizes(),
            "One setting at a time": [figures.sweeps(view)] if view.sweeps else [],
            "The corruptions": self._corruptions() if self.pictures else [],
            "What survives the shift?": self._under_shift() if view.corruptions else [],
            "Do conformal sets keep their coverage?": self._coverage() if view.corruptions else [],
            "Ensembles under shift": self._ensembles() if view.ensembles else [],
            "Out-of-distribution detection": self._detection() if view.ood else [],
            "Accurate or calibrated?": self._selective() if view.pair else [],
        }

    def unfolded(self) -> list[str]:
        return ["Is the difference real?"]

    @property
    def _scores(self) -> list[str]:
        return [*_SHOWN, *self.extra]

    def _rows(self, names: Iterable[str]) -> list[Row]:
        return [row(self.results, name) for name in names]

    def _columns(self, metrics: Sequence[str], ends: Iterable[int] | None = None) -> list[Column]:
        """Each score on clean examples, and then at the highest severity."""
        columns = []
        for severity in self.view.ends if ends is None else ends:
            for metric in metrics:
                title = heading(metric_of(self.results, metric))
                if severity:
                    title = title._replace(text=f"{title.text} at {severity}")
                columns.append(Column(metric, title, {"severity": severity}))
        return columns

    def _forest(self) -> Figure | None:
        if len(self.view.models) < 2:
            return None
        columns = [
            Column(metric, Cell(title.capitalize()), {"severity": severity})
            for severity, title in self.view.ends.items()
            for metric in ("cll", "nll")
        ]
        return forest(self.results, self.paper().rows, columns)

    def _differences(self) -> list[Block]:
        results, blocks = self.results, []
        if self.view.corruptions:
            blocks.append(self._forest())
        deciding = [name for name in self._scores if metric_of(results, name).ranks]
        for severity, title in self.view.ends.items():
            baseline = row(results, standings(results, "cll", severity=severity).baseline.model)
            gaps = [x.minus(baseline) for x in self.paper().rows if x.model != baseline.model]
            corner = Cell(title.capitalize(), f"− {baseline.title.text}")
            columns = self._columns(deciding, [severity])
            blocks.append(table(results, gaps, columns, corner, f"The numbers: {title}"))
        return blocks

    def _all_scores(self) -> list[Block]:
        results, rows = self.results, self.paper().rows

        def parameters(count: Estimate, row: Row) -> Cell:
            size, text = self.view.size(row.model), f"{float(count):,.0f}"
            return Cell(f"{size} × {text}" if size > 1 else text)

        others = [
            Column("parameters", Cell("Parameters"), show=parameters),
            tables.TRAINING_ACCURACY,
            tables.formatted("temperature", "Temperature", "{:.2f}"),
            Column("ece_noise_floor", Cell("Noise floor", "of the clean ECE, %")),
            Column("calibrated_ece_noise_floor", Cell("Noise floor", "calibrated, %")),
        ]
        return [
            *(table(results, rows, self._columns(self._scores, [x])) for x in self.view.ends),
            table(results, rows, others),
            _ECE_NOTE,
        ]

    def _sizes(self) -> list[Block]:
        results = self.results
        rows = [
            Row(Cell(results.title(large), f"− {results.title(small)}"), large).minus(
                row(results, small)
            )
            for large, small in findings.size_effects(self.view)
        ]
        return [table(results, rows, self._columns(_HEADLINE), "Network")] if rows else []

    def _by_severity(self, metric: str, names: Iterable[str], is_folded: bool = False) -> Table:
        title = heading(metric_of(self.results, metric))
        columns = (
            Column(metric, Cell(f"Severity {x}"), {"severity": x}) for x in self.view.severities
        )
        folded = f"{sentences(title.text, title.detail)}, at each severity" if is_folded else ""
        return table(self.results, self._rows(names), columns, title, folded)

    def _corruptions(self) -> list[Block]:
        sheet = curves.contact_sheet(self.pictures, self.view.severities)
        if not self.made_here:
            return [sheet]
        departures = (f"{name}: {DEPARTURES[name]}" for name in self.pictures if name in DEPARTURES)
        return [sheet, sentences(_OUR_CORRUPTIONS, *departures)]

    def _under_shift(self) -> list[Block]:
        view = self.view
        blocks: list[Block] = [curves.by_severity(view)]
        blocks += (self._by_severity(metric, view.models, True) for metric in self._scores)
        if len(view.corruptions) > 1:
            drawn = "accuracy", "calibrated_nll", "calibrated_ece"
            blocks += (curves.by_corruption(view, metric) for metric in drawn)
        return blocks

    def _coverage(self) -> list[Block]:
        folded = (self._by_severity(metric, self.view.models, True) for metric in CONFORMAL)
        return [curves.coverage(self.view), EXCHANGEABLE, *folded]

    def _ensembles(self) -> list[Block]:
        names, reference = self.view.ensembles, self.results.reference
        blocks: list[Block] = [curves.ensembles(self.view), self._by_severity("cll", names)]
        if reference is not None:
            note = _ENSEMBLE_NOTE.format(self.results.title(reference))
            blocks += [self._by_severity("dee", names), note]
        return blocks

    def _detection(self) -> list[Block]:
        columns = [
            Column(
                "ood_auroc", Cell(x.replace("_", " ").capitalize(), "AUROC % ↑"), {"detector": x}
            )
            for x in DETECTORS
        ]
        blocks: list[Block] = [
            table(
                self.results, self._detectors(domain), columns, Cell("Model", f"against {domain}")
            )
            for domain in self.view.ood
        ]
        return [*blocks, _DETECTION_NOTE]

    def _detectors(self, domain: str) -> list[Row]:
        rows = []
        for model, metric, _, at in self.results.entries:
            if metric == "ood_auroc" and (at["split"], at["detector"]) == (OOD + domain, "entropy"):
                is_pooled = at["size"] != self.view.size(model)
                detail = f"its {at['size']} runs as an ensemble" if is_pooled else ""
                place = {"size": at["size"], "split": at["split"]}
                rows.append(Row(Cell(self.results.title(model), detail), model, place))
        return rows

    def _selective(self) -> list[Block]:
        return [
            findings.describe_pair(self.view),
            curves.selective_costs(self.view),
            "Where each model follows its own probabilities:",
            findings.selective_winners(self.view),
        ]
