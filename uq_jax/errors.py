"""The error for a user's mistake, and the checks that every kind of setting shares."""

import contextlib
import math
from collections.abc import Iterator


class InputError(ValueError):
    """A file, flag or array that cannot be used. The message names the cause and the cure.

    The command line prints it as one line, with no traceback.
    """


@contextlib.contextmanager
def explaining(what: str) -> Iterator[None]:
    """Turns whatever a user's own code raises into one line that starts with `what`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{what}: {type(error).__name__}: {reason}") from error


@contextlib.contextmanager
def error_context(source: str) -> Iterator[None]:
    """Puts `source` before the message of whatever goes wrong in reading it."""
    try:
        yield
    except (InputError, OSError) as error:
        raise InputError(" ".join(f"{source}: {error}".splitlines())) from error


def require_counts(prefix: str = "", **counts: int) -> None:
    """Refuses, by name, any value that is not a whole number from 1."""
    for name, count in counts.items():
        if not hasattr(count, "__index__") or count < 1:
            raise InputError(f"{prefix}{name}={count} cannot be used. Give a whole number from 1.")


def require_from_zero(prefix: str, **values: float) -> None:
    """Refuses, by name, any value that is negative or not finite."""
    for name, value in values.items():
        if not 0 <= value < math.inf:
            raise InputError(f"{prefix}{name}={value} cannot be used. Give a number from 0.")
