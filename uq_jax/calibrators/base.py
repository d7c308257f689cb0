"""What all calibrators have in common."""

import abc
import dataclasses
from typing import Any, ClassVar, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from uq_jax.calibrators.origin import Origin
from uq_jax.errors import InputError
from uq_jax.metrics.inputs import as_mask, check_mask, check_weights, compiled
from uq_jax.metrics.layouts import padded
from uq_jax.metrics.means import accuracy
from uq_jax.metrics.probabilities import log_softmax

T = TypeVar("T", bound="Fitted")


@dataclasses.dataclass(frozen=True, eq=False)
class Fitted(abc.ABC):
    """A pytree that was fitted on held-out predictions, and that a file can hold.

    Attributes:
        kind: Its name in saved files and on the command line.
        num_classes: The number of classes that it was fitted on.
        origin: What `calibrate` fitted it on. If that was log-probabilities, it normalises its
            input first, since a constant added to a row changes the result of vector scaling.
    """

    kind: ClassVar[str]
    num_classes: int = dataclasses.field(kw_only=True, metadata={"static": True})
    origin: Origin = dataclasses.field(default=Origin(), kw_only=True, metadata={"static": True})

    @abc.abstractmethod
    def __call__(self, logits: ArrayLike) -> Array: ...

    def prepared(self, logits: ArrayLike) -> Array:
        """The input as it was in fitting: float32, of the same classes, normalised if that was."""
        logits = jnp.asarray(logits, jnp.float32)
        if logits.shape[-1] != self.num_classes:
            raise InputError(
                f"This calibrator was fitted on {self.num_classes} classes, "
                f"but logits {logits.shape} has {logits.shape[-1]}."
            )
        return log_softmax(logits) if self.origin.normalised else logits

    def check_arrays(self) -> None:
        """Raises if its arrays do not fit together, as those of a damaged file may not."""
        jax.eval_shape(self.__call__, jnp.zeros((1, self.num_classes)))


@dataclasses.dataclass(frozen=True, eq=False)
class Calibrator(Fitted):
    """A fitted map from logits to logits, and a pytree. A `fit_*` function makes one.

    For one of your own, see `calibrator`.
    """

    def __call__(self, logits: ArrayLike, *, image: ArrayLike | None = None) -> Array:
        """Calibrates predictions.

        Args:
            logits: `[..., C]`.
            image: What the network saw. Only local temperatures read it.

        Returns:
            Calibrated logits of the same shape.
        """
        return self._call(logits)

    @compiled
    def _call(self, logits: ArrayLike) -> Array:
        logits = self.prepared(logits)
        calibrated = self.map_logits(logits)
        if jnp.shape(calibrated) != logits.shape:
            raise InputError(
                f"{type(self).__name__}.map_logits gave shape {jnp.shape(calibrated)} for logits "
                f"{logits.shape}. It must return calibrated logits of the same shape."
            )
        return calibrated

    @abc.abstractmethod
    def map_logits(self, logits: Array) -> Array:
        """What a subclass defines: a map that `jit` can trace.

        To use a calibrator, call it and not this, which neither checks nor normalises its input.

        Args:
            logits: Float32 `[..., C]`.

        Returns:
            Calibrated logits of the same shape.
        """


KINDS: dict[str, Any] = {}


@dataclass_transform(frozen_default=True)
def calibrator(cls: type[T]) -> type[T]:
    """Makes a subclass of `Calibrator` a frozen dataclass and a pytree, which files can name.

    To load a saved one, first import the code that defines its class.

    Args:
        cls: With a `kind` of its own, a field for each fitted array, and `map_logits`.

    Returns:
        The class. It is made from its fields and `num_classes=`.

    Example:
        >>> @uq.calibrators.calibrator
        ... class Shift(uq.calibrators.Calibrator):
        ...     kind = "shift"
        ...     bias: jax.Array
        ...
        ...     def map_logits(self, logits):
        ...         return logits + self.bias
        >>> Shift(np.array([0.0, 1.0]), num_classes=2)([2.0, 0.0]).tolist()
        [2.0, 1.0]
    """
    if not (issubclass(cls, Fitted) and isinstance(vars(cls).get("kind"), str)):
        raise InputError(f'{cls.__name__} must subclass Calibrator, and set kind = "a_name".')
    # A class may take its own place, as it does when a notebook's cell is run again.
    owner = KINDS.get(cls.kind, cls)
    if (owner.__module__, owner.__qualname__) != (cls.__module__, cls.__qualname__):
        raise InputError(f"The kind {cls.kind!r} belongs to {owner.__name__}. Choose another.")
    cls = dataclasses.dataclass(frozen=True, eq=False)(cls)
    for field in dataclasses.fields(cls)[len(dataclasses.fields(Calibrator)) :]:
        if field.metadata:
            raise InputError(
                f"{cls.__name__}.{field.name} has metadata, and a file would lose it. "
                "Make it an array, or a constant of the class."
            )
    KINDS[cls.kind] = cls
    return jax.tree_util.register_dataclass(cls)


@calibrator
class Identity(Calibrator):
    """No calibration, for when none is best."""

    kind = "none"

    def map_logits(self, logits: Array) -> Array:
        return logits


def kept_examples(
    logits: ArrayLike, labels: ArrayLike, where: ArrayLike | None, weights: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The checked examples that count and their `as_mask`, for a fit that cannot use `jit`."""
    if not np.isfinite(accuracy(logits, labels, where=where, weights=weights)):
        raise InputError("Cannot fit: no example is left, or a row of logits holds a NaN.")
    logits, labels = np.asarray(padded(logits, -np.inf), np.float32), np.asarray(labels)
    kept, counts = kept_rows(labels.shape, where, weights)
    return logits[kept], labels[kept].astype(np.int32), counts


def kept_rows(
    shape: tuple[int, ...], where: ArrayLike | None, weights: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray]:
    """Which examples count, and the `as_mask` of those."""
    where = np.ones(shape, bool) if where is None else np.asarray(where)
    weights = None if weights is None else np.asarray(weights)
    check_mask("where", where, shape)
    check_weights(weights, shape, where)
    mask = np.asarray(_as_mask(where, where.size, weights)).reshape(shape)
    return mask > 0, mask[mask > 0]


_as_mask = jax.jit(as_mask, static_argnums=1)
