"""Finished assessments, kept so that a second run scores only what is new."""

import functools
import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from uq_jax.evaluation.assessment import Assessment
from uq_jax.io.atomic import atomic_path


def assessment_path(workdir: Path, inputs: Iterable[np.ndarray]) -> Path:
    """Named by all that the scores depend on, the code included, so none is ever stale."""
    digest = hashlib.sha256(_scoring_source())
    for array in inputs:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).view(np.uint8).data)
    return workdir / "cache" / f"{digest.hexdigest()[:32]}.npz"


def save_assessment(path: Path, assessment: Assessment) -> None:
    parts = assessment._asdict().items()
    arrays = {f"{part}/{name}": array for part, named in parts for name, array in named.items()}
    with atomic_path(path) as partial:
        np.savez_compressed(partial, allow_pickle=False, **arrays)


def load_assessment(path: Path) -> Assessment:
    assessment = Assessment({}, {}, {}, {})
    with np.load(path) as arrays:
        for key, array in arrays.items():
            part, name = key.split("/")
            getattr(assessment, part)[name] = array
    return assessment


@functools.cache
def _scoring_source() -> bytes:
    package = Path(__file__).parents[1]
    folders = (package / name for name in ("metrics", "calibrators", "evaluation"))
    return b"".join(path.read_bytes() for folder in folders for path in sorted(folder.glob("*.py")))
