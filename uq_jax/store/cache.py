"""Finished scores, kept so that a second run computes only what is new."""

import functools
import hashlib
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from uq_jax.store.atomic import atomic_path

Groups = dict[str, dict[str, np.ndarray]]


def digest(inputs: Iterable[ArrayLike]) -> str:
    """Of arrays, numbers and texts. It is the same in every release."""
    state = hashlib.sha256()
    for array in map(np.ascontiguousarray, inputs):
        state.update(f"{array.dtype}{array.shape}".encode())
        state.update(array.view(np.uint8).data)
    return state.hexdigest()[:32]


def cached(workdir: Path, inputs: Iterable[ArrayLike], compute: Callable[[], Groups]) -> Groups:
    """Named groups of named arrays, from `cache/` if they are there and whole.

    They are filed under their inputs and the package's own code, so that none is ever stale.
    """
    path = workdir / "cache" / f"{digest([_source(), digest(inputs)])}.npz"
    try:
        with np.load(path) as stored:
            arrays = dict(stored)
    except (OSError, EOFError, ValueError, zipfile.BadZipFile):
        named = compute().items()
        arrays = {f"{group}/{key}": np.asarray(x) for group, xs in named for key, x in xs.items()}
        with atomic_path(path) as partial:
            np.savez(partial, **arrays)  # pyright: ignore[reportArgumentType]
    groups: Groups = {}
    for key, array in arrays.items():
        group, key = key.split("/")
        groups.setdefault(group, {})[key] = array
    return groups


@functools.cache
def _source() -> str:
    files = sorted(
        x for x in Path(__file__).parents[1].rglob("*") if x.suffix in (".py", ".cc", ".h")
    )
    return digest(np.frombuffer(path.read_bytes(), np.uint8) for path in files)
