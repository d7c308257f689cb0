"""The files of `calibrate` that cannot always be made again: what it fitted, and their outputs.

None is ever overwritten with other contents or deleted. One that no longer belongs beside the
current calibrator moves to a new numbered folder under `superseded/`.
"""

import itertools
import json
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uq_jax.calibrators.base import Fitted
from uq_jax.errors import InputError
from uq_jax.store.atomic import atomic_path, write_text
from uq_jax.store.cache import digest
from uq_jax.store.calibrators import as_record, read_calibrator, save_calibrator

# By the name of each fitted file, how the names of its outputs end.
ROLES = {"calibrator": "", "sets": ".sets", "abstention": ".accepted"}
_SOURCES = "calibrated/.sources.json"


class Output(NamedTuple):
    """What a calibrator, sets or a threshold made of new predictions.

    Attributes:
        name: That of the predictions.
        path: The file that they came from, if any.
        identity: A digest of them.
        values: Probabilities, or bool for a decision.
        columns: The header of a CSV, if there are class names or ids that are worth one.
        ids: Of the rows.
    """

    name: str
    path: str
    identity: str
    values: np.ndarray
    columns: tuple[str, ...] | None
    ids: np.ndarray | None


class _Provenance(NamedTuple):
    """Of the files of one output: its predictions' file, and digests of all that went into it."""

    stem: str
    path: str
    predictions: str
    fitted: str
    values: str


class OutputFolder:
    """An open work directory. `messages` tell the user what was written."""

    def __init__(self, workdir: Path) -> None:
        self.messages: list[str] = []
        self._workdir = workdir
        self._sources = _read_sources(workdir / _SOURCES)
        folders = (workdir / "superseded" / str(number) for number in itertools.count(1))
        self._superseded = next(folder for folder in folders if not folder.exists())

    def save_fitted(self, fitted: Mapping[str, Fitted]) -> None:
        """Makes these the directory's own, and moves away all others with their outputs."""
        current = {role: _identity(each) for role, each in fitted.items()}
        outputs = (
            p for p in self._workdir.glob("calibrated/[!.]*") if p.suffix in (".npy", ".csv")
        )
        own = {name for name, source in self._sources.items() if source.fitted in current.values()}
        # The outputs go first, so that an interruption never leaves them beside another calibrator.
        self._supersede(path for path in sorted(outputs) if path.stem not in own)
        paths = {role: self._workdir / f"{role}.safetensors" for role in ROLES}
        self._supersede(
            path for role, path in paths.items() if _identity_of_file(path) != current.get(role)
        )
        for role, each in fitted.items():
            if not paths[role].exists():
                save_calibrator(each, paths[role])
            self.messages.append(f"{role.capitalize()}: {paths[role]}")

    def save_output(self, role: str, fitted: Fitted, output: Output) -> None:
        """Writes it as npy, and as CSV too if it has columns."""
        stem = self._stem_for(output)
        own = _Provenance(
            stem, output.path, output.identity, _identity(fitted), digest([output.values])
        )
        name = stem + ROLES[role]
        for other, source in list(self._sources.items()):
            if source.stem == stem and source.predictions != output.identity:
                self._supersede(self._files(other))
        if self._sources.get(name) != own:
            self._supersede(self._files(name))
        array, table = self._files(name)
        with atomic_path(array) as partial:
            np.save(partial, output.values)
        if output.columns is not None:
            _write_table(table, output)
        self._sources[name] = own
        record = {name: source._asdict() for name, source in self._sources.items()}
        write_text(self._workdir / _SOURCES, json.dumps(record, indent=2) + "\n")
        titles = {"sets": "Prediction sets", "abstention": "Accepted predictions"}
        self.messages.append(f"{titles.get(role, 'Calibrated probabilities')}: {array}")

    def _stem_for(self, output: Output) -> str:
        """The predictions' name, unless the outputs of other predictions have it."""
        name = output.name.replace("/", "_")
        folder = Path(output.path.rpartition(":")[0]).parent.name
        numbered = (f"{name}_{number}" for number in itertools.count(2))
        taken = {
            other.casefold()
            for other, source in self._sources.items()
            if (source.path or source.predictions) != (output.path or output.identity)
            and self._files(other)[0].exists()
        }
        return next(
            stem
            for stem in itertools.chain([name, f"{folder}_{name}".removeprefix("_")], numbered)
            if not any((stem + ending).casefold() in taken for ending in ROLES.values())
        )

    def _files(self, name: str) -> tuple[Path, Path]:
        folder = self._workdir / "calibrated"
        return folder / f"{name}.npy", folder / f"{name}.csv"

    def _supersede(self, paths: Iterable[Path]) -> None:
        for path in filter(Path.exists, paths):
            target = self._superseded / path.relative_to(self._workdir)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)
            logging.warning("Moved the earlier %s to %s.", path.name, target.parent)


def _identity(fitted: Fitted) -> str:
    arrays, metadata = as_record(fitted)
    return digest([json.dumps(metadata, sort_keys=True), *arrays.values()])


def _identity_of_file(path: Path) -> str:
    """Empty for a file that is missing, damaged, or of a kind that has not been imported."""
    try:
        return _identity(read_calibrator(path)[0])
    except InputError:
        return ""


def _read_sources(path: Path) -> dict[str, _Provenance]:
    """Without a usable record, no output is known to be current, and so none is overwritten."""
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
        return {name: _Provenance(**source) for name, source in record.items() if "/" not in name}
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return {}


def _write_table(path: Path, output: Output) -> None:
    import pandas as pd  # Calibrating arrays should not pay for these imports.

    from uq_jax.store.csv_files import write_csv

    table = pd.DataFrame(output.values, columns=list(output.columns or ()))
    if output.ids is not None:
        table.insert(0, "id", output.ids, allow_duplicates=True)
    write_csv(path, table)
