"""Which sets of images a study has, and what they are called."""

import dataclasses
import itertools

import numpy as np

from uq_jax.data.arrays import hold_out
from uq_jax.errors import InputError

CALIBRATION = "calibration"
CLEAN = "test"
OOD = "ood_"


@dataclasses.dataclass(frozen=True)
class SetNames:
    """Every corruption at every severity, and the names of the sets from other domains."""

    corruptions: tuple[str, ...]
    severities: tuple[int, ...]
    ood: tuple[str, ...]

    @property
    def pairs(self) -> list[tuple[str, int]]:
        return list(itertools.product(self.corruptions, self.severities))

    @property
    def names(self) -> list[str]:
        corrupted = itertools.starmap(set_name, self.pairs)
        return [CALIBRATION, CLEAN, *corrupted, *(OOD + name for name in self.ood)]


def set_name(corruption: str, severity: int) -> str:
    return f"{corruption}_{severity}"


def calibration_rows(
    size: int, share: float, noun: str = "examples"
) -> tuple[np.ndarray, np.ndarray]:
    """The rows to score, and those to fit temperatures on.

    They are a fixed random choice: the first rows of a sorted test set would be of few classes.
    """
    if not 0 < round(size * share) < size:
        raise InputError(
            f"calibration_share={share} of {size} test {noun} leaves none to fit on or to "
            "score. Give more, or another share."
        )
    return hold_out(size, share)
