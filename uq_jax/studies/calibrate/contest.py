"""Calibrators side by side, each scored on examples that it was not fitted on."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
from jax import Array
from tqdm import tqdm

from uq_jax.calibrators import Calibrator
from uq_jax.errors import InputError
from uq_jax.evaluation.equivalent import ROUNDING
from uq_jax.evaluation.estimate import constant
from uq_jax.evaluation.plan import make_plan
from uq_jax.evaluation.results import Entry, Pair, ScoreTable, merged
from uq_jax.evaluation.scoring import score
from uq_jax.evaluation.selection import FITTERS, NONE, Fitter, out_of_fold
from uq_jax.progress import is_watched
from uq_jax.store.cache import digest
from uq_jax.studies.calibrate.samples import Sample


@dataclasses.dataclass(frozen=True)
class Contest:
    """Of the model `name`. Everything is fitted and chosen on `validation`, if there is one."""

    name: str
    size: int
    fitters: Mapping[str, Fitter]
    test: Sample
    validation: Sample | None
    num_folds: int
    num_bins: int

    def __post_init__(self) -> None:
        units = (self.validation or self.test).examples.resamples.units()
        if not 2 <= self.num_folds <= units.count:
            raise InputError(
                f"--num_folds must be from 2 to the {units.count} {units.noun} to fit on."
            )

    @functools.cached_property
    def fit(self) -> Callable[[str], Calibrator]:
        fitted = self.validation or self.test
        return functools.cache(lambda kind: self._fitter(kind)(fitted.logits, fitted.labels))

    @property
    def metrics(self) -> list[str]:
        return [metric.name for metric in self.test.metrics]

    def run(self, workdir: Path, named: str | None) -> tuple[ScoreTable, str]:
        """The scores, and the calibrator to save."""
        _, logits, labels, examples, _ = fitted = self.validation or self.test
        inputs = [logits, labels, examples.scored]

        def folded(kind: str) -> Array:
            return out_of_fold(self._fitter(kind), logits, labels, self.num_folds, examples.groups)

        split = "validation" if self.validation else "test"
        parts = {
            split: self._score(split, fitted, folded, digest([*inputs, self.num_folds]), workdir)
        }
        nll = {
            kind: float(parts[split].get(self.name, self.metrics[0], calibrator=kind))
            for kind in self.fitters
        }
        # The simpler calibrators come first, and win a tie that only rounding breaks.
        least = np.nanmin(list(nll.values())) * (1 + ROUNDING)
        chosen = named or next(kind for kind in nll if nll[kind] <= least)
        if self.validation:
            identity = digest([*inputs, self.test.logits, self.test.labels])
            unseen = self._score(
                "test", self.test, lambda k: self.fit(k)(self.test.logits), identity, workdir
            )
            parts = {"test": unseen} | parts
        changes = (e for split, part in parts.items() for e in self._changes(part, split, chosen))
        kinds = list(self.fitters)
        pairs = [
            Pair(self.name, self.name, metric, {"calibrator": kind}, {"calibrator": other})
            for index, kind in enumerate(kinds)
            for other in kinds[:index]
            for metric in self.metrics
        ]
        return dataclasses.replace(
            merged(*parts.values(), entries=changes), comparisons=pairs
        ), chosen

    def _fitter(self, kind: str) -> Fitter:
        weights = (self.validation or self.test).examples.weights
        options = {} if weights is None else {"weights": weights}

        def fit(logits: Array, labels: np.ndarray, where: np.ndarray | None = None) -> Calibrator:
            fitted = self.fitters[kind](logits, labels, where=where, **options)
            if not isinstance(fitted, Calibrator):
                raise InputError(f"The fit of {kind} must give a uq.calibrators.Calibrator.")
            return fitted

        return fit

    def _score(
        self,
        split: str,
        sample: Sample,
        calibrate: Callable[[str], Array],
        identity: str,
        workdir: Path,
    ) -> ScoreTable:
        plan = dataclasses.replace(
            make_plan((*sample.metrics, "ece"), (), self.num_bins),
            every_size=False,
            keeps_predictions=True,
        )

        def of_kind(kind: str) -> ScoreTable:
            logits = functools.cache(lambda: np.asarray(calibrate(kind)))
            # A user's own may have changed since the last run, so its logits must speak for it.
            known = f"{identity} {kind}" if kind in FITTERS else ""
            model = sample.predictions(logits, known)
            at = {"size": self.size, "split": split, "calibrator": kind}
            return score({self.name: model}, sample.scored, plan, workdir, at)

        return merged(
            *map(of_kind, tqdm(self.fitters, desc="Fitting", leave=False, disable=not is_watched()))
        )

    def _changes(self, results: ScoreTable, split: str, chosen: str) -> Iterator[Entry]:
        before = results.get(self.name, "prediction", calibrator=NONE).value
        for kind in self.fitters:
            at = {"size": self.size, "split": split, "calibrator": kind}
            changed = (results.get(self.name, "prediction", calibrator=kind).value != before).sum()
            changed *= self.test.kind != "answers"  # An answer stays, whatever its confidence.
            yield Entry(self.name, "changed_predictions", constant(changed), at)
            for word, other in ((NONE, NONE), ("chosen", chosen)):
                for metric in self.metrics:
                    ours, theirs = (
                        results.get(self.name, metric, calibrator=k) for k in (kind, other)
                    )
                    yield Entry(self.name, f"{metric}_less_{word}", ours - theirs, at)
