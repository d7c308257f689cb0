"""From the splits that a source has to the three that a study needs."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Collection

import numpy as np

from uq_jax.data.arrays import hold_out, warn_if_share_is_set
from uq_jax.data.dataset import ArraySplit
from uq_jax.data.streaming import StreamedSplit
from uq_jax.errors import InputError

TEST_SHARE = 0.2
_SLICE = re.compile(r"([\w-]+)(?:\[([-\d_.]+%?)?:([-\d_.]+%?)?\])?")

# From the names of a source's splits to those that are to be read.
Wanted = Callable[[Collection[str]], Collection[str]]


@dataclasses.dataclass(frozen=True, eq=False)
class DataSource:
    """All the examples of a data set, one of its own splits after another.

    Attributes:
        examples: The examples. A label below 0 marks one that has none.
        sizes: The name and size of each split, in order.
        class_names: One for each class.
        ranks: Sorting by these restores the original order, if the examples are shuffled.
    """

    examples: ArraySplit | StreamedSplit
    sizes: dict[str, int]
    class_names: tuple[str, ...]
    ranks: np.ndarray | None = None


def choose(
    source: DataSource, train: str, validation: str, test: str, validation_share: float
) -> dict[str, np.ndarray]:
    """Returns the indices of each role's examples. An empty spec asks for the default."""
    chosen = {"train": _select(source, "train", train)}
    if test or "test" in source.sizes:
        chosen["test"] = _select(source, "test", test or "test")
    if validation:
        chosen["validation"] = _select(source, "validation", validation)
    elif name := next((name for name in ("validation", "val") if name in source.sizes), None):
        own = _select(source, "validation", name)
        # ImageNet's validation split serves as its test set, and nothing may be tuned on that.
        if not any(np.isin(own, taken).any() for taken in chosen.values()):
            chosen["validation"] = own

    for first, second in itertools.combinations(chosen, 2):
        if shared := np.isin(chosen[first], chosen[second]).sum():
            raise InputError(
                f"The {first} and {second} splits share {shared} examples. "
                f"Set data.{first}_split and data.{second}_split to parts that do not overlap."
            )
    if "validation" in chosen:
        warn_if_share_is_set(validation_share)
    for role, share in (("test", TEST_SHARE), ("validation", validation_share)):
        if role not in chosen:
            kept, held_out = hold_out(len(chosen["train"]), share)
            chosen |= {"train": chosen["train"][kept], role: chosen["train"][held_out]}
    return chosen | {"test": _in_original_order(source, chosen["test"])}


def choose_test(source: DataSource, train: str, test: str) -> np.ndarray:
    """The test examples of `choose`, from a source that need hold only `holding_test`."""
    role, spec = _test_origin(source.sizes, train, test)
    indices = _select(source, role, spec)
    if role == "train":
        indices = indices[hold_out(len(indices), TEST_SHARE)[1]]
    return _in_original_order(source, indices)


def holding_test(available: Collection[str], train: str, test: str) -> list[str]:
    """Those of a source's splits that the test examples come from."""
    role, spec = _test_origin(available, train, test)
    names = {spec} if spec in available else names_in(spec)
    if not names <= set(available):
        raise InputError(
            f"data.{role}_split={spec!r} is no part of this data set. "
            f"Set data.test_split to one of {', '.join(available)}, or to a slice of one."
        )
    return sorted(names)


def names_in(spec: str) -> set[str]:
    """The splits that a spec in TFDS's notation mentions."""
    return {part.partition("[")[0].strip() for part in spec.split("+")}


def _test_origin(available: Collection[str], train: str, test: str) -> tuple[str, str]:
    return ("test", test or "test") if test or "test" in available else ("train", train)


def _in_original_order(source: DataSource, indices: np.ndarray) -> np.ndarray:
    if source.ranks is None:
        return indices
    return indices[np.argsort(source.ranks[indices], kind="stable")]


def _select(source: DataSource, role: str, spec: str) -> np.ndarray:
    field = f"data.{role}_split={spec!r}"
    ends = np.cumsum(list(source.sizes.values()))
    splits = dict(zip(source.sizes, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    indices = splits[spec] if spec in splits else _slices(splits, spec, field)
    if len(indices) == 0 or len(np.unique(indices)) < len(indices):
        raise InputError(f"{field} selects no example, or one twice. Correct its bounds.")
    if source.examples.labels[indices].min() < 0:
        raise InputError(f"{field} has unlabelled examples. Choose another of {list(splits)}.")
    return indices


def _slices(splits: dict[str, np.ndarray], spec: str, field: str) -> np.ndarray:
    """Reads TFDS's notation, such as `train[:10%]+extra`. TFDS itself takes seconds to import."""
    try:
        return np.concatenate([_slice(splits, part.strip()) for part in spec.split("+")])
    except (ValueError, KeyError):
        sizes = ", ".join(f"{name} ({len(indices)})" for name, indices in splits.items())
        raise InputError(
            f"{field} is no part of this data set. Use one of {sizes}, "
            "or a slice like 'train[:500]' or 'train[90%:]'."
        ) from None


def _slice(splits: dict[str, np.ndarray], part: str) -> np.ndarray:
    if part == "all":
        return np.concatenate(list(splits.values()))
    if not (match := _SLICE.fullmatch(part)):
        raise ValueError(part)
    indices, bounds = splits[match[1]], match.groups()[1:]
    # As in TFDS, one percent sign serves both bounds.
    start, stop = (_position(x, len(indices), "%" in part) if x else None for x in bounds)
    return indices[start:stop]


def _position(bound: str, size: int, in_percent: bool) -> int:
    position = round(float(bound.rstrip("%")) * size / 100) if in_percent else int(bound)
    if abs(position) > size:
        raise ValueError(bound)
    return position
