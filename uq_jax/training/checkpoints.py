"""Dictionaries of arrays under names: Orbax checkpoints in a folder, or the same in memory."""

import shutil
from pathlib import Path
from typing import Any, Protocol

import jax
import numpy as np

from uq_jax.training import hosts
from uq_jax.training.network import Arrays


class Store(Protocol):
    def names(self, folder: str) -> list[str]:
        """The numbered items directly under `folder`."""
        ...

    def save(self, name: str, arrays: Arrays) -> None: ...

    def load(self, name: str) -> Arrays | None:
        """None if it is missing or damaged."""
        ...

    def delete(self, name: str) -> None: ...


class MemoryStore:
    """For training without a work directory."""

    def __init__(self) -> None:
        self._items: dict[str, Arrays] = {}

    def names(self, folder: str) -> list[str]:
        parts = (name.rpartition("/") for name in self._items)
        return [name for parent, _, name in parts if parent == folder]

    def save(self, name: str, arrays: Arrays) -> None:
        self._items[name] = {key: np.array(array) for key, array in arrays.items()}

    def load(self, name: str) -> Arrays | None:
        return self._items.get(name)

    def delete(self, name: str) -> None:
        del self._items[name]


class DiskStore:
    """Checkpoints of NumPy arrays, which therefore load onto any devices."""

    def __init__(self, root: Path) -> None:
        # Takes two seconds, which training without a work directory is spared.
        import orbax.checkpoint as ocp

        self._root = root.resolve()
        process = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(primary_host=process, active_processes={process})
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        self._checkpointer: Any = ocp.Checkpointer(handler, multiprocessing_options=alone)

    def names(self, folder: str) -> list[str]:
        return [path.name for path in (self._root / folder).glob("[0-9]*/")]

    def save(self, name: str, arrays: Arrays) -> None:
        arrays = {key: np.asarray(array) for key, array in arrays.items()}
        hosts.on_first(lambda: self._checkpointer.save(self._root / name, arrays, force=True))

    def load(self, name: str) -> Arrays | None:
        try:
            return self._checkpointer.restore(self._root / name)
        except (MemoryError, PermissionError):
            raise
        # Orbax reports a cut-off file as a bare Exception.
        except Exception:
            return None

    def delete(self, name: str) -> None:
        hosts.on_first(lambda: shutil.rmtree(self._root / name))
