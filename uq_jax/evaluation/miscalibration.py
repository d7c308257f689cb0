"""Is a model miscalibrated at all, and by how much? Answers that hold near an error of 0 too.

There a calibration error is quadratic in the noise, and a bootstrap of it fails. The unit that was
sampled is a row or a group, whatever its weight. All of this runs in NumPy, so nothing compiles.
"""

from typing import Any

import jax
import numpy as np
import scipy.special
from jax.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.evaluation.estimate import Interval
from uq_jax.evaluation.unit_sums import UnitSums
from uq_jax.metrics.binning import check_num_bins
from uq_jax.metrics.inputs import compiled
from uq_jax.metrics.outcomes import as_outcomes
from uq_jax.metrics.weights import is_kept

# The interval works on a matrix of bins by bins for each candidate error.
MAX_INTERVAL_BINS = 100
# Neighbours are 7% apart, and a bound is interpolated between two of them.
_CANDIDATES = np.append(0, np.geomspace(1e-9, 1, 300))
# A few errors cannot say how correlated many more would be.
_MAX_INFLATION = 2

_TEST_SCALES = (1, 2, 4, 8, 16)
_DRAWS = 999
# From this many effective errors in a bin, or this many groups, a sum is drawn as normal.
_MANY_ERRORS, _MANY_GROUPS = 30, 1000


def calibration_test(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    seed: int = 0,
) -> float:
    """The p-value of "the top class's confidence is calibrated". Call it outside `jit`.

    It looks for gaps between accuracy and confidence in 1, 2, 4, 8 and 16 bins of equal mass at
    once. A small value shows that there is a gap, not that it is large, and a large value does not
    show that there is none: `squared_calibration_error_interval` bounds its size.

    Args:
        logits: `[..., C]`. Convert probabilities with `from_probs`.
        labels: `[...]` integers in `[0, C)`.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. A row was sampled once, whatever its weight.
        groups: `[...]` ids, such as of patients or videos, whose examples may be correlated.
        seed: Of the 999 draws of a calibrated model.

    Returns:
        A float from 0.001 to 1. NaN if no example is left, or one cannot be scored.

    Example:
        >>> logits = uq.from_probs(np.tile([0.9, 0.1], (100, 1)))
        >>> [uq.calibration_test(logits, np.arange(100) < wrong) < 0.05 for wrong in (12, 25)]
        [False, True]

    Reference:
        Bröcker and Smith (2007), Weather and Forecasting 22(3), for drawing a calibrated model's
        outcomes; Lee et al. (2023), arXiv:2203.01850, for testing at several scales.
    """
    return miscalibration_p_value(**_kept(logits, labels, where, weights, groups), seed=seed)


def squared_calibration_error_interval(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    num_bins: int = 15,
    level: float = 0.95,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
) -> Interval:
    """`uq.metrics.squared_calibration_error` with a confidence interval. Call it outside `jit`.

    It holds every true error under which the estimate would be no surprise. The square roots of
    its three numbers are root mean square gaps between accuracy and confidence.

    Args:
        logits: `[..., C]`. Convert probabilities with `from_probs`.
        labels: `[...]` integers in `[0, C)`.
        num_bins: The number of bins of equal mass, at most 100.
        level: How often the interval holds the true error of these bins.
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. A row was sampled once, whatever its weight.
        groups: `[...]` ids, such as of patients or videos, whose examples may be correlated.

    Returns:
        The estimate, raised to 0 if it is negative, and its bounds. NaN if no example is left, or
        one cannot be scored.

    Example:
        >>> logits = uq.from_probs(np.tile([0.9, 0.1], (100, 1)))
        >>> error = uq.squared_calibration_error_interval(logits, np.arange(100) < 25)
        >>> np.sqrt(error).round(2).tolist()
        [0.14, 0.08, 0.25]

    Reference:
        Kumar et al. (2019), arXiv:1909.10155, for the estimate; Sun et al. (2024),
        arXiv:2408.08998, for its two limits, at an error of 0 and above.
    """
    kept = _kept(logits, labels, where, weights, groups)
    return squared_error_interval(**kept, num_bins=num_bins, level=level)


def _kept(
    logits: ArrayLike,
    labels: ArrayLike,
    where: ArrayLike | None,
    weights: ArrayLike | None,
    groups: ArrayLike | None,
) -> dict[str, Any]:
    columns, kept = jax.device_get(_top_class(logits, labels, where=where, weights=weights))
    columns = {name: column[kept] for name, column in columns.items()}
    if groups is None:
        return columns
    groups = np.asarray(groups)
    if groups.shape != np.shape(labels):
        raise InputError(f"groups has shape {groups.shape}, but labels has {np.shape(labels)}.")
    groups = groups.ravel()[kept]
    if (groups != groups).any() or (groups.dtype == object and None in groups):
        raise InputError("groups has a missing id. Give that example a group of its own.")
    return columns | {"groups": groups}


@compiled
def _top_class(
    logits: ArrayLike, labels: ArrayLike, *, where: ArrayLike | None, weights: ArrayLike | None
) -> tuple[dict[str, jax.Array], jax.Array]:
    outcomes, where = as_outcomes(logits, labels, where, weights)
    columns = {name: getattr(outcomes, name) for name in ("confidence", "correct", "log_odds")}
    return columns | {"weights": where}, is_kept(where)


def squared_error_interval(
    confidence: np.ndarray,
    correct: np.ndarray,
    *,
    num_bins: int = 15,
    weights: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    log_odds: np.ndarray | None = None,
    level: float = 0.95,
) -> Interval:
    """`squared_calibration_error_interval` of `[N]` confidences and whether each was right."""
    check_num_bins(num_bins)
    if num_bins > MAX_INTERVAL_BINS or not 0 < level < 1:
        raise InputError(
            f"An interval needs num_bins up to {MAX_INTERVAL_BINS} and a level between 0 and 1, "
            f"not {num_bins} and {level}."
        )
    sums = UnitSums(confidence, correct, weights, groups, num_bins, log_odds)
    if not sums.can_be_scored:
        return Interval(*np.full(3, np.nan))
    size = sums.by_bin(1)
    share, mean_confidence = size / size.sum(), sums.by_bin(sums.confidence) / size
    pairs = 1 - sums.products(1).diagonal() / size**2
    # One unit cannot tell a gap from noise, so its bin may hide any error.
    judged = pairs > 1e-4
    hidden = share[~judged] @ np.maximum(mean_confidence, 1 - mean_confidence)[~judged] ** 2
    share, pairs = share * judged, np.where(judged, pairs, 1)

    def debiased(gaps: np.ndarray) -> float:
        return share @ ((sums.by_bin(gaps) ** 2 - sums.products(gaps).diagonal()) / size**2 / pairs)

    value = max(debiased(sums.correct - mean_confidence[sums.bins]), 0)
    lower, upper = 0, 0
    if judged.any():
        # Each example's own confidence leaves no bias where a bin is wide.
        lower, upper = _invert(debiased(sums.gaps), _cumulants(sums, share, pairs), sums, level)
    return Interval(*np.array([value, min(lower, value), min(max(upper, value) + hidden, 1)]))


def _cumulants(
    sums: UnitSums, share: np.ndarray, pairs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The estimate's variance and third cumulant, were each of the candidates the true error.

    The bins' gaps are near normal. A candidate stretches the observed ones to its own size, which
    moves each accuracy, and with it the covariance.
    """
    size, root = sums.by_bin(1), np.sqrt(share)
    confidence, accuracy = sums.by_bin(sums.confidence) / size, sums.by_bin(sums.correct) / size

    def covariance_at(supposed: np.ndarray) -> np.ndarray:
        return _covariance(sums, accuracy, supposed, pairs) * np.outer(root / size, root / size)

    # Scaled by `root`, the gaps are a vector whose squared length is the error.
    mean = _stretched(root * (accuracy - confidence), covariance_at(confidence))
    gaps = mean / np.where(share > 0, root, np.inf)
    # A gap that would take the accuracy past 0 or 1 can only lie on the other side.
    covariance = covariance_at(
        confidence + np.where(abs(confidence + gaps - 0.5) > 0.5, -gaps, gaps)
    )
    pulled = np.einsum("kab,kb->ka", covariance, mean)
    variance = 2 * (covariance**2).sum((1, 2)) + 4 * (pulled * mean).sum(1)
    # The error also moves with how many examples fall where the gaps are large.
    mixing = (gaps**2 - _CANDIDATES[:, None]) * (share > 0) / size.sum()
    variance += (mixing @ sums.products(1) * mixing).sum(1)
    third = 8 * (covariance @ covariance * covariance).sum((1, 2)) + 24 * (pulled**2).sum(1)
    return variance, third


def _stretched(observed: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """`[K, B]`: the observed vector at each candidate's squared length.

    A longer one is the likeliest of that length, so it grows most where the noise could hide most.
    """
    variances, axes = np.linalg.eigh(covariance)
    along, noise = observed @ axes, variances / max(variances[-1], 1e-300)
    along[-1] = np.copysign(max(abs(along[-1]), 1e-9), along[-1])
    slack = np.geomspace(1, 1e-10, 400)
    lengths = ((along / (1 - np.outer(1 - slack, noise))) ** 2).sum(1)
    vectors = along / (1 - np.outer(1 - np.interp(_CANDIDATES, lengths, slack), noise)) @ axes.T
    return vectors * np.sqrt(_CANDIDATES / (vectors**2).sum(1))[:, None]


def _covariance(
    sums: UnitSums, accuracy: np.ndarray, supposed: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    """`[K, B, B]`: of the bins' summed gaps, were the accuracies `[B]` those `supposed` `[K, B]`.

    An example's own noise has a variance that goes as `a (1 - a)`. What a unit's examples share
    moves their log-odds, so its variance goes as the square of that.
    """

    def scaled(matrix: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return factors[..., :, None] * matrix * factors[..., None, :]

    seen, deviation = (np.sqrt(np.maximum(a * (1 - a), 0)) for a in (accuracy, supposed))
    inverse = np.divide(1, seen, np.zeros_like(seen), where=seen > 1e-6)
    residuals = sums.gaps - (sums.by_bin(sums.gaps) / sums.by_bin(1))[sums.bins]
    whole = sums.products(residuals)
    own = np.diag(np.minimum(sums.by_bin(sums.weights * residuals**2), whole.diagonal()))
    inflation = np.clip(deviation * inverse, 1, _MAX_INFLATION)
    observed = scaled(own + scaled(whole - own, inflation), inverse / np.sqrt(pairs))
    return scaled(observed + scaled(sums.products(1), sums.unseen_correlation()), deviation)


def _invert(
    estimate: float, cumulants: tuple[np.ndarray, np.ndarray], sums: UnitSums, level: float
) -> tuple[float, float]:
    """The least and the largest candidate that a test of the estimate would not reject.

    An estimate below 0 counts as 0, so that sampling error cannot make the interval tiny. Errors
    too small to be rejected from above spend all of `1 - level` on the other side.
    """
    variance, third = (np.maximum(cumulant, 1e-60) for cumulant in cumulants)
    shape = np.clip(4 * variance**3 / third**2, 0.5, 1e6)
    units = np.bincount(sums.units, sums.weights)
    freedom = max(units.sum() ** 2 / (units**2).sum() - 1, 1)

    def quantile(tail: float) -> np.ndarray:
        """Of the gamma distribution with these cumulants, widened as a t widens a normal."""
        standard = (scipy.special.gammaincinv(shape, tail) - shape) / np.sqrt(shape)
        widening = scipy.special.stdtrit(freedom, tail) / scipy.special.ndtri(tail)
        return _CANDIDATES + np.sqrt(variance) * standard * np.nan_to_num(widening, nan=1)

    low = quantile((1 - level) / 2)
    high = np.where(low > 0, quantile((1 + level) / 2), quantile(level))
    lower = np.interp(estimate, np.maximum.accumulate(high), _CANDIDATES)
    upper = np.interp(max(estimate, 0), np.minimum.accumulate(low[::-1])[::-1], _CANDIDATES)
    return float(lower), float(upper)


def miscalibration_p_value(
    confidence: np.ndarray,
    correct: np.ndarray,
    *,
    weights: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    log_odds: np.ndarray | None = None,
    seed: int = 0,
) -> float:
    """`calibration_test` of `[N]` confidences and whether each was right."""
    sums = UnitSums(confidence, correct, weights, groups, max(_TEST_SCALES), log_odds)
    if not sums.can_be_scored:
        return np.nan
    rng = np.random.default_rng(seed)
    # The gaps' covariance if a unit's examples err together, and exactly theirs for single rows.
    widest = sums.products(np.sqrt(sums.confidence * (1 - sums.confidence)))
    if sums.is_grouped:
        draws = _draw_groups(sums, widest, rng)
    else:
        in_bins = (sums.bins == index for index in range(sums.num_bins))
        draws = np.column_stack(
            [draw_gap(sums.confidence[own], sums.weights[own], rng) for own in in_bins]
        )
    totals = np.vstack([sums.by_bin(sums.gaps), draws])

    def as_extreme(scale: int) -> np.ndarray:
        """For the data and each draw, how many of them all have a chi-square at least as large."""
        merged = np.eye(scale)[np.arange(sums.num_bins) * scale // sums.num_bins]
        variance = np.maximum((merged.T @ widest @ merged).diagonal(), 1e-12)
        squares = ((totals @ merged) ** 2 / variance).sum(1)
        return len(squares) - np.searchsorted(np.sort(squares), squares * (1 - 1e-9))

    # The scale that is most surprised decides, and the others break a tie.
    counts = np.array([as_extreme(scale) for scale in _TEST_SCALES])
    least = counts.min(0) + counts.mean(0) / (_DRAWS + 2)
    return float(np.mean(least <= least[0]))


def draw_gap(confidence: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws of a bin's summed gap, where each example is right with the chance that it claims."""
    variances = weights**2 * confidence * (1 - confidence)
    if variances.sum() ** 2 > _MANY_ERRORS * (weights**2 @ variances):
        return np.sqrt(variances.sum()) * rng.standard_normal(_DRAWS)
    # Only each example's rarer outcome is drawn: it occurs where a Poisson process has a point.
    rare, step = np.minimum(confidence, 1 - confidence), np.where(confidence > 0.5, -1, 1) * weights
    rows = np.repeat(np.arange(len(rare)), rng.poisson(-_DRAWS * np.log1p(-rare)))
    cells = np.sort(rows * _DRAWS + rng.integers(_DRAWS, size=len(rows)))
    rows, draws = np.divmod(cells[np.diff(cells, prepend=-1) > 0], _DRAWS)
    return np.bincount(draws, step[rows], _DRAWS) - step @ rare


def _draw_groups(sums: UnitSums, widest: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The bins' summed gaps with each group's sign flipped at random, which keeps correlations."""

    def normal(covariance: np.ndarray) -> np.ndarray:
        values, vectors = np.linalg.eigh(covariance)
        return rng.standard_normal((_DRAWS, len(values))) * np.sqrt(abs(values)) @ vectors.T

    unseen = normal(widest) * sums.unseen_correlation()
    if sums.num_units > _MANY_GROUPS:
        return unseen + normal(sums.products(sums.gaps))
    return unseen + rng.choice([-1.0, 1.0], (_DRAWS, sums.num_units)) @ sums.by_unit(sums.gaps)
