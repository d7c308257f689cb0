"""Arrays that come in another layout than `[..., C]`: ragged, or with their axes elsewhere."""

import itertools
from typing import Any

import numpy as np

from uq_jax.errors import InputError
from uq_jax.metrics.distributions import are_distributions

# Marks a token that takes no part, in PyTorch's and Hugging Face's losses.
IGNORED_TOKEN = -100


def detached(value: Any) -> Any:
    """A PyTorch tensor, or a list of them, in NumPy. Anything else is returned as it is."""
    if isinstance(value, list | tuple):
        are_tensors = value and hasattr(value[0], "detach")
        return [detached(each) for each in value] if are_tensors else value
    if not hasattr(value, "detach"):
        return value
    value = value.detach().cpu()
    return (value.float() if "bfloat16" in str(value.dtype) else value).numpy()


def both_classes(score: np.ndarray, probs: bool) -> np.ndarray:
    """`[..., 2]` from a binary model's log-odds of class 1, or from its probability."""
    score = score.astype(np.float64)
    if probs:
        # A probability may have been rounded to just above 1.
        score = np.where((score > 1) & (score <= 1.01), 1, score)
        return np.stack([1 - score, score], -1)
    is_certain = np.isposinf(score)
    pairs = [np.where(is_certain, -np.inf, 0), np.where(is_certain, 0, score)]
    return np.stack(pairs, -1).astype(np.float32)


def padded(scores: Any, fill: float) -> Any:
    """Lists of rows of unequal lengths as one array. Tensors are detached, and the rest stays."""
    scores = detached(scores)
    is_of_objects = isinstance(dtype := getattr(scores, "dtype", None), np.dtype) and dtype == "O"
    is_nested = isinstance(scores, list | tuple) or is_of_objects
    if not is_nested or not len(scores := list(scores)) or np.isscalar(scores[0]):
        return scores
    if isinstance(scores[0], list | tuple) and scores[0] and not np.isscalar(scores[0][0]):
        scores = [padded(block, fill) for block in scores]
    shapes = {np.shape(part) for part in scores}
    if len(shapes) == 1:
        return scores
    if any(len(shape) != 1 for shape in shapes):
        raise InputError(
            f"The logits differ in shape: {sorted(shapes)[0]} and {sorted(shapes)[-1]}. Give every "
            "member the same rows and classes, and pad sequences to one length."
        )
    rows = np.full((len(scores), *max(shapes)), fill)
    for row, own in zip(rows, scores, strict=True):
        row[: len(own)] = own
    return rows


def fitting_axes(scores: Any, labels: np.ndarray, *, probs: bool = False) -> list[str]:
    """Every `axes` under which `scores` has these labels' examples, the likeliest first."""
    shape, spare = scores.shape, scores.ndim - labels.ndim
    if spare not in (1, 2) or not labels.ndim:
        return []
    seen = int(labels.max()) + 1 if labels.dtype.kind in "iu" and labels.size else 2
    found = {}
    for places in itertools.permutations(range(len(shape)), spare):
        letters = dict(zip(places, "cm", strict=False))
        examples = tuple(size for axis, size in enumerate(shape) if axis not in letters)
        classes = shape[places[0]]
        if examples == labels.shape and classes >= max(seen, 2):
            rows = np.moveaxis(scores, places[0], -1).reshape(-1, classes) if probs else None
            if rows is None or are_distributions(rows).mean() > 0.5:
                found["".join(letters.get(axis, "n") for axis in range(len(shape)))] = classes
    return sorted(found, key=found.__getitem__)


def kind_of_labels(labels: np.ndarray) -> str:
    """Of labels `[..., C]`: "one-hot", "multi-label", "soft", or "" for none of those."""
    if labels.dtype.kind not in "biuf" or not labels.size:
        return ""
    if np.isin(labels, (0, 1)).all():
        return "one-hot" if (labels.sum(-1) == 1).all() else "multi-label"
    return "soft" if labels.min() >= 0 and labels.max() <= 1 else ""


SOFT_LABELS = (
    "These are soft labels, which an argmax would misstate. Repeat each row for every class, with "
    "that class as its label and the class's share as its weight."
)
