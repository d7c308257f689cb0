"""How the shift study's models and sets are arranged, for its page to look up its `Results`."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.results import ScoreTable, sizes_of
from uq_jax.report.drawings import stacked

SCORES = ("accuracy", "nll", "cll", "brier", "calibrated_brier", "ece", "calibrated_ece")
SETS = ("set_coverage", "set_size")


class Architecture(NamedTuple):
    family: str
    parameters: float  # of one member, or NaN if that is unknown


@dataclasses.dataclass(frozen=True)
class Lineup:
    """All models, on the same examples.

    Attributes:
        severities: 0 and then those of the corrupted sets.
        ood: The names of the other domains.
        sweeps: For each swept setting, the model at each value.
        swept_only: The models that are there for a sweep alone.
        chosen_pair: The two models whose selective costs are compared, if the user chose them.
    """

    results: ScoreTable
    models: Mapping[str, Architecture]
    corruptions: tuple[str, ...]
    severities: tuple[int, ...]
    ood: tuple[str, ...]
    sweeps: Mapping[str, Mapping[float, str]]
    swept_only: frozenset[str]
    chosen_pair: tuple[str, ...]

    @functools.cached_property
    def networks(self) -> list[str]:
        """The single networks, by family and then size. Failing those, whatever there is."""
        listed = [name for name in self.models if name not in self.swept_only]
        names = [name for name in listed if self.size(name) == 1] or listed or [*self.models]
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
        return [name for name in self.models if self.size(name) > 1]

    @property
    def ends(self) -> dict[int, str]:
        """The lowest severity and the highest, with what to call them."""
        return {x: f"severity {x}" if x else "clean" for x in (0, self.severities[-1])}

    @functools.cached_property
    def pair(self) -> tuple[str, ...]:
        """Chosen on the calibration share, so that the comparison is not chosen by its result."""
        if self.chosen_pair or len(self.models) < 2:
            return self.chosen_pair
        names = list(self.models)
        accurate = max(names, key=lambda name: float(self.results.get(name, "fit_accuracy")))
        others = (name for name in names if name != accurate)
        return accurate, min(others, key=lambda name: float(self.results.get(name, "fit_ece")))

    def size(self, name: str) -> int:
        return sizes_of(self.results, name)[-1]

    def get(self, name: str, metric: str, severity: int, corruption: str | None = None) -> Estimate:
        """At the full size. `error` and `calibrated_nll` are known too."""
        if metric in ("error", "calibrated_nll"):
            offset, known = (1, "accuracy") if metric == "error" else (0, "cll")
            return offset - self.get(name, known, severity, corruption)
        return self.results.get(
            name, metric, severity=severity, corruption=corruption if severity else None
        )

    def of_each(self, names: Iterable[str], metric: str, severity: int) -> np.ndarray:
        """`[3, models]`, in percent."""
        return stacked((self.get(name, metric, severity) for name in names), 100)

    def by_severity(self, name: str, metric: str, corruption: str | None = None) -> np.ndarray:
        """`[3, severities]`."""
        return stacked(self.get(name, metric, x, corruption) for x in self.severities)


def lineup_of(results: ScoreTable) -> Lineup:
    fields = dict(results.context["lineup"])
    models = {name: Architecture(*model) for name, model in fields.pop("models").items()}
    return Lineup(results, models, **fields)
