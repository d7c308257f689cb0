"""What a calibrator and the guarantees do to each class, which overall means hide."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import numpy as np

from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.results import ScoreTable
from uq_jax.report.tables import Column, Row, Table, table
from uq_jax.report.wording import Cell, listing

# Of more classes than these, a sentence and a table give only those that fare worst.
_MOST_IN_A_SENTENCE, _MOST_IN_A_TABLE = 10, 50
# Of a class with fewer examples, a share is too rough to single the class out by.
_ENOUGH_EXAMPLES = 10
_LARGE_LOSS = 0.1  # of recall


@dataclasses.dataclass(frozen=True)
class ClassEffects:
    """Of the `chosen` calibrator, and of any sets and threshold, on the test examples."""

    results: ScoreTable
    names: Sequence[str]
    chosen: str
    positive: int | None

    def recall_sentence(self) -> str:
        """For the answer: the positive class, or else the one that loses most, if any does."""
        before, after = self._recalls
        index = self._worst(before - after)
        if self.positive is None and not self.finds_far_fewer():
            return ""
        return (
            f"It finds {self._count(after, index)} of the {self._examples_of(index)}, where the "
            f"model alone finds {self._count(before, index)}."
        )

    def finds_far_fewer(self) -> bool:
        before, after = self._recalls
        index = self._worst(before - after)
        return bool(before[index] - after[index] > _LARGE_LOSS)

    def recall_note(self) -> str:
        before, after = self._recalls
        shown = self._shown(before - after, _MOST_IN_A_SENTENCE)
        changes = (f"{self.title(i)} {before[i]:.1%} to {after[i]:.1%}" for i in shown)
        return f"Recall before and after calibration{self._which(shown)}: {listing(changes)}."

    def wrongly_accepted(self) -> str:
        """How many are accepted as another class, of the positive class or else the worst."""
        wrong = self._values("class_accepted_wrong")
        index = self._worst(wrong)
        return f"{self._count(wrong, index)} of the {self._examples_of(index)}"

    def abstention_note(self) -> str:
        wrong = self._values("class_accepted_wrong")
        shown = self._shown(wrong, _MOST_IN_A_SENTENCE)
        counts = (
            f"{self.title(i)} {self._count(wrong, i)} of {self._examples[i]:,.0f} ({wrong[i]:.1%})"
            for i in shown
        )
        return f"Accepted as another class{self._which(shown)}: {listing(counts)}."

    def least_covered(self) -> str:
        coverage = self._values("class_coverage")
        index = int(np.nanargmin(coverage))
        return f"{coverage[index]:.1%} for the {self._examples_of(index)}"

    def table(self) -> list[str | Table]:
        before, after = self._recalls
        shown = self._shown(before - after, _MOST_IN_A_TABLE)
        model, total = self.results.models[0], self._examples.sum()
        rows = [Row(Cell(self.names[i]), model, {"class": self.names[i]}) for i in shown]
        stages = {"before": "none", "after": self.chosen}

        def examples(count: Estimate, _: Row) -> Cell:
            return Cell(f"{float(count):,.0f}", f"{float(count) / total:.2%}")

        columns = [
            Column("class_examples", Cell("Examples"), show=examples),
            *(
                Column(metric, Cell(title, f"{stage}, %"), {"calibrator": kind})
                for metric, title in (
                    ("class_recall", "Recall"),
                    ("class_probability", "Mean risk"),
                )
                for stage, kind in stages.items()
            ),
            *("class_coverage", "class_accepted", "class_accepted_wrong"),
        ]
        text = (
            f"Scores by true class{self._which(shown)}. A class's mean risk is its mean "
            "probability over all examples. For a calibrated model, that is its share of them."
        )
        return [text, table(self.results, rows, columns, "Class")]

    def title(self, index: int) -> str:
        name = self.names[index]
        return f"class {name}" if name.lstrip("-").isdigit() else name

    @functools.cached_property
    def _examples(self) -> np.ndarray:
        return self._values("class_examples")

    @property
    def _recalls(self) -> tuple[np.ndarray, np.ndarray]:
        return self._values("class_recall"), self._values("class_recall", self.chosen)

    def _values(self, metric: str, kind: str = "none") -> np.ndarray:
        return self.results.get(self.results.models[0], metric, calibrator=kind).value

    def _count(self, shares: np.ndarray, index: int) -> str:
        return f"{np.nan_to_num(shares[index]) * self._examples[index]:,.0f}"

    def _examples_of(self, index: int) -> str:
        return f"{self._examples[index]:,.0f} examples of {self.title(index)}"

    def _worst(self, harm: np.ndarray) -> int:
        if self.positive is not None:
            return self.positive
        is_large = self._examples >= min(_ENOUGH_EXAMPLES, self._examples.max())
        return int(np.where(is_large, harm, -np.inf).argmax())

    def _shown(self, harm: np.ndarray, most: int) -> Sequence[int]:
        present = np.flatnonzero(self._examples)
        if len(present) <= most:
            return present.tolist()
        return present[np.argsort(-harm[present], kind="stable")[: most // 2]].tolist()

    def _which(self, shown: Sequence[int]) -> str:
        is_all = len(shown) == np.count_nonzero(self._examples)
        return "" if is_all else f", for the {len(shown)} that fare worst"


def label_table(results: ScoreTable, names: Iterable[str], chosen: str) -> Table:
    """For a multi-label model, each label before and after calibration."""
    rows = [Row(Cell(name), results.models[0], {"label": name}) for name in names]
    titles = {"nll": ("NLL", ""), "label_accuracy": ("Accuracy", ", %"), "ece": ("ECE", ", %")}
    columns = [
        Column(metric, Cell(title, stage + unit), {"calibrator": kind})
        for metric, (title, unit) in titles.items()
        for stage, kind in {"before": "none", "after": chosen}.items()
    ]
    return table(results, rows, columns, "Label")
