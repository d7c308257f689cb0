"""Images with a class for each pixel: what every source of them yields."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from uq_jax.calibrators.pixels import VOID
from uq_jax.data.transforms import Standardise
from uq_jax.errors import InputError
from uq_jax.settings import Settings

# ImageNet's statistics, which pretrained encoders expect. To other networks any are as good.
STANDARDISE = Standardise((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))


@dataclasses.dataclass
class SceneConfig(Settings):
    """Which scenes, and what the values in their masks mean.

    Attributes:
        folder: Holds `SPLIT/images` and `SPLIT/masks`. Empty means synthetic scenes.
        class_names: For the report. With them, a class may be absent from every mask.
        class_values: Each class's value in the masks. Empty means 0, 1, 2 and so on.
        void: The values of pixels that take no part, unless `class_values` lists them.
        synthetic_counts: How many synthetic scenes there are for train, val and test.
        synthetic_side: Their side in pixels.
        num_train: Trains on only this many of the folder's images, evenly spaced in the order of
            their names. 0 means all.
    """

    folder: str = dataclasses.field(default="", metadata={"alias": "data"})
    class_names: tuple[str, ...] = ()
    class_values: tuple[int, ...] = ()
    void: tuple[int, ...] = (VOID,)
    synthetic_counts: tuple[int, ...] = (160, 60, 100)
    synthetic_side: int = 64
    num_train: int = 0

    def check(self) -> None:
        if len(self.synthetic_counts) != 3 or min(*self.synthetic_counts, self.synthetic_side) < 1:
            raise InputError(
                "data.synthetic_counts needs three numbers, and they and data.synthetic_side "
                "must be 1 or more."
            )
        if not all(0 <= value < 2**16 for value in (*self.class_values, *self.void)):
            raise InputError("data.class_values and data.void take values from 0 to 65535.")
        for field in ("class_names", "class_values"):
            if len(set(listed := getattr(self, field))) < len(listed):
                raise InputError(f"data.{field} lists one twice. Give each class its own.")
            if listed and not self.folder:
                raise InputError(f"data.{field} describes a folder. Give --data=FOLDER.")
        if self.num_train and not self.folder:
            raise InputError("data.num_train thins a folder. Give --data=FOLDER.")
        if len({len(self.class_names), len(self.class_values)} - {0}) > 1:
            raise InputError("data.class_names and data.class_values differ in length.")


class Scene(NamedTuple):
    """An image, uint8 `[H, W, 3]`, and its mask: uint8 `[H, W]` of classes, or `VOID`.

    The image has no channels where a data set has only masks.
    """

    image: np.ndarray
    mask: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Scenes:
    """Scenes of any sizes in a fixed order. Each is read when it is asked for."""

    names: tuple[str, ...]
    sizes: tuple[tuple[int, ...], ...]
    read: Callable[[int], Scene]

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Scene]:
        return map(self.read, range(len(self)))


def evenly_spaced(count: int, total: int) -> list[int]:
    """The middles of `count` equal parts of `range(total)`, each at most once."""
    return sorted({(2 * part + 1) * total // (2 * count) for part in range(count)})


@dataclasses.dataclass(frozen=True, eq=False)
class SceneSet:
    """A data set for segmentation.

    Attributes:
        name: What reports call it.
        splits: By name. Any beyond `train`, `val` and `test` is a shifted domain.
        class_names: One for each class, in the order of the labels.
        fingerprints: For each split, a digest that changes if its content does.
        synthetic: Whether the scenes were composed by this library.
    """

    name: str
    splits: Mapping[str, Scenes]
    class_names: tuple[str, ...]
    fingerprints: Mapping[str, str]
    synthetic: bool = False

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def scored_splits(self) -> list[str]:
        """`test`, and then the shifted domains."""
        return ["test", *sorted(set(self.splits) - {"train", "val", "test"})]
