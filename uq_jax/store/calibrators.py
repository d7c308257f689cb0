"""A fitted calibrator as one safetensors file."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy

from uq_jax import decisions  # noqa: F401  So that their kinds can be loaded.
from uq_jax.calibrators.base import KINDS, Fitted
from uq_jax.calibrators.origin import Origin
from uq_jax.errors import InputError
from uq_jax.store.atomic import atomic_path
from uq_jax.store.migrations import upgrade_calibrator
from uq_jax.store.paths import local_path

FORMAT_VERSION = 1


def save_calibrator(calibrator: Fitted, path: str | os.PathLike[str]) -> None:
    """Writes a fitted calibrator as a safetensors file, which appears whole or not at all.

    Its arrays are stored by name, with `kind`, `num_classes` and `format_version` as metadata. One
    that came from `uq-jax calibrate` keeps the record of what it was fitted on.

    Args:
        calibrator: From a `fit_*` function, those of `uq.decisions` too, or from `load_calibrator`.
        path: The file, by custom `NAME.safetensors`. Missing folders are made.
    """
    if not isinstance(calibrator, Fitted):
        raise InputError(f"Expected a fitted calibrator and then a path, not {calibrator!r}.")
    write_calibrator(calibrator, local_path(path), {})


def load_calibrator(path: str | os.PathLike[str]) -> Any:
    """Reads what `save_calibrator`, `uq-jax calibrate` or `uq-jax segment` wrote.

    Args:
        path: The safetensors file.

    Returns:
        A callable pytree from logits `[..., C]` to calibrated logits, or to a decision. If the
        command fitted it on probabilities or on an ensemble, it first normalises its input, as the
        command does.

    Raises:
        InputError: If the file is damaged, of a newer format, or of an unknown kind.

    Example:
        >>> import tempfile
        >>> logits, labels = np.array([[2.0, 0.0]] * 4), np.array([0, 0, 0, 1])
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = f"{folder}/scale.safetensors"
        ...     uq.save_calibrator(uq.calibrators.fit_temperature(logits, labels), path)
        ...     scale = uq.load_calibrator(path)
        >>> round(float(jax.nn.softmax(scale(logits))[0, 0]), 2)
        0.75
    """
    return read_calibrator(local_path(path))[0]


def write_calibrator(calibrator: Fitted, path: Path, notes: Mapping[str, str]) -> None:
    """`save_calibrator`, with `notes` as further metadata."""
    arrays, metadata = as_record(calibrator)
    with atomic_path(path) as partial:
        partial.write_bytes(safetensors.numpy.save(arrays, {**notes, **metadata}))


def read_calibrator(path: Path) -> tuple[Any, dict[str, str]]:
    """The calibrator, and all of the file's metadata."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        is_newer = int(metadata["format_version"]) > FORMAT_VERSION
        if not is_newer and metadata["kind"] in KINDS:
            return from_record(arrays, metadata), metadata
    except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is missing, cut off or no uq_jax calibrator ({error}).") from None
    if is_newer:
        raise InputError(f"{path} comes from a newer uq_jax. Upgrade to read it.")
    raise InputError(f"{path}: {_unknown_kind(metadata['kind'])}")


def as_record(calibrator: Fitted) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The arrays and the metadata of its file."""
    fields = (field.name for field in dataclasses.fields(calibrator) if not field.metadata)
    values = {name: getattr(calibrator, name) for name in fields}
    # safetensors scrambles an array that is not in C order.
    arrays = {name: np.array(x, order="C") for name, x in values.items() if x is not None}
    if others := [name for name, array in arrays.items() if array.dtype.kind in "OUS"]:
        raise InputError(f"Cannot save {others[0]}, which is no array. Give each array a field.")
    origin = {} if calibrator.origin == Origin() else calibrator.origin.as_metadata()
    return arrays, origin | {
        "format_version": str(FORMAT_VERSION),
        "kind": calibrator.kind,
        "num_classes": str(calibrator.num_classes),
    }


def from_record(arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> Any:
    """Undoes `as_record`."""
    if metadata["kind"] not in KINDS:
        raise InputError(_unknown_kind(metadata["kind"]))
    on_device = {name: jnp.asarray(array) for name, array in arrays.items()}
    cls, fields = upgrade_calibrator(KINDS[metadata["kind"]], on_device, metadata)
    classes, origin = int(metadata["num_classes"]), Origin.from_metadata(metadata)
    calibrator = cls(**fields, num_classes=classes, origin=origin)
    calibrator.check_arrays()
    return calibrator


def _unknown_kind(kind: str) -> str:
    return (
        f"The calibrator is of the unknown kind {kind!r}. First import the code that defines it. "
        f"The known kinds are {', '.join(sorted(KINDS))}."
    )
