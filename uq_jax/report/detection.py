"""The part of a page that says how well uncertainty detects out-of-distribution examples."""

from collections.abc import Sequence

from uq_jax.evaluation import results as core
from uq_jax.evaluation.ood import DETECTION_SCORES, DETECTORS
from uq_jax.evaluation.results import ScoreTable
from uq_jax.report.outcomes import describe_standings
from uq_jax.report.page import Block
from uq_jax.report.tables import Column, Row, row, score_of, table
from uq_jax.report.wording import Cell, heading, named, sentences

DETECTION = "Out-of-distribution detection"
OOD_AUROC = Column("ood_auroc", Cell("OOD AUROC", "entropy, % ↑"), {"detector": "entropy"})
_MEANINGS = (
    "AUROC is the chance that an OOD example is more uncertain than a test example, so 50% is "
    "chance. AUPR is the average precision of finding the OOD examples, and rises with their "
    "share. FPR at 95% TPR is the share of test examples that are flagged on catching 95% of the "
    "OOD ones. All use the raw predictions."
)


def detection_blocks(results: ScoreTable, rows: Sequence[Row], split: str) -> list[Block]:
    """AUROC by each detector, then its differences from the best model, and the other scores."""
    rows = [each for each in rows if score_of(results, each, "ood_auroc", {"split": split})]
    if not rows:
        return []
    findings, tables, differences = [], [], []
    for detector in DETECTORS:
        at, name = {"split": split, "detector": detector}, detector.replace("_", " ")
        having = [each for each in rows if score_of(results, each, "ood_auroc", at)]
        if len(having) < 2:
            continue
        standings = core.standings(results, "ood_auroc", having[0].model, **at)
        only = named(results, [each.model for each in having])
        which = f", which only {only} have" if len(having) < len(rows) else ""
        findings.append(f"In AUROC by {name}{which}, {describe_standings(results, standings)}.")
        baseline = row(results, standings.baseline.model)
        gaps = [each.minus(baseline) for each in having if each.model != baseline.model]
        columns = [Column(metric, at=at) for metric in DETECTION_SCORES]
        corner = Cell("Model", f"− {baseline.title.text}")
        differences.append(table(results, gaps, columns, corner, f"Differences, by {name}"))
    for metric in DETECTION_SCORES:
        title = heading(core.metric_of(results, metric))
        columns = [
            Column(metric, Cell(f"By {x.replace('_', ' ')}"), {"split": split, "detector": x})
            for x in DETECTORS
        ]
        tables.append(table(results, rows, columns, title, title.text if tables else ""))
    return [sentences(*findings), *tables, *differences, _note(results, rows)]


def _note(results: ScoreTable, rows: Sequence[Row]) -> str:
    notes = [_MEANINGS]
    if not all(score_of(results, x, "ood_auroc", {"detector": DETECTORS[-1]}) for x in rows):
        notes.append("An ordinary single network has no mutual information.")
    if once := [x.model for x in rows if results.get(x.model, "ood_auroc").conditional_on]:
        notes.append(f"These intervals take the networks of {named(results, once)} as given.")
    return sentences(*notes)
