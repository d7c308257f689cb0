"""A fitted calibrator as one safetensors file."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy

from uq_jax.calibrators.base import KINDS, Calibrator
from uq_jax.errors import InputError
from uq_jax.io.atomic import atomic_path

FORMAT_VERSION = 1


def save_calibrator(calibrator: Calibrator, path: str | os.PathLike[str]) -> None:
    """Writes its arrays by name, with `kind`, `num_classes` and `format_version` as metadata."""
    write_calibrator(calibrator, Path(path), {})


def load_calibrator(path: str | os.PathLike[str]) -> Calibrator:
    """Reads what `save_calibrator` or `uq-jax calibrate` wrote."""
    return read_calibrator(Path(path))[0]


def write_calibrator(calibrator: Calibrator, path: Path, notes: Mapping[str, str]) -> None:
    if not isinstance(calibrator, Calibrator):
        raise InputError(f"Expected a fitted calibrator and then a path, not {calibrator!r}.")
    # safetensors scrambles an array that is not in C order.
    arrays = {name: np.array(getattr(calibrator, name), order="C") for name in _arrays(calibrator)}
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "kind": calibrator.kind,
        "num_classes": str(calibrator.num_classes),
    }
    with atomic_path(path) as partial:
        partial.write_bytes(safetensors.numpy.save(arrays, {**notes, **metadata}))


def read_calibrator(path: Path) -> tuple[Calibrator, dict[str, str]]:
    """The calibrator, and all of the file's metadata."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: jnp.asarray(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
        known = int(metadata["format_version"]) <= FORMAT_VERSION and metadata["kind"] in KINDS
        if known:
            calibrator = KINDS[metadata["kind"]](**arrays, num_classes=int(metadata["num_classes"]))
            calibrator._trace()
            return calibrator, metadata
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is missing, cut off or no uq_jax calibrator ({error}).") from None
    raise InputError(f"{path} comes from a newer uq_jax. Upgrade to read it.")


def _arrays(calibrator: Calibrator) -> list[str]:
    return [field.name for field in dataclasses.fields(calibrator) if not field.metadata]
