"""The page of `segment`."""

import dataclasses
from collections.abc import Mapping, Sequence

from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.half_widths import Units
from uq_jax.evaluation.plan import FLOOR
from uq_jax.evaluation.results import Pair, metric_of
from uq_jax.report import tables
from uq_jax.report.drawings import forest
from uq_jax.report.page import Block, Figure, Page, Paper, Sections
from uq_jax.report.tables import Column, Row, Table, as_column, formatted, table
from uq_jax.report.wording import Cell, heading, listing, number_cell, sentences
from uq_jax.studies.segment.page import figures, findings
from uq_jax.studies.segment.page.findings import rows_of, units_of
from uq_jax.studies.segment.page.pictures import ScenePicture, scenes
from uq_jax.studies.segment.scores import BRIER, ECE, MIOU, NLL

_MOST_SCORES = 6
_POOLED_ECE = Column("pooled_ece", Cell("ECE", "pooled % ↓"))
_REGIONS = [
    Column(f"pooled_{region}_ece", Cell(region.capitalize(), "ECE %"))
    for region in ("right", "wrong", "boundary", "interior")
]
_SYNTHETIC_NOTE = (
    "These scenes are synthetic: garments of Fashion-MNIST on a mottled ground, and in gloom the "
    "test scenes dimmed. They show what the study does, and say nothing of real photographs."
)
_SCORES_NOTE = (
    "ECE per image is the mean of each image's own, as the papers give it. All other scores pool "
    "the pixels, which lets opposite errors cancel in ECE: its bounds are its spread, and no "
    f"confidence interval. A true class of probability 0 is scored at {FLOOR:g}."
)
_FRAMES_NOTE = (
    "Intervals take the images as independent. If they are frames of videos, give --groups."
)
_MEANINGS = {
    "meta_cal": "Meta-Cal makes the pixels of high entropy all but uniform.",
    "selective": "Plain selective scaling tunes both of its temperatures by NLL.",
    "selective_ece": "Selective scaling by ECE tunes only the flagged pixels' temperature.",
    "selective_flat": "Flat selective scaling makes the flagged pixels all but uniform.",
}
_SHRUNK_NOTE = (
    "A shrunk calibrator is pulled toward one temperature, as far as is best for each half of the "
    "validation images under a fit to the other."
)
_REGION_NOTE = (
    "The ECE of the right pixels is the mean of 1 − their confidence, and that of the wrong ones "
    "is their mean confidence. Neither is 0 for a calibrated network, and softening trades one for "
    "the other."
)
_DETECTOR_NOTE = (
    "Precision is the share of flagged pixels that are wrong, and recall the share of wrong pixels "
    "that are flagged. Flagging at random would have the precision of the last column."
)
_SWEEP_NOTE = (
    "Each setting has one network, so verdicts are about these networks. Networks of every crop "
    "size take the same number of steps."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SegmentPage(Page):
    """Can the confidence of a network's pixels be trusted, and which calibrator repairs it?

    Attributes:
        splits: `test`, and then the shifted domains.
        sweeps: For each thing that is varied, the model at each of its settings.
        extra: The scores that the user added.
        compared: The scores that `differences.csv` lists.
    """

    difference_columns = ("model", "split", "calibrator", "baseline", "baseline_calibrator")
    splits: Sequence[str]
    sweeps: Mapping[str, Mapping[str, str]]
    class_names: Sequence[str]
    synthetic: bool
    pictures: Sequence[ScenePicture]
    extra: Sequence[str]
    compared: Sequence[str]

    def answer(self) -> list[str]:
        return findings.answer(self.results, self.splits)

    def figure(self) -> Figure | None:
        columns = [Column(NLL, Cell(split), {"split": split}) for split in self._with_verdicts[:2]]
        if len(self._rows) < 2 or not columns:
            return figures.reliability(self.results, self.splits[:1], "overview")
        return forest(self.results, self._rows, columns)

    def table(self) -> Table:
        splits = self.splits[:2]
        metrics = [NLL, ECE, *self.extra, MIOU, "pooled_accuracy", BRIER]
        columns = [
            Column(metric, self._heading(metric, split), {"split": split})
            for split in splits
            for metric in metrics[: _MOST_SCORES // len(splits)]
        ]
        return tables.headline(self.results, self._rows, columns, "Calibrator")

    def legend(self) -> str:
        text = (
            "Calibrators are fitted on the validation images. ECE is the mean of each image's own."
        )
        may_be_frames = self._units["test"].noun == "images" and not self.synthetic
        return sentences(text, _FRAMES_NOTE) if may_be_frames else text

    def notes(self) -> list[str]:
        return [
            findings.too_few(self._units),
            *(findings.trade_offs(self.results, split) for split in self.splits),
            tables.unfitted(self.results, self.results.models[:1]),
            _SYNTHETIC_NOTE if self.synthetic else "",
        ]

    def resampled(self, units: Units) -> str:
        own = {split: self._units[split] for split in self._with_verdicts}
        parts = [f"the {each.count:,} {each.noun} in {split}" for split, each in own.items()]
        return listing(parts) if parts else ""

    def names(self) -> list[str]:
        return [*self.class_names, *self.splits, *(each.name for each in self.pictures)]

    def paper(self) -> Paper:
        blocks = {split: {"split": split} for split in self.splits}
        return Paper(self._rows, (MIOU, ECE, NLL), blocks)

    def differences(self) -> list[Pair]:
        """A sweep's networks are listed too, though they are not among the calibrators' family."""
        main, *others = self.results.models
        listed, raw = {row.model for row in self._rows}, {"calibrator": "none"}
        swept = [
            Pair(name, main, metric, {"split": split, **raw}, raw)
            for split in self.splits
            for name in others
            if name not in listed
            for metric in self.compared
        ]
        return [*self.results.comparisons, *swept]

    def sections(self) -> Sections:
        scores = (MIOU, "pooled_accuracy", ECE, _POOLED_ECE, NLL, BRIER, *self.extra)
        return {
            "Is the difference real?": self._differences(),
            "Scores with their intervals": [*self._by_split(self._rows, scores), self._meanings()],
            "Scenes": [scenes(self.pictures, self.class_names)],
            "The detector of wrong pixels": self._detector(),
            "Where the error lies": [
                figures.reliability(self.results, self.splits),
                *self._by_split(self._rows, _REGIONS),
                _REGION_NOTE,
                *map(self._classes, self.splits),
            ],
            "Capacity, crop size and multi-scale testing": self._sweeps() if self.sweeps else [],
        }

    @property
    def _rows(self) -> list[Row]:
        return list(rows_of(self.results).values())

    @property
    def _units(self) -> dict[str, Units]:
        return units_of(self.results, self.splits)

    @property
    def _with_verdicts(self) -> list[str]:
        """The splits that have enough images, or groups, for an interval."""
        return [split for split, units in self._units.items() if units.are_enough]

    def _heading(self, metric: str, split: str) -> Cell:
        title = heading(metric_of(self.results, metric))
        return Cell("ECE" if metric == ECE else title.text, f"{split} {title.detail}")

    def _meanings(self) -> str:
        names = rows_of(self.results)
        meanings = [text for name, text in _MEANINGS.items() if name in names]
        if any(name.endswith("_shrunk") for name in names):
            meanings.append(_SHRUNK_NOTE)
        return sentences(_SCORES_NOTE, *meanings)

    def _differences(self) -> list[Block]:
        rows, blocks = rows_of(self.results), []
        if len(rows) > 1:
            gaps = [row.minus(rows["none"]) for name, row in rows.items() if name != "none"]
            columns = [Column(metric, at={"split": "test"}) for metric in (ECE, NLL, BRIER)]
            caption = "Each calibrator − the uncalibrated network, on the test split."
            blocks.append(forest(self.results, gaps, columns, "gains", caption))
            blocks += self._by_split(gaps, (ECE, NLL, BRIER, *self.extra), "Calibrator − none")
        others = [row for name, row in rows.items() if name not in ("none", "temperature")]
        if others and "temperature" in rows:
            gaps = [row.minus(rows["temperature"]) for row in others]
            blocks += self._by_split(
                gaps, (ECE, NLL, BRIER, *self.extra), "Calibrator − temperature"
            )
        return blocks

    def _by_split(
        self, rows: Sequence[Row], columns: Sequence[Column | str], corner: str = "Calibrator"
    ) -> list[Table]:
        return [
            table(
                self.results,
                rows,
                (as_column(column)._replace(at={"split": split}) for column in columns),
                Cell(corner, f"on {split}"),
            )
            for split in self.splits
        ]

    def _detector(self) -> list[Block]:
        results = self.results
        rows = [row for name, row in rows_of(results).items() if name.startswith("selective")]
        if not rows:
            return []

        def error(accuracy: Estimate, _: Row) -> Cell:
            return number_cell(metric_of(results, "pooled_accuracy"), 1 - accuracy)

        splits = [Row(Cell(x), rows[0].model, {**rows[0].at, "split": x}) for x in self.splits]
        titles = {"precision": "Precision", "recall": "Recall", "flagged_share": "Flagged"}
        shares = [Column(f"detector_{name}", Cell(title, "%")) for name, title in titles.items()]
        shares.append(Column("pooled_accuracy", Cell("Wrong", "%"), show=error))
        kinds = {"flagged": "Flagged pixels", "unflagged": "The rest"}
        temperatures = [
            formatted(f"{kind}_temperature", title, "{:.3g}") for kind, title in kinds.items()
        ]
        return [
            table(results, splits, shares, "Split"),
            _DETECTOR_NOTE,
            table(results, rows, temperatures, "Temperature"),
        ]

    def _classes(self, split: str) -> Table:
        main = self.results.models[0]
        rows = [Row(Cell(name), main, {"split": split, "class": name}) for name in self.class_names]
        columns = [Column("pooled_class_iou", Cell("IoU", "%"))]
        columns += [
            Column("pooled_class_ece", Cell(x.title.text, "ECE %"), {**x.at, "model": x.model})
            for x in self._rows
        ]
        return table(self.results, rows, columns, "Class", f"By predicted class, on {split}")

    def _sweeps(self) -> list[Block]:
        results, main = self.results, rows_of(self.results)["none"]
        scores = [
            Column(metric, self._heading(metric, split), {"split": split})
            for split in self.splits
            for metric in (MIOU, ECE)
        ]
        blocks: list[Block] = [figures.sweeps(results, self.sweeps, self.splits)]
        for factor, models in self.sweeps.items():
            rows = [Row(Cell(setting), name, main.at) for setting, name in models.items()]
            usual = next((row.title.text for row in rows if row.model == main.model), main.model)
            gaps = [
                Row(Cell(f"{row.title.text} − {usual}"), row.model, row.at, main)
                for row in rows
                if row.model != main.model
            ]
            columns = list(scores)
            if factor == "capacity":
                columns.append(formatted("parameters", "Parameters", "{:,.0f}"))
            blocks.append(table(results, rows + gaps, columns, figures.FACTORS[factor]))
        return [*blocks, _SWEEP_NOTE]
