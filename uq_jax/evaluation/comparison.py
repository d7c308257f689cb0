"""Several models on the same examples: their intervals, differences and DEE."""

import dataclasses
import functools
from collections.abc import Mapping

import jax
import numpy as np

from uq_jax.evaluation.assessment import Assessment
from uq_jax.evaluation.bootstrap import LEVEL, Interval, dee_percentiles, percentiles, sign

# The scores that a verdict may rest on, and whether more is better.
VERDICT_METRICS = {"cll": True, "accuracy": True, "nll": False, "brier": False, "au_arc": True}

_percentiles = jax.jit(functools.partial(percentiles, level=LEVEL))
_dee_percentiles = jax.jit(functools.partial(dee_percentiles, level=LEVEL))


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Assessments by model name, and the name of the deep ensemble among them, if there is one."""

    models: Mapping[str, Assessment]
    reference: str | None = None

    def ranked(self, metric: str = "cll") -> list[str]:
        """The models at their full sizes, best first."""
        sign = -1 if VERDICT_METRICS.get(metric) else 1
        return sorted(self.models, key=lambda name: sign * self.models[name].curve[metric][-1])

    def interval(self, name: str, metric: str) -> Interval:
        """For the last sizes, as many as were resampled."""
        draws = self.models[name].draws[metric]
        values = self.models[name].curve[metric][-draws.shape[1] :]
        return jax.device_get(_percentiles(values, draws))

    def difference(self, name: str, baseline: str, metric: str) -> Interval:
        """At the full sizes."""
        a, b = self.models[name], self.models[baseline]
        value = a.curve[metric][-1] - b.curve[metric][-1]
        return jax.device_get(_percentiles(value, a.draws[metric][:, -1] - b.draws[metric][:, -1]))

    def verdict(self, name: str, baseline: str, metric: str) -> int:
        """1 if the model beats the baseline, -1 if worse, 0 if the examples cannot tell."""
        rounding = 1e-6 * abs(self.models[baseline].curve[metric][-1])
        direction = int(sign(self.difference(name, baseline, metric), rounding))
        return direction if VERDICT_METRICS[metric] else -direction

    def dee(self, name: str) -> Interval:
        assert self.reference is not None
        method, reference = self.models[name], self.models[self.reference]
        curves = (
            part["cll"] for model in (method, reference) for part in (model.curve, model.draws)
        )
        return jax.tree.map(np.asarray, _dee_percentiles(*curves))
