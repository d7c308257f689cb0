"""The page of `distill`. What the oracle scores with the label in hand is kept apart from tests."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from uq_jax.report.distill import figures, findings
from uq_jax.report.distill.findings import ENSEMBLE, SCRATCH, TEACHER, Outcome
from uq_jax.report.page import Block, Cell, Table, write_page
from uq_jax.report.tables import Column, Scores, running_cost, score_column, table_of, training_cost
from uq_jax.report.wording import HEADINGS, dee_cell, number, number_cell, with_verdict

_TABLE_NOTE = (
    "Means over the seeds, on plain test inputs. Small figures are 95% intervals over seeds and "
    "test examples together; ECE's is over seeds alone, and ranks nothing. All take the teachers "
    "as given. The deep ensemble equivalent (DEE) is the number of teachers, or of scratch "
    "students, whose ensemble has the same CLL. A student's time leaves out its teacher's training."
)
_SCOPE_NOTE = "The claim of Lee et al. (2023) to beat later methods is not tested here."
_PAIRED_NOTE = (
    "Students of one seed share their first weights, order of examples and augmentation, and are "
    "compared in pairs. The intervals are not widened for the number of comparisons."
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


def write_report(
    workdir: Path,
    results: pd.DataFrame,
    differences: pd.DataFrame,
    embeddings: Mapping[float, figures.Embedding],
    class_names: Sequence[str],
    data_name: str,
    about: Mapping[str, str],
) -> str:
    """Writes the page and its figures, and returns its table and findings for the terminal."""
    outcome = Outcome(results, differences)
    table, finding = _main_table(outcome), findings.headline(outcome)
    worth, controls = findings.worth(outcome), findings.controls(outcome)
    notes = [*findings.caveats(outcome), _SCOPE_NOTE]
    oracle, chosen = outcome.chosen.get("oracle"), list(outcome.chosen.values())

    teaching: list[Block] = []
    if others := [name for name in outcome.arms if name != SCRATCH]:
        pairs = [(name, name, SCRATCH) for name in others]
        teaching = [
            figures.gains(outcome),
            _gain_table(outcome, Cell("Arm", "less scratch"), pairs),
        ]
        teaching.append(_PAIRED_NOTE)
    against_oracle: list[Block] = []
    if oracle is not None:
        pairs = [(name, oracle, name) for name in chosen if name != oracle]
        against_oracle = [_CONTROL_NOTE, _gain_table(outcome, Cell(f"{oracle} less"), pairs)]
        against_oracle += filter(None, [controls])
    targets: list[Block] = [figures.targets_by_gamma(outcome)] if oracle else []
    targets += [figures.tsne(embeddings, class_names)] if embeddings else []
    students: list[Block] = [figures.students_by_gamma(outcome)] if oracle else []
    sections = {
        "Results": [table, *filter(None, [worth]), _TABLE_NOTE, *notes],
        "Does teaching help?": teaching,
        "Does the oracle's gradient give more than the label?": against_oracle,
        "Settings, chosen on the validation set": _choices(outcome),
        "Knowledge in the targets": [*targets, _target_table(outcome), _SILHOUETTE_NOTE],
        "Knowledge in the students": [*students, _silhouette_table(outcome, outcome.arms, [])],
    }
    write_page(workdir, f"Distillation on {data_name}", finding, sections, about)
    return "\n\n".join(filter(None, [table.as_text(), finding, controls, worth, *notes]))


def _main_table(outcome: Outcome) -> Table:
    def dee(metric: str, size: int, unit: str) -> Column:
        def cell(scores: Scores) -> Cell:
            return dee_cell(scores[metric], size) if metric in scores else Cell("–")

        return Cell("DEE", unit), cell

    def size(scores: Scores) -> Cell:
        return Cell(f"{scores['parameters'][0]:,.0f}")

    def compression(scores: Scores) -> Cell:
        return Cell(f"{scores['compression'][0]:.1f}×" if "compression" in scores else "–")

    columns = list(map(score_column, ("accuracy", "cll", "ece")))
    if outcome.num_teachers > 1:
        columns.append(dee("dee", outcome.num_teachers, "teachers"))
    if outcome.num_seeds > 1:
        columns.append(dee("dee_scratch", outcome.num_seeds, "scratch"))
    columns += [(Cell("Parameters"), size), (Cell("Compression"), compression)]
    columns += [
        (Cell("Train"), training_cost),
        (Cell("Run", "test set"), running_cost),
    ]
    teachers = [name for name in (ENSEMBLE, TEACHER) if name in outcome.test]
    return table_of(outcome.test, [*teachers, *outcome.chosen.values()], columns)


def _gain_table(outcome: Outcome, title: Cell, pairs: Iterable[tuple[str, str, str]]) -> Table:
    """Each of `pairs` is a row's label, a model and its baseline."""
    metrics = "accuracy", "cll"

    def cell(*pair: str) -> Cell:
        return with_verdict(outcome.gain_cell(*pair), outcome.verdict(*pair))

    rows = [[Cell(label), *(cell(*pair, metric) for metric in metrics)] for label, *pair in pairs]
    return Table([title, *(HEADINGS[metric] for metric in metrics)], rows)


def _choices(outcome: Outcome) -> list[Block]:
    families = [arm["family"] for arm in outcome.arms.values()]
    splits = {"validation": outcome.validation, "test": outcome.test}
    columns = [(split, metric) for split in splits for metric in ("cll", "accuracy")]
    rows = [
        [
            Cell(name, "chosen" * (name in outcome.chosen.values())),
            *(Cell(number(metric, splits[split][name][metric][0])) for split, metric in columns),
            number_cell("ece", outcome.test[name]["ece"]),
            training_cost(outcome.test[name]),
        ]
        for name, arm in outcome.arms.items()
        if families.count(arm["family"]) > 1
    ]
    header = [Cell("Arm"), *(Cell(HEADINGS[metric].text, split) for split, metric in columns)]
    header += [Cell("ECE", "test"), Cell("Train")]
    return [_CHOICE_NOTE, Table(header, rows)] if rows else []


def _target_table(outcome: Outcome) -> Table:
    def share(metric: str) -> Column:
        heading = Cell(HEADINGS[metric].text, "of the targets, %")
        return heading, lambda scores: Cell(number(metric, scores[f"target_{metric}"][0]))

    return _silhouette_table(outcome, outcome.targets, [share("accuracy"), share("ece")])


def _silhouette_table(outcome: Outcome, names: Iterable[str], first: list[Column]) -> Table:
    headings = {
        f"silhouette_{space}{end}": Cell(title, f"silhouette {grouping}")
        for grouping, end in figures.GROUPINGS.items()
        for space, title in (("logits", "Logits"), ("features", "Features"), ("tsne", "t-SNE"))
    }
    names = list(names)
    measured = outcome.train[names[0]]
    columns = [score_column(*column) for column in headings.items() if column[0] in measured]
    return table_of(outcome.train, names, first + columns, "On training examples")
