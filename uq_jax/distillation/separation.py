"""How well classes stand apart."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import Tracer
from jax.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.metrics.inputs import as_array

# Distances are taken from this many points at a time, along this many coordinates at a time.
_ROWS, _COORDINATES = 32, 16


def silhouette(points: ArrayLike, labels: ArrayLike, *, num_classes: int | None = None) -> Array:
    """The mean of `(b - a) / max(a, b)` over all points. Higher means classes further apart.

    `a` is a point's mean Euclidean distance to the rest of its class, and `b` the least of its mean
    distances to another class. A point alone in its class counts as 0. Every pair is measured, in
    memory that grows only with `N`.

    Args:
        points: `[N, D]`, such as logits or features.
        labels: `[N]` integers in `[0, num_classes)`. A class may be empty.
        num_classes: Needed only under `jit`, where the labels cannot be read.

    Returns:
        A scalar in `[-1, 1]`, or NaN if fewer than two classes occur.

    Example:
        >>> points = np.array([[0.0], [1.0], [4.0], [5.0]])
        >>> round(float(uq.distillation.silhouette(points, np.array([0, 0, 1, 1]))), 3)
        0.746

    Reference:
        Rousseeuw (1987), doi:10.1016/0377-0427(87)90125-7.
    """
    return _silhouette(*_checked(as_array(points), as_array(labels), num_classes))


def _checked(points: Array, labels: Array, num_classes: int | None) -> tuple[Array, Array, int]:
    if points.ndim != 2 or points.size == 0 or labels.shape != points.shape[:1]:
        raise InputError(
            f"points has shape {points.shape} and labels {labels.shape}. Give [N, D] and [N]."
        )
    if labels.dtype.kind not in "biu":
        raise InputError(f"labels must be integers, not {labels.dtype}. Number the classes from 0.")
    if isinstance(labels, Tracer):
        if num_classes is None:
            raise InputError("Under jit the labels cannot be read. Give num_classes.")
        return points, labels, num_classes
    classes, dense = np.unique(labels, return_inverse=True)
    if classes[0] < 0 or (num_classes is not None and classes[-1] >= num_classes):
        raise InputError(
            f"labels run from {classes[0]} to {classes[-1]}. Number the classes from 0, "
            "and below num_classes."
        )
    return points, jnp.asarray(dense), len(classes)


@functools.partial(jax.jit, static_argnums=2)
def _silhouette(points: Array, labels: Array, num_classes: int) -> Array:
    points, labels = points.astype(jnp.float32), labels.astype(jnp.int32)
    width = min(points.shape[1], _COORDINATES)
    groups = jnp.pad(points, ((0, 0), (0, -points.shape[1] % width)))
    groups = groups.reshape(len(points), -1, width)
    columns = groups.transpose(1, 2, 0)
    members = jax.nn.one_hot(labels, num_classes, dtype=jnp.float32)
    counts = members.sum(axis=0)

    def of_point(point: Array, label: Array) -> Array:
        # |x|² + |y|² - 2x·y would be one product, but in float32 it loses close points' distances.
        def add(squares: Array, group: tuple[Array, Array]) -> tuple[Array, None]:
            own, others = group
            return squares + sum(jnp.square(own[i] - others[i]) for i in range(width)), None

        squares, _ = lax.scan(add, jnp.zeros(len(points), jnp.float32), (point, columns))
        sums = jnp.dot(jnp.sqrt(squares), members, precision="highest")
        within = sums[label] / (counts[label] - 1)
        is_other = (jnp.arange(num_classes) != label) & (counts > 0)
        between = jnp.where(is_other, sums / counts, jnp.inf).min()
        larger = jnp.maximum(within, between)
        return jnp.where((counts[label] == 1) | (larger == 0), 0, (between - within) / larger)

    scores = lax.map(lambda row: of_point(*row), (groups, labels), batch_size=_ROWS)
    is_defined = ((counts > 0).sum() > 1) & members.any(axis=1).all() & jnp.isfinite(points).all()
    return jnp.where(is_defined, scores.mean(), jnp.nan)
