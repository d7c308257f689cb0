"""Paths that users give. All are on this machine's file system."""

import os
import re
from pathlib import Path

from uq_jax.errors import InputError

# `Path` turns gs://bucket into gs:/bucket. A single letter before the colon is a Windows drive.
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+:/")


def local_path(path: str | os.PathLike[str]) -> Path:
    """A user's path, with `~` expanded.

    Raises:
        InputError: For a URL, which `Path` would take for a local folder named like `gs:`. Locks,
            memory maps and atomic renames need a file system.
    """
    refuse_url(os.fspath(path))
    return Path(path).expanduser()


def refuse_url(text: str) -> None:
    """Raises `InputError` if `text` starts like `gs://`."""
    if _URL.match(text):
        raise InputError(
            f"{text} is a URL, and uq_jax reads and writes only local paths. Give a folder on a "
            "disk that lasts, or mount the bucket (as with gcsfuse) and give the mounted path."
        )
