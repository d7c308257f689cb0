"""From the stored predictions of a distillation study to its `Results`."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from uq_jax.evaluation.estimate import constant
from uq_jax.evaluation.examples import make_examples
from uq_jax.evaluation.plan import make_plan
from uq_jax.evaluation.results import Entry, Place, ScoreTable, all_pairs, dee_entries, merged
from uq_jax.evaluation.scoring import score
from uq_jax.predictions import (
    Predictions,
)
from uq_jax.predictions.stored import as_predictions
from uq_jax.sampling import Sampling
from uq_jax.store import member_logits as predictions
from uq_jax.studies.distill.arms import Arm
from uq_jax.studies.distill.page.findings import ENSEMBLE, SCRATCH, TEACHER

_MEANS = ("accuracy", "cll", "nll")


def score_study(
    workdir: Path,
    arms: Sequence[Arm],
    num_seeds: int,
    num_teachers: int,
    parameters: tuple[int, int],
    num_bins: int,
) -> ScoreTable:
    """Scores every student, the first teacher and the teachers' ensemble, on plain inputs.

    `parameters` are a teacher's and a student's. Teachers are taken as given, since every student
    has learnt from the same ones.
    """
    curves = make_plan((*_MEANS, "ece", "calibrated_ece", "temperature", "converged"), (), num_bins)
    plan = dataclasses.replace(curves, every_size=False)
    examples = {
        s: make_examples(predictions.load_labels(workdir, s)) for s in ("test", "validation")
    }

    def stored(name: str, size: int, split: str = "test") -> Predictions:
        model = as_predictions(predictions.load_model(workdir, split, name))
        # A teacher from a file cost something to train, but nobody here knows what.
        is_known = model.costs["train_epochs"][0] > 0
        costs = {
            c: totals[:size] for c, totals in model.costs.items() if is_known or "train" not in c
        }
        return model.select_members(range(size)).with_costs(costs)

    def students(arm: Arm, split: str) -> ScoreTable:
        seeds = stored(arm.name, num_seeds, split)
        costs = {
            c: [totals[-1] / num_seeds] for c, totals in seeds.costs.items() if split == "test"
        }
        model = seeds.members_as_runs().starting_from(SCRATCH).with_costs(costs)
        return score(
            {arm.name: model}, examples[split], plan, workdir, {"split": split, **columns_of(arm)}
        )

    sizes = {TEACHER: 1} | ({ENSEMBLE: num_teachers} if num_teachers > 1 else {})
    teachers = score(
        {n: stored(TEACHER, size) for n, size in sizes.items()}, examples["test"], plan, workdir
    )
    tested, validated = (merged(*(students(arm, split) for arm in arms)) for split in examples)
    entries = [
        Entry(n, "parameters", constant(k * parameters[0]), {"size": k}) for n, k in sizes.items()
    ]
    entries += (
        entry for arm in arms for entry in _facts(arm, arms, validated, num_seeds, parameters)
    )
    ensembles = {
        "dee": (TEACHER, stored(TEACHER, num_teachers)),
        "dee_scratch": (SCRATCH, stored(SCRATCH, num_seeds).with_sampling(Sampling("independent"))),
    }
    for metric, (name, members) in ensembles.items():
        if members.shape.members > 1:
            reference = score({name: members}, examples["test"], curves, workdir).curve(name, "cll")
            entries += dee_entries(tested.entries, reference, metric)
    results = merged(teachers, tested, validated, entries=entries)
    return dataclasses.replace(results, comparisons=all_pairs(results.models[::-1], _MEANS))


def columns_of(arm: Arm) -> Place:
    teaching = arm.teaching
    return {
        "size": 1,
        "family": arm.family,
        "gamma": teaching.gamma,
        "logit_raise": teaching.logit_raise,
    }


def _facts(
    arm: Arm,
    arms: Sequence[Arm],
    validated: ScoreTable,
    num_seeds: int,
    parameters: tuple[int, int],
) -> Iterator[Entry]:
    family = (other.name for other in arms if other.family == arm.family)
    best, at = max(family, key=lambda name: float(validated.get(name, "cll"))), columns_of(arm)
    yield Entry(arm.name, "chosen", constant(arm.name == best), {"split": "validation", **at})
    facts: dict[str, float] = {"seeds": num_seeds, "parameters": parameters[1]}
    if arm.teaching.needs_teacher:
        facts["compression"] = arm.num_teachers * parameters[0] / parameters[1]
    yield from (Entry(arm.name, metric, constant(value), at) for metric, value in facts.items())
