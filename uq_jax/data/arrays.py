"""A data set from a user's own arrays."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from absl import logging

from uq_jax.data.dataset import (
    IGNORED,
    ArraySplit,
    Augment,
    Dataset,
    Inputs,
    Preprocess,
    describe_shapes,
)
from uq_jax.data.inputs import as_arrays, is_pytree, narrowed
from uq_jax.data.transforms import Integers, PadCropFlip, Standardise, unchanged
from uq_jax.errors import InputError, explaining

Pair = tuple[Any, Any]
_USUAL_SHARE = 0.1


def from_arrays(
    train: Pair,
    test: Pair | None = None,
    *,
    validation: Pair | None = None,
    validation_share: float = _USUAL_SHARE,
    augment: Augment | None = None,
    class_names: Sequence[str] | None = None,
    name: str = "arrays",
    preprocess: Preprocess | None = None,
    ignore_label: int | None = None,
) -> Dataset:
    """Makes a data set from pairs `(inputs, labels)`.

    uint8 images are standardised by the training set's channel means and deviations. Any other
    array is only cast to float32, so scale it yourself. Integers stay integers for a model that
    refuses floats, as an embedding does, and the arrays of a pytree keep their kind.

    Args:
        train: Inputs `[N, ...]`, or a dictionary or tuple of such arrays. Labels `[N]` from 0, or
            `[N, ...]` for each token or pixel, of which the negative ones are ignored.
        test: Likewise. Without it the test split is empty: enough to train, but not to score.
        validation: Likewise. Without it, a fixed random share of `train` is held out.
        validation_share: The size of that share.
        augment: `augment(key, batch) -> batch`, such as `PadCropFlip()`. It sees raw inputs.
        class_names: One for each class. By default the labels' numbers, up to the largest.
        name: What reports call the data set.
        preprocess: `preprocess(batch) -> batch` in place of the above, after any augmentation.
        ignore_label: A further label of tokens or pixels to ignore, such as 255.

    Returns:
        The data set, whose ignored labels are all -1.

    Example:
        >>> from uq_jax.data import from_arrays
        >>> data = from_arrays((np.zeros((100, 5)), np.arange(100) % 3))
        >>> len(data.train), len(data.validation), data.num_classes
        (90, 10, 3)
    """
    pairs = {"train": train, "validation": validation, "test": test}
    read = {role: _read(role, pair) for role, pair in pairs.items() if pair is not None}
    first = read["train"][0]
    is_ours = preprocess is None and isinstance(first, np.ndarray)
    given = {
        role: ArraySplit(
            jax.tree.map(functools.partial(narrowed, role, keep_integers=not is_ours), inputs),
            as_labels(role, labels, ignore_label),
        )
        for role, (inputs, labels) in read.items()
    }
    whole = given["train"]
    for role, split in given.items():
        _check_like_train(role, split, whole)
    names = _class_names(given, class_names)
    if augment is not None:
        _check_augment(augment, whole)

    if "validation" not in given:
        kept, held_out = hold_out(len(whole), validation_share)
        given |= {"train": whole.subset(kept), "validation": whole.subset(held_out)}
    else:
        warn_if_share_is_set(validation_share)
    if preprocess is None:
        preprocess = _usual_preprocess(given["train"].inputs, first) if is_ours else unchanged
    return Dataset(
        name=name,
        train=given["train"],
        validation=given["validation"],
        test=given.get("test", whole.subset(np.arange(0))),
        class_names=names,
        preprocess=preprocess,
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


def warn_if_share_is_set(share: float) -> None:
    """For data with its own validation set. A refusal would lock out a work directory."""
    if share != _USUAL_SHARE:
        logging.warning("validation_share does nothing, since there is a validation set.")


def is_pixels(inputs: Inputs) -> bool:
    return isinstance(inputs, np.ndarray) and inputs.dtype == np.uint8 and inputs.ndim == 4


def _usual_preprocess(inputs: np.ndarray, as_given: np.ndarray) -> Preprocess:
    if is_pixels(inputs):
        return Standardise.fit(inputs)
    # Beyond 2²⁴, float32 would give two tokens the same number.
    are_ids = as_given.dtype.kind in "iu" and np.abs(inputs).max() < 2**24
    return Integers() if are_ids else Standardise()


def _read(role: str, pair: Pair) -> tuple[Inputs, np.ndarray]:
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise InputError(f"{role} must be a pair (inputs, labels), not {type(pair).__name__}.")
    try:
        labels = np.asarray(pair[1])
    except ValueError:
        raise InputError(f"{role} has labels of several shapes. Pad them with -1.") from None
    inputs = as_arrays(role, pair[0], is_tree=is_pytree(pair[0], len(np.atleast_1d(labels))))
    if isinstance(inputs, np.ndarray) and (inputs.ndim < 2 or inputs.size == 0):
        raise InputError(
            f"{role} inputs have shape {inputs.shape}. "
            "Give vectors [N, D] or images [N, H, W, C], at least one."
        )
    count = len(jax.tree.leaves(inputs)[0])
    if labels.shape[:1] != (count,) or (labels.ndim > 1 and labels.shape[-1] < 2):
        raise InputError(
            f"{role} labels have shape {labels.shape}, but inputs {describe_shapes(inputs)} need "
            f"{(count,)}. Give one class number for each example, or for each token or pixel."
        )
    return inputs, labels


def as_labels(role: str, labels: np.ndarray, ignore_label: int | None) -> np.ndarray:
    lowest = 0 if labels.ndim == 1 else -(2**31)
    if labels.ndim == 1 and ignore_label is not None:
        raise InputError("ignore_label is for tokens or pixels. Leave such examples out instead.")
    if labels.dtype.kind not in "biuf" or not np.all(
        (labels >= lowest) & (labels < 2**31) & (labels == labels.round())
    ):
        raise InputError(
            f"{role} labels must be whole numbers from 0. "
            "np.unique(labels, return_inverse=True) numbers them."
        )
    labels = labels.astype(np.int32)
    labels[(labels < 0) | (labels == (IGNORED if ignore_label is None else ignore_label))] = IGNORED
    if labels.max() == IGNORED:
        raise InputError(f"Every label of {role} is ignored. Label some tokens or pixels.")
    return labels


def _check_like_train(role: str, split: ArraySplit, train: ArraySplit) -> None:
    if split.input_shape != train.input_shape:
        raise InputError(
            f"{role} examples have shape {split.input_shape}, but train's have "
            f"{train.input_shape}. Give them one shape."
        )
    if split.labels.shape[1:] != train.labels.shape[1:]:
        raise InputError(
            f"{role} labels have shape {split.labels.shape}, but train's have "
            f"{train.labels.shape}. Give each example as many, and pad with -1."
        )
    if is_pixels(split.inputs) != is_pixels(train.inputs):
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
    batch = next(train.batches([np.arange(min(len(train), 2))]))
    if isinstance(augment, PadCropFlip) and getattr(batch, "ndim", 0) != 4:
        raise InputError(
            f"PadCropFlip needs images [N, H, W, C], but the inputs are "
            f"{describe_shapes(train.inputs)}. Add a channel axis to grey images, or leave out "
            "augment."
        )
    if isinstance(augment, PadCropFlip) and train.labels.ndim > 2:
        raise InputError(
            "PadCropFlip would move pixels away from their labels. Leave it out, and change both "
            "together in the training's augment_batch."
        )
    before = describe_shapes(batch)
    with explaining(f"augment(key, batch) fails on a batch {before}"):
        after = describe_shapes(jax.eval_shape(augment, jax.random.key(0), batch))
    if after != before:
        raise InputError(f"augment turns a batch {before} into {after}. Keep its shape.")
