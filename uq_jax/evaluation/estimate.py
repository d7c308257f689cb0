"""A value with its deviations under resampling, so that differences stay paired."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from uq_jax.evaluation import training_runs
from uq_jax.evaluation.half_widths import (
    LEVEL,
    Prior,
    Units,
    bootstrap_half_widths,
    check_level,
    quantile,
    with_training_runs,
)
from uq_jax.evaluation.training_runs import FOLLOWED, Pool, Terms

# A subgroup is given the variance of this many more units, drawn from the whole set.
_BORROWED = 10
UNLIMITED = (-math.inf, math.inf)
Kind = Literal["confidence", "spread", "noise"]
CONFIDENCE, SPREAD, NOISE = "confidence", "spread", "noise"
_METHODS = {
    CONFIDENCE: "paired bootstrap over {}",
    SPREAD: "of bootstrap resamples of {}, centred on the value; not a confidence interval",
    NOISE: "of label draws from a calibrated model",
}
_UNPAIRED = "at least, from adding the bounds of estimates that share no resamples"
Index = int | slice | np.ndarray | None


class Interval(NamedTuple):
    """A value and its bounds.

    Attributes:
        value: The score, of any shape.
        lower: Its lower bound, of the same shape.
        upper: Its upper bound.
    """

    value: Array
    lower: Array
    upper: Array


class Bounds(NamedTuple):
    """An interval that is known at one level only. `method` says how it was made."""

    lower: np.ndarray
    upper: np.ndarray
    method: str
    level: float = LEVEL


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A score with its 95% interval, from `Results`.

    Sums, differences and multiples of estimates are estimates, paired by example and by training
    run. Estimates from different resamples cannot be paired, so their bounds are added. An estimate
    unpacks as `value, lower, upper`. A curve is an array of them, and can be indexed.

    Attributes:
        value: The score.
        deviations: `[..., B]`, how far each resample of the examples moves the value.
        units: What was resampled.
        run_terms: What each training run, or each member, adds to the value.
        conditional_on: The models that were trained once, so that nothing shows how another run
            would differ.
        kind: Whether the bounds are a "confidence" interval, only the "spread" of a biased score,
            or the range of "noise".
        bounds: An interval to give in place of the bootstrap's. Differences use the deviations.
        limits: The least and the most that the score can be.
        num_runs: For a mean of whole runs, their number, and otherwise 0.
    """

    value: np.ndarray
    deviations: np.ndarray | None = None
    units: Units = Units()  # noqa: RUF009  A named tuple cannot change.
    run_terms: Terms = dataclasses.field(default_factory=dict)
    conditional_on: frozenset[str] = frozenset()
    kind: Kind = CONFIDENCE
    bounds: Bounds | None = None
    limits: tuple[float, float] = UNLIMITED
    num_runs: int = 0

    __array_ufunc__ = None  # Makes NumPy leave `array * estimate` to this class.

    @property
    def lower(self) -> np.ndarray:
        """NaN where there is no interval, and `covers` says why."""
        return self._interval[1]

    @property
    def upper(self) -> np.ndarray:
        """The upper bound of the interval."""
        return self._interval[2]

    @property
    def level(self) -> float:
        """That of `lower` and `upper`: 0.95, unless they decide one of several verdicts."""
        return LEVEL if self.bounds is None else self.bounds.level

    @property
    def std(self) -> np.ndarray:
        """The standard deviation over whole runs, which papers print as ±. NaN without such."""
        if not (self.num_runs and self.run_terms):
            return self.value * np.nan
        return np.sqrt(self.num_runs * self.run_variance.total)

    @functools.cached_property
    def run_variance(self) -> training_runs.Variance:
        """The variance between training runs, or between members."""
        return training_runs.variance_of(self.run_terms)

    @property
    def speaks_for_methods(self) -> bool:
        """Whether the interval is known to cover training every model anew."""
        sources = {pool.source for pool in self.run_terms}
        return "runs" in sources and "members" not in sources and not self.conditional_on

    @property
    def method(self) -> str:
        """How the interval is made, or nothing if there is none."""
        if self.bounds is not None:
            return self.bounds.method
        sources = {pool.source for pool in self.run_terms}
        varied = "members" if "members" in sources else "training runs" if sources else ""
        if self.deviations is None:
            return f"t interval over {varied}, on these examples" if varied else ""
        return _METHODS[self.kind].format(" and ".join(filter(None, [self.units.noun, varied])))

    @property
    def covers(self) -> str:
        """What the interval accounts for, and what it is conditional on."""
        units = self.units
        if not self.method:
            return ""
        if self.kind != NOISE and units.count and not units.are_enough:
            return f"no interval: too few {units.noun} ({units.count}) for a bound"
        parts = [f"{100 * self.level:.6g}% {self.method}"]
        if self.conditional_on and self.run_terms:
            parts.append(f"takes the networks of {', '.join(sorted(self.conditional_on))} as given")
        elif self.conditional_on and self.kind != NOISE:
            parts.append("takes these networks as given")
        if any(pool.source == "members" for pool in self.run_terms):
            parts.append("it is not known how the members arose")
        return "; ".join(parts)

    def interval(self, level: float | None = None) -> Interval:
        """The value and its bounds at any level.

        Args:
            level: The confidence level, between 0 and 1. The default is that of `lower`.

        Returns:
            Plain arrays, as `uq.plots` and `uq.as_table` take them.
        """
        level = self.level if level is None else level
        check_level(level)
        if self.bounds is None:
            below, above = half_widths(self, level)
            lower, upper = np.clip([self.value - below, self.value + above], *self.limits)
        elif level == self.bounds.level:
            lower, upper = self.bounds.lower, self.bounds.upper
        else:
            lower = upper = self.value * np.nan
        return Interval._make((self.value, lower, upper))

    def of_these_networks(self) -> "Estimate":
        """The same, with bounds that cover the examples alone."""
        if not self.run_terms:
            return self
        names = self.conditional_on | {pool.name for pool in self.run_terms}
        # A verdict's bounds rest on the training runs, and those of a test do not.
        is_by_bootstrap = self.method == dataclasses.replace(self, bounds=None).method
        bounds = None if is_by_bootstrap else self.bounds
        return dataclasses.replace(
            self, run_terms={}, conditional_on=names, bounds=bounds, num_runs=0
        )

    @functools.cached_property
    def _interval(self) -> tuple[np.ndarray, ...]:
        return tuple(np.asarray(part)[()] for part in self.interval())

    def _as_operand(self) -> "Estimate":
        """What stands for this estimate in arithmetic."""
        return self

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self._interval)

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        if np.ndim(self.value):
            return f"Estimate(value={self.value}, lower={self.lower}, upper={self.upper})"
        bounds = "" if np.isnan(self.lower) else f"{self.lower:.4g} to {self.upper:.4g}"
        detail = ", ".join(filter(None, [bounds, self.covers]))
        return f"{self.value:.4g} ({detail})" if detail else f"{self.value:.4g}"

    def __getitem__(self, index: Index) -> "Estimate":
        return _mapped(self, lambda array, _: array[index])

    def __mul__(self, factor: ArrayLike) -> "Estimate":
        if isinstance(factor, Estimate):  # It would pass for a constant.
            return NotImplemented
        factors = np.asarray(factor, np.float64)

        def scale(array: np.ndarray, axes: int) -> np.ndarray:
            own = factors.astype(array.dtype) if axes else factors
            return array * own[(..., *(None,) * axes)]

        scaled = _mapped(self._as_operand(), scale)
        bounds = scaled.bounds
        if bounds is not None:  # A negative factor swaps them.
            lower, upper = np.sort([bounds.lower, bounds.upper], axis=0)
            bounds = bounds._replace(lower=lower, upper=upper)
        return dataclasses.replace(scaled, bounds=bounds, limits=UNLIMITED)

    def __add__(self, other: "Estimate | ArrayLike") -> "Estimate":
        own = self._as_operand()
        if isinstance(other, Estimate):
            return _sum(own, other._as_operand())
        offset, bounds = np.asarray(other, np.float64), own.bounds
        if bounds is not None:
            bounds = bounds._replace(lower=bounds.lower + offset, upper=bounds.upper + offset)
        moved = dataclasses.replace(own, value=own.value + offset, bounds=bounds, limits=UNLIMITED)
        return _broadcast(moved)

    def __neg__(self) -> "Estimate":
        return self * -1

    def __sub__(self, other: "Estimate | ArrayLike") -> "Estimate":
        return self + (-other if isinstance(other, Estimate) else np.negative(other))

    def __rsub__(self, other: ArrayLike) -> "Estimate":
        return -self + other

    def __truediv__(self, divisor: ArrayLike) -> "Estimate":
        return self * np.divide(1, divisor)

    __radd__, __rmul__ = __add__, __mul__


def half_widths(
    estimate: Estimate,
    level: float,
    prior: Prior | None = None,
    more_examples: ArrayLike = 1,
    more_runs: ArrayLike = 1,
) -> np.ndarray:
    """`[2, ...]`: how far the bounds lie below and above the value.

    `more_examples` and `more_runs` ask how far they would with that many times as much data.
    """
    if estimate.deviations is None:
        sides = np.full((2, *np.shape(estimate.value)), 0 if estimate.run_terms else np.nan)
    else:
        errors = quantile(level) if estimate.kind == NOISE else estimate.units.quantile(level)
        sides = bootstrap_half_widths(estimate.deviations, np.float64(errors))
    sides = np.array([side / np.sqrt(more_examples) for side in sides])
    if not estimate.run_terms:
        return sides
    variance = estimate.run_variance if prior is None else prior.moderate(estimate.run_variance)
    return with_training_runs(sides, variance, level, more_examples, more_runs)


def constant(value: ArrayLike) -> Estimate:
    """A number without an interval."""
    return Estimate(np.asarray(value, np.float64)[()])


def bounded(value: ArrayLike, lower: ArrayLike, upper: ArrayLike, method: str) -> Estimate:
    """A number with a 95% interval that was made elsewhere, as `method` says."""
    low, high = (np.asarray(bound, np.float64)[()] for bound in (lower, upper))
    return dataclasses.replace(constant(value), bounds=Bounds(low, high, method))


def from_draws(value: ArrayLike, draws: np.ndarray, units: Units, kind: Kind) -> Estimate:
    """From a score's values `[..., B]` in the resamples, for one that is no mean.

    Resampling adds noise to every bin and so inflates a binned error, whose spread is therefore
    moved back to lie about the value.
    """
    value = np.asarray(value, np.float64)
    centre, limits = (draws.mean(-1), (0, 1)) if kind == SPREAD else (value, UNLIMITED)
    deviations = (draws - centre[..., None]).astype(np.float32)
    return Estimate(value[()], deviations, units, kind=kind, limits=limits)


def conditional(estimate: Estimate, model: str) -> Estimate:
    """Marks the estimate of a model that was trained once."""
    return dataclasses.replace(estimate, conditional_on=frozenset({model}))


def followed(estimate: Estimate) -> np.ndarray:
    """`[..., 1 + FOLLOWED]`: the value, and its deviations in the first resamples."""
    value = np.asarray(estimate.value)[..., None]
    if estimate.deviations is None:
        return np.pad(value, [(0, 0)] * (value.ndim - 1) + [(0, FOLLOWED)])
    return np.concatenate([value, estimate.deviations[..., :FOLLOWED]], -1)


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    mean = sum(estimates[1:], estimates[0]) / len(estimates)
    return dataclasses.replace(mean, limits=estimates[0].limits)


def over_runs(runs: Sequence[Estimate], pool: str) -> Estimate:
    """The mean of two or more independent runs, with the variance between them."""
    terms = training_runs.run_terms(np.stack(list(map(followed, runs)), axis=-2))
    return dataclasses.replace(
        mean_of(runs),
        run_terms={Pool(pool, len(runs)): terms},
        conditional_on=frozenset(),
        num_runs=len(runs),
    )


def mean_over_runs(runs: Sequence[Estimate], model: str, pool: str) -> Estimate:
    """`over_runs` for a model that may have been trained only once."""
    return over_runs(runs, pool) if len(runs) > 1 else conditional(runs[0], model)


def over_members(
    curve: Estimate, terms: np.ndarray, pool: str, imbalance: np.ndarray, independent: bool
) -> Estimate:
    """An ensemble's curve `[sizes]`, with the variance between its members.

    Args:
        curve: Over the examples alone.
        terms: From `member_terms`.
        pool: The series of runs that the members are.
        imbalance: `[sizes]`. A mean that uses some members more than others is less steady.
        independent: Whether the members are known to be independent training runs.
    """
    members = terms.shape[-2]
    run_terms = {Pool(pool, members, "runs" if independent else "members"): terms}
    if np.any(imbalance):
        scale = np.asarray(imbalance, np.float32)[..., None, None]
        run_terms[Pool(pool, members, "orders")] = scale * terms
    return dataclasses.replace(curve, run_terms=run_terms)


def independent_sum(first: Estimate, second: Estimate) -> Estimate:
    """The sum of estimates from two independent sets of examples, each with its own resamples."""
    both = f"{first.units.resamples}+{second.units.resamples}"
    first, second = (
        dataclasses.replace(each, units=each.units._replace(resamples=both))
        for each in (first, second)
    )
    return first + second


def with_shrunk_variance(part: Estimate, whole: Estimate, offset: int) -> Estimate:
    """A subgroup's estimate, with a little of the whole set's variance, as Agresti and Coull add.

    A few examples that all happen to be right show no variance of their own. The whole set's
    resamples are rotated by `offset`. Give each subgroup another, to keep them independent.
    """
    if part.deviations is None or whole.deviations is None or part.kind != CONFIDENCE:
        return part
    own, total = (min(each.units.count, each.units.effective) for each in (part, whole))
    share = math.sqrt(_BORROWED * max(total - own, 0)) / own
    borrowed = share * np.roll(whole.deviations, offset, axis=-1)
    return dataclasses.replace(part, deviations=part.deviations + borrowed)


def is_spread(estimate: Estimate) -> bool:
    """Whether its bounds are no confidence interval, as a binned error's are not."""
    return estimate.kind == SPREAD


def _sum(first: Estimate, second: Estimate) -> Estimate:
    with np.errstate(invalid="ignore"):
        value = first.value + second.value
    if first.kind != second.kind or not (first.method and second.method):
        return Estimate(value)
    deviations = None
    if first.deviations is not None and second.deviations is not None:
        if first.units.resamples != second.units.resamples:
            return _unpaired_sum(value, first, second)
        deviations = first.deviations + second.deviations
    elif any(each.deviations is not None or each.bounds for each in (first, second)):
        return _unpaired_sum(value, first, second)
    terms = dict(first.run_terms)
    for pool, own in second.run_terms.items():
        terms[pool] = terms[pool] + own if pool in terms else own
    units = min(first.units, second.units, key=lambda units: (units.effective, units.count))
    has_same_runs = len(terms) == 1 and first.num_runs == second.num_runs
    names = first.conditional_on | second.conditional_on
    num_runs = first.num_runs if has_same_runs else 0
    return _broadcast(
        Estimate(value, deviations, units, terms, names, first.kind, num_runs=num_runs)
    )


def _unpaired_sum(value: np.ndarray, first: Estimate, second: Estimate) -> Estimate:
    """Adding the bounds is right for errors that go together perfectly, and safe for any others."""
    (_, *ours), (_, *theirs) = first.interval(LEVEL), second.interval(LEVEL)
    with np.errstate(invalid="ignore"):
        lower, upper = (a + b for a, b in zip(ours, theirs, strict=True))
    names = first.conditional_on | second.conditional_on
    total = bounded(value, lower, upper, _UNPAIRED)
    return dataclasses.replace(total, conditional_on=names, kind=first.kind)


def _mapped(estimate: Estimate, function: Callable[[Any, int], np.ndarray]) -> Estimate:
    """`function` gets each array, and how many more axes it has than the value."""
    bounds, deviations = estimate.bounds, estimate.deviations
    if bounds is not None:
        lower, upper = (function(np.asarray(bound), 0)[()] for bound in bounds[:2])
        bounds = bounds._replace(lower=lower, upper=upper)
    return dataclasses.replace(
        estimate,
        value=function(np.asarray(estimate.value), 0)[()],
        deviations=None if deviations is None else function(deviations, 1),
        run_terms={pool: function(terms, 2) for pool, terms in estimate.run_terms.items()},
        bounds=bounds,
    )


def _broadcast(estimate: Estimate) -> Estimate:
    shape = np.shape(estimate.value)
    if not shape:
        return estimate
    return _mapped(estimate, lambda x, axes: np.broadcast_to(x, shape + x.shape[x.ndim - axes :]))
