"""The page of `calibrate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from uq_jax.calibrators import Calibrator
from uq_jax.evaluation.assessment import FLOOR
from uq_jax.metrics import Bins
from uq_jax.plots.style import COLOURS
from uq_jax.report.drawings import reliability
from uq_jax.report.page import Block, Cell, Table, write_page
from uq_jax.report.tables import Column, Scores, at_full_size, score_column, table_of
from uq_jax.report.wording import counted, in_words, listing, number, number_cell

_TABLE_NOTE = (
    "Ranked by NLL, each on examples that it was not fitted on. Small figures are 95% paired "
    "bootstrap intervals, which take the fitted calibrators as given. ECE is biased and ranks "
    "nothing; its noise floor is what a perfectly calibrated model would get."
)


def write_report(
    workdir: Path,
    results: pd.DataFrame,
    bins: Mapping[str, Bins],
    saved: Calibrator,
    named: bool,
    notes: Sequence[str],
    about: Mapping[str, str],
) -> str:
    """Writes the page, and returns its table and finding for the terminal."""
    splits = {name: at_full_size(rows, "calibrator") for name, rows in results.groupby("split")}
    test = splits["test"]
    finding = _finding(test, saved.kind, named, "validation" in splits)
    notes = [*notes, *_caveats(test, saved)]
    diagrams = {kind: (bins[kind], COLOURS[index]) for index, kind in enumerate(bins)}
    caption = "Reliability diagrams with 95% Wilson intervals, over confidence histograms."
    sections: dict[str, Sequence[Block]] = {
        "Results": [_table(test), _TABLE_NOTE, *notes],
        "Cross-validation on the validation set": (
            [_table(splits["validation"])] if "validation" in splits else []
        ),
        "Reliability": [reliability(diagrams, caption, columns=4)],
    }
    write_page(workdir, "Which calibrator?", finding, sections, about)
    return "\n\n".join([_table(test).as_text(), finding, *notes])


def _table(scores: Mapping[str, Scores]) -> Table:
    def change(metric: str, unit: str) -> Column:
        return Cell("Change", unit), lambda s: number_cell(metric, s[f"{metric}_less_none"], "+")

    columns = [
        score_column("nll", Cell("NLL", "↓")),
        change("nll", "in NLL"),
        score_column("accuracy"),
        change("accuracy", "in accuracy"),
        (Cell("Predictions", "changed"), lambda s: Cell(f"{s['changed_predictions'][0]:,.0f}")),
        score_column("brier", Cell("Brier", "↓")),
        score_column("ece", Cell("ECE", "%, spread")),
        score_column("ece_noise_floor", Cell("Noise floor", "%")),
    ]
    ranked = sorted(scores, key=lambda kind: scores[kind]["nll"][0])
    return table_of(scores, ranked, columns, "Calibrator")


def _finding(test: Mapping[str, Scores], kind: str, named: bool, validated: bool) -> str:
    own = test[kind]
    reason = (
        "as asked"
        if named
        else f"the best by {'validation' if validated else 'cross-validated'} NLL"
    )
    if kind == "none":
        sentences = [f"The saved calibrator changes nothing: none is {reason}."]
    else:
        gain = number_cell("nll", own["nll_less_none"], "+")
        change = number_cell("accuracy", own["accuracy_less_none"], "+")
        changed = round(own["changed_predictions"][0])
        accuracy = "changes no prediction"
        if changed:
            predictions = counted(changed, "prediction")
            accuracy = f"changes {predictions}, and accuracy by {in_words(change)} points"
        sentences = [
            f"Saved {kind}, {reason}. It takes NLL from {number('nll', test['none']['nll'][0])} to "
            f"{number('nll', own['nll'][0])}, a change of {in_words(gain)}, and {accuracy}."
        ]
    bounds = {other: test[other]["nll_less_chosen"][1:] for other in test if other != kind}
    if ties := [other for other, (low, high) in bounds.items() if low <= 1e-6 and high >= -1e-6]:
        sentences.append(f"By NLL it cannot be told apart from {listing(ties)}.")
    return " ".join(sentences)


def _caveats(test: Mapping[str, Scores], saved: Calibrator) -> list[str]:
    notes = []
    zeros = {kind: round(scores["zero_probability_rows"][0]) for kind, scores in test.items()}
    if any(zeros.values()):
        counts = listing(f"{count:,} under {kind}" for kind, count in zeros.items() if count)
        notes.append(f"Rows whose true class gets probability 0 are scored at {FLOOR:g}: {counts}.")
    if not getattr(saved, "converged", True):
        notes.append(
            "The temperature has no optimum: the examples are all right, or no better than chance. "
            "The saved one is only a bound. Fit on other examples before you deploy it."
        )
    return notes
