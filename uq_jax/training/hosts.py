"""Keeping several processes in step. With one process these add nothing.

Every process runs the same program and reads the same work directory. Only the first one writes.
"""

from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils

from uq_jax.errors import InputError


def is_first() -> bool:
    return jax.process_index() == 0


def agree(decision: bool) -> bool:
    """Gives every process the first one's decision."""
    if jax.process_count() == 1:
        return decision
    return bool(multihost_utils.broadcast_one_to_all(np.int32(decision)))


def on_first(action: Callable[[], object]) -> None:
    """Runs `action` in the first process while the others wait. If it fails, they all stop."""
    # Nothing may change on disk while another process is still deciding by what it sees there.
    agree(True)
    succeeded = False
    try:
        if is_first():
            action()
        succeeded = True
    finally:
        succeeded = agree(succeeded)
    if not succeeded:
        raise InputError("Process 0 stopped. Its output says why.")
