"""The deep ensemble equivalent (DEE), and its interval."""

import dataclasses
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.evaluation.estimate import Estimate, Index, Interval, bounded, half_widths
from uq_jax.evaluation.half_widths import check_level
from uq_jax.metrics.inputs import compiled

# Scores this close, relatively, are equal: one summed in another order must not pass itself.
ROUNDING = 2e-6


@compiled
def deep_ensemble_equivalent(method_cll: ArrayLike, reference_cll: ArrayLike) -> Array:
    """How many independently trained networks each of a method's CLLs is worth.

    It is the smallest real size `l >= 1` at which the reference, interpolated linearly, reaches
    the method. It is `inf` where the reference never does: nothing is extrapolated.

    Args:
        method_cll: `[K]`, or any shape.
        reference_cll: `[L]`, the deep ensemble's CLL at sizes 1..L, averaged over member orders.

    Returns:
        Sizes in the shape of `method_cll`. Below one network they are 1.

    Example:
        >>> uq.deep_ensemble_equivalent([-1.25, -0.75, -0.25], [-1.0, -0.5]).tolist()
        [1.0, 1.5, inf]

    Reference:
        Ashukha et al. (2020), arXiv:2002.06470.
    """
    method, reference = (
        jnp.asarray(method_cll, jnp.float32),
        jnp.asarray(reference_cll, jnp.float32),
    )
    if reference.ndim != 1 or reference.size == 0:
        raise InputError(f"reference_cll has shape {reference.shape}, but needs one CLL a size.")
    return crossing(method, reference, jnp)


def crossing(method: Any, reference: Any, xp: ModuleType = np) -> Any:
    """`deep_ensemble_equivalent`, in NumPy or in `jax.numpy`."""
    target, curve = xp.broadcast_arrays(method[..., None], reference)
    # A NaN counts as reached, so that one before the first crossing spoils the answer.
    reached = ~(curve < target) | xp.isclose(curve, target, rtol=ROUNDING, atol=0)
    first = xp.argmax(reached, axis=-1)
    above, below = reference[first], reference[xp.maximum(first - 1, 0)]
    with np.errstate(invalid="ignore", divide="ignore"):
        share = xp.where(xp.isneginf(below), 1, (method - below) / (above - below))
    size = xp.where(first == 0, 1, first + xp.minimum(share, 1))
    size = xp.where(reached.any(-1), size, xp.inf)
    return xp.where(xp.isnan(method) | xp.isnan(above), xp.nan, size)


def neighbours(size: Any, num_sizes: int, xp: ModuleType = np) -> tuple[Any, Any, Any]:
    """The indices of the reference's sizes below and above a DEE, and the weight of the upper."""
    place = xp.clip(xp.nan_to_num(size, nan=1), 1, num_sizes) - 1
    below = xp.floor(place).astype(np.int32)
    return below, xp.ceil(place).astype(np.int32), place - below


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Equivalent(Estimate):
    """A DEE. Its bounds are those of the model's CLL, read off the reference's curve.

    The deviations and run terms are those of the paired difference in CLL between the model and
    the reference at that size. The curve is monotone, so the intervals are nested across levels.

    Attributes:
        cll: The model's, in the shape of the value.
        reference: `[L]`, the reference's CLL at each size.
    """

    cll: np.ndarray
    reference: np.ndarray

    def interval(self, level: float | None = None) -> Interval:
        level = self.level if level is None else level
        check_level(level)
        below, above = half_widths(self, level)
        lower, upper = crossing(np.array([self.cll - below, self.cll + above]), self.reference)
        return Interval._make((self.value, lower, upper))

    def _as_operand(self) -> Estimate:
        plain = bounded(self.value, self.lower, self.upper, self.method)
        return dataclasses.replace(plain, units=self.units, conditional_on=self.conditional_on)

    def __getitem__(self, index: Index) -> Estimate:
        return dataclasses.replace(super().__getitem__(index), cll=np.asarray(self.cll)[index][()])


def equivalent(method: Estimate, reference: Estimate) -> Equivalent:
    """The DEE of a model's CLLs, of any shape, in the reference's `[L]`."""
    value = crossing(np.asarray(method.value), reference.value)[()]
    below, above, share = neighbours(value, len(reference.value))
    gap = method - (reference[below] * (1 - share) + reference[above] * share)
    return Equivalent(
        value,
        gap.deviations,
        gap.units,
        gap.run_terms,
        gap.conditional_on,
        limits=(1, len(reference.value)),
        cll=method.value,
        reference=reference.value,
    )
