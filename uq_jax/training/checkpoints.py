"""Dictionaries of arrays under names: Orbax checkpoints in a folder, or the same in memory."""

import contextlib
import json
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

import jax
import numpy as np

from uq_jax.errors import InputError
from uq_jax.store.damage import set_aside
from uq_jax.training import hosts
from uq_jax.training.weights import Arrays

# Orbax keeps none of the arrays' own bytes, so a flipped bit would load as another weight.
_CHECKSUM = "_crc32"
# TensorStore's statuses for a file that is garbled, cut off or missing.
_BAD_CONTENT = re.compile(r"(DATA_LOSS|OUT_OF_RANGE|NOT_FOUND|FAILED_PRECONDITION):")
_BAD_METADATA = (json.JSONDecodeError, UnicodeDecodeError, FileNotFoundError)


class Store(Protocol):
    def names(self, folder: str) -> list[str]:
        """The numbered items directly under `folder`."""
        ...

    def start(self, change: Callable[[], None]) -> None:
        """Begins a change by `save` and `delete`, once the one before it is done."""
        ...

    def writing(self) -> AbstractContextManager[None]:
        """Surrounds `start`. On leaving, every process can read all changes."""
        ...

    def save(self, name: str, arrays: Arrays) -> None: ...

    def load(self, name: str) -> Arrays | None:
        """None if it is missing or proven damaged. Any other failure to read it is raised."""
        ...

    def delete(self, name: str) -> None: ...


class MemoryStore:
    """For training without a work directory."""

    def __init__(self) -> None:
        self._items: dict[str, Arrays] = {}

    def names(self, folder: str) -> list[str]:
        parts = (name.rpartition("/") for name in self._items)
        return [name for parent, _, name in parts if parent == folder]

    def start(self, change: Callable[[], None]) -> None:
        change()

    def writing(self) -> AbstractContextManager[None]:
        return contextlib.nullcontext()

    def save(self, name: str, arrays: Arrays) -> None:
        self._items[name] = {key: np.array(array) for key, array in arrays.items()}

    def load(self, name: str) -> Arrays | None:
        return self._items.get(name)

    def delete(self, name: str) -> None:
        del self._items[name]


class DiskStore:
    """Checkpoints of NumPy arrays, which therefore load onto any devices.

    The first process writes them from a thread, so that the devices need not wait.
    """

    def __init__(self, root: Path) -> None:
        # Takes two seconds, which training without a work directory is spared.
        import orbax.checkpoint as ocp

        self._root = root.resolve()
        self._writer = ThreadPoolExecutor(1, "checkpoints")
        self._pending: list[Future[None]] = []
        process = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        self._checkpointer: Any = ocp.Checkpointer(handler, multiprocessing_options=alone)

    def names(self, folder: str) -> list[str]:
        return [path.name for path in _entries(self._root / folder) if path.name.isdecimal()]

    def start(self, change: Callable[[], None]) -> None:
        def submit() -> None:
            self._finish()
            self._pending.append(self._writer.submit(change))

        hosts.on_first(submit)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
            hosts.on_first(self._finish)
        finally:
            # After an error too, nothing may be written once the directory's lock is gone.
            self._finish()

    def save(self, name: str, arrays: Arrays) -> None:
        arrays = {key: np.asarray(array) for key, array in arrays.items()}
        path = self._root / name
        self._remove(path)
        self._checkpointer.save(path, arrays | {_CHECKSUM: _checksum(arrays)})
        # What a killed save left behind was never a checkpoint.
        for unfinished in path.parent.glob("*.orbax-checkpoint-tmp*"):
            shutil.rmtree(unfinished)

    def load(self, name: str) -> Arrays | None:
        return self._load(self._root / name)

    def delete(self, name: str) -> None:
        self._remove(self._root / name)

    def _finish(self) -> None:
        if self._pending:
            self._pending.pop().result()

    def _remove(self, path: Path) -> None:
        if path not in _entries(path.parent):
            return
        if self._load(path) is not None:
            shutil.rmtree(path)
        else:
            set_aside(path)

    def _load(self, path: Path) -> Arrays | None:
        if path not in _entries(path.parent):
            return None
        try:
            if (arrays := self._restore(path)) is None:
                # It is damaged only if the disk gives every byte, and they fail again.
                _read_through(path)
                arrays = self._restore(path)
        except (MemoryError, PermissionError):
            raise
        # Orbax and TensorStore report a failed read as a ValueError or a bare Exception.
        except Exception as error:
            reason = str(error).partition("\n")[0][:200]
            raise InputError(
                f"{path} could not be read, and is left as it is. "
                f"Run again once the cause is gone: {reason}"
            ) from error
        return arrays

    def _restore(self, path: Path) -> Arrays | None:
        """None if the fault seems to lie in what the files hold."""
        try:
            arrays = self._checkpointer.restore(path)
        except Exception as error:
            if isinstance(error, _BAD_METADATA) or _BAD_CONTENT.match(str(error)):
                return None
            raise
        stored = arrays.pop(_CHECKSUM, None)
        return arrays if stored is None or stored == _checksum(arrays) else None


def _checksum(arrays: Arrays) -> np.ndarray:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(np.asarray(arrays[name]).tobytes(), total)
    return np.asarray(total, np.uint32)


def _entries(folder: Path) -> list[Path]:
    # `glob` would pass a folder that cannot be read off as empty.
    try:
        return list(folder.iterdir())
    except FileNotFoundError:
        return []


def _read_through(folder: Path) -> None:
    for path in folder.iterdir():
        if path.is_dir():
            _read_through(path)
        else:
            with path.open("rb") as file:
                while file.read(2**24):
                    pass
