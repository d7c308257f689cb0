"""What is damaged is made again, but never overwritten or deleted."""

import itertools
from pathlib import Path

from absl import logging

DAMAGED = ".damaged"
# What parsing raises for bytes that were read. A failed read is an OSError, and proves nothing.
PARSE_ERRORS = (ValueError, EOFError)


def set_aside(path: Path) -> None:
    """Renames a file or folder to `NAME.damaged`, where nothing reads or removes it."""
    names = (f"{path.name}{f'.{count}' if count else ''}{DAMAGED}" for count in itertools.count())
    aside = next(free for name in names if not (free := path.with_name(name)).exists())
    path.rename(aside)
    logging.warning("%s is damaged. It is kept as %s, which you may delete.", path, aside.name)
