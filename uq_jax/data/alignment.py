"""Whether an augmentation keeps each pixel or token at the position of its label."""

from collections.abc import Callable

import jax
import numpy as np

from uq_jax.data.dataset import Inputs

_DRAWS = 32


def moves_positions(
    augment: Callable[[int, Inputs], Inputs], raw: Inputs, label_shape: tuple[int, ...]
) -> bool:
    """Changes one position of each example, and sees where the augmented example changes most.

    Args:
        augment: Augments a batch, by the same random draw for the same number.
        raw: A batch of examples.
        label_shape: The shape of one example's labels.
    """
    arrays, structure = jax.tree.flatten(raw)
    random = np.random.RandomState(0)
    for draw in range(_DRAWS):
        plain = jax.tree.leaves(augment(draw, raw))
        for index, array in enumerate(arrays):
            if (axes := _position_axes(array.shape, label_shape)) is None:
                continue
            marked, positions = _mark(array, axes, random)
            inputs = jax.tree.unflatten(structure, [*arrays[:index], marked, *arrays[index + 1 :]])
            augmented = jax.tree.leaves(augment(draw, inputs))[index]
            mark = _change(array, marked, axes).max(axis=1)
            change = _change(plain[index], augmented, axes)
            if augmented.shape != array.shape:
                return True
            in_place, largest = change[np.arange(len(change)), positions], change.max(axis=1)
            # A contrast or a blur spreads a little of the mark, and a cutout may erase it.
            if np.any((largest > mark / 5) & (largest > 2 * in_place)):
                return True
    return False


def _position_axes(shape: tuple[int, ...], label_shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """The axes of an input array along which the labels lie, or None if it has none."""
    count = len(label_shape)
    for first in range(1, len(shape) - count + 1):
        if shape[first : first + count] == label_shape:
            return tuple(range(first, first + count))
    # The labels are coarser than the inputs, whose channels are then taken to come last.
    return tuple(range(1, count + 1)) if len(shape) == count + 2 else None


def _mark(
    array: np.ndarray, axes: tuple[int, ...], random: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """A copy with one position of each example at the far end of the range, and those positions."""
    marked = np.array(array)
    by_position = np.moveaxis(marked, axes, range(1, len(axes) + 1))
    grid = by_position.shape[1 : len(axes) + 1]
    positions = random.randint(np.prod(grid), size=len(array))
    places = (np.arange(len(array)), *np.unravel_index(positions, grid))
    low, high = float(array.min()), float(array.max())
    if low == high:
        low, high = (0, high) if high > 0 else (low, low + 1)
    by_position[places] = np.where(by_position[places] > (low + high) / 2, low, high)
    return marked, positions


def _change(before: np.ndarray, after: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """`[B, positions]`: the largest change of any channel."""
    change = np.abs(np.asarray(after, np.float32) - np.asarray(before, np.float32))
    channels = tuple(set(range(1, change.ndim)) - set(axes))
    return change.max(axis=channels).reshape(len(change), -1)
