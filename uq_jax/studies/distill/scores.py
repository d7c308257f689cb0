"""From the stored predictions of a distillation study to its table of scores."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from uq_jax.evaluation.examples import make_examples
from uq_jax.evaluation.metric import Metric
from uq_jax.evaluation.plan import ScoringPlan, make_plan
from uq_jax.evaluation.results import Entry, ScoreTable, entries_of
from uq_jax.evaluation.scoring import score
from uq_jax.evaluation.table_operations import dee_entries, merged
from uq_jax.predictions import Predictions
from uq_jax.predictions.stored import as_predictions
from uq_jax.sampling import Sampling
from uq_jax.store import member_logits
from uq_jax.studies.distill.arms import SCRATCH, TEACHER, Arm, columns_of, teacher_sizes
from uq_jax.studies.distill.uncertainty import score_uncertainty

# The scores on which the arms are compared, before any that the user adds.
COMPARED = ("accuracy", "cll", "nll")


def make_distill_plan(extra: Sequence[Metric], num_bins: int) -> ScoringPlan:
    scores = *COMPARED, "ece", "calibrated_ece", "temperature", "converged", *extra
    return dataclasses.replace(make_plan(scores, (), num_bins), every_size=False)


def score_study(
    workdir: Path,
    arms: Sequence[Arm],
    num_seeds: int,
    num_teachers: int,
    plan: ScoringPlan,
    ood: Mapping[str, Mapping[str, Predictions]],
) -> ScoreTable:
    """Scores the teachers and every arm on plain inputs, and chooses each family's arm.

    Intervals are conditional on the teachers, since every student has learnt from the same ones.
    `ood` has the teachers' and each arm's logits on each out-of-distribution set.
    """
    examples = {
        split: make_examples(member_logits.load_labels(workdir, split))
        for split in ("test", "validation")
    }

    def score_arm(arm: Arm, split: str) -> ScoreTable:
        seeds = _stored(workdir, split, arm.name, num_seeds)
        runs = seeds.members_as_runs().starting_from(SCRATCH)
        if split == "test":
            runs = runs.with_costs({x: [total[-1] / num_seeds] for x, total in seeds.costs.items()})
        at = {"split": split, **columns_of(arm)}
        return score({arm.name: runs}, examples[split], plan, workdir, at)

    teachers = {
        name: _stored(workdir, "test", TEACHER, size)
        for name, size in teacher_sizes(num_teachers).items()
    }
    tested, validated = (merged(*(score_arm(arm, split) for arm in arms)) for split in examples)
    entries = list(_choices(arms, validated))
    scratch = _stored(workdir, "test", SCRATCH, num_seeds).with_sampling(Sampling("independent"))
    references = {
        "dee": (TEACHER, _stored(workdir, "test", TEACHER, num_teachers)),
        "dee_scratch": (SCRATCH, scratch),
    }
    for metric, (name, members) in references.items():
        if members.shape.members > 1:
            curves = score({name: members}, examples["test"], make_plan(["cll"]), workdir)
            entries += dee_entries(tested.entries, curves.curve(name, "cll"), metric)
    of_teachers = score(teachers, examples["test"], plan, workdir)
    counts = {TEACHER: num_teachers} | {arm.name: num_seeds for arm in arms}
    networks = {x: {"test": _stored(workdir, "test", x, counts[x]), **ood[x]} for x in counts}
    uncertainty = score_uncertainty(networks, arms, examples["test"])
    return merged(of_teachers, tested, validated, uncertainty, entries=entries)


def size_entries(
    arms: Sequence[Arm], num_seeds: int, num_teachers: int, of_teacher: int, of_student: int
) -> Iterator[Entry]:
    """`of_teacher` and `of_student` are the numbers of parameters of one network."""
    for name, size in teacher_sizes(num_teachers).items():
        yield from entries_of(name, {"parameters": size * of_teacher}, {"size": size})
    for arm in arms:
        counts: dict[str, float] = {"seeds": num_seeds, "parameters": of_student}
        if arm.teaching.needs_teacher:
            counts["compression"] = arm.num_teachers * of_teacher / of_student
        yield from entries_of(arm.name, counts, columns_of(arm))


def _stored(workdir: Path, split: str, name: str, size: int) -> Predictions:
    model = as_predictions(member_logits.load_model(workdir, split, name))
    costs = {cost: totals[:size] for cost, totals in model.costs.items()}
    # A teacher from a file cost something to train, but how much is not known.
    if costs["train_epochs"][0] == 0:
        del costs["train_epochs"], costs["train_seconds"]
    return model.select_members(range(size)).with_costs(costs)


def _choices(arms: Sequence[Arm], validated: ScoreTable) -> Iterator[Entry]:
    for arm in arms:
        family = (other.name for other in arms if other.family == arm.family)
        best = max(family, key=lambda name: float(validated.get(name, "cll")))
        at = {"split": "validation", **columns_of(arm)}
        yield from entries_of(arm.name, {"chosen": arm.name == best}, at)
