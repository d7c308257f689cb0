"""The results of a segmentation study as look-ups, and what they show in words."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from uq_jax.evaluation.bootstrap import sign
from uq_jax.io.predictions import REFERENCE
from uq_jax.report.page import Cell
from uq_jax.report.tables import MISSING, Bounded
from uq_jax.report.wording import listing, number_cell

ECE, NLL = "image_mean_ece", "pooled_nll"


class Entry(NamedTuple):
    """A row of a table: a model with one calibrator."""

    model: str
    calibrator: str = "none"


class Outcome:
    """Scores and paired differences.

    Attributes:
        main: The model that is calibrated.
        sweeps: For each thing that is varied, the model at each of its settings.
        splits: `test`, and then the shifted domains.
        entries: The calibrators and the deep ensemble, by the names that tables give them.
    """

    DIFFERENCE_COLUMNS = (
        *("model", "split", "calibrator", "baseline", "baseline_calibrator"),
        *("metric", "value", "lower", "upper", "interval"),
    )

    def __init__(
        self,
        results: pd.DataFrame,
        differences: pd.DataFrame,
        main: str,
        sweeps: Mapping[str, Mapping[str, str]],
    ) -> None:
        self.main, self.sweeps = main, sweeps
        self.splits: list[str] = list(dict.fromkeys(results["split"]))
        self._scores = _by(results.fillna({"class": ""}), "class")
        self._gaps = _by(differences, "baseline_calibrator")
        calibrators = dict.fromkeys(results["calibrator"][results["model"] == main])
        self.entries = {name: Entry(main, name) for name in calibrators}
        if REFERENCE in set(results["model"]):
            self.entries[REFERENCE] = Entry(REFERENCE)

    def score(self, entry: Entry, split: str, metric: str, of_class: str = "") -> Bounded:
        return self._scores.get((*entry, split, metric, of_class), MISSING)

    def gap(self, entry: Entry, split: str, metric: str, baseline: str = "none") -> Bounded:
        """`entry` less the main model under the calibrator `baseline`."""
        return self._gaps.get((*entry, split, metric, baseline), MISSING)

    def direction(self, entry: Entry, split: str, metric: str, baseline: str = "none") -> int:
        """1 if it is higher beyond doubt, -1 if lower, and otherwise 0."""
        return int(sign(self.gap(entry, split, metric, baseline)))


def _by(table: pd.DataFrame, last: str) -> dict[tuple[str, ...], Any]:
    columns = ["model", "calibrator", "split", "metric", last, "value", "lower", "upper"]
    return {row[:-3]: row[-3:] for row in map(tuple, table[columns].to_numpy(object))}


def cell_of(metric: str, bounded: Bounded, plus: str = "") -> Cell:
    """All but NLL and Brier are in percent."""
    return number_cell("nll" if metric.endswith(("nll", "brier")) else "ece", bounded, plus)


def headline(outcome: Outcome) -> str:
    def value(name: str, split: str, metric: str) -> str:
        return cell_of(metric, outcome.score(outcome.entries[name], split, metric)).text

    sentences = []
    for split in outcome.splits:
        sentences.append(
            f"On {split}, {outcome.main} has an mIoU of {value('none', split, 'pooled_miou')}% and "
            f"a mean ECE per image of {value('none', split, ECE)}%."
        )
        lower = [n for n, e in outcome.entries.items() if outcome.direction(e, split, ECE) < 0]
        sound = [n for n in lower if outcome.direction(outcome.entries[n], split, NLL) < 0]
        if sound:
            best = min(sound, key=lambda n: outcome.score(outcome.entries[n], split, ECE)[0])
            sentences.append(
                f"Both that and NLL are lowered by {listing(sound)}; {best} brings it to "
                f"{value(best, split, ECE)}%."
            )
        elif len(outcome.entries) > 1:
            sentences.append("Nothing lowers both that and NLL beyond the error bars.")
    return " ".join(sentences)


def trade_offs(outcome: Outcome, split: str) -> str:
    """Names what buys a lower ECE with worse probabilities."""
    names = [
        name
        for name, entry in outcome.entries.items()
        if outcome.direction(entry, split, ECE) < 0
        and max(outcome.direction(entry, split, metric) for metric in (NLL, "pooled_brier")) > 0
    ]
    if not names:
        return ""
    return (
        f"On {split}, ECE falls under {listing(names)} while NLL or Brier rises: the "
        "probabilities are worse than before."
    )
