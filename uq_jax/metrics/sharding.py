"""Empty sums that can be the carry of a `scan` inside `shard_map`."""

from collections.abc import Sequence
from typing import TypeVar

import jax
from jax import lax

T = TypeVar("T")
AxisNames = str | Sequence[str] | None


def varying(tree: T, axis_name: AxisNames) -> T:
    """Marks `tree` as differing between the devices of these mesh axes, as it will once updated.

    A carry must have one type throughout, and JAX counts those axes as part of it. None takes the
    mapped axis if there is just one. Of several, some may hold copies of the same examples.
    """
    if axis_name is None:
        mapped = jax.sharding.get_abstract_mesh().manual_axes
        axis_name = mapped if len(mapped) == 1 else ()
    axes = (axis_name,) if isinstance(axis_name, str) else tuple(axis_name)
    return lax.pcast(tree, axes, to="varying") if axes else tree
