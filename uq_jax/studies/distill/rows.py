"""From the stored predictions of a distillation study to its tables."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from uq_jax.distillation.seeds import dee_over_seeds, over_seeds, over_seeds_and_examples
from uq_jax.evaluation.assessment import FLOOR
from uq_jax.evaluation.catalogue import Request
from uq_jax.evaluation.curve import example_curve, score_model
from uq_jax.evaluation.splits import make_orders
from uq_jax.io import predictions
from uq_jax.io.results import DIFFERENCE_COLUMNS, Row, measured
from uq_jax.metrics.probabilities import ensemble_logits
from uq_jax.report.distill.findings import ENSEMBLE, SCRATCH, TEACHER
from uq_jax.studies.distill.arms import Arm

SEEDS = "95% t interval over seeds"
_EXAMPLES = "95% t interval over examples"
_BOTH = "95% t interval over seeds and examples"
_MEANS = ("accuracy", "cll", "nll")
_OVERALL = ("ece", "calibrated_ece", "temperature")

_score = jax.jit(score_model, static_argnames="request")


class _Scores(NamedTuple):
    by_example: dict[str, np.ndarray]  # [S, N]
    overall: dict[str, np.ndarray]  # [S]


class Scorer:
    """Scores every student, the first teacher and the teachers' ensemble, on plain inputs."""

    def __init__(
        self, workdir: Path, arms: Sequence[Arm], num_seeds: int, num_teachers: int, num_bins: int
    ) -> None:
        self._workdir, self._arms = workdir, arms
        self._num_seeds, self._num_teachers = num_seeds, num_teachers
        self._request = Request(_OVERALL, _MEANS, num_bins, FLOOR)
        teachers = self._logits(TEACHER, "test", num_teachers)
        self._test = {TEACHER: self._scores(teachers[:1], "test")}
        if num_teachers > 1:
            self._test[ENSEMBLE] = self._scores([ensemble_logits(teachers)], "test")
        self._test |= {arm.name: self._students(arm, "test") for arm in arms}

    def rows(self, teacher_parameters: int, student_parameters: int) -> Iterator[Row]:
        for name, size in ((TEACHER, 1), (ENSEMBLE, self._num_teachers)):
            if name in self._test:
                yield from _score_rows(name, self._test[name], size=size)
                yield row(name, "parameters", size * teacher_parameters, size=size)
                for metric, totals in self._costs(TEACHER).items():
                    yield row(name, metric, totals[size - 1], size=size)

        validation = {arm.name: self._students(arm, "validation") for arm in self._arms}
        cll = {name: scores.by_example["cll"].mean() for name, scores in validation.items()}
        references = self._references()
        for arm in self._arms:
            name, columns = arm.name, columns_of(arm)
            yield from _score_rows(name, self._test[name], **columns)
            yield from _score_rows(name, validation[name], split="validation", **columns)
            best = max((x.name for x in self._arms if x.family == arm.family), key=cll.__getitem__)
            yield row(name, "chosen", name == best, split="validation", **columns)
            for metric, reference in references.items():
                dee = dee_over_seeds(self._test[name].by_example["cll"], reference)
                yield row(name, metric, dee, _kind(self._num_seeds), **columns)
            yield row(name, "seeds", self._num_seeds, **columns)
            yield row(name, "parameters", student_parameters, **columns)
            if arm.teaching.needs_teacher:
                ratio = arm.num_teachers * teacher_parameters / student_parameters
                yield row(name, "compression", ratio, **columns)
            for metric, totals in self._costs(name).items():
                yield row(name, metric, totals[self._num_seeds - 1] / self._num_seeds, **columns)

    def differences(self) -> pd.DataFrame:
        """Every pair once, paired by seed and by example."""
        rows = []
        for baseline, name in itertools.combinations(self._test, 2):
            for metric in _MEANS:
                gains = (
                    self._test[name].by_example[metric] - self._test[baseline].by_example[metric]
                )
                bounded = over_seeds_and_examples(gains)
                rows.append((name, baseline, metric, *bounded, _kind(len(gains))))
        return pd.DataFrame(rows, columns=[*DIFFERENCE_COLUMNS])

    def _references(self) -> dict[str, np.ndarray]:
        """Held-out log-likelihoods `[sizes, 1 or S, N]` of the two deep ensembles at hand."""
        labels, references = predictions.load_labels(self._workdir, "test"), {}
        if (count := self._num_teachers) > 1:
            orders = make_orders(jax.random.key(0), count, count * max(20 // count, 1))
            teachers = self._logits(TEACHER, "test", count)
            curve = example_curve(teachers, labels, orders=orders, floor=FLOOR)
            references["dee"] = np.asarray(curve)[:, None]
        if (count := self._num_seeds) > 1:
            # Seed s is paired with the ensembles that begin with its own scratch student.
            scratch = self._logits(SCRATCH, "test", count)
            rotations = (np.roll(scratch, -seed, axis=0) for seed in range(count))
            curves = [example_curve(members, labels, floor=FLOOR) for members in rotations]
            references["dee_scratch"] = np.stack(curves, axis=1)
        return references

    def _students(self, arm: Arm, split: str) -> _Scores:
        return self._scores(self._logits(arm.name, split, self._num_seeds), split)

    def _scores(self, by_seed: Any, split: str) -> _Scores:
        labels = predictions.load_labels(self._workdir, split)
        scores = [_score(np.asarray(x), labels, self._request, None, None) for x in by_seed]
        stacked = jax.tree.map(lambda *values: np.stack(values, dtype=np.float64), *scores)
        return _Scores(stacked.by_example, stacked.overall)

    def _logits(self, name: str, split: str, count: int) -> np.ndarray:
        return predictions.load_model(self._workdir, split, name).runs[0][:count]

    def _costs(self, name: str) -> dict[str, Sequence[float]]:
        """A teacher from a file cost something to train, but nobody here knows what."""
        costs = predictions.load_model(self._workdir, "test", name).costs
        is_known = costs["train_epochs"][0] > 0
        return {metric: costs[metric] for metric in costs if is_known or "train" not in metric}


def row(model: str, metric: str, value: Any, kind: str = "", **columns: Any) -> Row:
    """`value` is a number, or with `kind` an `Interval` of that kind."""
    return {"model": model, "size": 1} | measured(metric, value, kind) | columns


def columns_of(arm: Arm) -> Row:
    teaching = arm.teaching
    return {"family": arm.family, "gamma": teaching.gamma, "logit_raise": teaching.logit_raise}


def _score_rows(name: str, scores: _Scores, **columns: Any) -> Iterator[Row]:
    for metric, values in scores.by_example.items():
        yield row(name, metric, over_seeds_and_examples(values), _kind(len(values)), **columns)
    for metric, values in scores.overall.items():
        yield row(name, metric, over_seeds(values), SEEDS, **columns)


def _kind(seeds: int) -> str:
    return _BOTH if seeds > 1 else _EXAMPLES
