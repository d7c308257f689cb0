"""Which subsets of the members a size curve is the mean over.

To first order, a subset's score is a sum of one term for each member. Those terms cancel when every
member is used equally often, and what remains shrinks as the subsets grow. So a balanced design
needs far fewer subsets than random orders do.
"""

import collections
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Sequence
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
    members: int, sizes: range, num_orders: int | None, seed: int = 0, jackknife: bool = False
) -> Design:
    """Balanced, unless `num_orders` asks for every prefix of so many orders. 1 is the given one."""
    if num_orders is None:
        rng = np.random.default_rng(seed)
        cycles = [tuple(rng.permutation(members).tolist()) for _ in range(_FREE_SUBSETS)]
        return Design({size: _balanced(cycles, size) for size in sizes}, jackknife)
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


def _balanced(cycles: Sequence[Order], size: int) -> list[Subset]:
    """All subsets of this size if they are few, and otherwise arcs of the random `cycles`."""
    members = len(cycles[0])
    if size == members:
        return [Subset(cycles[0], size)]
    spread = math.sqrt(1 / size - 1 / members)
    count = max(math.ceil(_SUBSETS_PER_SPREAD * spread), _FREE_SUBSETS // members)
    if math.comb(members, size) <= 2 * count:
        chosen = itertools.combinations(range(members), size)
        return [Subset((*own, *sorted(set(range(members)) - set(own))), size) for own in chosen]
    if count >= members:
        whole = cycles[: math.ceil(count / members)]
        return [Subset(x, size) for cycle in whole for x in _rotations(cycle, range(members))]
    # Evenly spaced arcs use each member either of two neighbouring numbers of times.
    while math.sqrt((uses := count * size / members) % 1 * (1 - uses % 1)) > _MAX_IMBALANCE * uses:
        count += 1
    starts = (index * members // count for index in range(count))
    return [Subset(order, size) for order in _rotations(cycles[0], starts)]


def _rotations(cycle: Order, starts: Iterable[int]) -> list[Order]:
    return [cycle[start:] + cycle[:start] for start in starts]


def _imbalance(subsets: Sequence[Subset]) -> float:
    used = np.concatenate([order[:size] for order, size in subsets])
    counts = np.bincount(used, minlength=len(subsets[0].order))
    return float(counts.std() / counts.mean())
