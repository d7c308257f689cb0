"""From a user's `positive=` and `costs=` to a class index and a matrix."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from uq_jax.errors import InputError


def positive_class(
    positive: object,
    labels: np.ndarray,
    label_values: Sequence[object],
    class_names: Sequence[str] | None,
) -> int | None:
    """The column of the class to find. None for more than two classes, unless one is named.

    Args:
        positive: A label as the user wrote it, a class's name or column, or None for the default.
        labels: `[N]` columns.
        label_values: Each class's label as the user wrote it.
        class_names: Each class's name.
    """
    values = list(map(_as_text, label_values))
    if positive is None:
        if len(values) != 2:
            return None
        if sorted(values) == ["0", "1"]:
            return values.index("1")
        first, second = np.bincount(labels, minlength=2)
        return 0 if first < second else 1
    names, columns = list(map(_as_text, class_names or ())), list(map(str, range(len(values))))
    for known in (values, names, columns):
        if _as_text(positive) in known:
            return known.index(_as_text(positive))
    raise InputError(
        f"positive={positive} is not among the classes: {', '.join((class_names or values)[:20])}."
    )


def cost_matrix(costs: ArrayLike, classes: int) -> tuple[tuple[float, ...], ...]:
    """`[true class, decision]`, from a matrix or from its rows one after another."""
    cure = (
        f"Give a row for each of the {classes} true classes, with the cost of deciding on each "
        "class. One more column is the cost of a referral."
    )
    try:
        matrix = np.asarray(costs, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"costs is no matrix of numbers. {cure}") from error
    if matrix.shape in ((classes * classes,), (classes * (classes + 1),)):
        matrix = matrix.reshape(classes, -1)
    if matrix.shape not in ((classes, classes), (classes, classes + 1)):
        raise InputError(f"costs has shape {matrix.shape}. {cure}")
    if not np.isfinite(matrix).all():
        raise InputError(f"costs must be finite. {cure}")
    if (is_rewarded := matrix[:, :classes].min(1) < matrix.diagonal()).any():
        raise InputError(
            f"In row {is_rewarded.argmax()} of costs, a wrong decision costs less than the right "
            f"one. Negate any gains. {cure}"
        )
    return tuple(map(tuple, matrix.tolist()))


def _as_text(label: object) -> str:
    """One spelling for True, 1, 1.0 and "1"."""
    text = {"true": "1", "false": "0"}.get(str(label).lower(), str(label))
    return text.removesuffix(".0")
