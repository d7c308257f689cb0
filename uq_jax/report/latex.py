"""The one table for a paper."""

import math
from collections.abc import Mapping, Sequence

from uq_jax.errors import InputError
from uq_jax.evaluation import results as core
from uq_jax.evaluation.estimate import Estimate, is_spread
from uq_jax.evaluation.metric import Metric
from uq_jax.evaluation.metric_info import MetricInfo
from uq_jax.evaluation.results import DEES, Place, ScoreTable
from uq_jax.metrics.inputs import check_choice
from uq_jax.report.page import Page
from uq_jax.report.tables import Row, shown_as
from uq_jax.report.wording import heading, number, number_cell

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "≤": r"$\leq$", "−": "$-$", "–": "--", "[": "{[}", "*": "{*}"}
    | {"↑": r"$\uparrow$", "↓": r"$\downarrow$", "|": r"\textbar{}", "\n": " "}
    | {"γ": r"$\gamma$"}
)
_LEGENDS = {
    "interval": "Brackets are 95% intervals. Binned errors have none, and are not ranked.",
    "std": "Means and standard deviations over training runs.",
    "none": "",
}


def latex_table(
    page: Page,
    metrics: Sequence[str | Metric] | None = None,
    digits: int | Mapping[str, int] | None = None,
    spread: str | None = None,
) -> str:
    results, (rows, usual, blocks) = page.results, page.paper()
    if isinstance(metrics, str | Metric):
        metrics = [metrics]
    names = [m if isinstance(m, str) else m.name for m in (usual if metrics is None else metrics)]
    scores = {
        (title, name): [core.find(results, row.model, name, **row.at, **at) for row in rows]
        for title, at in blocks.items()
        for name in names
    }
    absent = [name for name in names if not any(any(scores[title, name]) for title in blocks)]
    if metrics is not None and absent:
        results.get(rows[0].model, absent[0])  # It names the scores that there are.
    names = [name for name in names if name not in absent]
    are_seeds = all(
        score and score.num_runs and core.sizes_of(results, row.model) == (1,)
        for row, score in zip(rows, next(iter(scores.values())), strict=True)
    )
    spread = spread or ("std" if are_seeds else "interval")
    check_choice("spread", spread, _LEGENDS)

    columns = [["Model", *(row.title.text.translate(_ESCAPES) for row in rows)]]
    for title, at in blocks.items():
        for name in names:
            metric, own = shown_as(results, name), scores[title, name]
            places, bold = _digits(metric, digits), _unbeaten(results, rows, own, name, at)
            cells = (_cell(metric, x, b, places, spread) for x, b in zip(own, bold, strict=True))
            text, detail = heading(metric)
            columns.append([f"{text} {detail}".strip().translate(_ESCAPES), *cells])
    header, *body = (" & ".join(line) + r" \\" for line in zip(*columns, strict=True))
    spans = (rf" & \multicolumn{{{len(names)}}}{{c}}{{{t.translate(_ESCAPES)}}}" for t in blocks)
    return "\n".join(
        [
            f"% Bold: the best, and those that cannot be told from it. {_LEGENDS[spread]}".strip(),
            rf"\begin{{tabular}}{{l{'r' * (len(columns) - 1)}}}",
            r"\toprule",
            *["".join(spans) + r" \\"] * any(blocks),
            *(header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""),
        ]
    )


def _digits(metric: MetricInfo, digits: int | Mapping[str, int] | None) -> int:
    chosen = digits.get(metric.name) if isinstance(digits, Mapping) else digits
    if chosen is not None and chosen not in range(13):
        raise InputError(f"digits={chosen} cannot be used. Give a whole number from 0 to 12.")
    return chosen if chosen is not None else 2 if metric.percent or metric.name in DEES else 3


def _unbeaten(
    results: ScoreTable,
    rows: Sequence[Row],
    scores: Sequence[Estimate | None],
    name: str,
    at: Place,
) -> list[bool]:
    metric = core.metric_of(results, name)
    way = 1 if metric.higher_is_better else -1
    values = {i: way * float(s) for i, s in enumerate(scores) if s and not math.isnan(s.lower)}
    if len(values) < 2 or not metric.ranks or name in DEES:
        return [False] * len(rows)
    best = rows[max(values, key=values.__getitem__)]

    def is_worse(row: Row) -> bool:
        model, baseline, _, own, against = row.pair(best, name, at)
        return (
            results.verdict(model, baseline, name, None, against=against, simultaneous=True, **own)
            == "worse"
        )

    return [i in values and (row is best or not is_worse(row)) for i, row in enumerate(rows)]


def _cell(metric: MetricInfo, score: Estimate | None, bold: bool, digits: int, spread: str) -> str:
    if score is None:
        return "--"
    text, bounds = (part.translate(_ESCAPES) for part in number_cell(metric, score, "", digits))
    if bold:
        text = rf"\textbf{{\boldmath {text}}}" if "$" in text else rf"\textbf{{{text}}}"
    if spread == "std" and not math.isnan(score.std):
        return rf"{text} {{\scriptsize $\pm$ {number(metric, score.std, '', digits)}}}"
    if spread == "interval" and bounds and not is_spread(score):
        return rf"{text} {{\scriptsize [{bounds.replace(' to ', ', ')}]}}"
    return text
