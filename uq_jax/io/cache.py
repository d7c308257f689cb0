"""Finished scores, kept so that a second run computes only what is new."""

import functools
import hashlib
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from uq_jax.io.atomic import atomic_path

Groups = dict[str, dict[str, Any]]


def fingerprint(inputs: Iterable[Any]) -> str:
    """Of arrays and of the package's own code, so that a cached score is never stale."""
    digest = hashlib.sha256(_source())
    for array in map(np.ascontiguousarray, inputs):
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.view(np.uint8).data)
    return digest.hexdigest()[:32]


def cached(workdir: Path, name: str, compute: Callable[[], Groups]) -> Groups:
    """Named groups of named arrays, from `cache/` if they are there and whole."""
    path = workdir / "cache" / f"{name}.npz"
    arrays: dict[str, Any]
    try:
        with np.load(path) as stored:
            arrays = dict(stored)
    except (OSError, EOFError, ValueError, zipfile.BadZipFile):
        named = compute().items()
        arrays = {f"{group}/{key}": np.asarray(x) for group, xs in named for key, x in xs.items()}
        with atomic_path(path) as partial:
            np.savez_compressed(partial, **arrays)
    groups: Groups = {}
    for key, array in arrays.items():
        group, key = key.split("/")
        groups.setdefault(group, {})[key] = array
    return groups


@functools.cache
def _source() -> bytes:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return b"".join(path.read_bytes() for path in files)
