"""Whether anybody is there to watch a progress bar."""

import sys


def is_watched() -> bool:
    """True in a terminal or a notebook. In a log, each redrawing would stay as a line."""
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
