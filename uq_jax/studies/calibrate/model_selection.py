"""Calibrators side by side, each scored on examples that it was not fitted on."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from jax import Array
from jax.typing import ArrayLike
from tqdm import tqdm

from uq_jax.calibrators import Calibrator
from uq_jax.errors import InputError
from uq_jax.evaluation import by_class
from uq_jax.evaluation.equivalent import ROUNDING
from uq_jax.evaluation.estimate import constant
from uq_jax.evaluation.plan import ScoringPlan
from uq_jax.evaluation.results import Entry, Pair, ScoreTable
from uq_jax.evaluation.scoring import score
from uq_jax.evaluation.selection import BUILT_IN_KINDS, NONE, Fitter, out_of_fold
from uq_jax.evaluation.table_operations import merged
from uq_jax.progress import is_watched
from uq_jax.store.cache import digest
from uq_jax.studies.calibrate.samples import Sample


@dataclasses.dataclass(frozen=True)
class ModelSelection:
    """The choice among `fitters` for the model `name`.

    Everything is fitted and chosen on `validation` if there is one, and otherwise on `test`.
    """

    name: str
    fitters: Mapping[str, Fitter]
    test: Sample
    validation: Sample | None
    plan: ScoringPlan
    class_names: Sequence[str]
    num_folds: int

    def __post_init__(self) -> None:
        units = self.fitted.examples.resamples.units()
        if not 2 <= self.num_folds <= units.count:
            raise InputError(
                f"num_folds must be from 2 to the {units.count} {units.noun} to fit on."
            )

    @property
    def fitted(self) -> Sample:
        return self.validation or self.test

    @functools.cached_property
    def refit(self) -> Callable[[str], Calibrator]:
        """From a kind to its calibrator on all the examples to fit on."""
        everyone = np.ones(len(self.fitted.targets), bool)
        return functools.cache(lambda kind: self._fit(kind, everyone))

    def run(self, named: str | None, workdir: Path | None) -> tuple[ScoreTable, str]:
        """The scores, and the calibrator to save: the one that is `named`, or else the best."""
        _, logits, targets, examples = self.fitted
        identity = digest([logits, targets, examples.scored])

        def cross_validated(kind: str) -> np.ndarray:
            fit = functools.partial(self._fit, kind)
            return out_of_fold(fit, logits, self.num_folds, examples.groups)

        def held_out(kind: str) -> Array:
            return self.refit(kind)(self.test.logits)

        split = "validation" if self.validation else "test"
        folds = f"{identity} {self.num_folds}"
        parts = {split: self._score(split, self.fitted, cross_validated, folds, workdir)}
        chosen = named or self._best(parts[split])
        if self.validation:
            both = digest([identity, self.test.logits])
            parts = {"test": self._score("test", self.test, held_out, both, workdir)} | parts
        table = merged(*(self._with_changes(part, split, chosen) for split, part in parts.items()))
        return dataclasses.replace(table, comparisons=list(self._comparisons())), chosen

    def with_class_column(self, table: ScoreTable) -> ScoreTable:
        """Names the axis of the scores of each class, so that each class gets its row."""
        column = {"class": tuple(self.class_names)}
        entries = [
            entry._replace(at={**entry.at, **column}) if entry.metric in by_class.NAMES else entry
            for entry in table.entries
        ]
        return dataclasses.replace(table, entries=entries)

    def _fit(self, kind: str, where: np.ndarray) -> Calibrator:
        _, logits, targets, examples = self.fitted
        options = {} if examples.weights is None else {"weights": examples.weights}
        fitted = self.fitters[kind](logits, targets, where=where, **options)
        if not isinstance(fitted, Calibrator):
            raise InputError(f"The fit of {kind} must give a uq.calibrators.Calibrator.")
        return fitted

    def _score(
        self,
        split: str,
        sample: Sample,
        calibrate: Callable[[str], ArrayLike],
        identity: str,
        workdir: Path | None,
    ) -> ScoreTable:
        def score_kind(kind: str) -> ScoreTable:
            logits = functools.cache(lambda: np.asarray(calibrate(kind)))
            # A user's own may have changed since the last run, so the cache must read its logits.
            known = f"{identity} {kind}" if kind in BUILT_IN_KINDS else ""
            models = {self.name: sample.with_logits(logits, known)}
            return score(models, sample.examples, self.plan, workdir, self._place(split, kind))

        kinds = tqdm(self.fitters, desc="Fitting", leave=False, disable=not is_watched())
        return self.with_class_column(merged(*map(score_kind, kinds)))

    def _best(self, table: ScoreTable) -> str:
        """By NLL. The simpler calibrators come first, and win a tie that only rounding breaks."""
        loss = self.test.metrics[0]
        nll = {kind: float(table.get(self.name, loss, calibrator=kind)) for kind in self.fitters}
        least = np.nanmin(list(nll.values())) * (1 + ROUNDING)
        return next(kind for kind in nll if nll[kind] <= least)

    def _with_changes(self, table: ScoreTable, split: str, chosen: str) -> ScoreTable:
        """With each calibrator's differences from none and from the chosen one, for results.csv."""

        def predictions(kind: str) -> np.ndarray:
            own = [
                e for e in table.diagrams if e.metric == "prediction" and e.at["calibrator"] == kind
            ]
            # A multi-label model has one for each label, after their mean.
            return np.array([entry.estimate.value for entry in own[1:] or own])

        entries = []
        for kind in self.fitters:
            at = self._place(split, kind)
            # An answer stays what it is, whatever its confidence.
            is_changed = predictions(kind) != predictions(NONE)
            changed = 0 if self.test.model.noun == "answers" else is_changed.sum()
            entries.append(Entry(self.name, "changed_predictions", constant(changed), at))
            for word, other in {NONE: NONE, "chosen": chosen}.items():
                for metric in self.test.metrics:
                    against = {"calibrator": other}
                    gap = table.difference(
                        self.name, self.name, metric, against=against, calibrator=kind
                    )
                    entries.append(Entry(self.name, f"{metric}_less_{word}", gap, at))
        diagrams = [entry for entry in table.diagrams if entry.metric != "prediction"]
        return dataclasses.replace(table, entries=[*table.entries, *entries], diagrams=diagrams)

    def _comparisons(self) -> Iterator[Pair]:
        for simpler, kind in itertools.combinations(self.fitters, 2):
            for metric in self.plan.deciding:
                yield Pair(
                    self.name, self.name, metric, {"calibrator": kind}, {"calibrator": simpler}
                )

    def _place(self, split: str, kind: str) -> dict[str, object]:
        return {"size": self.test.model.shape.members, "split": split, "calibrator": kind}
