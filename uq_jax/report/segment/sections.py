"""The page of `segment`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from uq_jax.data.scenes import SceneSet
from uq_jax.evaluation.assessment import FLOOR
from uq_jax.metrics.binning import Bins
from uq_jax.report.page import Block, Cell, Table, write_page
from uq_jax.report.segment import figures, findings
from uq_jax.report.segment.findings import ECE, NLL, Entry, Outcome, cell_of
from uq_jax.report.segment.pictures import Picture, scenes
from uq_jax.report.wording import with_verdict

_HEADINGS = {
    "pooled_miou": Cell("mIoU", "% ↑"),
    "pooled_accuracy": Cell("Accuracy", "% ↑"),
    ECE: Cell("ECE", "per image % ↓"),
    "pooled_ece": Cell("ECE", "pooled % ↓"),
    NLL: Cell("NLL", "↓"),
    "pooled_brier": Cell("Brier", "↓"),
}
_REGIONS = {
    f"pooled_{region}_ece": Cell(region.capitalize(), "ECE %")
    for region in ("right", "wrong", "boundary", "interior")
}
_SYNTHETIC_NOTE = (
    "These scenes are synthetic: garments of Fashion-MNIST on a mottled ground, and in gloom the "
    "test scenes dimmed. They show what the study does, and say nothing of real photographs."
)
_TABLE_NOTE = (
    "Every calibrator was fitted on the validation images alone. ECE per image is the mean of each "
    "image's own, as the papers give it. All else pools the pixels, which lets opposite errors "
    "cancel in ECE. Small figures are 95% bootstrap intervals over images, with the network and "
    "the fits taken as given; a pooled ECE's shows its spread, and is no confidence interval. "
    "Frames of one video are not independent, and their intervals are too narrow. A true "
    f"class of probability 0 is scored at {FLOOR:g}."
)
_MEANINGS = {
    "meta_cal": "meta_cal makes the pixels of high entropy all but uniform.",
    "selective": "selective tunes both of its temperatures by NLL.",
    "selective_ece": "selective_ece tunes the flagged pixels' temperature by pooled ECE, and "
    "leaves the rest alone.",
    "selective_flat": "selective_flat makes the flagged pixels all but uniform.",
}
_REGION_NOTE = (
    "The ECE of the right pixels is their mean doubt, and that of the wrong ones their mean "
    "confidence. Neither is 0 for a calibrated network, and softening trades one for the other."
)
_DETECTOR_NOTE = (
    "Precision is the share of flagged pixels that are wrong, and recall the share of wrong pixels "
    "that are flagged. Flagging at random would have the precision of the last column."
)
_SWEEP_NOTE = (
    "Each setting has one network, so the intervals leave out the luck of training. Changes are "
    "paired, less the main setting. Networks of every crop size take the same number of steps."
)


def write_report(
    workdir: Path,
    outcome: Outcome,
    data: SceneSet,
    bins: Mapping[str, Mapping[str, Bins]],
    pictures: Sequence[Picture],
    about: Mapping[str, str],
) -> str:
    """Writes the page and its figures, and returns its tables and findings for the terminal."""
    finding = "The scenes are synthetic. " * data.synthetic + findings.headline(outcome)
    tables = {split: _scores(outcome, split, _HEADINGS) for split in outcome.splits}
    warnings = {split: findings.trade_offs(outcome, split) for split in outcome.splits}
    meanings = " ".join(text for name, text in _MEANINGS.items() if name in outcome.entries)
    sections: dict[str, list[Block]] = {}
    for split, table in tables.items():
        heading = (
            "Calibrators in domain" if split == "test" else f"Calibrators under shift: {split}"
        )
        notes = [_SYNTHETIC_NOTE * data.synthetic, _TABLE_NOTE, meanings] * (split == "test")
        sections[heading] = [table, *filter(None, [warnings[split], *notes])]
    sections |= {
        "Is the difference real?": _differences(outcome),
        "Scenes": [scenes(pictures, data.class_names)],
        "The detector of wrong pixels": _detector(outcome),
        "Where the error lies": [
            figures.reliability(bins),
            *(_scores(outcome, split, _REGIONS) for split in outcome.splits),
            _REGION_NOTE,
            *(_classes(outcome, split, data.class_names) for split in outcome.splits),
        ],
        "Capacity, crop size and multi-scale testing": _sweeps(outcome),
    }
    write_page(workdir, f"Calibration of pixels on {data.name}", finding, sections, about)
    texts = [table.as_text() for table in tables.values()]
    return "\n\n".join(filter(None, [*texts, finding, *warnings.values()]))


def _scores(outcome: Outcome, split: str, headings: Mapping[str, Cell]) -> Table:
    rows = [
        [Cell(name), *(cell_of(metric, outcome.score(entry, split, metric)) for metric in headings)]
        for name, entry in outcome.entries.items()
    ]
    return Table([Cell("Calibrator", f"on {split}"), *headings.values()], rows)


def _differences(outcome: Outcome) -> list[Block]:
    if len(outcome.entries) < 2:
        return []
    blocks: list[Block] = [figures.changes(outcome)]
    metrics = ECE, NLL, "pooled_brier"
    entries = {n: e for n, e in outcome.entries.items() if n not in ("none", "temperature")}
    if not entries or "temperature" not in outcome.entries:
        return blocks

    def cell(entry: Entry, split: str, metric: str) -> Cell:
        change = cell_of(metric, outcome.gap(entry, split, metric, "temperature"), "+")
        return with_verdict(change, -outcome.direction(entry, split, metric, "temperature"))

    for split in outcome.splits:
        rows = [[Cell(n), *(cell(e, split, m) for m in metrics)] for n, e in entries.items()]
        header = [Cell("Less temperature", f"on {split}"), *map(_HEADINGS.__getitem__, metrics)]
        blocks.append(Table(header, rows))
    return [*blocks, "The intervals are not widened for the number of comparisons."]


def _detector(outcome: Outcome) -> list[Block]:
    entries = {n: e for n, e in outcome.entries.items() if n.startswith("selective")}
    if not entries:
        return []
    entry, rows = next(iter(entries.values())), []
    for split in outcome.splits:
        names = "detector_precision", "detector_recall", "detector_flagged_share"
        right, lower, upper = outcome.score(entry, split, "pooled_accuracy")
        shares = [
            *(outcome.score(entry, split, x) for x in names),
            (1 - right, 1 - upper, 1 - lower),
        ]
        rows.append([Cell(split), *(cell_of("share", share) for share in shares)])
    header = [Cell(text, "%") for text in ("Precision", "Recall", "Flagged", "Wrong")]
    temperatures = [
        [
            Cell(name),
            *(
                Cell(f"{outcome.score(one, 'test', f'{kind}_temperature')[0]:.3g}")
                for kind in ("flagged", "unflagged")
            ),
        ]
        for name, one in entries.items()
    ]
    of_pixels = [Cell("Temperature"), Cell("Flagged pixels"), Cell("The rest")]
    return [Table([Cell("Split"), *header], rows), _DETECTOR_NOTE, Table(of_pixels, temperatures)]


def _classes(outcome: Outcome, split: str, class_names: Sequence[str]) -> Table:
    columns = [(outcome.entries["none"], "pooled_class_iou")]
    columns += [(entry, "pooled_class_ece") for entry in outcome.entries.values()]
    rows = [
        [Cell(name), *(cell_of(x, outcome.score(entry, split, x, name)) for entry, x in columns)]
        for name in class_names
    ]
    header = [Cell("Class"), Cell("IoU", "%"), *(Cell(name, "ECE %") for name in outcome.entries)]
    return Table(header, rows, folded=f"By predicted class, on {split}")


def _sweeps(outcome: Outcome) -> list[Block]:
    metrics = "pooled_miou", ECE

    def row(factor: str, setting: str, entry: Entry) -> list[Cell]:
        size = f"{outcome.score(entry, 'test', 'parameters')[0]:,.0f} parameters"
        cells = [Cell(setting, size if factor == "capacity" else "")]
        for split in outcome.splits:
            for metric in metrics:
                cells.append(cell_of(metric, outcome.score(entry, split, metric)))
                cells.append(cell_of(metric, outcome.gap(entry, split, metric), "+"))
        return cells

    header = [
        Cell(text, f"{split}{unit}")
        for split in outcome.splits
        for metric in metrics
        for text, unit in [
            (_HEADINGS[metric].text + " per image" * (metric == ECE), " %"),
            ("Change", ""),
        ]
    ]
    tables = [
        Table(
            [Cell(figures.FACTORS[factor]), *header],
            [row(factor, setting, Entry(name)) for setting, name in models.items()],
        )
        for factor, models in outcome.sweeps.items()
    ]
    return [figures.sweeps(outcome), *tables, _SWEEP_NOTE] if tables else []
