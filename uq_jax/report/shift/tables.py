"""The tables of the shift study."""

from collections.abc import Sequence

import numpy as np

from uq_jax.evaluation.resamples import bounded
from uq_jax.evaluation.strangers import DETECTORS
from uq_jax.report.page import Cell, Table
from uq_jax.report.shift.outcome import Outcome
from uq_jax.report.wording import HEADINGS, dee_cell, number, number_cell, with_verdict

_SCALED_ECE = Cell("ECE", "scaled % ↓")
_HEADINGS = HEADINGS | {"calibrated_ece": _SCALED_ECE, "calibrated_nll": Cell("NLL", "scaled ↓")}


def main_table(outcome: Outcome) -> Table:
    columns = [(0, metric) for metric in ("accuracy", "cll", "ece", "calibrated_ece")]
    if last := max(outcome.ends):
        columns += [(last, metric) for metric in ("accuracy", "cll", "calibrated_ece")]

    def row(name: str) -> list[Cell]:
        model = outcome.models[name]
        count = "?" if np.isnan(model.parameters) else f"{model.parameters:,.0f}"
        temperature, *bounds = (f"{part:.2f}" for part in bounded(model.fit["temperature"]))
        return [
            Cell(name),
            Cell(count if model.size == 1 else f"{model.size} × {count}"),
            Cell(temperature, " to ".join(bounds)),
            *(number_cell(m, outcome.interval(name, m, level)) for level, m in columns),
        ]

    header = [Cell("Model"), Cell("Parameters"), Cell("T")]
    header += [_heading(outcome, *column) for column in columns]
    ranked = sorted(outcome.models, key=lambda name: -outcome.estimate(name, "cll")[0, 0])
    return Table(header, list(map(row, ranked)))


def difference_table(outcome: Outcome, pairs: Sequence[tuple[str, str]]) -> Table:
    columns = [
        (level, m) for level in outcome.ends for m in ("accuracy", "cll", "ece", "calibrated_ece")
    ]

    def cell(pair: tuple[str, str], level: int, metric: str) -> Cell:
        change = number_cell(metric, outcome.difference(*pair, metric, level), "+")
        verdict = outcome.verdict(*pair, metric, level)
        return change if metric.endswith("ece") else with_verdict(change, verdict)

    rows = [
        [Cell(pair[0], f"less {pair[1]}"), *(cell(pair, *column) for column in columns)]
        for pair in pairs
    ]
    return Table([Cell("Network"), *(_heading(outcome, *column) for column in columns)], rows)


def severity_table(outcome: Outcome, metric: str, names: Sequence[str], folded: bool) -> Table:
    def cell(name: str, level: int) -> Cell:
        if metric == "dee":
            limit = outcome.models[str(outcome.reference)].size
            return dee_cell(np.array(outcome.dee(name, level))[:, -1], limit)
        return number_cell(metric, outcome.interval(name, metric, level))

    title, levels = _HEADINGS[metric], range(len(outcome.severities))
    header = [title, *(Cell(f"Severity {severity}") for severity in outcome.severities)]
    rows = [[Cell(name), *(cell(name, level) for level in levels)] for name in names]
    return Table(header, rows, f"{title.text}, {title.detail}, at each severity" * folded)


def noise_table(outcome: Outcome) -> Table:
    """What ECE and a model's lead have to be set against, on the clean examples."""
    spreads = ("accuracy", "cll", "ece", "calibrated_ece")

    def row(name: str) -> list[Cell]:
        model = outcome.models[name]
        floors = (outcome.interval(name, f"{p}ece_noise_floor", 0) for p in ("", "calibrated_"))
        runs = len(model.runs["cll"][0])
        deviations = (model.runs[m][0].std(ddof=1) if runs > 1 else np.nan for m in spreads)
        return [
            Cell(name),
            *(number_cell("ece", floor) for floor in floors),
            Cell(str(runs)),
            *map(Cell, map(number, spreads, deviations)),
        ]

    header = [Cell("Model"), *(Cell("ECE's noise floor", f"{s} %") for s in ("raw", "scaled"))]
    header += [Cell("Runs"), *(Cell(_HEADINGS[m].text, _deviation(m)) for m in spreads)]
    folded = "Noise floors, and standard deviations over training runs"
    return Table(header, list(map(row, outcome.models)), folded)


def detection_table(outcome: Outcome, stranger: int) -> Table:
    rows = []
    for name, model in outcome.models.items():
        for size, aurocs in zip(model.ood["sizes"], model.ood["ood_auroc"][stranger], strict=True):
            cells = [number_cell("accuracy", bounded(auroc)) for auroc in aurocs]
            label = Cell(name, f"its {size} runs as an ensemble" * int(size != model.size))
            rows.append([label, *(cells if size > 1 else [*cells[:-1], Cell("–")])])
    header = [Cell(name.replace("_", " ").capitalize(), "AUROC % ↑") for name in DETECTORS]
    return Table([Cell("Model", f"against {outcome.strangers[stranger]}"), *header], rows)


def _heading(outcome: Outcome, level: int, metric: str) -> Cell:
    text, detail = _HEADINGS[metric]
    return Cell(f"{text} at {outcome.severities[level]}" if level else text, detail)


def _deviation(metric: str) -> str:
    return f"deviation, {_HEADINGS[metric].detail}".rstrip(" ↑↓,")
