"""A record of the files that a run wrote, so that the next run leaves none of them stale."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from uq_jax.store.atomic import write_text


def record_outputs(folder: Path, group: str, written: Iterable[Path]) -> None:
    """Deletes the files that the last call recorded and this one does not.

    A file that has changed since it was recorded is now the user's own, and stays.

    Args:
        folder: Holds the files, at any depth, and the record.
        group: A name for the files that are always written together, such as "report".
        written: The files that this run wrote.
    """
    record = folder / f".{group}_files.json"
    current = {path.relative_to(folder).as_posix(): _digest(path) for path in written}
    for name, digest in _read(record).items():
        path = folder / name
        # A record may have come with a directory from someone else.
        is_inside = path.resolve().is_relative_to(folder.resolve())
        if name not in current and is_inside and path.is_file() and _digest(path) == digest:
            path.unlink()
    if current:
        write_text(record, json.dumps(current, indent=2) + "\n")
    else:
        record.unlink(missing_ok=True)


def _read(record: Path) -> dict[str, str]:
    """A missing or damaged record lists nothing, so that nothing is deleted on a guess."""
    try:
        return dict(json.loads(record.read_text(encoding="utf-8")))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
