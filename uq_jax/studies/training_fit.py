"""How well networks fit their training set, as the papers' networks do."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from uq_jax.data import Dataset, Split
from uq_jax.data.dataset import IGNORED
from uq_jax.data.views import spaced
from uq_jax.evaluation.estimate import constant
from uq_jax.evaluation.results import Entry
from uq_jax.store.member_logits import load_if_whole

TRAIN = "train"
_SAMPLE = 2048


def training_sample(data: Dataset) -> Split:
    return spaced(data.train, _SAMPLE)


def training_accuracies(
    shapes: Iterable[tuple[str, int, int]], data: Dataset, workdir: Path
) -> Iterator[Entry]:
    """The mean of the members' own, for each name, runs and size whose predictions are stored."""
    labels = training_sample(data).labels
    for name, num_runs, size in shapes:
        runs = load_if_whole(workdir, TRAIN, name).runs
        members = [member for run in runs[:num_runs] for member in run[:size]]
        if len(members) == size * num_runs:
            hits = [(member.argmax(-1) == labels)[labels != IGNORED].mean() for member in members]
            yield Entry(name, "train_accuracy", constant(np.mean(hits)), {"size": size})
