"""The one rule for a verdict, and what would settle a comparison that has none.

A family is some estimates of one score that are compared with each other. Its question is each
against the best, or each against a focus. Verdicts on true ties come up in 5% of families.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.special

from uq_jax.evaluation.equivalent import ROUNDING
from uq_jax.evaluation.estimate import Bounds, Estimate, half_widths
from uq_jax.evaluation.half_widths import LEVEL, Prior, quantile

BETTER, UNDECIDED, WORSE = "better", "undecided", "worse"
# A few runs cannot show that the methods' variances are alike. So a prior is worth at most this
# many degrees of freedom, and a verdict must also hold without it at this level. With both, one or
# several unstable methods keep false verdicts under 7%: see tests/evaluation/test_power.py.
_MOST_PRIOR_FREEDOM = 8.0
_LEVEL_WITHOUT_PRIOR = 0.97
_POWER = 0.8
_FACTORS = np.geomspace(1.1, 1e4, 200)


class Verdict(NamedTuple):
    """A difference whose bounds are the ones that decide it, and its score's direction."""

    difference: Estimate
    higher_is_better: bool

    @property
    def sign(self) -> np.ndarray:
        """1 or -1 where the bounds leave out 0, and 0 where they do not or there are none."""
        return np.subtract(self.difference.lower > 0, self.difference.upper < 0, dtype=int)

    @property
    def word(self) -> str:
        """Whether the model is "better" than the baseline, "worse", or "undecided"."""
        if not self.sign:
            return UNDECIDED
        return BETTER if (self.sign > 0) == self.higher_is_better else WORSE


class Needs(NamedTuple):
    """About how much data would decide a difference of the size seen, four times in five.

    Attributes:
        examples: Test examples in all, or groups if there are any. Infinite if it would take over
            10,000 times as many.
        runs: Independent training runs in all, for the model that has the fewest. 1 means that
            the networks are taken as given.
        limit: "examples" or "runs", whichever makes the interval wider now.
    """

    examples: float
    runs: float
    limit: str


class Rule(NamedTuple):
    """How a difference is decided.

    Attributes:
        level: Of its interval.
        prior: For its variance between training runs.
        magnitude: The size of the scores. Copies of one model differ by their rounding, and always
            in the same direction, so the interval is widened by that.
    """

    level: float = LEVEL
    prior: Prior | None = None
    magnitude: np.ndarray | float = 0.0

    def half_widths(self, difference: Estimate, *more: np.ndarray | float) -> np.ndarray:
        """With the prior, but never less than those of an interval that needs none."""
        moderated = half_widths(difference, self.level, self.prior, *more)
        if self.prior is None:
            return moderated
        plain = half_widths(difference, min(self.level, _LEVEL_WITHOUT_PRIOR), None, *more)
        return np.maximum(moderated, plain)

    def decide(self, difference: Estimate, higher_is_better: bool) -> Verdict:
        if difference.bounds is not None:  # It is known at one level only.
            return Verdict(difference, higher_is_better)
        below, above = (side + ROUNDING * self.magnitude for side in self.half_widths(difference))
        value = difference.value
        bounds = Bounds(value - below, value + above, difference.method, self.level)
        return Verdict(dataclasses.replace(difference, bounds=bounds), higher_is_better)


@dataclasses.dataclass(frozen=True)
class Family:
    """Estimates of one score, whose verdicts hold together.

    Attributes:
        focus: The index of the one that the others are set against. The default is the best.
        magnitude: As in `Rule`. The default is the size of the two estimates.
    """

    estimates: Sequence[Estimate]
    higher_is_better: bool
    focus: int | None = None
    magnitude: float = 0.0

    @functools.cached_property
    def ranking(self) -> list[int]:
        """Indices from the best to the worst. NaN comes last."""
        values = np.array([np.mean(estimate.value) for estimate in self.estimates])
        return np.argsort(-values if self.higher_is_better else values, kind="stable").tolist()

    @property
    def baseline(self) -> int:
        return self.ranking[0] if self.focus is None else self.focus

    def rule(self, first: Estimate, second: Estimate, is_asked: bool) -> Rule:
        """For a comparison with the baseline if it `is_asked`, and otherwise for any pair."""
        return self._rule(first, second, self._asked_level if is_asked else self._all_pairs_level)

    def _rule(self, first: Estimate, second: Estimate, level: float) -> Rule:
        return Rule(level, self._prior, np.maximum(magnitude(first, second), self.magnitude))

    @functools.cached_property
    def _prior(self) -> Prior | None:
        return fit_prior(self.estimates)

    @functools.cached_property
    def _draws(self) -> dict[tuple[int, int], np.ndarray]:
        generator, estimates = np.random.default_rng(0), self.estimates
        pairs = itertools.combinations(range(len(estimates)), 2)
        return {(a, b): _null_draws(estimates[a] - estimates[b], generator) for a, b in pairs}

    @functools.cached_property
    def _all_pairs_level(self) -> float:
        return _joint_level(self._draws.values())

    @functools.cached_property
    def _asked_level(self) -> float:
        """Steps down: models that are decided leave the family, which lowers the others' level.

        With a focus, that is the method of Romano and Wolf (2005). The best is chosen from the
        data and could have been any of the models that are left, so all their pairs count, as in
        the model confidence set of Hansen et al. (2011).
        """
        base = self.estimates[self.baseline]
        if np.ndim(base.value) and self.focus is None:  # A curve has no one best.
            return self._all_pairs_level
        left = set(range(len(self.estimates)))
        while True:
            level = _joint_level(
                draws
                for pair, draws in self._draws.items()
                if left.issuperset(pair) and self.focus in (None, *pair)
            )
            decided = {
                index
                for index in left - {self.baseline}
                if self._is_decided(self.estimates[index], base, level)
            }
            left -= decided
            if not decided or len(left) == 1:
                return level

    def _is_decided(self, first: Estimate, second: Estimate, level: float) -> bool:
        rule = self._rule(first, second, level)
        return bool(rule.decide(first - second, self.higher_is_better).sign.all())


def magnitude(first: Estimate, second: Estimate) -> np.ndarray:
    return np.maximum(np.abs(first.value), np.abs(second.value))


def fit_prior(estimates: Iterable[Estimate]) -> Prior | None:
    """From the variances between the runs of three or more methods, by moments of their logs.

    The more they differ beyond chance, the less the prior is worth (Smyth 2004, section 6.2).
    """
    variances = [each.run_variance for each in estimates if not np.ndim(each.value)]
    usable = [each for each in variances if each.total > 0 and each.shared > 1e-9 * each.total]
    if len(usable) < 3:
        return None
    total, shared, freedom = np.array(usable, np.float64).T
    logs = np.log(total / shared) - _log_bias(freedom)
    excess = logs.var(ddof=1) - scipy.special.polygamma(1, freedom / 2).mean()
    # It is worth half of what the methods outside a pair know, at most.
    most = min((len(usable) - 2) * freedom.mean() / 2, _MOST_PRIOR_FREEDOM)
    choices = np.linspace(0.1, most, 80)
    prior_freedom = np.interp(-excess, -scipy.special.polygamma(1, choices / 2), choices)
    return Prior(float(np.exp(logs.mean())), float(prior_freedom))


def _log_bias(freedom: np.ndarray) -> np.ndarray:
    """The mean log of a variance's estimate, less the log of the variance."""
    return scipy.special.digamma(freedom / 2) - np.log(freedom / 2)


def _null_draws(difference: Estimate, generator: np.random.Generator) -> np.ndarray:
    """`[K, B]`: draws of each standardised difference in which the true one is 0.

    The shared resamples say how the examples' errors go together. A few training runs cannot say
    how theirs do, so they are drawn independently, which is the safe side.
    """
    if difference.deviations is None:
        return np.zeros((0, 1))
    rows = difference.deviations.reshape(-1, difference.deviations.shape[-1])
    rows = rows - rows.mean(-1, keepdims=True)
    if difference.run_terms:
        total, shared, _ = difference.run_variance
        # Few runs may show far less than their variance, so the shared part is not taken out.
        spread = np.sqrt(np.reshape(np.maximum(total, shared), (-1, 1)))
        rows = rows + spread * generator.standard_normal(rows.shape)
    scales = rows.std(-1, keepdims=True)
    varies = scales[:, 0] > 0
    return np.abs(rows[varies]) / scales[varies]


def _joint_level(draws: Iterable[np.ndarray]) -> float:
    """The level at which all the intervals hold together 95 times in 100.

    It is that of the largest standardised difference (Westfall and Young 1993), so comparisons
    that say the same thing cost nothing. It never passes Bonferroni's.
    """
    rows = [row for each in draws for row in each]
    if len(rows) < 2:
        return LEVEL
    level = math.erf(np.quantile(np.max(rows, axis=0), LEVEL) / math.sqrt(2))
    return min(max(level, LEVEL), 1 - (1 - LEVEL) / len(rows))


def tiers(ranked: Sequence[str], beats: Callable[[str, str], bool]) -> list[list[str]]:
    """A tier runs down the ranking until it comes to a model that one of its own beats."""
    found: list[list[str]] = []
    for name in ranked:
        if not found or any(beats(other, name) for other in found[-1]):
            found.append([])
        found[-1].append(name)
    return found


def needs(difference: Estimate, rule: Rule) -> Needs:
    """Only the limit is raised if that can do it, and otherwise both by the same factor."""
    toward_zero = int(difference.value < 0)
    runs = min((pool.count for pool in difference.run_terms), default=1)
    now = rule.half_widths(difference)[toward_zero]
    of_examples = rule.half_widths(difference.of_these_networks())[toward_zero]
    limit = "runs" if now**2 > 2 * of_examples**2 else "examples"
    margin = scipy.special.ndtri(_POWER) / quantile(LEVEL)
    factors, same = np.append(1, _FACTORS), np.ones(1 + len(_FACTORS))
    more_runs = np.ceil(runs * factors) / runs if runs > 1 else same
    limit_alone = (same, more_runs) if limit == "runs" else (factors, same)
    for more in (limit_alone, (factors, more_runs)):
        deciding = rule.half_widths(difference, *more)[toward_zero]
        for_power = margin * half_widths(difference, LEVEL, None, *more)[toward_zero]
        enough = deciding + for_power < abs(difference.value)
        if enough.any():
            examples, repeats = (float(axis[enough.argmax()]) for axis in more)
            count = difference.units.count * examples
            count = count if examples == 1 else float(f"{count:.2g}")
            return Needs(round(count), round(runs * repeats), limit)
    return Needs(math.inf, math.inf if runs > 1 else 1, limit)
