"""How many members train at once, so that they fit in a device's memory."""

from collections.abc import Callable

import jax

from uq_jax.training import devices
from uq_jax.training.step import GroupStep

# The rest of a device's memory is left for batches in flight and for fragmentation.
_MEMORY_SHARE = 0.7


def largest_group(compile_for: Callable[[int], GroupStep], members: int) -> GroupStep:
    """A small group is measured first, since compiling one that is too large can itself fail."""
    if (limit := devices.memory_limit()) is None:
        return compile_for(members)

    def fitting(step: GroupStep) -> int:
        return int(step.members * _MEMORY_SHARE * limit / devices.memory_needed(step.compiled))

    step = _compile_at_most(compile_for, members, 2 * jax.device_count())
    if devices.balanced_group_size(members, fitting(step)) > step.members:
        step = _compile_at_most(compile_for, members, fitting(step))
    while step.members > max(fitting(step), 1):
        step = _compile_at_most(compile_for, members, fitting(step))
    return step


def _compile_at_most(compile_for: Callable[[int], GroupStep], members: int, most: int) -> GroupStep:
    """A TPU's compiler, and a GPU's autotuner, raise an error if they run out of memory."""
    size = devices.balanced_group_size(members, most)
    try:
        return compile_for(size)
    except jax.errors.JaxRuntimeError as error:
        if size == 1 or "RESOURCE_EXHAUSTED" not in str(error):
            raise
    return _compile_at_most(compile_for, members, size // 2)
