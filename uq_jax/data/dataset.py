"""What every source of data yields, and what training reads."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import jax
import numpy as np

Preprocess = Callable[[jax.Array], jax.Array]
Augment = Callable[[jax.Array, jax.Array], jax.Array]


class Split(Protocol):
    """Examples in a fixed order. The labels are in memory; the inputs need not be."""

    @property
    def labels(self) -> np.ndarray:
        """`[N]` int32."""
        ...

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one raw input."""
        ...

    def __len__(self) -> int: ...

    def batches(self, index_batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yields the raw inputs `[*indices.shape, *input_shape]` for each array of indices."""
        ...


@dataclasses.dataclass(frozen=True, eq=False)
class ArraySplit:
    """A split that is held in memory, or mapped from a file."""

    inputs: np.ndarray
    labels: np.ndarray

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.inputs.shape[1:]

    def __len__(self) -> int:
        return len(self.labels)

    def batches(self, index_batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        return (self.inputs[np.asarray(indices)] for indices in index_batches)

    def subset(self, indices: np.ndarray) -> "ArraySplit":
        return ArraySplit(self.inputs[indices], self.labels[indices])


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Three splits, and the functions that turn a raw batch into a network's input.

    A network sees `preprocess(augment(key, raw))` in training and under test-time augmentation,
    and `preprocess(raw)` otherwise. Both run on the device, under `jit` and `vmap`.

    Attributes:
        name: What reports call it.
        train: What networks learn from.
        validation: Where everything is tuned.
        test: Where everything is scored, in the source's own order.
        class_names: One for each class, in the order of the labels.
        preprocess: Maps a raw batch to a float32 batch.
        augment: Maps a key and a raw batch to a randomly changed batch. None for no augmentation.
    """

    name: str
    train: Split
    validation: Split
    test: Split
    class_names: tuple[str, ...]
    preprocess: Preprocess
    augment: Augment | None

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one example as a network sees it, after `preprocess`."""
        raw = jax.ShapeDtypeStruct((1, *self.train.input_shape), np.float32)
        return jax.eval_shape(self.preprocess, raw).shape[1:]
