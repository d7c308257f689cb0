"""All randomness is a function of the seed, a purpose and some counters, and has no state."""

import zlib

import jax
import numpy as np
from jax.typing import ArrayLike


def derive_key(seed: int, purpose: str, *counters: int) -> jax.Array:
    return as_key(key_data(seed, purpose, *counters))


def as_key(data: ArrayLike) -> jax.Array:
    # Threefry gives the same numbers however the work is vectorised or sharded.
    return jax.random.wrap_key_data(jax.numpy.asarray(data), impl="threefry2x32")


def key_data(seed: int, purpose: str, *counters: int) -> np.ndarray:
    """The two uint32 of a key, made on the host."""
    path = (zlib.crc32(purpose.encode()), *counters)
    return np.random.SeedSequence(seed, spawn_key=path).generate_state(2)


def seeds(size: int, seed: int, purpose: str, *counters: int) -> np.ndarray:
    """A uint32 for each of `size` examples."""
    return np.random.RandomState(key_data(seed, purpose, *counters)).randint(
        2**32, size=size, dtype=np.uint32
    )


def permutation(size: int, seed: int, purpose: str, *counters: int) -> np.ndarray:
    # Unlike Generator's, RandomState's stream is frozen across NumPy versions.
    return np.random.RandomState(key_data(seed, purpose, *counters)).permutation(size)
