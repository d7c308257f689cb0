"""The checks and conversions that every function of logits and labels shares."""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer
from jax.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.metrics.layouts import IGNORED_TOKEN, SOFT_LABELS, detached, kind_of_labels, padded
from uq_jax.metrics.weights import as_counts, given_weights, is_kept, is_weighted, weighted

P = ParamSpec("P")
T = TypeVar("T")

# Keyword arguments that are traced. All others are static.
_TRACED_OPTIONS = frozenset({"where", "weights", "splits", "orders", "is_ood", "key", "threshold"})
# The largest weight must leave room in float32 for the smaller ones below it, and for sums above.
_WEIGHT_RANGE = (1e-31, 1e31)


def compiled(function: Callable[P, T]) -> Callable[P, T]:
    """Makes `function` fast when called plainly, and checks what only a plain call can check.

    Its arguments are known by name: `logits` `[..., C]` or `member_logits` `[M, ..., C]`, and
    `labels`, `where` and `weights` `[...]`. Keyword-only options are static.
    """
    signature = inspect.signature(function)
    static = {
        name
        for name, parameter in signature.parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY and name not in _TRACED_OPTIONS
    }
    jitted = jax.jit(function, static_argnames=static)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        # `weights=None` and no `weights` at all are the same call, and must compile only once.
        arguments = {
            name: value
            for name, value in signature.bind(*args, **kwargs).arguments.items()
            if value is not None or signature.parameters[name].default is not None
        }
        for name, value in arguments.items():
            if name in static:
                arguments[name] = tuple(value) if isinstance(value, list) else value
            elif name in ("logits", "member_logits"):
                arguments[name] = as_array(padded(value, -np.inf))
            elif value is not None and name != "self":
                arguments[name] = as_array(value)
        _check(arguments)
        return jitted(**arguments)

    return call


def as_array(value: Any) -> Any:
    """Lists, tensors and tables become NumPy arrays; JAX's own arrays stay where they are."""
    return value if isinstance(value, jax.Array) else np.asarray(detached(value))


def as_examples(
    logits: ArrayLike, labels: ArrayLike, where: ArrayLike | None, weights: ArrayLike | None = None
) -> tuple[Array, Array, Array]:
    """Flattens to float32 logits `[N, C]`, int32 labels `[N]` and `as_mask`'s `[N]`."""
    logits = jnp.asarray(logits, jnp.float32)
    logits = logits.reshape(-1, logits.shape[-1])
    labels = jnp.asarray(labels).astype(jnp.int32).ravel()
    mask = as_mask(where, labels.size, weights)
    if where is not None or weights is not None:
        # Whatever a masked row holds must reach neither values nor gradients.
        kept = is_kept(mask)
        logits, labels = jnp.where(kept[:, None], logits, 0), jnp.where(kept, labels, 0)
    return logits, labels, mask


def logits_dtype(*arrays: Any) -> np.dtype:
    """Half precision if all of the arrays share it, and otherwise float32."""
    first, *others = {np.dtype(array.dtype) for array in arrays}
    return first if not others and first in (jnp.float16, jnp.bfloat16) else np.dtype(np.float32)


def as_mask(where: ArrayLike | None, size: int, weights: ArrayLike | None = None) -> Array:
    """A bool mask `[N]`, or with `weights` the number of examples that each row is worth."""
    mask = jnp.ones(size, bool) if where is None else jnp.ravel(where)
    return mask if weights is None else as_counts(given_weights(mask, weights))


def as_keywords(where: Array | np.ndarray) -> dict[str, Any]:
    """A mask or weights, as the keyword argument of a public function."""
    return {"weights" if is_weighted(where) else "where": where}


def average(values: Array, where: Array) -> Array:
    """The mean over the last axis, by a mask or by weights; NaN where none is kept."""
    return weighted(values, where).sum(-1, jnp.float32) / where.sum(-1)


def check_choice(name: str, value: object, choices: Any) -> None:
    if value not in choices:
        raise InputError(f"{name} {value!r} is unknown. Choose from {', '.join(choices)}.")


def check_mask(name: str, mask: Any, shape: tuple[int, ...]) -> None:
    if mask.shape != shape:
        raise InputError(f"{name} has shape {mask.shape}, but the examples have shape {shape}.")
    if mask.dtype != bool:
        raise InputError(f"{name} must be bool, not {mask.dtype}. It is a mask, not a weight.")


def check_weights(weights: Any, shape: tuple[int, ...], where: Any = None) -> None:
    """Refuses misshapen weights, and on concrete arrays unusable ones where the mask holds."""
    if weights is None:
        return
    if weights.shape != shape:
        raise InputError(f"weights has shape {weights.shape}, but the examples have shape {shape}.")
    if not (_is_real(weights) or weights.dtype == bool):
        raise InputError(f"weights must hold real numbers, not {weights.dtype}.")
    if not are_concrete(weights, where):
        return
    values = np.asarray(weights, np.float64)
    values = values if where is None else values[np.asarray(where)]
    unusable = values[~((values >= 0) & (values < np.inf))]
    if unusable.size:
        raise InputError(
            f"weights must be finite and at least 0, but one is {unusable[0]}. "
            "Give 0 to an example that should not count."
        )
    if values.any() and not _WEIGHT_RANGE[0] <= values.max() <= _WEIGHT_RANGE[1]:
        raise InputError(
            f"The largest of the weights is {values.max():.3g}, which float32 cannot work with. "
            "Divide them by it."
        )


def _is_real(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating) or jnp.issubdtype(array.dtype, jnp.integer)


def are_concrete(*values: Any) -> bool:
    arrays = [value for value in values if isinstance(value, jax.Array)]
    return not any(isinstance(a, Tracer) or not a.is_fully_addressable for a in arrays)


def _check(arguments: dict[str, Any]) -> None:
    name = next((name for name in ("logits", "member_logits") if name in arguments), None)
    if name is None:
        if "uncertainty" in arguments:
            _check_marks(arguments, arguments["uncertainty"].shape)
        return
    logits = arguments[name]
    shape = _example_shape(name, logits)
    if "labels" in arguments:
        _check_label_layout(arguments["labels"], shape, name, logits.shape)
    marks = _check_marks(arguments, shape)
    if "labels" in arguments:
        _check_label_range(arguments["labels"], logits.shape[-1], **marks)


def _check_marks(arguments: dict[str, Any], shape: tuple[int, ...]) -> dict[str, Any]:
    """The masks and the weights that were given, once they are checked."""
    masks = {key: arguments[key] for key in ("where", "is_ood") if arguments.get(key) is not None}
    for key, mask in masks.items():
        check_mask(key, mask, shape)
    check_weights(arguments.get("weights"), shape, masks.get("where"))
    return {**masks, "weights": arguments.get("weights")}


def _example_shape(name: str, logits: Any) -> tuple[int, ...]:
    member_axes = int(name == "member_logits")
    if not _is_real(logits):
        raise InputError(f"{name} must hold real numbers, not {logits.dtype}.")
    if logits.ndim <= member_axes or (member_axes and logits.shape[0] == 0):
        needed = "[M, ..., C], with at least one member" if member_axes else "[..., C]"
        raise InputError(f"{name} has shape {logits.shape}, but needs {needed}.")
    if logits.shape[-1] < 2:
        raise InputError(f"{name} {logits.shape} has a single column. {_BINARY_CURE}")
    return logits.shape[member_axes:-1]


_BINARY_CURE = (
    "For a binary model's logit s pass np.column_stack([np.zeros_like(s), s]); "
    "for its probability p, uq.from_probs(np.column_stack([1 - p, p]))."
)


def label_rows_cure(labels: Any) -> str:
    """For labels that have a column for each class."""
    cures = {
        "one-hot": "For one-hot rows pass labels.argmax(-1).",
        "multi-label": "For multi-label outputs, give uq.evaluate "
        'uq.Predictions(logits, axes="nl").',
        "soft": SOFT_LABELS,
        "": "Give each example the column number of its class.",
    }
    if are_concrete(labels):
        return cures[kind_of_labels(np.asarray(labels))]
    return "Only if every row is one-hot, pass labels.argmax(-1)."


def _layout_cure(labels: Any, shape: tuple[int, ...], name: str, whole: tuple[int, ...]) -> str:
    if labels.shape == (*shape, 1):
        return "Drop the last axis."
    if labels.shape == (*shape, whole[-1]):
        return label_rows_cure(labels) if shape else _BINARY_CURE
    members = int(name == "member_logits")
    for places in itertools.permutations(range(len(whole)), members + 1):
        if tuple(size for axis, size in enumerate(whole) if axis not in places) == labels.shape:
            moves = f"{places}, (0, -1)" if members else f"{places[0]}, -1"
            roles = "members and the classes" if members else "classes"
            return f"If that is where the {roles} are, pass np.moveaxis({name}, {moves})."
    return ""


def _check_label_layout(
    labels: Any, shape: tuple[int, ...], name: str, whole: tuple[int, ...]
) -> None:
    classes = whole[-1]
    if labels.shape != shape:
        problem = f"labels has shape {labels.shape}, but {name} {whole} needs {shape}."
        raise InputError(f"{problem} {_layout_cure(labels, shape, name, whole)}".strip())
    if not (jnp.issubdtype(labels.dtype, jnp.integer) or labels.dtype == bool):
        raise InputError(
            f"labels must be integers in [0, {classes}), not {labels.dtype}. "
            "Give each example the column number of its class."
        )


def _check_label_range(
    labels: Any, classes: int, weights: Any, where: Any = True, is_ood: Any = False
) -> None:
    if not are_concrete(labels, weights, where, is_ood):
        return
    labels = np.asarray(labels)
    if labels.size == 0 or (labels.min() >= 0 and labels.max() < classes):
        return
    outside = ((labels < 0) | (labels >= classes)) & np.asarray(where) & ~np.asarray(is_ood)
    if weights is not None:
        outside &= np.asarray(weights) != 0
    if outside.any():
        cure = "Number the classes from 0, and leave ignored examples out with `where`."
        if (labels[outside] == IGNORED_TOKEN).all():
            cure = f"Leave ignored tokens out with where=labels != {IGNORED_TOKEN}."
        raise InputError(
            f"labels must lie in [0, {classes}), but one is {labels[outside][0]}. {cure}"
        )
