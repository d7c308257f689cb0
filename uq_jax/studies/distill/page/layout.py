"""The page of `distill`. What the oracle scores with the label in hand is kept apart from tests."""

import dataclasses
from collections.abc import Iterable, Sequence

from uq_jax.evaluation.results import Pair, all_pairs, ranked
from uq_jax.report import tables
from uq_jax.report.detection import DETECTION, OOD_AUROC, detection_blocks
from uq_jax.report.drawings import forest
from uq_jax.report.page import Block, Figure, Page, Paper, Sections
from uq_jax.report.tables import Column, Row, Table, formatted, row, table
from uq_jax.report.wording import Cell, sentences
from uq_jax.studies.distill.arms import ENSEMBLE, SCRATCH, TEACHER
from uq_jax.studies.distill.page import figures, findings
from uq_jax.studies.distill.page.findings import chosen, settings
from uq_jax.studies.distill.quality import Embeddings

_SCORES, _MOST_SCORES = ("accuracy", "nll", "cll", "ece"), 6
_COST_NOTE = (
    "DEE is the number of teachers, or of scratch students, whose ensemble has the same CLL. A "
    "student's time leaves out its teacher's training."
)
_PAIRED_NOTE = (
    "Students of one seed share their first weights, order of examples and augmentation, and are "
    "compared in pairs."
)
_CONTROL_NOTE = (
    "The oracle reads the true label. So do two controls that take no gradient: label smoothing, "
    "which has no teacher, and a teacher whose logit of the true class is simply raised. The claim "
    "of Lee et al. (2023) to beat later methods is not tested here."
)
_UNCERTAINTY_NOTE = (
    "Entropy is all of a model's uncertainty. Mutual information is the part that comes from the "
    "teachers' disagreement. Both are means over the examples."
)
_INFORMATION_NOTE = (
    "One network has no mutual information, unless it has learnt the teachers' distribution."
)
_NO_OOD_NOTE = "To score OOD detection, give ood or ood_inputs."
_CHOICE_NOTE = "Each family's setting is the one with the best mean CLL on the validation set."
_SILHOUETTE_NOTE = (
    "A silhouette runs from −1 to 1, and is higher where classes stand further apart. Features are "
    "the inputs of the last dense layer. t-SNE distorts distances, so its silhouette depends on "
    "the sample's size and compares only within this run."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DistillPage(Page):
    """Which way of teaching gives the best student?

    Attributes:
        embeddings: The t-SNE of the teacher's logits at each γ.
        class_names: For their legend.
        extra: The scores that the user added.
        compared: The scores that have verdicts.
        ood: The splits that are out of distribution.
    """

    embeddings: Embeddings
    class_names: Sequence[str]
    extra: Sequence[str]
    compared: Sequence[str]
    ood: Sequence[str] = ()

    def answer(self) -> list[str]:
        return findings.answer(self.results)

    def figure(self) -> Figure | None:
        focus = self.results.focus[0].model
        rows = self._rows(dict.fromkeys([*self._students, focus]))
        if len(rows) < 2:
            return None
        caption = f"Each way to teach − {self.results.title(focus)}."
        return forest(self.results, rows, ("accuracy", "cll"), "gains", caption)

    def table(self) -> Table:
        information = Column("mutual_information", Cell("Mutual information", "nats"))
        columns = (
            [*self._scores, OOD_AUROC, information] if self.ood else [*self._scores, information]
        )
        return tables.headline(self.results, self.paper().rows, columns[:_MOST_SCORES])

    def legend(self) -> str:
        return sentences(
            "Students' scores are means over their seeds. Bold marks the best student and all that "
            "it does not beat, and likewise among the teachers.",
            "In OOD detection, all are compared together." if self.ood else "",
            _INFORMATION_NOTE,
        )

    def notes(self) -> list[str]:
        return [*findings.caveats(self.results), tables.unfitted(self.results, (TEACHER, SCRATCH))]

    def names(self) -> list[str]:
        return [*super().names(), *self.class_names]

    def paper(self) -> Paper:
        teachers = (name for name in (ENSEMBLE, TEACHER) if name in self.results.models)
        return Paper(self._rows([*teachers, *self._students]), _SCORES)

    def differences(self) -> list[Pair]:
        scored = set(ranked(self.results))
        pairs = all_pairs([x for x in self.results.models[::-1] if x in scored], self.compared)
        return pairs + [pair for pair in self.results.comparisons if "detector" in pair.at]

    def sections(self) -> Sections:
        results, rows = self.results, self.paper().rows
        has_oracle = "oracle" in chosen(results)
        shares = [
            Column("target_accuracy", Cell("Accuracy", "of the targets, %")),
            Column("target_ece", Cell("ECE", "of the targets, %")),
        ]
        return {
            "Does teaching help?": self._gains(),
            "Do the students keep the teachers' uncertainty?": self._uncertainty(),
            **{
                f"{DETECTION}: {_set_name(split)}": detection_blocks(results, rows, split)
                for split in self.ood
            },
            "Does the oracle's gradient give more than the label?": self._controls(),
            "Scores with their intervals": [
                table(results, rows, self._scores),
                *tables.spread_over_runs(results, rows, self._scores),
            ],
            "Size and cost": self._costs(),
            "Settings, chosen on the validation set": self._choices(),
            "Knowledge in the targets": [
                figures.targets_by_gamma(results) if has_oracle else "",
                figures.tsne(self.embeddings, self.class_names) if self.embeddings else "",
                self._silhouettes(settings(results, "target_accuracy"), shares),
                _SILHOUETTE_NOTE,
            ],
            "Knowledge in the students": [
                figures.students_by_gamma(results) if has_oracle else "",
                self._silhouettes(settings(results), []),
            ],
        }

    @property
    def _scores(self) -> list[str]:
        return list(dict.fromkeys([*_SCORES, *self.extra]))

    @property
    def _students(self) -> list[str]:
        """The chosen arms, from the best to the worst."""
        arms = chosen(self.results).values()
        return [name for name in ranked(self.results) if name in arms]

    def _rows(self, names: Iterable[str]) -> list[Row]:
        return [row(self.results, name) for name in names]

    def _gains(self) -> list[Block]:
        results = self.results
        others = self._rows(name for name in settings(results) if name != SCRATCH)
        if not others:
            return []
        gaps = [each.minus(row(results, SCRATCH)) for each in others]
        return [table(results, gaps, self.compared, Cell("Arm", "− scratch")), _PAIRED_NOTE]

    def _uncertainty(self) -> list[Block]:
        results, rows = self.results, self.paper().rows
        titles = {"predictive_entropy": "Entropy", "mutual_information": "Mutual information"}
        columns = [
            Column(metric, Cell(title, f"{_set_name(split)}, nats"), {"split": split})
            for metric, title in titles.items()
            for split in ("test", *self.ood)
        ]
        note = sentences(_UNCERTAINTY_NOTE, _INFORMATION_NOTE, "" if self.ood else _NO_OOD_NOTE)
        return [table(results, rows, columns), note]

    def _controls(self) -> list[Block]:
        results = self.results
        if "oracle" not in chosen(results):
            return []
        oracle = row(results, chosen(results)["oracle"])
        others = self._rows(name for name in self._students if name != oracle.model)
        gaps = [oracle.minus(other)._replace(title=other.title) for other in others]
        return [
            sentences(findings.controls(results), _CONTROL_NOTE),
            table(results, gaps, self.compared, f"{oracle.title.text} −"),
        ]

    def _costs(self) -> list[Block]:
        columns = [
            Column("dee", Cell("DEE", "teachers")),
            Column("dee_scratch", Cell("DEE", "scratch")),
            tables.TRAINING_ACCURACY,
            formatted("parameters", "Parameters", "{:,.0f}"),
            formatted("compression", "Compression", "{:.1f}×"),
            *tables.cost_columns(self.results),
        ]
        note = sentences(findings.worth(self.results), _COST_NOTE)
        return [table(self.results, self.paper().rows, columns), note]

    def _choices(self) -> list[Block]:
        results, arms = self.results, settings(self.results)
        families = [arm["family"] for arm in arms.values()]
        rows = [
            Row(Cell(results.title(name), "chosen" if name in self._students else ""), name)
            for name, arm in arms.items()
            if families.count(arm["family"]) > 1
        ]
        if not rows:
            return []
        columns = [
            Column(name.lower(), Cell(name, split), {"split": split})
            for split in ("validation", "test")
            for name in ("CLL", "Accuracy")
        ]
        note = sentences(_CHOICE_NOTE, *findings.choices_at_an_end(results))
        return [note, table(results, rows, columns, "Arm")]

    def _silhouettes(self, names: Iterable[str], first: list[Column]) -> Table:
        columns = [
            Column(f"silhouette_{space}{end}", Cell(title, f"silhouette {grouping}"))
            for grouping, end in figures.GROUPINGS.items()
            for space, title in (("logits", "Logits"), ("features", "Features"), ("tsne", "t-SNE"))
        ]
        return table(self.results, self._rows(names), first + columns, "On training examples")


def _set_name(split: str) -> str:
    return {"test": "test set", "ood": "your inputs"}.get(split, split.removeprefix("ood_"))
