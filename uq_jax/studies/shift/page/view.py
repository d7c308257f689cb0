"""The shift study's results, with the arrangement of its models and sets."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.results import ScoreTable, sizes_of
from uq_jax.report.drawings import stacked


@dataclasses.dataclass(frozen=True)
class ShiftView:
    """What the page's sentences and figures look up.

    Attributes:
        families: Each model's family.
        parameters: The number in one member of each model, or NaN if that is unknown.
        severities: 0, and then those of the corrupted sets.
        ood: The names of the other domains.
        sweeps: For each swept setting, the model at each value.
        swept_only: The models that are there for a sweep alone.
        pair: The two models whose selective costs are compared.
        pair_was_given: Whether the user chose them.
    """

    results: ScoreTable
    families: Mapping[str, str]
    parameters: Mapping[str, float]
    corruptions: Sequence[str]
    severities: Sequence[int]
    ood: Sequence[str]
    sweeps: Mapping[str, Mapping[float, str]]
    swept_only: Sequence[str]
    pair: Sequence[str]
    pair_was_given: bool

    @property
    def models(self) -> list[str]:
        return list(self.families)

    @property
    def listed(self) -> list[str]:
        """The models that are not there for a sweep alone, or failing those all."""
        return [name for name in self.models if name not in self.swept_only] or self.models

    @functools.cached_property
    def networks(self) -> list[str]:
        """The single networks, by family and then size. Failing those, whatever there is."""
        names = [name for name in self.listed if self.size(name) == 1] or self.listed
        families = [self.families[name] for name in names]
        return sorted(names, key=lambda x: (families.index(self.families[x]), self.parameters[x]))

    @functools.cached_property
    def by_family(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.networks:
            found.setdefault(self.families[name], []).append(name)
        return found

    @property
    def ensembles(self) -> list[str]:
        return [name for name in self.models if self.size(name) > 1]

    @property
    def ends(self) -> dict[int, str]:
        """The lowest severity and the highest, with what to call them."""
        return {x: f"severity {x}" if x else "clean" for x in (0, self.severities[-1])}

    def size(self, name: str) -> int:
        return sizes_of(self.results, name)[-1]

    def get(self, name: str, metric: str, severity: int, corruption: str | None = None) -> Estimate:
        """A score at the full size. `error` and `calibrated_nll` are known too."""
        if metric == "error":
            return 1 - self.get(name, "accuracy", severity, corruption)
        if metric == "calibrated_nll":
            return -self.get(name, "cll", severity, corruption)
        return self.results.get(
            name, metric, severity=severity, corruption=corruption if severity else None
        )

    def percentages(self, names: Iterable[str], metric: str, severity: int) -> np.ndarray:
        """`[3, models]`: the values, the lower bounds and the upper ones."""
        return stacked((self.get(name, metric, severity) for name in names), 100)

    def by_severity(self, name: str, metric: str, corruption: str | None = None) -> np.ndarray:
        """`[3, severities]`, likewise."""
        return stacked(self.get(name, metric, x, corruption) for x in self.severities)
