"""What the study scores, and how its predictions are made."""

import dataclasses
import re
from collections.abc import Callable, Mapping

import numpy as np

from uq_jax.data import Split
from uq_jax.data.streaming import Resize
from uq_jax.sampling import Sampling

# (repeat, member, images) -> logits [N, C]
Predict = Callable[[int, int, Split], np.ndarray]


@dataclasses.dataclass(frozen=True)
class StudyModel:
    """A network or an ensemble that can predict on any images.

    Attributes:
        name: Names its files, and its rows in the report.
        family: Networks of one family share a colour.
        parameters: Of one member.
        record: What its stored predictions depend on.
        start: Trains or loads it. It is called only if a prediction is missing.
        repeats: Independent runs, whose scores are averaged.
        members: In each run, whose probabilities are averaged.
        sampling: How its members arose, if it is an ensemble of `compare`.
        resize: Its own way from an original image to pixels, in place of the data set's.
    """

    name: str
    family: str
    parameters: int
    record: Mapping[str, object]
    start: Callable[[], Predict]
    repeats: int = 1
    members: int = 1
    sampling: Sampling | None = None
    resize: Resize | None = None

    @property
    def is_trained_here(self) -> bool:
        return self.sampling is None and self.resize is None


def family_of(name: str) -> str:
    """A name's first word: `resnet` of `resnet20`, and `vit` of `vit_b16`."""
    word = re.match(r"small_cnn|[^\W\d_]+", name)
    return word[0].lower() if word else name
