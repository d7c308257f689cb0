"""The page of `segment`."""

import dataclasses
from collections.abc import Mapping, Sequence

from uq_jax.evaluation.half_widths import Units
from uq_jax.evaluation.plan import FLOOR
from uq_jax.report.page import Block, Page, Paper, Sections
from uq_jax.report.tables import Column, Row, Table, formatted, table
from uq_jax.report.wording import Cell, listing, number_cell, sentences
from uq_jax.studies.segment.page import figures, findings
from uq_jax.studies.segment.page.findings import BRIER, ECE, MIOU, NLL, rows_of, splits_of, units_of
from uq_jax.studies.segment.page.pictures import Picture, scenes

_SCORES = (
    MIOU,
    "pooled_accuracy",
    ECE,
    Column("pooled_ece", Cell("ECE", "pooled % ↓")),
    NLL,
    BRIER,
)
_REGIONS = [
    Column(f"pooled_{region}_ece", Cell(region.capitalize(), "ECE %"))
    for region in ("right", "wrong", "boundary", "interior")
]
_SYNTHETIC_NOTE = (
    "These scenes are synthetic: garments of Fashion-MNIST on a mottled ground, and in gloom the "
    "test scenes dimmed. They show what the study does, and say nothing of real photographs."
)
_TABLE_NOTE = (
    "Every calibrator was fitted on the validation images alone, and is taken as given. ECE per "
    "image is the mean of each image's own, as the papers give it. All else pools the pixels, "
    "which lets opposite errors cancel in ECE: its bounds are its spread, and no confidence "
    f"interval. A true class of probability 0 is scored at {FLOOR:g}."
)
_FRAMES_NOTE = "Frames of one video are not independent: if these are such, give --groups."
_MEANINGS = {
    "meta_cal": "Meta-Cal makes the pixels of high entropy all but uniform.",
    "selective": "Plain selective scaling tunes both of its temperatures by NLL.",
    "selective_ece": "By ECE, it tunes only the flagged pixels' temperature, by pooled ECE.",
    "selective_flat": "Flat, it makes the flagged pixels all but uniform.",
}
_SHRUNK_NOTE = (
    "A shrunk calibrator is pulled toward one temperature, as far as is best for each half of the "
    "validation images under a fit to the other."
)
_REGION_NOTE = (
    "The ECE of the right pixels is their mean doubt, and that of the wrong ones their mean "
    "confidence. Neither is 0 for a calibrated network, and softening trades one for the other."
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
    """`sweeps` has, for each thing that is varied, the model at each of its settings."""

    difference_columns = ("model", "split", "calibrator", "baseline", "baseline_calibrator")
    sweeps: Mapping[str, Mapping[str, str]]
    class_names: Sequence[str]
    synthetic: bool
    pictures: Sequence[Picture]

    def answer(self) -> list[str]:
        return [self._finding()]

    def _finding(self) -> str:
        return "The scenes are synthetic. " * self.synthetic + findings.headline(self.results)

    def notes(self) -> list[str]:
        trades = (findings.trade_offs(self.results, split) for split in splits_of(self.results))
        return [*trades, _SYNTHETIC_NOTE * self.synthetic]

    def legend(self) -> str:
        meanings = (text for name, text in _MEANINGS.items() if name in rows_of(self.results))
        may_be_frames = units_of(self.results)["test"].noun == "images" and not self.synthetic
        shrinks = any(name.endswith("_shrunk") for name in rows_of(self.results))
        return sentences(
            _FRAMES_NOTE * may_be_frames, _TABLE_NOTE, *meanings, _SHRUNK_NOTE * shrinks
        )

    def resampled(self, units: Units) -> str:
        enough = {split: own for split, own in units_of(self.results).items() if own.are_enough}
        parts = [f"the {own.count:,} {own.noun} in {split}" for split, own in enough.items()]
        return listing(parts) if parts else ""

    def names(self) -> list[str]:
        return [*self.class_names, *splits_of(self.results), *(each.name for each in self.pictures)]

    def paper(self) -> Paper:
        blocks = {split: {"split": split} for split in splits_of(self.results)}
        return Paper(list(rows_of(self.results).values()), (MIOU, ECE, NLL), blocks)

    def table(self) -> Table:
        return self._tables()[0]

    def _tables(self) -> list[Table]:
        return self._by_split(self.paper().rows, _SCORES)

    def sections(self) -> Sections:
        results, rows = self.results, rows_of(self.results)
        others = [row for name, row in rows.items() if name not in ("none", "temperature")]
        differences: list[Block] = [figures.changes(results)] if len(rows) > 1 else []
        if others and "temperature" in rows:
            gaps = [row.minus(rows["temperature"]) for row in others]
            differences += self._by_split(gaps, (ECE, NLL, BRIER), "Calibrator − temperature")
        return {
            "Other domains": self._tables()[1:],
            "Is the difference real?": differences,
            "Scenes": [scenes(self.pictures, self.class_names)],
            "The detector of wrong pixels": self._detector(),
            "Where the error lies": [
                figures.reliability(results),
                *self._by_split(list(rows.values()), _REGIONS),
                _REGION_NOTE,
                *map(self._classes, splits_of(results)),
            ],
            "Capacity, crop size and multi-scale testing": self._sweeps() if self.sweeps else [],
        }

    def _by_split(
        self, rows: Sequence[Row], columns: Sequence[Column | str], corner: str = "Calibrator"
    ) -> list[Table]:
        full = [Column(each) if isinstance(each, str) else each for each in columns]
        return [
            table(
                self.results,
                rows,
                (c._replace(at={"split": split}) for c in full),
                Cell(corner, f"on {split}"),
            )
            for split in splits_of(self.results)
        ]

    def _detector(self) -> list[Block]:
        results = self.results
        rows = [row for name, row in rows_of(results).items() if name.startswith("selective")]
        if not rows:
            return []
        splits = [
            Row(Cell(x), rows[0].model, {**rows[0].at, "split": x}) for x in splits_of(results)
        ]
        titles = {"precision": "Precision", "recall": "Recall", "flagged_share": "Flagged"}
        shares = [Column(f"detector_{name}", Cell(title, "%")) for name, title in titles.items()]
        share = findings.metric_of(MIOU)
        shares.append(
            Column(
                "pooled_accuracy", Cell("Wrong", "%"), show=lambda x, _: number_cell(share, 1 - x)
            )
        )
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
        results, main = self.results, self.results.models[0]
        rows = [Row(Cell(name), main, {"split": split, "class": name}) for name in self.class_names]
        columns = [Column("pooled_class_iou", Cell("IoU", "%"))]
        columns += [
            Column(
                "pooled_class_ece", Cell(row.title.text, "ECE %"), {**row.at, "model": row.model}
            )
            for row in rows_of(results).values()
        ]
        return table(results, rows, columns, "Class", f"By predicted class, on {split}")

    def _sweeps(self) -> list[Block]:
        results, main = self.results, rows_of(self.results)["none"]
        columns = [
            Column(metric, Cell(findings.metric_of(metric).label, f"{split} %"), {"split": split})
            for split in splits_of(results)
            for metric in (MIOU, ECE)
        ]
        blocks: list[Block] = [figures.sweeps(results, self.sweeps)]
        for factor, models in self.sweeps.items():
            rows = [Row(Cell(setting), name, main.at) for setting, name in models.items()]
            usual = next((row.title.text for row in rows if row.model == main.model), main.model)
            gaps = [
                Row(Cell(f"{r.title.text} − {usual}"), r.model, r.at, main)
                for r in rows
                if r.model != main.model
            ]
            size = [formatted("parameters", "Parameters", "{:,.0f}")] * (factor == "capacity")
            blocks.append(table(results, rows + gaps, columns + size, figures.FACTORS[factor]))
        return [*blocks, _SWEEP_NOTE]
