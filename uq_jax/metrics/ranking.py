"""Examples in order of a score, with ties kept together so that row order never matters."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from uq_jax.metrics.weights import is_kept, is_weighted, nonzero
from uq_jax.native.call import native

_LAST = jnp.iinfo(jnp.int32).max


class Ranking(NamedTuple):
    """Groups of tied examples, from the highest score down. Masked examples come last."""

    group: Array  # [N] the group of the example at each rank
    size: Array  # [N] the kept examples in each group, or their weight; 0 past the last
    hits: Array  # [N] those of them that are flagged

    @property
    def shared_hits(self) -> Array:
        """At each rank, the mean flag of its group."""
        return (self.hits / nonzero(self.size))[self.group]


def rank(score: Array, flag: Array, where: Array) -> Ranking:
    keys, order = sort_with_order(sort_keys(score, where))
    return group_ties(keys, (flag & is_kept(where))[order], where[order])


def rank_quickly(score: Array, flag: Array, where: Array) -> Ranking:
    """`rank`, for scores whose last bit is rounding noise.

    The flag takes that bit's place, because one array sorts several times faster than two.
    """
    packed = sort_keys(score, where) & ~1 | (flag & is_kept(where))
    if is_weighted(where):
        packed, order = sort_with_order(packed)
        where = where[order]
    else:
        (packed,) = sort(packed)
    return group_ties(packed >> 1, packed & 1, where)


@native("sort_keys")
def sort(keys: Array) -> tuple[Array]:
    """Sorts int32 keys `[N]`."""
    return (lax.sort(keys, is_stable=False),)


@native("sort_keys")
def sort_with_order(keys: Array) -> tuple[Array, Array]:
    """Sorts int32 keys `[N]`, and gives the index that each came from."""
    keys, order = lax.sort_key_val(keys, jnp.arange(len(keys), dtype=jnp.int32))
    return keys, order


def sort_keys(score: Array, where: Array) -> Array:
    """Integers that rise as the score falls."""
    bits = lax.bitcast_convert_type(lax.stop_gradient(score).astype(jnp.float32), jnp.int32)
    magnitude = bits & _LAST
    return jnp.where(is_kept(where), jnp.where(bits < 0, magnitude, -magnitude), _LAST)


def scores_of(keys: Array) -> Array:
    """Undoes `sort_keys`."""
    return -jnp.sign(keys) * lax.bitcast_convert_type(jnp.abs(keys), jnp.float32)


def group_ties(sorted_keys: Array, sorted_flags: Array, where: Array) -> Ranking:
    """Weights must be in the keys' order. Of a mask, only the number kept is read."""
    size = sorted_keys.size
    group = jnp.cumsum(jnp.diff(sorted_keys, prepend=sorted_keys[:1]) != 0, dtype=jnp.int32)
    if is_weighted(where):
        return Ranking(group, *_group_totals(jnp.stack([where, where * sorted_flags], -1), group).T)

    def total(values: Array) -> Array:
        return jax.ops.segment_sum(values.astype(jnp.int32), group, size, indices_are_sorted=True)

    return Ranking(group, total(jnp.arange(size) < where.sum()), total(sorted_flags))


def _group_totals(values: Array, group: Array) -> Array:
    """In two rounds, because a scatter adds one float at a time and drifts over a long tie."""
    size = len(group)
    block = math.isqrt(size) + 1
    run, num_runs = group + jnp.arange(size) // block, size + block
    totals = jax.ops.segment_sum(values, run, num_runs, indices_are_sorted=True)
    return jax.ops.segment_sum(totals, jnp.zeros(num_runs, jnp.int32).at[run].set(group), size)
