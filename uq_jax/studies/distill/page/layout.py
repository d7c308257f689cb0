"""The page of `distill`. What the oracle scores with the label in hand is kept apart from tests."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from uq_jax.evaluation.results import ScoreTable
from uq_jax.report import tables
from uq_jax.report.page import Block, Page, Paper, Sections
from uq_jax.report.tables import Column, Table, formatted, row, table
from uq_jax.report.wording import Cell
from uq_jax.studies.distill.page import figures, findings
from uq_jax.studies.distill.page.findings import ENSEMBLE, SCRATCH, TEACHER, chosen, settings

_METRICS = ("accuracy", "cll")
_TABLE_NOTE = (
    "Scores are means over the seeds, on plain test inputs. ECE's bounds are its spread, and rank "
    "nothing. DEE is the number of teachers, or of scratch students, whose ensemble has the same "
    "CLL. A student's time leaves out its teacher's training."
)
_SCOPE_NOTE = "The claim of Lee et al. (2023) to beat later methods is not tested here."
_PAIRED_NOTE = (
    "Students of one seed share their first weights, order of examples and augmentation, and are "
    "compared in pairs."
)
_CONTROL_NOTE = (
    "The oracle reads the true label. So do two controls that take no gradient: label smoothing, "
    "which has no teacher, and a teacher whose logit of the true class is simply raised."
)
_CHOICE_NOTE = "Each family's setting is the one with the best mean CLL on the validation set."
_SILHOUETTE_NOTE = (
    "A silhouette runs from −1 to 1, and is higher where classes stand further apart. Features are "
    "the inputs of the last dense layer. t-SNE distorts distances, so its silhouette depends on "
    "the sample's size and compares only within this run."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class DistillPage(Page):
    """`embeddings` are the t-SNE of the teacher's logits at each γ."""

    embeddings: Mapping[float, figures.Embedding]
    class_names: Sequence[str]

    def answer(self) -> list[str]:
        return [self._finding()]

    def _finding(self) -> str:
        return findings.headline(self.results)

    def notes(self) -> list[str]:
        results = self.results
        return [
            findings.controls(results),
            findings.worth(results),
            *findings.caveats(results),
            tables.unfitted(results, (TEACHER, SCRATCH)),
            _SCOPE_NOTE,
        ]

    def legend(self) -> str:
        return _TABLE_NOTE

    def names(self) -> list[str]:
        return list(self.class_names)

    def paper(self) -> Paper:
        return Paper(_main_rows(self.results), (*_METRICS, "ece"))

    def table(self) -> Table:
        return self._tables()[0]

    def _tables(self) -> list[Table]:
        rows, metrics, _ = self.paper()
        columns = [
            *metrics,
            Column("dee", Cell("DEE", "teachers")),
            Column("dee_scratch", Cell("DEE", "scratch")),
        ]
        columns += [
            tables.TRAINING_ACCURACY,
            formatted("parameters", "Parameters", "{:,.0f}"),
            formatted("compression", "Compression", "{:.1f}×"),
        ]
        return [table(self.results, rows, [*columns, *tables.cost_columns(self.results)])]

    def sections(self) -> Sections:
        results, arms = self.results, settings(self.results)
        oracle, (rows, metrics, _) = chosen(results).get("oracle"), self.paper()
        teaching: list[Block] = []
        if others := [
            row(results, name).minus(row(results, SCRATCH)) for name in arms if name != SCRATCH
        ]:
            gains = table(results, others, _METRICS, Cell("Arm", "− scratch"))
            teaching = [figures.gains(results), gains, _PAIRED_NOTE]
        teaching += tables.spread_over_runs(results, rows, metrics)
        controls: list[Block] = []
        if oracle is not None:
            names = (name for name in chosen(results).values() if name != oracle)
            gaps = [
                row(results, oracle)
                .minus(row(results, name))
                ._replace(title=Cell(results.title(name)))
                for name in names
            ]
            controls = [_CONTROL_NOTE, table(results, gaps, _METRICS, f"{oracle} −")]
        shares = [
            Column(f"target_{m.lower()}", Cell(m, "of the targets, %")) for m in ("Accuracy", "ECE")
        ]
        return {
            "Does teaching help?": teaching,
            "Does the oracle's gradient give more than the label?": controls,
            "Settings, chosen on the validation set": self._choices(),
            "Knowledge in the targets": [
                figures.targets_by_gamma(results) if oracle else "",
                figures.tsne(self.embeddings, self.class_names) if self.embeddings else "",
                self._silhouettes(settings(results, "target_accuracy"), shares),
                _SILHOUETTE_NOTE,
            ],
            "Knowledge in the students": [
                figures.students_by_gamma(results) if oracle else "",
                self._silhouettes(arms, []),
            ],
        }

    def _choices(self) -> list[Block]:
        results, arms = self.results, settings(self.results)
        families = [arm["family"] for arm in arms.values()]
        rows = [
            row(results, name)._replace(
                title=Cell(name, "chosen" * (name in chosen(results).values()))
            )
            for name, arm in arms.items()
            if families.count(arm["family"]) > 1
        ]
        columns = [
            Column(name.lower(), Cell(name, split), {"split": split})
            for split in ("validation", "test")
            for name in ("CLL", "Accuracy")
        ]
        columns += [Column("ece", Cell("ECE", "test")), tables.cost_columns(results)[0]]
        return [_CHOICE_NOTE, table(results, rows, columns, "Arm")] if rows else []

    def _silhouettes(self, names: Iterable[str], first: list[Column]) -> Table:
        columns = [
            Column(f"silhouette_{space}{end}", Cell(title, f"silhouette {grouping}"))
            for grouping, end in figures.GROUPINGS.items()
            for space, title in (("logits", "Logits"), ("features", "Features"), ("tsne", "t-SNE"))
        ]
        return table(
            self.results,
            (row(self.results, x) for x in names),
            first + columns,
            "On training examples",
        )


def _main_rows(results: ScoreTable) -> list[tables.Row]:
    teachers = (name for name in (ENSEMBLE, TEACHER) if name in results.models)
    return [row(results, name) for name in [*teachers, *chosen(results).values()]]
