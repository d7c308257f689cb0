"""Which subsets of the members a size curve is the mean over.

To first order, a subset's score is a sum of one term for each member. Those terms cancel when every
member is used equally often, and what remains shrinks as the subsets grow. So a balanced design
needs far fewer subsets than random orders do. The terms of pairs matter where some members resemble
each other. Of many balanced designs, we take the one whose pairs are most like the average pair.
"""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from uq_jax.evaluation.compilation import quick_jit
from uq_jax.evaluation.splits import make_orders

# Members are used unevenly by at most this: the deviation of their counts, over the mean count.
_MAX_IMBALANCE = 0.18
# The number of subsets of a size k is at least this times `sqrt(1 / k - 1 / M)`.
_SUBSETS_PER_SPREAD = 16
# Any curve may have this many subsets, which makes that of a small ensemble nearly exact.
_FREE_SUBSETS = 160
# The most random cycles of the members to choose among, and the most pairs in all of them.
_MAX_CYCLES, _MAX_PAIRS = 500, 2 * 10**6

Order = tuple[int, ...]


class Subset(NamedTuple):
    """The first `size` members of an order. Subsets of one order share their work."""

    order: Order
    size: int

    @property
    def members(self) -> frozenset[int]:
        return frozenset(self.order[: self.size])


@dataclasses.dataclass(frozen=True)
class Design:
    """The subsets that one curve scores.

    Attributes:
        by_size: For each size of the curve, rising to all members, the subsets to average.
        jackknife: Whether each member is also scored alone, and left out.
    """

    by_size: dict[int, Sequence[Subset]]
    jackknife: bool = False

    @property
    def num_members(self) -> int:
        return max(self.by_size)

    @functools.cached_property
    def counts(self) -> collections.Counter[frozenset[int]]:
        """How often each subset counts in the mean of its size."""
        return collections.Counter(x.members for each in self.by_size.values() for x in each)

    @functools.cached_property
    def distinct(self) -> list[Subset]:
        """Every subset to score, once. Those of one order follow each other, by size."""
        subsets = [subset for each in self.by_size.values() for subset in each]
        if self.jackknife:
            rotations = _rotations(subsets[-1].order, range(self.num_members))
            subsets += [Subset(x, size) for x in rotations for size in (1, self.num_members - 1)]
        return sorted({subset.members: subset for subset in reversed(subsets)}.values())

    @property
    def imbalance(self) -> np.ndarray:
        """`[sizes]`: how unevenly the members are used. It is 0 where all count the same."""
        return np.array([_imbalance(subsets) for subsets in self.by_size.values()])


def make_design(
    members: int,
    sizes: range,
    num_orders: int | None,
    seed: int = 0,
    jackknife: bool = False,
    pair_statistics: Callable[[], np.ndarray | None] = lambda: None,
) -> Design:
    """Balanced, unless `num_orders` asks for every prefix of so many orders. 1 is the given one.

    `pair_statistics()` may give `[K, M, M]`, whose means over a subset's pairs go with its scores.
    """
    if num_orders is None:
        count = min(max(_MAX_PAIRS // members**2, 1), _MAX_CYCLES)
        in_order = np.tile(np.arange(members), (count, 1))
        cycles = np.random.default_rng(seed).permuted(in_order, axis=1)
        deviations = functools.cache(lambda: _in_cycle_order(pair_statistics(), cycles))
        return Design({size: _balanced(size, cycles, deviations) for size in sizes}, jackknife)
    orders = [tuple(order) for order in member_orders(members, num_orders, seed).tolist()]
    return Design({size: [Subset(order, size) for order in orders] for size in sizes}, jackknife)


def member_orders(members: int, count: int, seed: int = 0) -> np.ndarray:
    if count == 1:
        return np.arange(members)[None]
    if members <= 3:
        return np.array(list(itertools.permutations(range(members))))
    return np.asarray(quick_jit(_orders, "members", "count", optimised=False)(seed, members, count))


def _orders(seed: int, members: int, count: int) -> Array:
    return make_orders(jax.random.key(seed), members, count)


def _balanced(size: int, cycles: np.ndarray, deviations: Callable[[], np.ndarray]) -> list[Subset]:
    """All subsets of this size if they are few, and otherwise arcs of the best of the `cycles`."""
    members = cycles.shape[1]
    if size == members:
        return [Subset(tuple(cycles[0].tolist()), size)]
    spread = math.sqrt(1 / size - 1 / members)
    count = max(math.ceil(_SUBSETS_PER_SPREAD * spread), _FREE_SUBSETS // members)
    if size == 1 or math.comb(members, size) <= 2 * count:
        return [_first(own, members) for own in itertools.combinations(range(members), size)]
    num_cycles, count = math.ceil(count / members), min(count, members)
    while _imbalance_of_arcs(count * size / members) > _MAX_IMBALANCE:
        count += 1
    starts = np.arange(count) * members // count
    # Large subsets vary little, and share their sums if they share a cycle.
    if size <= members // 2:
        is_in_arc = ((np.arange(members) - starts[:, None]) % members < size).astype(np.float32)
        errors = deviations() @ (is_in_arc.T @ is_in_arc).ravel()
        cycles = cycles[np.argsort((errors**2).sum(0), kind="stable")]
    chosen = map(tuple, cycles[:num_cycles].tolist())
    return [Subset(order, size) for cycle in chosen for order in _rotations(cycle, starts)]


def _first(chosen: Order, members: int) -> Subset:
    return Subset((*chosen, *sorted(set(range(members)) - set(chosen))), len(chosen))


def _imbalance_of_arcs(mean_uses: float) -> float:
    """Evenly spaced arcs use each member one of the two nearest whole numbers of times."""
    fraction = mean_uses % 1
    return math.sqrt(fraction * (1 - fraction)) / mean_uses


def _in_cycle_order(statistics: np.ndarray | None, cycles: np.ndarray) -> np.ndarray:
    """`[K, cycles, M * M]`: how far each pair's statistics lie from those of the average pair."""
    if statistics is None:
        return np.zeros((0, len(cycles), cycles.shape[1] ** 2))
    is_self = np.eye(cycles.shape[1], dtype=bool)
    of_self, of_others = (statistics[:, x].mean(1)[:, None, None] for x in (is_self, ~is_self))
    centred = (statistics - np.where(is_self, of_self, of_others)).astype(np.float32)
    pairs = (cycles[:, :, None] * cycles.shape[1] + cycles[:, None, :]).reshape(len(cycles), -1)
    return centred.reshape(len(centred), -1).take(pairs, axis=1)


def _rotations(cycle: Order, starts: Iterable[int]) -> list[Order]:
    return [cycle[start:] + cycle[:start] for start in starts]


def _imbalance(subsets: Sequence[Subset]) -> float:
    used = np.concatenate([order[:size] for order, size in subsets])
    counts = np.bincount(used, minlength=len(subsets[0].order))
    return float(counts.std() / counts.mean())
