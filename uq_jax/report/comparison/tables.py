"""The tables of a comparison."""

from collections.abc import Mapping

from uq_jax.evaluation.comparison import VERDICT_METRICS, Comparison
from uq_jax.report.page import Cell, Table
from uq_jax.report.tables import Column, Scores, running_cost, score_column, table_of, training_cost
from uq_jax.report.wording import HEADINGS, dee_cell, number, number_cell, with_verdict


def main_table(scores: Mapping[str, Scores], comparison: Comparison) -> Table:
    columns: list[Column] = [(Cell("Size"), lambda scores: Cell(str(scores["size"])))]
    columns += map(score_column, ("accuracy", "cll"))
    if comparison.reference is not None:
        size = comparison.models[comparison.reference].size
        columns.append((HEADINGS["dee"], lambda scores: dee_cell(scores["dee"], size)))
    columns += [score_column("au_arc"), score_column("nll", bounds=False)]
    columns.append((HEADINGS["calibrated_nll"], lambda s: Cell(number("nll", -s["cll"][0]))))
    pairs = ("brier", "calibrated_brier", "ece", "calibrated_ece")
    columns += [score_column(metric, bounds=False) for metric in pairs]
    if any("train_seconds" in model for model in scores.values()):
        columns += [(Cell("Train"), training_cost), (Cell("Run", "test set"), running_cost)]
    return table_of(scores, comparison.ranked(), columns)


def difference_table(comparison: Comparison) -> Table:
    best, *others = comparison.ranked()

    def cell(name: str, metric: str) -> Cell:
        change = number_cell(metric, comparison.difference(name, best, metric), "+")
        return with_verdict(change, comparison.verdict(name, best, metric))

    header = [Cell("Model", f"less {best}"), *(HEADINGS[metric] for metric in VERDICT_METRICS)]
    rows = [[Cell(name), *(cell(name, metric) for metric in VERDICT_METRICS)] for name in others]
    return Table(header, rows)


def calibration_table(scores: Mapping[str, Scores]) -> Table:
    def worst_bin(scores: Scores) -> Cell:
        return Cell(number("mce", scores["mce"][0]), f"bin of {scores['mce_bin_count'][0]:,.0f}")

    def tiny(metric: str, heading: Cell) -> Column:
        return heading, lambda scores: Cell(f"{scores[metric][0]:.2e}".replace("-", "−"))

    columns = [
        score_column("ece", Cell("ECE", "raw %, spread")),
        score_column("ece_noise_floor", Cell("Noise floor", "raw %")),
        score_column("calibrated_ece", Cell("ECE", "calibrated %, spread")),
        score_column("calibrated_ece_noise_floor", Cell("Noise floor", "calibrated %")),
        (Cell("Temperature"), lambda scores: Cell(f"{scores['temperature'][0]:.3f}")),
        (Cell("MCE", "raw %"), worst_bin),
        tiny("squared_calibration_error", Cell("Squared error", "raw, debiased")),
        *(tiny(metric, Cell(metric.upper(), "raw")) for metric in ("sce", "ace", "tace")),
    ]
    return table_of(scores, scores, columns)


def uncertainty_table(scores: Mapping[str, Scores]) -> Table:
    headings = {
        "misclassification_auroc": Cell("AUROC", "of its own mistakes"),
        "misclassification_aupr": Cell("AUPR", "of its own mistakes"),
        "predictive_entropy": Cell("Entropy", "predictive"),
        "expected_entropy": Cell("Entropy", "expected"),
        "mutual_information": Cell("Mutual information"),
        "disagreement": Cell("Disagreement", "of member pairs"),
    }
    return table_of(scores, scores, [score_column(*column) for column in headings.items()])
