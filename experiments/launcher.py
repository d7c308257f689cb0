"""The command line that every experiment shares."""

import sys
from collections.abc import Mapping
from typing import Any

from uq_jax import cli


def launch(settings: Any, study: str = "compare") -> None:
    """Runs a study of `uq-jax`, with all its flags, starting from an experiment's config.

    Where there are several settings, the first argument names one.
    """
    arguments = sys.argv[1:]
    if isinstance(settings, Mapping):
        name = arguments.pop(0) if arguments else ""
        if name not in settings:
            sys.exit(f"Name a setting before the flags: {', '.join(settings)}.")
        settings = settings[name]
    cli.run([study, *arguments], defaults=settings)
