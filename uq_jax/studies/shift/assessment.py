"""One model's scores on every set, which are read one at a time."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from uq_jax.evaluation import strangers
from uq_jax.evaluation.resamples import Resamples, bounded
from uq_jax.evaluation.shift import fit_run, score_run
from uq_jax.io.cache import Groups, cached, fingerprint
from uq_jax.io.predictions import MemberLogits, Model
from uq_jax.io.user_predictions import Members
from uq_jax.report.shift.outcome import SCORES, Assessed
from uq_jax.studies.scoring import Options, member_orders
from uq_jax.studies.shift.layout import CALIBRATION, CLEAN, OOD, Layout, set_name

# A set's name -> one model's predictions on it
Read = Callable[[str], Model]


@dataclasses.dataclass(frozen=True)
class Scorer:
    """What all the models of a study share.

    Attributes:
        calibration_labels: Of the clean examples that temperatures are fitted on.
        labels: Of the other examples, in the clean set and in every corrupted one.
    """

    workdir: Path
    layout: Layout
    calibration_labels: np.ndarray
    labels: np.ndarray
    resamples: Resamples
    num_bins: int
    binning: str

    def assess(
        self, read: Read, family: str, parameters: float, on_set: Callable[[], object]
    ) -> Assessed:
        clean = read(CLEAN)
        settings = np.array(repr((self.layout, self.num_bins, self.binning, clean.chain)))
        shared = [settings, len(clean.runs), self.calibration_labels, self.labels]
        name = fingerprint(itertools.chain(shared, self._all_members(read)))
        groups = cached(self.workdir, name, lambda: self._compute(read, on_set))
        return Assessed(family, parameters, clean.num_members, **{"ood": {}} | groups)

    def _all_members(self, read: Read) -> Iterator[np.ndarray]:
        for model in map(read, self.layout.names):
            yield from (run[index] for run in model.runs for index in range(model.num_members))

    def _compute(self, read: Read, on_set: Callable[[], object]) -> Groups:
        fitted_on, options = read(CALIBRATION), (self.num_bins, self.binning)
        orders = member_orders(fitted_on, Options())
        fits = [fit_run(run, orders, self.calibration_labels, *options) for run in fitted_on.runs]

        def score(name: str) -> dict[str, np.ndarray]:
            runs = [
                score_run(run, orders, temperatures, self.labels, self.resamples, *options)
                for run, (temperatures, _) in zip(read(name).runs, fits, strict=True)
            ]
            on_set()
            return _stacked(runs)

        # A severity's score is the mean over the corruptions, of which only a sum is kept.
        by_severity, by_set = [score(CLEAN)], []
        for severity in self.layout.severities if self.layout.corruptions else ():
            total = dict.fromkeys(by_severity[0], 0)
            for corruption in self.layout.corruptions:
                scores = score(set_name(corruption, severity))
                total = jax.tree.map(np.add, total, scores)
                by_set.append(_intervals(scores))
            by_severity.append(jax.tree.map(lambda x: x / len(self.layout.corruptions), total))

        severities, fit = _stacked(by_severity), _stacked([fit for _, fit in fits])
        shape = -1, len(self.layout.corruptions) or 1, 3
        return {
            "fit": {name: values.mean(0) for name, values in fit.items()},
            "severities": {name: values.mean(1) for name, values in severities.items()},
            "runs": {name: _at_full_size(severities, name)[..., 0] for name in SCORES}
            | {"temperature": fit["temperature"][None, :, 0]},
            "sets": {name: np.reshape([row[name] for row in by_set], shape) for name in SCORES},
            "ood": self._detect(read),
        }

    def _detect(self, read: Read) -> dict[str, np.ndarray]:
        if not self.layout.strangers:
            return {}
        familiar, found = _uncertainties(read(CLEAN)), []
        for name in self.layout.strangers:
            strange = _uncertainties(read(OOD + name))
            sizes = [strangers.detection(familiar[k], strange[k], self.resamples) for k in strange]
            found.append(_stacked(sizes))
        return _stacked(found) | {"sizes": np.array(list(familiar))}


def _uncertainties(model: Model) -> dict[int, list[np.ndarray]]:
    """By ensemble size. A network's runs are an ensemble too, which mutual information needs."""
    ensembles: dict[int, Sequence[MemberLogits]] = {model.num_members: model.runs}
    if model.num_members == 1 and (size := len(model.runs)) > 1:
        readers = [lambda run=run: run[0] for run in model.runs]
        ensembles[size] = [Members((size, *model.runs[0].shape[1:]), readers)]
    return {size: list(map(strangers.uncertainties, runs)) for size, runs in ensembles.items()}


def _intervals(scores: dict[str, np.ndarray]) -> dict[str, Any]:
    return {name: bounded(_at_full_size(scores, name).mean(0)) for name in SCORES}


def _at_full_size(scores: dict[str, np.ndarray], name: str) -> np.ndarray:
    return scores[name][..., -1, :] if name == "cll" else scores[name]


def _stacked(groups: Sequence[dict[str, Any]]) -> dict[str, np.ndarray]:
    return jax.tree.map(lambda *values: np.stack(values, dtype=np.float64), *groups)
