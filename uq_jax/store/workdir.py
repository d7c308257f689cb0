"""The work directory: one study, one config and one process at a time."""

import contextlib
import dataclasses
import errno
import importlib.metadata
import json
import os
import platform
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import filelock
import numpy as np

from uq_jax.errors import InputError
from uq_jax.settings import StudySettings, with_defaults
from uq_jax.store import migrations
from uq_jax.store.atomic import write_text
from uq_jax.store.paths import local_path

# A config as `config.json` holds it: values of any JSON type, by dotted names.
StoredConfig = Mapping[str, Any]
Config = TypeVar("Config", bound=StudySettings)
FORMAT_VERSION = 2
# Stands in a stored recipe for the user's own optimiser or schedule.
OWN = "own"
# Holds the first weights that all members share, if they do.
BACKBONE = "backbone.npz"
_LIBRARIES = ("uq_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
# TensorStore keeps only the system's words, and NumPy only how much it wrote.
_DISK_FULL = re.compile(
    r"No space left on device|Disk quota exceeded|\d+ requested and \d+ written"
)


class ChangedSettingsError(InputError):
    """A run differs from the one that made a work directory.

    Attributes:
        changes: By the dotted name of each field, what it changes from and to.
    """

    def __init__(self, path: Path, changes: Mapping[str, str], cure: str = "") -> None:
        self.changes = changes
        listed = ", ".join(f"{name} {change}" for name, change in changes.items())
        cure = cure or "Change it back, or use a new work directory."
        super().__init__(f"This run changes {listed}, on which what {path} holds depends. {cure}")

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args


def resumed(
    config: Config,
    path: str | os.PathLike[str],
    study: str,
    defaults: Callable[[Config], Mapping[str, Any]] | None = None,
) -> Config:
    """A copy of `config` in which the fields that nobody has set hold what the directory stored.

    A field that was set stays as it is, so `open_workdir` refuses it if it conflicts.

    Args:
        config: The study's config.
        path: The work directory, which need not exist.
        study: The study's name.
        defaults: Gives other defaults by their dotted names, such as those that suit the config's
            data. They apply to fields that are neither set nor stored.
    """
    stored = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in binding_config(local_path(path), study).items()
        if _is_plain(value) and name not in config.not_resumed
    }
    if defaults is not None:
        config = with_defaults(config, defaults(with_defaults(config, stored)))
    as_stored = with_defaults(config, stored)
    before, after = flatten(config), flatten(as_stored)
    taken = [name for name in stored if name in after and after[name] != before[name]]
    if taken:
        listed = ", ".join(f"{name}={json.dumps(stored[name])}" for name in taken)
        print(f"Resuming with the stored settings {listed}.")
    return as_stored


@contextlib.contextmanager
def open_workdir(
    path: str | os.PathLike[str],
    study: str,
    config: Any,
    *,
    free: Collection[str] = (),
    device: str = "",
    assumed: Mapping[str, Any] | None = None,
    discard: Iterable[Path] = (),
    starts_over: bool = False,
) -> Iterator[Path]:
    """Locks the directory, checks `config` against the stored one, records it and yields the path.

    Args:
        path: A new or empty directory, or one that the same study made.
        study: The study's name.
        config: A dataclass or a dictionary, with any others nested in it.
        free: Dotted names of the fields, or whole sections, that may change between runs. A field
            that only one of the two configs has is no change, and stays on record.
        device: For the record.
        assumed: What fields were in a directory that is older than they are.
        discard: Files and folders to delete, once the check has passed.
        starts_over: Whether nothing that depends on the stored config remains after that.
    """
    path = local_path(path).resolve()
    with _explaining_full_disk(path):
        if _visible_files(path) and not (path / "config.json").exists():
            raise InputError(f"{path} holds other files. Use a new or empty work directory.")
        with _locked(path):
            fields = as_stored(config)
            if (path / "config.json").exists():
                stored = read_record(path)
                # A run that stored nothing, such as one that diverged at once, binds no later one.
                if _holds_results(path):
                    _check_same_study(path, stored["study"], study)
                    before = {} if starts_over else {**(assumed or {}), **stored["config"]}
                    _check_unchanged(path, before, fields, free)
                    fields = before | fields
                # No other run is writing here, so a killed one left these.
                for unwanted in [*path.rglob(".partial-*"), *discard]:
                    _remove(unwanted)
            record = {
                "format_version": FORMAT_VERSION,
                "study": study,
                "config": fields,
                "versions": _versions(),
                "device": device,
            }
            write_text(path / "config.json", json.dumps(record, indent=2) + "\n")
            yield path


def read_record(path: Path) -> dict[str, Any]:
    """Reads a work directory's `config.json`, whose `config` is flat, with dotted names."""
    file = path / "config.json"
    try:
        record = json.loads(file.read_text(encoding="utf-8"))
        newer = record["format_version"] > FORMAT_VERSION
        usable = newer or (isinstance(record["config"], dict) and "study" in record)
    except (OSError, ValueError, LookupError, TypeError):
        record, newer, usable = {}, False, False
    if not usable:
        raise InputError(
            f"{file} is missing, damaged or not from uq_jax. Use another work directory."
        )
    if newer:
        raise InputError(
            f"{file} has format {record['format_version']}, and this uq_jax reads up to "
            f"{FORMAT_VERSION}. Upgrade uq_jax."
        )
    return migrations.upgrade_record(record)


def binding_config(path: Path, study: str | None = None) -> StoredConfig:
    """The stored config, or nothing if the directory holds no results, or none of this study."""
    if not ((path / "config.json").exists() and _holds_results(path)):
        return {}
    record = read_record(path)
    return record["config"] if study in (None, record["study"]) else {}


def as_stored(config: Any) -> dict[str, Any]:
    """A config as `config.json` holds it."""
    return json.loads(json.dumps(flatten(config), default=_as_json))


def flatten(config: Any, prefix: str = "") -> dict[str, Any]:
    """The fields of nested dataclasses and dictionaries, by dotted names."""
    if dataclasses.is_dataclass(config):
        config = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
    if not isinstance(config, Mapping):
        return {prefix: config}
    sections = (flatten(value, f"{prefix}.{name}".lstrip(".")) for name, value in config.items())
    return {name: value for section in sections for name, value in section.items()}


def _is_plain(value: Any) -> bool:
    """Whether a stored value is the setting itself, and not a description of an object."""
    items = value if isinstance(value, list) else [value]
    return all(item != OWN and not isinstance(item, dict | list) for item in items)


def _check_same_study(path: Path, stored: str, study: str) -> None:
    if stored != study:
        raise InputError(f"{path} belongs to {stored}. Give {study} a new work directory.")


def _check_unchanged(
    path: Path, before: StoredConfig, fields: StoredConfig, free: Collection[str]
) -> None:
    changes = {
        name: f"from {json.dumps(before[name])} to {json.dumps(value)}"
        for name, value in fields.items()
        if name in before
        # NaN differs from itself, but its text does not.
        and before[name] != value
        and json.dumps(before[name]) != json.dumps(value)
        and not any(f"{name}.".startswith(f"{section}.") for section in free)
    }
    if changes:
        raise ChangedSettingsError(path, changes)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    # The system frees this lock when its process dies, so a file left behind means nothing.
    lock = filelock.FileLock(path / ".lock")
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another run is using {path}. Wait for it, or use another work directory."
        ) from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be a work directory: {error.strerror}. Choose another."
        ) from None
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _explaining_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None:
            code = getattr(cause, "errno", None)
            if code in (errno.ENOSPC, errno.EDQUOT) or _DISK_FULL.search(str(cause)):
                raise InputError(
                    f"The disk that holds {path} is full. Free some space or move the directory, "
                    "then run the same command: what was stored is intact."
                ) from error
            cause = cause.__cause__ or cause.__context__
        raise


def _visible_files(path: Path) -> list[str]:
    names = (entry.name for entry in path.glob("[!.]*"))
    # A shell may have opened the run's log here, and a mounted disk brings its own folder.
    return [name for name in names if name != "lost+found" and not name.endswith((".log", ".out"))]


def _holds_results(path: Path) -> bool:
    return bool(
        set(_visible_files(path)) - {"config.json", "tensorboard", "fingerprints", BACKBONE}
    )


def _as_json(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if dataclasses.is_dataclass(value):
        return flatten(value)
    if hasattr(value, "__array__"):
        return np.asarray(value).tolist()
    # The repr of a function or an object holds its address, which differs in every run.
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


def _versions() -> dict[str, str]:
    """Of those that are installed. A plain clone of uq_jax is not."""
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
