"""A data set from a user's own arrays."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from uq_jax.data.dataset import ArraySplit, Augment, Dataset
from uq_jax.data.transforms import PadCropFlip, Standardise
from uq_jax.errors import InputError

Pair = tuple[Any, Any]


def from_arrays(
    train: Pair,
    test: Pair | None = None,
    *,
    validation: Pair | None = None,
    validation_share: float = 0.1,
    augment: Augment | None = None,
    class_names: Sequence[str] | None = None,
    name: str = "arrays",
) -> Dataset:
    """Makes a data set from pairs `(inputs, labels)`.

    uint8 images are standardised by the training set's channel means and deviations. Any other
    inputs are only cast to float32, so scale them yourself.

    Args:
        train: Inputs `[N, H, W, C]` for images or `[N, D]` for vectors, and labels `[N]` from 0.
        test: Likewise. Without it the test split is empty: enough to train, but not to score.
        validation: Likewise. Without it, a fixed random share of `train` is held out.
        validation_share: The size of that share.
        augment: `augment(key, batch) -> batch`, such as `PadCropFlip()`. It sees raw inputs.
        class_names: One for each class. By default the labels' numbers, up to the largest.
        name: What reports call the data set.

    Example:
        >>> from uq_jax.data import from_arrays
        >>> data = from_arrays((np.zeros((100, 5)), np.arange(100) % 3))
        >>> len(data.train), len(data.validation), data.num_classes
        (90, 10, 3)
    """
    pairs = {"train": train, "validation": validation, "test": test}
    given = {role: _as_split(role, pair) for role, pair in pairs.items() if pair is not None}
    whole = given["train"]
    for role, split in given.items():
        _check_like_train(role, split, whole)
    names = _class_names(given, class_names)
    if augment is not None:
        _check_augment(augment, whole)

    if "validation" not in given:
        kept, held_out = hold_out(len(whole), validation_share)
        given |= {"train": whole.subset(kept), "validation": whole.subset(held_out)}
    inputs = given["train"].inputs
    return Dataset(
        name=name,
        train=given["train"],
        validation=given["validation"],
        test=given.get("test", whole.subset(np.arange(0))),
        class_names=names,
        preprocess=Standardise.fit(inputs) if _is_pixels(inputs) else Standardise(),
        augment=augment,
    )


def hold_out(size: int, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted indices to train on and to validate on, the same in every run."""
    if not 0 < share < 1 or not 0 < round(size * share) < size:
        raise InputError(
            f"validation_share={share} of {size} examples leaves none to train or to validate on. "
            "Choose a share between 0 and 1 that leaves some for both."
        )
    # Unlike Generator's, RandomState's stream is frozen across NumPy versions.
    held_out, kept = np.split(np.random.RandomState(0).permutation(size), [round(size * share)])
    return np.sort(kept), np.sort(held_out)


def _is_pixels(inputs: np.ndarray) -> bool:
    return inputs.dtype == np.uint8 and inputs.ndim == 4


def _as_split(role: str, pair: Pair) -> ArraySplit:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"{role} must be a pair (inputs, labels), not {type(pair).__name__}.")
    try:
        inputs, labels = np.asarray(pair[0]), np.asarray(pair[1])
    except ValueError:
        raise InputError(f"{role} has examples of several shapes. Give them one shape.") from None
    if inputs.dtype.kind not in "biuf":
        raise InputError(f"{role} inputs have dtype {inputs.dtype}. Encode them as numbers.")
    if inputs.ndim < 2 or inputs.size == 0:
        raise InputError(
            f"{role} inputs have shape {inputs.shape}. "
            "Give vectors [N, D] or images [N, H, W, C], at least one."
        )
    if labels.shape != inputs.shape[:1]:
        raise InputError(
            f"{role} labels have shape {labels.shape}, but inputs {inputs.shape} need "
            f"{inputs.shape[:1]}. Give one class number for each example."
        )
    if labels.dtype.kind not in "biuf" or not np.all(
        (labels >= 0) & (labels < 2**31) & (labels == labels.round())
    ):
        raise InputError(
            f"{role} labels must be whole numbers from 0. "
            "np.unique(labels, return_inverse=True) numbers them."
        )
    if inputs.dtype.kind == "f" or inputs.dtype.itemsize > 4:
        with np.errstate(over="ignore"):
            inputs = inputs.astype(np.float32, copy=False)
        # The extremes are NaN or infinite if anything is, and need no second array.
        if not np.isfinite([inputs.min(), inputs.max()]).all():
            raise InputError(f"{role} inputs hold NaN or infinity in float32. Fill or drop those.")
    return ArraySplit(inputs, labels.astype(np.int32))


def _check_like_train(role: str, split: ArraySplit, train: ArraySplit) -> None:
    if split.input_shape != train.input_shape:
        raise InputError(
            f"{role} examples have shape {split.input_shape}, but train's have "
            f"{train.input_shape}. Give them one shape."
        )
    if _is_pixels(split.inputs) != _is_pixels(train.inputs):
        raise InputError(
            f"{role} images are {split.inputs.dtype}, but train's are {train.inputs.dtype}, "
            "and only uint8 is rescaled. Give them one dtype."
        )


def _class_names(splits: dict[str, ArraySplit], names: Sequence[str] | None) -> tuple[str, ...]:
    largest = max(int(split.labels.max()) for split in splits.values())
    count = largest + 1 if names is None else len(names)
    if largest >= count:
        raise InputError(f"Labels reach {largest}, but class_names has {count}. Name every class.")
    if count < 2:
        raise InputError("Every label is 0. A classifier needs at least two classes.")
    return tuple(map(str, range(count) if names is None else names))


def _check_augment(augment: Augment, train: ArraySplit) -> None:
    if isinstance(augment, PadCropFlip) and len(train.input_shape) != 3:
        raise InputError(
            f"PadCropFlip needs images [N, H, W, C], but the inputs are {train.inputs.shape}. "
            "Add a channel axis to grey images, or leave out augment."
        )
    batch = train.inputs[:2]
    shape = jax.eval_shape(augment, jax.random.key(0), batch).shape
    if shape != batch.shape:
        raise InputError(f"augment turns a batch {batch.shape} into {shape}. Keep its shape.")
