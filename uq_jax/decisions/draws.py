"""The uniform draws of randomised sets, made without a random key.

A row's draw is a hash of its logits, so it has the same set in any batch. Rows that are equal, as
saturated ones are, must not share a draw: they would all be covered or all be missed, and the other
rows would have to make up the difference. So each repeat within a batch moves on by the golden
ratio, which spreads any number of them evenly.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from uq_jax.metrics.hashing import mix

_GOLDEN_RATIO = 0x9E3779B9  # of 2^32
_MAX_TIED_ROWS = 64


def from_rows(logits: Array, tied_rows: Array) -> Array:
    """`[N]` draws for `logits` `[N, C]`.

    A row whose hash is in `tied_rows` is known to be common, and may arrive alone many times over.
    Its draws start from the one that gives the largest set, so that its coverage holds then too.
    """
    hashes = _hashes(logits)
    starts = jnp.where(jnp.isin(hashes, tied_rows), 0, hashes)
    order, first = _runs(hashes)
    repeats = jnp.zeros_like(hashes).at[order].set(jnp.uint32(jnp.arange(len(order)) - first))
    return _uniform(starts + repeats * jnp.uint32(_GOLDEN_RATIO))


def from_positions(count: int) -> Array:
    """Draws that depend on the row's number alone, so that models are compared at the same ones."""
    return _uniform(mix(jnp.arange(1, count + 1, dtype=jnp.uint32)))


def most_repeated(logits: Array, where: Array) -> Array:
    """The hashes of the rows that occur most often and more than once, padded with 0."""
    hashes = _hashes(logits)
    order, first = _runs(hashes)
    totals = jax.ops.segment_sum(where[order].astype(jnp.float32), first, len(order))
    counts, places = lax.top_k(totals, min(_MAX_TIED_ROWS, len(order)))
    return jnp.where(counts > 1, hashes[order][places], 0)


def _hashes(logits: Array) -> Array:
    bits = lax.bitcast_convert_type(logits, jnp.uint32)
    return mix(mix(bits).sum(-1, jnp.uint32) + 1)


def _runs(hashes: Array) -> tuple[Array, Array]:
    """The order that sorts them, and for each place in it, the first place with the same hash."""
    order = jnp.argsort(hashes, stable=True)
    is_first = hashes[order] != jnp.roll(hashes[order], 1)
    return order, lax.cummax(jnp.where(is_first, jnp.arange(len(order)), 0))


def _uniform(bits: Array) -> Array:
    return 1 - (bits >> 8).astype(jnp.float32) / 2**24
