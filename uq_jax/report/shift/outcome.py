"""What the shift study measured, and the intervals and comparisons that follow from it."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from uq_jax.evaluation.bootstrap import Interval, sign
from uq_jax.evaluation.equivalent import deep_ensemble_equivalent
from uq_jax.evaluation.resamples import bounded
from uq_jax.metrics.binning import Bins, width_edges

SCORES = ("accuracy", "nll", "cll", "brier", "calibrated_brier", "ece", "calibrated_ece")

Arrays = Mapping[str, np.ndarray]

_dee_of_each_resample = jax.jit(jax.vmap(deep_ensemble_equivalent, in_axes=-1, out_axes=-1))


class Assessed(NamedTuple):
    """One model's scores by name. Estimates are as in `evaluation.resamples`.

    Attributes:
        parameters: Of one member. NaN if that is unknown.
        fit: On the calibration share: the temperature's estimate, and the scores there.
        severities: Estimates `[S, ..., 1 + B]`, the clean set first, as means over the corruptions
            and the runs. `cll` has an axis of ensemble sizes.
        runs: `[S, R]`, each run's own values.
        sets: `[S - 1, corruptions, 3]`, each corrupted set's value and bounds.
        ood: `[other domains, sizes, detectors, ...]`, and those ensemble `sizes`.
    """

    family: str
    parameters: float
    size: int
    fit: Arrays
    severities: Arrays
    runs: Arrays
    sets: Arrays
    ood: Arrays


@dataclasses.dataclass(frozen=True)
class Outcome:
    """All models, on the same examples and resamples.

    Attributes:
        severities: 0 and then those of the corrupted sets. A level is an index of these.
        strangers: The names of the other domains.
        reference: The deep ensemble, if there is one.
        sweeps: For each swept setting, the model at each value.
        swept_only: The models that are there for a sweep alone.
        chosen_pair: The two models whose selective costs are compared, if the user chose them.
    """

    models: Mapping[str, Assessed]
    corruptions: tuple[str, ...]
    severities: tuple[int, ...]
    strangers: tuple[str, ...]
    reference: str | None
    sweeps: Mapping[str, Mapping[Any, str]]
    swept_only: frozenset[str]
    chosen_pair: tuple[str, ...]

    @functools.cached_property
    def networks(self) -> list[str]:
        """The single networks, by family and then size. Failing those, whatever there is."""
        listed = [name for name in self.models if name not in self.swept_only]
        names = [name for name in listed if self.models[name].size == 1] or listed or [*self.models]
        families = [self.models[name].family for name in names]

        def place(name: str) -> tuple[int, float]:
            return families.index(self.models[name].family), self.models[name].parameters

        return sorted(names, key=place)

    @functools.cached_property
    def families(self) -> dict[str, list[str]]:
        families: dict[str, list[str]] = {}
        for name in self.networks:
            families.setdefault(self.models[name].family, []).append(name)
        return families

    @property
    def ensembles(self) -> list[str]:
        return [name for name, model in self.models.items() if model.size > 1]

    @property
    def ends(self) -> dict[int, str]:
        """The clean level and the most severe one, with what to call them."""
        last = len(self.severities) - 1
        return {0: "clean", last: f"severity {self.severities[-1]}"} if last else {0: "clean"}

    @functools.cached_property
    def pair(self) -> tuple[str, ...]:
        """Chosen on the calibration share, so that the comparison is not chosen by its result."""
        if self.chosen_pair or len(self.models) < 2:
            return self.chosen_pair
        names = list(self.models)
        accurate = max(names, key=lambda name: self.models[name].fit["accuracy"].item())
        others = (name for name in names if name != accurate)
        return accurate, min(others, key=lambda name: self.models[name].fit["ece"].item())

    def estimate(self, name: str, metric: str) -> np.ndarray:
        """`[S, ..., 1 + B]` at the full size. `error` and `calibrated_nll` are known too."""
        if metric == "error":
            return 1 - self.estimate(name, "accuracy")
        if metric == "calibrated_nll":
            return -self.estimate(name, "cll")
        estimates = self.models[name].severities[metric]
        return estimates[:, -1] if metric == "cll" else estimates

    def interval(self, name: str, metric: str, level: Any = slice(None)) -> Interval:
        return bounded(self.estimate(name, metric)[level])

    def difference(self, name: str, baseline: str, metric: str, level: Any) -> Interval:
        return bounded(self.estimate(name, metric)[level] - self.estimate(baseline, metric)[level])

    def verdict(self, name: str, baseline: str, metric: str, level: int) -> np.ndarray:
        """1 where the model's score is higher beyond doubt, -1 where lower, and otherwise 0."""
        return sign(self.difference(name, baseline, metric, level), rounding=1e-6)

    def of_corruption(self, name: str, metric: str, corruption: str) -> Interval:
        """`[S]`, from the clean set on."""
        if metric == "calibrated_nll":
            value, lower, upper = self.of_corruption(name, "cll", corruption)
            return Interval(-value, -upper, -lower)
        corrupted = self.models[name].sets[metric][:, self.corruptions.index(corruption)]
        return Interval(*np.vstack([self.interval(name, metric, 0), corrupted]).T)

    def dee(self, name: str, level: int) -> Interval:
        """At each of the model's sizes, against the reference on the same images."""
        assert self.reference is not None
        curves = (self.models[model].severities["cll"][level] for model in (name, self.reference))
        return bounded(_dee_of_each_resample(*curves))

    def bins(self, name: str, metric: str, level: int) -> Bins:
        """Of the size of one set, as the mean over the runs and corruptions."""
        sums: Any = self.models[name].severities[metric][level]
        return Bins(sums[0], sums[1], sums[2], width_edges(sums.shape[-1]))
